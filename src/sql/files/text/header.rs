//! Learns from the first rows of a CSV file how it is separated and what its columns are called.
//!
//! A first row that may not be the header is an error, since taking it for one would lose a row.

use std::collections::HashSet;

use datafusion::common::{Result, plan_err};
use itertools::Itertools;

use super::dialect::{Dialect, TextCell};
use super::guess::is_value;
use super::input::TextInput;
use super::settings::TextSettings;

pub const SAY_IF_HEADER: &str = "if there is no header, as in Spark's files, add \
    /*+ OPTIONS('has_header' = 'false') */, and if there is one, 'true'";
pub const SKIP_TO_HEADER: &str = "If other lines stand above the header, add \
    /*+ OPTIONS('skip_rows' = '1') */ with their number";

/// Spreadsheets in many countries separate values with `;`.
const DELIMITERS: [u8; 4] = *b",;\t|";
const SAMPLED_ROWS: usize = 100;

/// What the first rows of a CSV file say about all of it.
pub struct Header {
    pub dialect: Dialect,
    pub names: Vec<String>,
    /// The number of cells in a row. A spreadsheet may save empty ones beyond its named columns.
    pub width: usize,
    /// If everything is quoted, quotes do not tell text from numbers, nor `""` from NULL.
    pub quotes_all: bool,
}

/// The first rows that hold a value, as one dialect reads them.
struct Sample {
    dialect: Dialect,
    rows: Vec<Vec<TextCell>>,
    end_of_first: usize,
    /// Why the first row could not be read.
    fault: Option<&'static str>,
}

impl Sample {
    fn new(input: &TextInput, dialect: Dialect) -> Self {
        let text = dialect.rows_of(&input.rest.text);
        let mut sample = Self { dialect, rows: Vec::new(), end_of_first: 0, fault: None };
        let mut at = 0;
        while at < text.len() && sample.rows.len() < SAMPLED_ROWS {
            let mut cells = Vec::new();
            let end = sample.dialect.row(text, at, input.is_whole, &mut cells);
            sample.fault = end.err().filter(|_| sample.rows.is_empty());
            let Ok(Some(end)) = end else { break };
            if sample.values(input, &cells).iter().any(|value| !value.trim().is_empty()) {
                sample.end_of_first =
                    if sample.rows.is_empty() { end } else { sample.end_of_first };
                sample.rows.push(cells);
            }
            at = end;
        }
        sample
    }

    fn values(&self, input: &TextInput, cells: &[TextCell]) -> Vec<String> {
        cells.iter().map(|&cell| self.dialect.value(&input.rest.text, cell).into()).collect()
    }

    fn width(&self) -> usize {
        self.rows.first().map_or(0, Vec::len)
    }

    fn score(&self) -> (bool, usize) {
        (self.width() > 1 && self.rows.iter().map(Vec::len).all_equal(), self.width())
    }

    /// Whether most rows have as many cells as the last, and more than one.
    fn is_table(&self) -> bool {
        let width = self.rows.last().map_or(0, Vec::len);
        width > 1
            && 2 * self.rows.iter().filter(|row| row.len() == width).count() >= self.rows.len()
    }
}

impl Header {
    /// Leaves the input at the first row of values.
    pub fn read(input: &mut TextInput, settings: &TextSettings, is_tsv: bool) -> Result<Self> {
        for _ in 0..settings.skip_rows {
            if !skip_line(input)? {
                break;
            }
        }
        let mut delimiter = is_tsv.then_some(b'\t');
        if let [b's', b'e', b'p', b'=', stated, b'\r' | b'\n', ..] = *input.rest.text.as_bytes() {
            delimiter = Some(stated);
            skip_line(input)?;
        }
        let delimiter = settings.says_delimiter.then_some(settings.csv.delimiter).or(delimiter);
        let mut sample = best_sample(input, settings, delimiter)?;
        while sample.rows.is_empty() && sample.fault.is_none() && !input.is_whole {
            input.read_more()?;
            sample = best_sample(input, settings, delimiter)?;
        }
        if let Some(fault) = sample.fault {
            return Err(input.rest.fault(0, fault));
        }
        let first =
            |sample: &Sample| sample.values(input, sample.rows.first().map_or(&[], |row| row));
        let has_header = settings.csv.has_header != Some(false);
        if has_header
            && sample.width() > 1
            && first(&sample)[1..].iter().all(|it| it.starts_with(' '))
        {
            sample.dialect.skips_spaces = true;
            sample = Sample::new(input, sample.dialect);
        }
        let mut names = first(&sample).iter().map(|name| name.trim().to_owned()).collect_vec();
        if settings.assumes_header() {
            let is_unused = |column: usize| {
                sample.rows.iter().all(|row| row.get(column).is_none_or(|cell| cell.is_empty()))
            };
            names.truncate((0..names.len()).rfind(|&it| !is_unused(it)).map_or(0, |last| last + 1));
            check_is_header(&names)?;
        }
        if has_header {
            input.take(sample.end_of_first);
        } else {
            names.iter_mut().for_each(String::clear);
        }
        Ok(Self {
            names: made_distinct(names),
            width: sample.width(),
            quotes_all: sample.rows.iter().flatten().all(|cell| cell.is_quoted),
            dialect: sample.dialect,
        })
    }
}

/// Skips one line, and returns whether there was one.
fn skip_line(input: &mut TextInput) -> Result<bool> {
    let line = input.take_rows(|input| {
        let text = &input.rest.text;
        let end = text.find(['\r', '\n']).filter(|&end| end + 1 < text.len());
        let end = end.map(|end| end + if text[end..].starts_with("\r\n") { 2 } else { 1 });
        Ok(end.unwrap_or(if input.is_whole { text.len() } else { 0 }))
    });
    Ok(line?.is_some())
}

fn best_sample(
    input: &TextInput,
    settings: &TextSettings,
    delimiter: Option<u8>,
) -> Result<Sample> {
    let sample = |delimiter| Sample::new(input, Dialect::new(&settings.csv, delimiter));
    if let Some(delimiter) = delimiter {
        return Ok(sample(delimiter));
    }
    let mut samples = DELIMITERS.map(sample);
    samples.sort_by_key(|sample| std::cmp::Reverse(sample.score()));
    let shown = |sample: &Sample| sample.dialect.delimiter.escape_ascii();
    let [best, second, ..] = &samples;
    if best.score().0 && best.score() == second.score() {
        return plan_err!(
            "both '{0}' and '{1}' could separate its values: \
             add /*+ OPTIONS('delimiter' = '{0}') */, or '{1}'",
            shown(best),
            shown(second)
        );
    }
    if let Some(table) = samples.iter().find(|sample| best.width() == 1 && sample.is_table()) {
        return plan_err!(
            "its first line is one name, but '{}' separates the rest. {SKIP_TO_HEADER}. \
             If it has one column, give it a 'delimiter' that it does not use",
            shown(table)
        );
    }
    let [best, ..] = samples;
    Ok(best)
}

fn check_is_header(names: &[String]) -> Result<()> {
    let values = names.iter().filter(|name| is_value(name)).collect_vec();
    let years = values.iter().map_while(|name| name.parse::<u16>().ok()).collect_vec();
    let is_run_of_years = years.len() == values.len()
        && years.len() > 1
        && years
            .iter()
            .tuple_windows()
            .all(|(a, b)| (1800..2200).contains(a) && a.abs_diff(*b) == 1);
    if let Some(value) = values.first().filter(|_| !is_run_of_years) {
        return plan_err!("its first row has {value} where a name should be: {SAY_IF_HEADER}");
    }
    // A title line fills only its first cell. The header of pandas leaves just that cell empty.
    let unnamed = names.iter().filter(|name| name.is_empty()).count();
    match names.first() {
        Some(title) if !title.is_empty() && 2 * unnamed >= names.len() => plan_err!(
            "its first row, '{title}', leaves {unnamed} of {} columns without a name. \
             {SKIP_TO_HEADER}. Otherwise, {SAY_IF_HEADER}",
            names.len()
        ),
        _ => Ok(()),
    }
}

/// An empty name becomes `column_N`, and a repeated one gets `_2`, `_3` and so on.
fn made_distinct(names: Vec<String>) -> Vec<String> {
    let written: HashSet<_> = names.iter().cloned().collect();
    let mut used = HashSet::new();
    let distinct = |(index, own): (usize, String)| {
        let stem = if own.is_empty() { format!("column_{}", index + 1) } else { own.clone() };
        let (mut name, mut number) = (stem.clone(), 1);
        while name != own && written.contains(&name) || !used.insert(name.clone()) {
            number += 1;
            name = format!("{stem}_{number}");
        }
        name
    };
    names.into_iter().enumerate().map(distinct).collect()
}
