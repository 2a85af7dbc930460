//! How text files are read, from a statement's hint and its purpose.

use std::collections::HashMap;
use std::str::FromStr;

use datafusion::common::config::{ConfigFileType, CsvOptions};
use datafusion::common::parsers::CompressionTypeVariant as Compression;
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use regex::Regex;

use crate::sql::files::{FileRequest, Purpose};

#[derive(Clone, Debug)]
pub struct TextSettings {
    pub is_json: bool,
    pub guesses_types: bool,
    /// No more of a file is read once it has given this many rows.
    pub row_limit: usize,
    /// `None` if the compression is taken from each file's name.
    pub compression: Option<Compression>,
    pub says_json_form: bool,
    pub csv: CsvOptions,
    pub says_delimiter: bool,
    pub null_regex: Option<Regex>,
    pub skip_rows: usize,
    pub decimal_comma: bool,
    /// `None` for a load without that option, in which an empty row is an error.
    pub keeps_empty_rows: Option<bool>,
}

impl TextSettings {
    pub(super) fn new(state: &SessionState, request: &FileRequest, format: &str) -> Result<Self> {
        let is_json = format == "json";
        let mut options: HashMap<_, _> = request.options.clone().into_iter().collect();
        let keeps_empty_rows = take(&mut options, "keep_empty_rows", is_json, "true or false")?;
        let decimal_comma = take(&mut options, "decimal_comma", is_json, "true or false")?;
        let skip_rows = take(&mut options, "skip_rows", is_json, "a number of lines")?;
        // DataFusion takes a character, or its code.
        for (key, spelt, code) in [("format.delimiter", "\\t", "9"), ("format.quote", "", "0")] {
            if let Some(value) = options.get_mut(key).filter(|value| *value == spelt) {
                *value = code.to_owned();
            }
        }
        let mut all = state.default_table_options();
        all.set_config_format(if is_json { ConfigFileType::JSON } else { ConfigFileType::CSV });
        all.alter_with_string_hash_map(&options)?;
        let (compression, sampled_rows) = match is_json {
            true => (all.json.compression, all.json.schema_infer_max_rec),
            false => (all.csv.compression, all.csv.schema_infer_max_rec),
        };
        let mut csv = all.csv;
        csv.has_header =
            csv.has_header.or(Some(state.config_options().catalog.has_header).filter(|has| !has));
        let marks = [Some(csv.delimiter), Some(csv.quote), csv.escape, csv.comment, csv.terminator];
        if !marks.iter().flatten().all(u8::is_ascii) {
            return plan_err!("a delimiter, quote, escape, comment or terminator must be ASCII");
        }
        let null_regex =
            csv.null_regex.as_deref().map(Regex::new).transpose().map_err(|error| {
                plan_datafusion_err!("'null_regex' is not a regular expression: {error}")
            })?;
        let is_load = matches!(request.purpose, Purpose::Load | Purpose::TypedLoad);
        let says = |key: &str| options.contains_key(key);
        Ok(Self {
            is_json,
            guesses_types: sampled_rows != Some(0)
                && request.purpose != Purpose::Declared
                && (is_json || request.purpose != Purpose::TypedLoad),
            row_limit: match request.purpose {
                Purpose::Preview(rows) => rows.max(1),
                _ => usize::MAX,
            },
            compression: says("format.compression").then_some(compression),
            says_json_form: says("format.newline_delimited"),
            says_delimiter: says("format.delimiter"),
            csv,
            null_regex,
            skip_rows: skip_rows.unwrap_or(0),
            decimal_comma: decimal_comma == Some(true),
            keeps_empty_rows: keeps_empty_rows.or((!is_load).then_some(true)),
        })
    }

    /// For a load into a table that could not hold a row of NULLs.
    pub fn without_empty_rows(&self) -> Self {
        Self { keeps_empty_rows: self.keeps_empty_rows.or(Some(false)), ..self.clone() }
    }

    /// Whether a first row is taken for names without the user having said so.
    pub fn assumes_header(&self) -> bool {
        !self.is_json && self.csv.has_header.is_none()
    }
}

/// Removes an option for CSV files that DataFusion does not have.
fn take<T: FromStr>(
    options: &mut HashMap<String, String>,
    key: &str,
    is_json: bool,
    expected: &str,
) -> Result<Option<T>> {
    match options.remove(&format!("format.{key}")).map(|value| value.parse()) {
        None => Ok(None),
        Some(Ok(value)) if !is_json => Ok(Some(value)),
        Some(_) => plan_err!("'{key}' is for CSV files, and is {expected}"),
    }
}
