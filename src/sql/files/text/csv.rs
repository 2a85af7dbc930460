//! Cuts a CSV file into blocks, whose rows all have the header's width.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::{DataFusionError, Result, exec_err};
use itertools::Itertools;

use super::dialect::Cell;
use super::guess::{Guess, Guesses};
use super::header::{Header, SKIP_TO_HEADER};
use super::input::Input;
use super::settings::Settings;
use super::{Block, Reader, values};
use crate::sql::files::Column;

const EMPTY_ROW: &str = "holds no value: /*+ OPTIONS('keep_empty_rows' = 'true') */ loads such \
    a row as NULLs, and 'false' skips it";

pub(super) fn reader(
    mut input: Input,
    settings: Arc<Settings>,
    is_tsv: bool,
) -> Result<Box<dyn Reader>> {
    let header = Header::read(&mut input, &settings, is_tsv)?;
    let table = Arc::new(Table { header, settings });
    Ok(Box::new(CsvReader { input, table, has_begun: false, empty_row: None }))
}

struct CsvReader {
    input: Input,
    table: Arc<Table>,
    has_begun: bool,
    /// The error for an empty row that was skipped, should a row with values follow it.
    empty_row: Option<DataFusionError>,
}

struct Table {
    header: Header,
    settings: Arc<Settings>,
}

enum Row {
    Kept,
    Skipped,
    SkippedIfLast,
}

struct CsvBlock {
    table: Arc<Table>,
    text: String,
    /// Row after row.
    cells: Vec<Cell>,
}

impl Reader for CsvReader {
    fn next_block(&mut self) -> Result<Option<Box<dyn Block>>> {
        let (table, mut cells) = (Arc::clone(&self.table), Vec::new());
        // The first block has no rows, so that the names are known before any are read.
        let text = match std::mem::replace(&mut self.has_begun, true) {
            false => Some(String::new()),
            true if table.header.width == 0 => None,
            true => {
                let cut = |input: &Input| table.cut(input, &mut cells, &mut self.empty_row);
                self.input.take_rows(cut)?.map(|piece| piece.text)
            }
        };
        if text.is_none() && self.empty_row.is_some() {
            table.settings.empty_rows_warning.call_once(|| {
                log::warn!(
                    "the rows at the end of '{}' that hold no value are skipped: \
                     /*+ OPTIONS('keep_empty_rows' = 'true') */ loads them as NULLs",
                    table.settings.path
                )
            });
        }
        Ok(text.map(|text| Box::new(CsvBlock { table, text, cells }) as _))
    }
}

impl Table {
    /// Adds the cells of all whole rows, and says how many bytes they take.
    fn cut(
        &self,
        input: &Input,
        cells: &mut Vec<Cell>,
        empty_row: &mut Option<DataFusionError>,
    ) -> Result<usize> {
        let dialect = &self.header.dialect;
        let (text, mut at) = (dialect.rows_of(&input.rest.text), 0);
        while at < text.len() {
            let start = cells.len();
            let end = dialect.row(text, at, input.is_whole, cells);
            let Some(end) = end.map_err(|fault| input.rest.fault(at, fault))? else {
                cells.truncate(start);
                break;
            };
            let row = self.sort(&input.rest.text, &cells[start..]);
            match row.map_err(|fault| input.rest.fault(at, fault))? {
                Row::Kept => {
                    empty_row.take().map_or(Ok(()), Err)?;
                    cells.resize(start + self.header.width, Cell::default());
                }
                Row::Skipped => cells.truncate(start),
                Row::SkippedIfLast => {
                    empty_row.get_or_insert_with(|| input.rest.fault(at, EMPTY_ROW));
                    cells.truncate(start);
                }
            }
            at = end;
        }
        Ok(at)
    }

    fn sort(&self, text: &str, row: &[Cell]) -> Result<Row, String> {
        let Self { header: Header { dialect, names, width, quotes_all }, settings } = self;
        let is_blank_line = match row {
            [] => return Ok(Row::Skipped),
            [only] => !only.is_quoted && dialect.value(text, *only).trim().is_empty(),
            _ => false,
        };
        if is_blank_line && *width > 1 {
            return Ok(Row::Skipped);
        }
        // A spreadsheet saves an empty row as a line of separators, mostly after its last row. But so
        // is a row of NULLs written.
        let is_null = |cell: &Cell| cell.is_empty() && (!cell.is_quoted || *quotes_all);
        if is_blank_line || *width > 1 && row.iter().all(is_null) {
            match settings.keeps_empty_rows {
                Some(true) => {}
                Some(false) => return Ok(Row::Skipped),
                None => return Ok(Row::SkippedIfLast),
            }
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
        Ok(Row::Kept)
    }
}

impl CsvBlock {
    fn rows(&self) -> usize {
        self.cells.len() / self.table.header.width.max(1)
    }

    fn column(&self, index: usize) -> impl Iterator<Item = Cell> {
        self.cells.iter().skip(index).step_by(self.table.header.width).copied()
    }

    fn value(&self, cell: Cell) -> Option<Cow<'_, str>> {
        let Table { header, settings } = &*self.table;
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
        let Table { header, settings } = &*self.table;
        let column = |(index, name): (usize, &String)| {
            let mut guess = Guess::default();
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

    fn arrays(&self, columns: &[(&Column, &str)]) -> Result<(usize, Vec<ArrayRef>)> {
        let Table { header, settings } = &*self.table;
        let array = |&(column, name): &(&Column, &str)| {
            let Some(index) = header.names.iter().position(|own| own == name) else {
                return exec_err!("it lost the column {name} while it was being read");
            };
            let cells = self.column(index).map(|cell| self.value(cell));
            values::array(column, name, self.rows(), cells, settings.decimal_comma)
        };
        Ok((self.rows(), columns.iter().map(array).try_collect()?))
    }
}
