//! Runs [sqllogictest](https://docs.rs/sqllogictest) suites on Paimon tables.
//!
//! Values are spelt as in DataFusion's own suites: `NULL`, `(empty)`, floats to twelve decimals
//! and numbered lines for a plan. A write returns its count as a row.

use std::fmt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use async_trait::async_trait;
use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::util::display::{ArrayFormatter, DurationFormat, FormatOptions};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use futures::TryStreamExt;
use futures::future::BoxFuture;
use regex::Regex;
use sqllogictest::{AsyncDB, ColumnType, DBOutput, QueryExpect, Record, Runner};

use crate::format::variant::variants_as_json;
use crate::session::PaimonSession;

/// Runs one file in a warehouse of its own, and returns a report for each record that fails.
///
/// A record whose expected rows show no zero that could be trimmed, as in `1.50` or `-0`, is
/// compared [with trimmed numbers](Database::with_trimmed_numbers).
pub async fn run_file(path: &Path) -> Result<Vec<String>> {
    let records =
        sqllogictest::parse_file(path).map_err(|error| exec_datafusion_err!("{error}"))?;
    let folder = tempfile::tempdir()?;
    let warehouse = folder.path().to_string_lossy();
    let trims = Arc::new(AtomicBool::new(false));
    let mut runner = Runner::new(|| {
        let database = |session| Database { session, trims: Arc::clone(&trims) };
        std::future::ready(PaimonSession::open(&warehouse).map(database).map_err(Error))
    });
    let mut failures = Vec::new();
    for record in records.into_iter().take_while(|record| !matches!(record, Record::Halt { .. })) {
        trims.store(!expects_spare_zeros(&record), Ordering::Relaxed);
        failures.extend(runner.run_async(record).await.err().map(|failure| failure.to_string()));
    }
    Ok(failures)
}

fn expects_spare_zeros(record: &Record<Letter>) -> bool {
    static SPARE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\.\d*0\b|-0(\s|$)").expect("the pattern is valid"));
    matches!(record, Record::Query { expected: QueryExpect::Results { results, .. }, .. }
        if results.iter().any(|row| SPARE.is_match(row)))
}

/// A session as the database of a `sqllogictest::Runner`.
#[derive(Debug)]
pub struct Database {
    session: PaimonSession,
    trims: Arc<AtomicBool>,
}

impl Database {
    /// Records will run in this session.
    pub fn new(session: PaimonSession) -> Self {
        Self { session, trims: Arc::default() }
    }

    /// Spells the decimal `1.50` as `1.5`, and the float `-0` as `0`, as DataFusion's suites do.
    pub fn with_trimmed_numbers(self) -> Self {
        self.trims.store(true, Ordering::Relaxed);
        self
    }

    async fn output(&self, sql: &str) -> Result<DBOutput<Letter>> {
        let mut stream = self.session.stream(sql).await?;
        let trims = self.trims.load(Ordering::Relaxed);
        let types: Vec<_> =
            stream.schema().fields().iter().map(|field| Letter::of(field.data_type())).collect();
        let mut rows = Vec::new();
        while let Some(batch) = stream.try_next().await? {
            rows.extend(cells(&batch, trims)?.into_iter().flat_map(number_lines));
        }
        Ok(if types.is_empty() {
            DBOutput::StatementComplete(0)
        } else {
            DBOutput::Rows { types, rows }
        })
    }

    fn run_boxed<'a>(&'a mut self, sql: &'a str) -> BoxFuture<'a, Result<DBOutput<Letter>, Error>> {
        Box::pin(async move { self.output(sql).await.map_err(Error) })
    }
}

#[async_trait]
impl AsyncDB for Database {
    type Error = Error;
    type ColumnType = Letter;

    boxed_method! {
        fn run<'a, 'b>(&'a mut self, sql: &'b str) -> Result<DBOutput<Letter>, Error> {
            self.run_boxed(sql)
        }
    }

    boxed_method! {
        fn shutdown<'a>(&'a mut self) -> () {
            Box::pin(std::future::ready(()))
        }
    }

    fn engine_name(&self) -> &str {
        "paimon"
    }

    async fn sleep(duration: Duration) {
        tokio::time::sleep(duration).await;
    }
}

/// A statement's error, with the prefix that DataFusion's suites expect.
#[derive(Debug)]
pub struct Error(DataFusionError);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DataFusion error: {}", self.0)
    }
}

impl std::error::Error for Error {}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        Self(error)
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        error.0
    }
}

/// A column's type as it follows `query`: `B`oolean, `I`nteger, `R`eal, `T`ext, `D`ate or time,
/// timestam`P`, or `?`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Letter(char);

impl Letter {
    fn of(data_type: &DataType) -> Self {
        Self(match data_type {
            DataType::Boolean => 'B',
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => 'T',
            DataType::Date32 | DataType::Date64 | DataType::Time32(_) | DataType::Time64(_) => 'D',
            DataType::Timestamp(..) => 'P',
            number if number.is_integer() => 'I',
            number if number.is_numeric() => 'R',
            _ => '?',
        })
    }
}

impl ColumnType for Letter {
    fn from_char(letter: char) -> Option<Self> {
        Some(Self(letter))
    }

    fn to_char(&self) -> char {
        self.0
    }
}

fn cells(batch: &RecordBatch, trims: bool) -> Result<Vec<Vec<String>>> {
    let options =
        FormatOptions::new().with_null("NULL").with_duration_format(DurationFormat::Pretty);
    let mut rows = vec![Vec::new(); batch.num_rows()];
    for column in variants_as_json(batch)?.columns() {
        let formatter = ArrayFormatter::try_new(column, &options)?;
        for (index, row) in rows.iter_mut().enumerate() {
            let text = formatter.value(index).try_to_string()?;
            row.push(match text.parse::<f64>() {
                Ok(0.0) if trims && column.data_type().is_numeric() => "0".to_owned(),
                Ok(number) if column.data_type().is_floating() => float(number),
                Ok(_) if trims && column.data_type().is_decimal() => trimmed(&text),
                _ if text.is_empty() => "(empty)".to_owned(),
                _ => text.trim_end_matches('\n').replace('\0', "\\0"),
            });
        }
    }
    Ok(rows)
}

fn float(number: f64) -> String {
    let shortest = number.to_string();
    match shortest.split_once('.') {
        _ if number.is_infinite() => shortest.replace("inf", "Infinity"),
        Some((_, fraction)) if fraction.len() > 12 => trimmed(&format!("{number:.12}")),
        _ => shortest,
    }
}

fn trimmed(number: &str) -> String {
    let kept = if number.contains('.') { number.trim_end_matches('0') } else { number };
    kept.trim_end_matches('.').to_owned()
}

/// A last cell of several lines becomes numbered rows, with dashes for their indentation.
fn number_lines(mut row: Vec<String>) -> Vec<Vec<String>> {
    let Some(text) = row.pop_if(|last| last.contains('\n')) else { return vec![row] };
    let lines = text.lines().zip(1..).map(|(line, number)| {
        let content = line.trim_start();
        vec![format!("{number:02}){}{content}", "-".repeat(line.len() - content.len()))]
    });
    Some(row).filter(|row| !row.is_empty()).into_iter().chain(lines).collect()
}
