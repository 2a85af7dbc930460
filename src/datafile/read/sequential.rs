//! Selects rows of an ORC or Avro file, which is read from its start.

use std::task::Poll;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::{Result, exec_err, not_impl_err};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::{DataFile, FileAccess, Selection, filter_columns, without_panic};
use crate::datafile::avro;
use crate::format::types::DataField;

pub struct SequentialReader {
    batches: BoxStream<'static, Result<Vec<ArrayRef>>>,
    selection: Selection,
    position: usize,
    file_rows: usize,
}

impl SequentialReader {
    pub async fn open(
        storage: &FileAccess,
        file: &DataFile,
        stored: &[DataField],
        selection: Selection,
        batch_rows: usize,
    ) -> Result<Self> {
        let store = storage.store.clone();
        let mut batches = match file.path.extension().unwrap_or_default() {
            "avro" => avro::read(store, file, stored, batch_rows).await?,
            #[cfg(feature = "orc")]
            "orc" => crate::datafile::orc::read(store, file, stored, batch_rows),
            #[cfg(not(feature = "orc"))]
            "orc" => return not_impl_err!("ORC needs a build with the feature `orc`"),
            other => {
                return not_impl_err!("the format '{other}' is not one of parquet, orc and avro");
            }
        };
        let batches = stream::poll_fn(move |context| {
            let polled = without_panic(|| Ok(batches.poll_next_unpin(context)));
            polled.unwrap_or_else(|error| Poll::Ready(Some(Err(error))))
        });
        let batches = batches.boxed();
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
            let slice = |column: &ArrayRef| column.slice(rows.start - start, rows.len());
            let columns: Vec<_> = batch.iter().map(slice).collect();
            return Ok(Some(match selected.mask_of(&[rows]) {
                Some(mask) => filter_columns(&columns, &mask)?,
                None => columns,
            }));
        }
        Ok(None)
    }

    async fn next_batch(&mut self) -> Result<Vec<ArrayRef>> {
        let rows = |columns: &[ArrayRef]| columns.first().map_or(0, |column| column.len());
        let batch = self.batches.try_next().await?;
        self.position += batch.as_deref().map_or(0, rows);
        if self.position == self.file_rows {
            while let Some(surplus) = self.batches.try_next().await? {
                self.position += rows(&surplus);
            }
        }
        match batch {
            Some(batch) if self.position <= self.file_rows => Ok(batch),
            _ => exec_err!("it does not hold the {} rows that the manifest says", self.file_rows),
        }
    }
}
