//! How a target differs from its source: counts, and a few keys of each kind.

use std::fmt;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::Result;
use itertools::Itertools;

const SAMPLES: usize = 5;
const SAMPLE_CHARS: usize = 120;

#[derive(Default)]
pub struct Findings {
    pub missing: Finding,
    pub extra: Finding,
    pub different: Finding,
}

/// How many rows differ in one way, and the keys of the first few.
#[derive(Default)]
pub struct Finding {
    pub rows: u64,
    samples: Vec<String>,
}

impl Findings {
    pub fn rows(&self) -> u64 {
        self.missing.rows + self.extra.rows + self.different.rows
    }
}

impl Finding {
    pub fn add(&mut self, rows: &RecordBatch, key: &[usize]) -> Result<()> {
        self.rows += rows.num_rows() as u64;
        let options = FormatOptions::new().with_null("NULL");
        for row in (0..rows.num_rows()).take(SAMPLES - self.samples.len()) {
            let shown = key.iter().map(|place| {
                let value =
                    ArrayFormatter::try_new(rows.column(*place), &options)?.value(row).to_string();
                Ok(format!("{} = {value}", rows.schema_ref().field(*place).name()))
            });
            self.samples.push(
                shown.collect::<Result<Vec<_>>>()?.join(", ").chars().take(SAMPLE_CHARS).collect(),
            );
        }
        Ok(())
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let more = if self.rows > SAMPLES as u64 { "; …" } else { "" };
        if self.rows == 0 {
            Ok(())
        } else {
            write!(f, " ({}{more})", self.samples.iter().join("; "))
        }
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { missing, extra, different } = self;
        write!(
            f,
            "{} missing{missing}, {} extra{extra}, {} different{different}",
            missing.rows, extra.rows, different.rows
        )
    }
}
