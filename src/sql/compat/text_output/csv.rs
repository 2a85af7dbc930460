//! Writes CSV in which quotes tell a text from NULL and from a number. Arrow's writer cannot be
//! told which values to quote.

use bytes::Bytes;
use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::csv::WriterBuilder;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::{Result, exec_err};
use datafusion::datasource::file_format::write::BatchSerializer;

use crate::format::variant::variants_as_json;

pub struct CsvOutput(pub WriterBuilder);

impl BatchSerializer for CsvOutput {
    fn serialize(&self, batch: RecordBatch, is_first: bool) -> Result<Bytes> {
        let (batch, options, mut file) = (variants_as_json(&batch)?, &self.0, Vec::new());
        let header = options.clone().with_header(options.header() && is_first);
        header.build(&mut file).write(&batch.slice(0, 0))?;
        let format = FormatOptions::default()
            .with_date_format(options.date_format())
            .with_datetime_format(options.datetime_format())
            .with_timestamp_format(options.timestamp_format())
            .with_timestamp_tz_format(options.timestamp_tz_format())
            .with_time_format(options.time_format());
        let mut columns = Vec::new();
        for values in batch.columns() {
            let formatter = ArrayFormatter::try_new(values, &format)?;
            columns.push((formatter, values.logical_nulls(), is_text(values.data_type())));
        }
        // A line must not be blank, so a NULL on its own is written as an empty text is.
        let quotes_null = columns.len() == 1 && options.null().is_empty();
        let mut value = String::new();
        for row in 0..batch.num_rows() {
            for (place, (formatter, nulls, is_text)) in columns.iter().enumerate() {
                file.extend((place > 0).then_some(options.delimiter()));
                if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    self.add(options.null(), quotes_null, &mut file);
                    continue;
                }
                value.clear();
                formatter.value(row).write(&mut value)?;
                let value = self.trimmed(&value);
                if value.is_empty() && quotes_null {
                    return exec_err!(
                        "a CSV file of one column cannot tell an empty text from NULL: \
                         add OPTIONS ('format.null_value' 'NULL'), or write nullif(column, '')"
                    );
                }
                self.add(value, *is_text && looks_like_no_text(value), &mut file);
            }
            file.push(b'\n');
        }
        Ok(file.into())
    }
}

impl CsvOutput {
    fn trimmed<'a>(&self, value: &'a str) -> &'a str {
        let value = if self.0.ignore_leading_whitespace() { value.trim_start() } else { value };
        if self.0.ignore_trailing_whitespace() { value.trim_end() } else { value }
    }

    fn add(&self, value: &str, wants_quotes: bool, file: &mut Vec<u8>) {
        let quote = self.0.quote();
        let escape = if self.0.double_quote() { quote } else { self.0.escape() };
        let marks = [self.0.delimiter(), quote, escape, b'\r', b'\n'];
        if !wants_quotes && !value.bytes().any(|byte| marks.contains(&byte)) {
            return file.extend(value.as_bytes());
        }
        file.push(quote);
        for byte in value.bytes() {
            file.extend((byte == quote || byte == escape).then_some(escape));
            file.push(byte);
        }
        file.push(quote);
    }
}

/// Bytes are written in hex, which may be all digits.
fn is_text(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_text(values),
        other => other.is_string() || other.is_binary(),
    }
}

fn looks_like_no_text(value: &str) -> bool {
    let value = value.trim();
    value.is_empty()
        || value.parse::<f64>().is_ok()
        || ["true", "false"].iter().any(|word| word.eq_ignore_ascii_case(value))
}
