//! Cuts a CSV file into blocks, whose rows all have the header's width.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::{Result, exec_err};
use itertools::Itertools;

use super::dialect::TextCell;
use super::guess::{Guesses, TypeGuess};
use super::header::{Header, SKIP_TO_HEADER};
use super::input::TextInput;
use super::settings::TextSettings;
use super::{Block, TextReader, values};
use crate::sql::files::InputColumn;

const EMPTY_ROW: &str = "holds no value: /*+ OPTIONS('keep_empty_rows' = 'true') */ loads such \
    a row as NULLs, and 'false' skips it";

pub(super) fn reader(
    mut input: TextInput,
    settings: Arc<TextSettings>,
    is_tsv: bool,
) -> Result<Box<dyn TextReader>> {
    let header = Header::read(&mut input, &settings, is_tsv)?;
    let file = Arc::new(CsvFile { header, settings });
    Ok(Box::new(CsvReader { input, file, has_begun: false }))
}

struct CsvReader {
    input: TextInput,
    file: Arc<CsvFile>,
    has_begun: bool,
}

/// What all blocks of one file share.
struct CsvFile {
    header: Header,
    settings: Arc<TextSettings>,
}

struct CsvBlock {
    file: Arc<CsvFile>,
    text: String,
    /// The cells of all rows, one row after another.
    cells: Vec<TextCell>,
}

impl TextReader for CsvReader {
    fn next_block(&mut self) -> Result<Option<Box<dyn Block>>> {
        let (file, mut cells) = (Arc::clone(&self.file), Vec::new());
        // The first block has no rows, so that the names are known before any are read.
        let text = match std::mem::replace(&mut self.has_begun, true) {
            false => Some(String::new()),
            true if file.header.width == 0 => None,
            true => self.input.take_rows(|input| file.cut(input, &mut cells))?.map(|it| it.text),
        };
        Ok(text.map(|text| Box::new(CsvBlock { file, text, cells }) as _))
    }
}

impl CsvFile {
    /// Adds the cells of all whole rows, and says how many bytes they take.
    fn cut(&self, input: &TextInput, cells: &mut Vec<TextCell>) -> Result<usize> {
        let dialect = &self.header.dialect;
        let (text, mut at) = (dialect.rows_of(&input.rest.text), 0);
        while at < text.len() {
            let start = cells.len();
            let end = dialect.row(text, at, input.is_whole, cells);
            let Some(end) = end.map_err(|fault| input.rest.fault(at, fault))? else {
                cells.truncate(start);
                break;
            };
            match self.keeps(&input.rest.text, &cells[start..]) {
                Ok(true) => cells.resize(start + self.header.width, TextCell::default()),
                Ok(false) => cells.truncate(start),
                Err(fault) => return Err(input.rest.fault(at, fault)),
            }
            at = end;
        }
        Ok(at)
    }

    fn keeps(&self, text: &str, row: &[TextCell]) -> Result<bool, String> {
        let Self { header: Header { dialect, names, width, quotes_all }, settings } = self;
        let is_blank_line = match row {
            [] => return Ok(false),
            [only] => !only.is_quoted && dialect.value(text, *only).trim().is_empty(),
            _ => false,
        };
        if is_blank_line && *width > 1 {
            return Ok(false);
        }
        // A line of only separators may be a spreadsheet's empty row, or a row of NULLs.
        let is_null = |cell: &TextCell| cell.is_empty() && (!cell.is_quoted || *quotes_all);
        let is_empty = is_blank_line || *width > 1 && row.iter().all(is_null);
        if is_empty && !settings.keeps_empty_rows.ok_or(EMPTY_ROW)? {
            return Ok(false);
        }
        if row.len() > *width {
            return Err(format!(
                "has {} values, but the first row has {width}: a value with '{}' in it must be \
                 quoted. If quotes are escaped as \\\", as by Spark, add \
                 /*+ OPTIONS('escape' = '\\') */. {SKIP_TO_HEADER}",
                row.len(),
                dialect.delimiter.escape_ascii()
            ));
        }
        if row.len() < *width && settings.csv.truncated_rows != Some(true) {
            return Err(format!(
                "has {} of the {width} values that the header or first row has: \
                 /*+ OPTIONS('truncated_rows' = 'true') */ fills the rest with NULL",
                row.len()
            ));
        }
        if row.iter().skip(names.len()).any(|cell| !cell.is_empty()) {
            return Err("has a value in a column without a name: \
                        /*+ OPTIONS('has_header' = 'true') */ reads such columns too"
                .to_owned());
        }
        Ok(true)
    }
}

impl CsvBlock {
    fn rows(&self) -> usize {
        self.cells.len() / self.file.header.width.max(1)
    }

    fn column(&self, index: usize) -> impl Iterator<Item = TextCell> {
        self.cells.iter().skip(index).step_by(self.file.header.width).copied()
    }

    fn value(&self, cell: TextCell) -> Option<Cow<'_, str>> {
        let CsvFile { header, settings } = &*self.file;
        // Python quotes a NULL that is alone in its row, lest the line be blank.
        let is_alone = header.width == 1 && settings.csv.null_value.is_none();
        if cell.is_empty() && (!cell.is_quoted || header.quotes_all || is_alone) {
            return None;
        }
        let value = header.dialect.value(&self.text, cell);
        let is_null = settings.null_regex.as_ref().is_some_and(|null| null.is_match(&value))
            || settings.csv.null_value.as_deref() == Some(&*value);
        (!is_null).then_some(value)
    }
}

impl Block for CsvBlock {
    fn guess(&self) -> Result<(usize, Guesses)> {
        let CsvFile { header, settings } = &*self.file;
        let column = |(index, name): (usize, &String)| {
            let mut guess = TypeGuess::default();
            for cell in self.column(index) {
                if let Some(value) = self.value(cell) {
                    let is_quoted = cell.is_quoted && !header.quotes_all;
                    guess.add_cell(&value, is_quoted, settings.decimal_comma);
                }
                if guess.is_text() {
                    break;
                }
            }
            (name.clone(), guess)
        };
        Ok((self.rows(), Guesses(header.names.iter().enumerate().map(column).collect())))
    }

    fn arrays(&self, columns: &[(&InputColumn, &str)]) -> Result<(usize, Vec<ArrayRef>)> {
        let CsvFile { header, settings } = &*self.file;
        let array = |&(column, name): &(&InputColumn, &str)| {
            let Some(index) = header.names.iter().position(|own| own == name) else {
                return exec_err!("it lost the column {name} while it was being read");
            };
            let cells = self.column(index).map(|cell| self.value(cell));
            values::array(column, name, self.rows(), cells, settings.decimal_comma)
        };
        Ok((self.rows(), columns.iter().map(array).try_collect()?))
    }
}
