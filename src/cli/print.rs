//! Prints a result in datafusion-cli's formats. Only a table is cut short by `--maxrows`.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions as ArrowFormat};
use datafusion::common::{DataFusionError, Result};
use datafusion::config::FormatOptions;
use datafusion::execution::SendableRecordBatchStream;
use datafusion_cli::print_format::PrintFormat;
use datafusion_cli::print_options::{MaxRows, PrintOptions};
use futures::TryStreamExt;

use super::failure::{ShellResult, Stop};
use super::terminal::Progress;
use crate::format::variant::variants_as_json;

pub async fn print(
    mut rows: SendableRecordBatchStream,
    mut options: PrintOptions,
    spelling: &FormatOptions,
    start: Instant,
    mut progress: Option<Progress>,
) -> ShellResult {
    if options.format == PrintFormat::Automatic {
        options.format = PrintFormat::Table;
    }
    let (mut held, mut count) = (Vec::new(), 0);
    while let Some(batch) = rows.try_next().await? {
        let (batch, is_first) = (variants_as_json(&batch)?, count == 0);
        let is_shown = !matches!(options.maxrows, MaxRows::Limited(limit) if count > limit);
        count += batch.num_rows();
        match options.format {
            PrintFormat::Table | PrintFormat::Automatic if !is_shown => {}
            PrintFormat::Table | PrintFormat::Automatic | PrintFormat::Json => held.push(batch),
            format => {
                progress.take();
                let batch =
                    if format == PrintFormat::NdJson { batch } else { with_nested_as_text(batch)? };
                let mut text = Vec::new();
                format.print_batches(
                    &mut text,
                    batch.schema(),
                    &[batch],
                    MaxRows::Unlimited,
                    is_first,
                    spelling,
                )?;
                io::stdout().write_all(&text)?;
            }
        }
    }
    drop(progress);
    let schema = held.first().map_or_else(|| rows.schema(), RecordBatch::schema);
    options.print_batches(schema, &held, start, count, spelling).map_err(|error| match error {
        DataFusionError::IoError(error) => Stop::from(error),
        DataFusionError::ArrowError(error, _) => match *error {
            ArrowError::IoError(_, error) => Stop::from(error),
            other => Stop::from(DataFusionError::from(other)),
        },
        other => Stop::from(other),
    })
}

/// Arrow's CSV writer refuses arrays, maps and rows.
fn with_nested_as_text(batch: RecordBatch) -> Result<RecordBatch> {
    if !batch.columns().iter().any(|column| column.data_type().is_nested()) {
        return Ok(batch);
    }
    let as_text = |column: &ArrayRef| -> Result<ArrayRef> {
        if !column.data_type().is_nested() {
            return Ok(Arc::clone(column));
        }
        let formatter = ArrayFormatter::try_new(column, &ArrowFormat::new().with_null("NULL"))?;
        let cells = (0..column.len()).map(|row| {
            column.is_valid(row).then(|| formatter.value(row).try_to_string()).transpose()
        });
        Ok(Arc::new(cells.collect::<Result<StringArray, _>>()?))
    };
    let columns = batch.columns().iter().map(as_text).collect::<Result<Vec<_>>>()?;
    Ok(RecordBatch::try_from_iter(
        batch.schema().fields().iter().map(|field| field.name()).zip(columns),
    )?)
}
