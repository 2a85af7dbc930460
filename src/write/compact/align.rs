//! Walks two streams in key order side by side. Each holds a key at most once.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::row::{Row, RowConverter, Rows};
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;

use crate::merge::sort::key_converter;

pub struct KeyAligner {
    left: AlignedSide,
    right: AlignedSide,
    converter: RowConverter,
    key_positions: Vec<usize>,
}

/// For each of some keys, in order, its row in `left` and its row in `right`.
pub struct AlignStep {
    pub left: RecordBatch,
    pub right: RecordBatch,
    pub pairs: Vec<(Option<u32>, Option<u32>)>,
}

struct AlignedSide {
    /// `None` once it has ended.
    stream: Option<SendableRecordBatchStream>,
    batch: RecordBatch,
    keys: Rows,
    next_row: usize,
}

impl KeyAligner {
    /// Both streams have the key columns at `key_positions`.
    pub fn new(
        left: SendableRecordBatchStream,
        right: SendableRecordBatchStream,
        key_positions: Vec<usize>,
    ) -> Result<Self> {
        let converter = key_converter(
            RecordBatch::new_empty(left.schema()).project(&key_positions)?.columns(),
        )?;
        let side = |stream: SendableRecordBatchStream| AlignedSide {
            batch: RecordBatch::new_empty(stream.schema()),
            stream: Some(stream),
            keys: converter.empty_rows(0, 0),
            next_row: 0,
        };
        Ok(Self { left: side(left), right: side(right), converter, key_positions })
    }

    pub async fn next(&mut self) -> Result<Option<AlignStep>> {
        self.left.refill(&self.converter, &self.key_positions).await?;
        self.right.refill(&self.converter, &self.key_positions).await?;
        let mut pairs = Vec::new();
        loop {
            let (in_left, in_right) = match (self.left.key(), self.right.key()) {
                (Some(left), Some(right)) => (left <= right, right <= left),
                (Some(_), None) if self.right.stream.is_none() => (true, false),
                (None, Some(_)) if self.left.stream.is_none() => (false, true),
                _ => break,
            };
            pairs.push((
                in_left.then(|| self.left.advance()),
                in_right.then(|| self.right.advance()),
            ));
        }
        Ok((!pairs.is_empty()).then(|| AlignStep {
            left: self.left.batch.clone(),
            right: self.right.batch.clone(),
            pairs,
        }))
    }
}

impl AlignedSide {
    fn key(&self) -> Option<Row<'_>> {
        (self.next_row < self.keys.num_rows()).then(|| self.keys.row(self.next_row))
    }

    fn advance(&mut self) -> u32 {
        self.next_row += 1;
        self.next_row as u32 - 1
    }

    async fn refill(&mut self, converter: &RowConverter, key_positions: &[usize]) -> Result<()> {
        while self.next_row == self.keys.num_rows()
            && let Some(stream) = &mut self.stream
        {
            match stream.try_next().await? {
                Some(batch) => {
                    self.keys =
                        converter.convert_columns(batch.project(key_positions)?.columns())?;
                    (self.batch, self.next_row) = (batch, 0);
                }
                None => self.stream = None,
            }
        }
        Ok(())
    }
}
