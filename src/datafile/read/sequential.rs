//! Selects rows of an ORC or Avro file, which is read from its start.

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::{Result, exec_err, not_impl_err};
use futures::TryStreamExt;
use futures::stream::BoxStream;

use super::{DataFile, Selection, Storage, filter_columns};
use crate::datafile::avro;
use crate::format::types::DataField;

pub struct SequentialReader {
    batches: BoxStream<'static, Result<RecordBatch>>,
    selection: Selection,
    position: usize,
    file_rows: usize,
}

impl SequentialReader {
    pub async fn open(
        storage: &Storage,
        file: &DataFile,
        stored: &[DataField],
        selection: Selection,
        batch_rows: usize,
    ) -> Result<Self> {
        let (store, path) = (storage.store.clone(), file.path.clone());
        let batches = match file.path.extension().unwrap_or_default() {
            "avro" => avro::read(store, path, file.size, stored, batch_rows).await?,
            #[cfg(feature = "orc")]
            "orc" => crate::datafile::orc::read(store, path, file.size, stored, batch_rows).await?,
            #[cfg(not(feature = "orc"))]
            "orc" => return not_impl_err!("ORC needs a build with the feature `orc`"),
            other => {
                return not_impl_err!("the format '{other}' is not one of parquet, orc and avro");
            }
        };
        Ok(Self { batches, selection, position: 0, file_rows: file.rows })
    }

    pub async fn next(&mut self) -> Result<Option<Vec<ArrayRef>>> {
        while self.position < self.selection.extent().end {
            let (start, batch) = (self.position, self.next_batch().await?);
            let selected = self.selection.within(start..self.position);
            if selected.count() == 0 {
                continue;
            }
            let rows = selected.extent();
            let batch = batch.slice(rows.start - start, rows.len());
            return Ok(Some(match selected.mask_of(&[rows]) {
                Some(mask) => filter_columns(batch.columns(), &mask)?,
                None => batch.columns().to_vec(),
            }));
        }
        Ok(None)
    }

    async fn next_batch(&mut self) -> Result<RecordBatch> {
        let batch = self.batches.try_next().await?;
        self.position += batch.as_ref().map_or(0, RecordBatch::num_rows);
        if self.position == self.file_rows {
            while let Some(surplus) = self.batches.try_next().await? {
                self.position += surplus.num_rows();
            }
        }
        match batch {
            Some(batch) if self.position <= self.file_rows => Ok(batch),
            _ => exec_err!("it does not hold the {} rows that the manifest says", self.file_rows),
        }
    }
}
