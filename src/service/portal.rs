//! A statement with its values, and the part of its result that is still to be sent.

use datafusion::arrow::array::RecordBatch;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use pgwire::messages::PgWireBackendMessage as Out;

use super::backend::{Answer, Backend};
use super::encode::RowEncoder;
use super::failure::{ClientResult, NOT_SUPPORTED, refuse};
use super::literals;
use super::types::{Formats, ResultColumn};
use super::wire::Wire;

pub struct Portal {
    pub text: String,
    pub formats: Formats,
    /// The columns that the client was told of when it prepared the statement.
    pub promised: Option<Vec<ResultColumn>>,
    /// Whether it outlives its transaction.
    pub is_held: bool,
    rows: Option<SendableRecordBatchStream>,
    /// What is left of the last batch.
    unsent: Option<RecordBatch>,
    /// The command tag, once a statement without rows has run.
    tag: Option<String>,
}

impl Portal {
    pub fn new(text: String, formats: Formats) -> Self {
        let text = literals::respell(text);
        Self { text, formats, promised: None, is_held: false, rows: None, unsent: None, tag: None }
    }

    pub fn columns(&self) -> Option<Vec<ResultColumn>> {
        let schema = self.rows.as_ref()?.schema();
        Some(schema.fields().iter().map(|field| ResultColumn::of(field)).collect())
    }

    /// Plans a query, and gives its columns. A statement with an effect is left alone.
    pub async fn open(&mut self, backend: &mut Backend) -> ClientResult<Option<Vec<ResultColumn>>> {
        if self.rows.is_none() && !self.text.is_empty() {
            self.rows = backend.query(&self.text).await?;
        }
        Ok(self.columns())
    }

    /// Plans a query, or runs any other statement. The rows of the latter are dropped unless
    /// `is_described`, since the client was told before to expect none.
    /// Returns the command tag, or `None` if there are rows to [`send`](Self::send).
    pub async fn start(
        &mut self,
        backend: &mut Backend,
        is_described: bool,
    ) -> ClientResult<Option<String>> {
        if self.tag.is_none() && self.open(backend).await?.is_none() {
            match backend.execute(&self.text).await? {
                Answer { rows: Some(rows), .. } if is_described => self.rows = Some(rows),
                Answer { tag, .. } => self.tag = Some(tag),
            }
        }
        let types =
            |columns: &[ResultColumn]| columns.iter().map(|it| it.kind.clone()).collect::<Vec<_>>();
        match (&self.tag, self.promised.as_deref().zip(self.columns())) {
            // Drivers know these words, and prepare the statement again.
            (None, Some((promised, now))) if types(promised) != types(&now) => {
                refuse(NOT_SUPPORTED, "cached plan must not change result type")
            }
            (tag, _) => Ok(tag.clone()),
        }
    }

    /// Gives the number of rows sent, and whether it stopped at `most`.
    pub async fn send(
        &mut self,
        wire: &mut Wire,
        formats: &Formats,
        most: Option<u64>,
        is_described: bool,
    ) -> ClientResult<(u64, bool)> {
        let (columns, mut sent) = (self.columns().unwrap_or_default(), 0);
        let description = formats.describe(&columns)?;
        if is_described {
            wire.send(Out::RowDescription(description)).await?;
        }
        while Some(sent) != most {
            let batch = match (self.unsent.take(), &mut self.rows) {
                (None, Some(rows)) => rows.try_next().await?,
                (unsent, _) => unsent,
            };
            let Some(batch) = batch else { return Ok((sent, false)) };
            let count =
                most.map_or(u64::MAX, |most| most - sent).min(batch.num_rows() as u64) as usize;
            self.unsent =
                (count < batch.num_rows()).then(|| batch.slice(count, batch.num_rows() - count));
            let encoder = RowEncoder::new(&batch.slice(0, count), formats)?;
            for row in 0..count {
                wire.send(Out::DataRow(encoder.row(row)?)).await?;
            }
            sent += count as u64;
            // Lets a cancellation in, even if rows and socket are always ready.
            tokio::task::yield_now().await;
        }
        Ok((sent, true))
    }
}
