//! What a source hands to the sync: columns of changed rows, and the transactions they belong to.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;

use super::{Offset, SourceName, SourceSchema};

/// What a row says. An old image comes right before its `After`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Insert,
    /// The whole row before an update.
    Before,
    /// The row before an update, with only [`SourceSchema::old_columns`] set.
    BeforeKey,
    /// The row after an update. With no old image before it, the key did not change.
    After,
    Delete,
    /// A deleted row, with only [`SourceSchema::old_columns`] set.
    DeleteKey,
}

impl Op {
    pub fn is_before(self) -> bool {
        matches!(self, Op::Before | Op::BeforeKey)
    }
}

/// A stretch of one stream: whole transactions, and perhaps the start or middle of one more.
#[derive(Debug)]
pub struct Chunk {
    pub stream: Arc<str>,
    /// In the log's order for any one table.
    pub parts: Vec<Part>,
    /// Where each transaction ends. The one numbered `ends.len()` goes on in the next chunk.
    pub ends: Vec<Offset>,
    /// When Kafka took each message, in epoch milliseconds. Empty for other sources.
    pub arrivals: Vec<Option<i64>>,
    /// When the last transaction happened, in epoch milliseconds, or 0.
    pub time: i64,
    /// Whether the source then had nothing more to read.
    pub idle: bool,
    /// How many messages were skipped as corrupt.
    pub corrupt: u64,
    /// If given, the present name of each stream. Positions forget the others, whose files have gone.
    pub streams: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Debug)]
pub enum Part {
    Rows(Changes),
    Truncate { table: SourceName, transaction: u32 },
}

impl Part {
    pub fn table(&self) -> &SourceName {
        match self {
            Part::Rows(changes) => &changes.schema.name,
            Part::Truncate { table, .. } => table,
        }
    }

    pub fn last_transaction(&self) -> u32 {
        match self {
            Part::Rows(changes) => changes.transactions.last().copied().unwrap_or(changes.since),
            Part::Truncate { transaction, .. } => *transaction,
        }
    }
}

/// Rows of one table under one schema. There are none if only the schema changed.
#[derive(Clone, Debug)]
pub struct Changes {
    pub schema: Arc<SourceSchema>,
    /// The transaction from which the schema holds.
    pub since: u32,
    pub columns: Vec<Column>,
    pub ops: Vec<Op>,
    /// Each row's index into [`Chunk::ends`], ascending.
    pub transactions: Vec<u32>,
    /// When each row changed, in epoch milliseconds.
    pub times: Vec<i64>,
}

impl Changes {
    /// What the transactions of `run` did, if anything.
    pub fn within(&self, run: &Range<usize>) -> Option<Self> {
        let row_of = |bound| self.transactions.partition_point(|index| (*index as usize) < bound);
        let rows = row_of(run.start)..row_of(run.end);
        (!rows.is_empty() || run.contains(&(self.since as usize))).then(|| Self {
            schema: Arc::clone(&self.schema),
            since: self.since,
            columns: self.columns.iter().map(|column| column.slice(&rows)).collect(),
            ops: self.ops[rows.clone()].to_vec(),
            transactions: self.transactions[rows.clone()].to_vec(),
            times: self.times[rows].to_vec(),
        })
    }
}

/// The values of one column, and the rows in which they are not the whole story.
#[derive(Clone, Debug)]
pub struct Column {
    pub values: ArrayRef,
    /// By ascending row.
    pub unfit: Vec<Unfit>,
    /// Rows whose value was not sent because it did not change. They hold NULL.
    pub unchanged: Vec<usize>,
}

impl Column {
    fn slice(&self, rows: &Range<usize>) -> Self {
        let unfit = self.unfit.iter().filter(|unfit| rows.contains(&unfit.row));
        let unchanged = self.unchanged.iter().filter(|row| rows.contains(row));
        Self {
            values: self.values.slice(rows.start, rows.len()),
            unfit: unfit
                .map(|unfit| Unfit { row: unfit.row - rows.start, ..unfit.clone() })
                .collect(),
            unchanged: unchanged.map(|row| row - rows.start).collect(),
        }
    }
}

impl From<ArrayRef> for Column {
    fn from(values: ArrayRef) -> Self {
        Self { values, unfit: Vec::new(), unchanged: Vec::new() }
    }
}

/// A value that its column cannot hold. The row has it cut short, or NULL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unfit {
    pub row: usize,
    pub value: String,
}
