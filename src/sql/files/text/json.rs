//! Cuts a JSON file into blocks. Its rows are objects, one after another or in an array.

use std::borrow::Cow;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::{Result, exec_err, plan_err};
use indexmap::IndexSet;
use itertools::Itertools;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::guess::Guesses;
use super::input::{TextBlock, TextInput};
use super::{Block, TextReader, values};
use crate::source::json::{Json, Object, Pairs, Text};
use crate::sql::files::InputColumn;

const BETWEEN_ROWS: [char; 7] = [' ', '\t', '\r', '\n', ',', '[', ']'];

pub(super) fn reader(mut input: TextInput, may_be_columns: bool) -> Result<Box<dyn TextReader>> {
    while may_be_columns && !input.is_whole && whole_rows(&input) == 0 {
        input.read_more()?;
    }
    if may_be_columns && input.is_whole && is_by_columns(&input.rest.text) {
        return plan_err!(
            "it holds an object for each column, as pandas writes by default: write it with \
             orient='records', or add /*+ OPTIONS('newline_delimited' = 'true') */ to read one row"
        );
    }
    let is_in_array = input.rest.text.trim_start().starts_with('[');
    Ok(Box::new(JsonReader { input, is_in_array }))
}

/// Whether the text is like `{"id": {"0": 7, "1": 8}, "item": {"0": "nut", "1": "bolt"}}`.
fn is_by_columns(text: &str) -> bool {
    let Ok(Pairs(columns)) = serde_json::from_str::<Pairs<Text, Object>>(text) else {
        return false;
    };
    let labels =
        |column: &Object| column.0.iter().map(|(label, _)| label.to_string()).collect_vec();
    let Ok(labels) = columns.iter().map(|(_, column)| labels(column)).all_equal_value() else {
        return false;
    };
    !labels.is_empty() && labels.iter().all(|label| label.parse::<i64>().is_ok())
}

struct JsonReader {
    input: TextInput,
    is_in_array: bool,
}

impl TextReader for JsonReader {
    fn next_block(&mut self) -> Result<Option<Box<dyn Block>>> {
        let block = self.input.take_rows(|input| Ok(whole_rows(input)))?;
        match &block {
            Some(block) if self.input.is_whole => {
                self.is_in_array &= !block.text.trim_end().ends_with(']');
            }
            None if self.is_in_array => {
                return Err(self.input.rest.fault(0, "ends within an array"));
            }
            _ => {}
        }
        Ok(block.map(|block| Box::new(JsonBlock(block)) as _))
    }
}

fn whole_rows(input: &TextInput) -> usize {
    let text = &input.rest.text;
    if input.is_whole {
        return text.len();
    }
    // Only between rows does one object follow another without a comma, so such a place can be
    // found without parsing.
    let mut starts = memchr::memmem::rfind_iter(text.as_bytes(), "\n{");
    if let Some(end) = starts.find(|&end| text[..end].trim_end().ends_with('}')) {
        return end;
    }
    let mut end = 0;
    while let (_, Some(Ok((IgnoredAny, next)))) = next_row(text, end) {
        end = next;
    }
    end
}

/// Where the next row starts, and then the row and where it ends.
fn next_row<'a, T: Deserialize<'a>>(
    text: &'a str,
    at: usize,
) -> (usize, Option<serde_json::Result<(T, usize)>>) {
    let start = text.len() - text[at..].trim_start_matches(BETWEEN_ROWS).len();
    let mut rows = serde_json::Deserializer::from_str(&text[start..]).into_iter();
    let row = rows.next();
    (start, row.map(|row| row.map(|row| (row, start + rows.byte_offset()))))
}

struct JsonBlock(TextBlock);

impl JsonBlock {
    /// Visits each row with its index, and returns the number of rows.
    fn each_row<'a>(&'a self, mut visit: impl FnMut(usize, Object<'a>)) -> Result<usize> {
        let (mut rows, mut at) = (0, 0);
        while let (start, Some(row)) = next_row(&self.0.text, at) {
            let (row, end) = row.map_err(|error| {
                let error = error.to_string();
                let cause = error.rsplit_once(" at line ").map_or(&*error, |(cause, _)| cause);
                self.0.fault(start, format!("starts a row that is not a JSON object: {cause}"))
            })?;
            visit(rows, row);
            (rows, at) = (rows + 1, end);
        }
        Ok(rows)
    }
}

impl Block for JsonBlock {
    fn guess(&self) -> Result<(usize, Guesses)> {
        let mut guesses = Guesses::default();
        Ok((self.each_row(|_, row| guesses.add_members(&row, 0))?, guesses))
    }

    fn arrays(&self, columns: &[(&InputColumn, &str)]) -> Result<(usize, Vec<ArrayRef>)> {
        let keys: IndexSet<_> = columns.iter().map(|&(_, key)| key).collect();
        let mut found = vec![Vec::new(); keys.len()];
        // Most rows have the keys of the row before, which then need no lookup.
        let mut last: Vec<(Text, Option<usize>)> = Vec::new();
        let rows = self.each_row(|row, members| {
            for (at, (key, value)) in members.0.into_iter().enumerate() {
                if last.get(at).is_none_or(|(known, _)| **known != *key) {
                    let index = keys.get_index_of(&*key);
                    last.truncate(at);
                    last.push((key, index));
                }
                if let Some(index) = last[at].1 {
                    found[index].resize(row, Json::NULL);
                    found[index].push(value);
                }
            }
        })?;
        found.iter_mut().for_each(|values| values.resize(rows, Json::NULL));
        let array = |&(column, key): &(&InputColumn, &str)| {
            let mut broken = None;
            let found = keys.get_index_of(key).into_iter().flat_map(|index| &found[index]);
            let texts = found.map(|value| -> Option<Cow<str>> {
                if value.is_null() {
                    return None;
                }
                value.text().or_else(|| broken.replace(value.raw()).and(None))
            });
            let array = values::array(column, key, rows, texts, false);
            match broken {
                Some(value) => exec_err!("the value {value} of {key} holds half a character"),
                None => array,
            }
        };
        Ok((rows, columns.iter().map(array).try_collect()?))
    }
}
