//! What a source hands to the sync: columns of changed rows, and the transactions they belong to.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, UInt32Array, make_comparator};
use datafusion::arrow::compute::{SortOptions, concat, take};
use datafusion::common::Result;
use itertools::Itertools;

use super::arrivals::Arrivals;
use super::foreign_keys::ForeignKeys;
use super::schema::Sender;
use super::{Mark, Offset, SourceName, SourceSchema};

/// The kind of change that a row stands for. An update's old row comes right before its `After`.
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
    /// A row that no longer passes the sync's filter, with perhaps only its key set.
    Leave,
    /// A soft delete: the target keeps the deleted row, with the time of the delete. This row comes
    /// right after the delete itself.
    Mark,
}

impl Op {
    /// Every operation, indexed by its discriminant.
    pub const ALL: [Self; 8] = [
        Self::Insert,
        Self::Before,
        Self::BeforeKey,
        Self::After,
        Self::Delete,
        Self::DeleteKey,
        Self::Leave,
        Self::Mark,
    ];

    pub fn is_before(self) -> bool {
        matches!(self, Op::Before | Op::BeforeKey)
    }

    /// Whether the row is an old one in which only the key may be set.
    pub fn is_only_key(self) -> bool {
        matches!(self, Op::BeforeKey | Op::DeleteKey | Op::Leave)
    }

    /// Whether the row is one that the target holds afterwards.
    pub fn is_new(self) -> bool {
        matches!(self, Op::Insert | Op::After | Op::Mark)
    }
}

/// A stretch of the source: whole transactions, and perhaps the start or middle of one more.
#[derive(Clone, Debug, Default)]
pub struct Chunk {
    pub stream: Arc<str>,
    /// In the log's order for any one table.
    pub parts: Vec<Part>,
    /// Where the last transaction before this chunk ended.
    pub start: Offset,
    /// Where each transaction ends. The one numbered `ends.len()` goes on in the next chunk.
    pub ends: Vec<Offset>,
    /// The [`Mark::token`] of the last transaction in `ends`.
    pub token: Option<String>,
    /// The last [barrier](super::database::Signals) that is passed once this chunk is applied.
    pub barrier: u64,
    /// The origin of each transaction. Empty except for Kafka, whose chunks mix several streams.
    pub arrivals: Arrivals,
    /// The streams that are read for the first time, and whose first messages have expired.
    pub expired: Vec<String>,
    /// When the last transaction happened, in epoch milliseconds, or 0.
    pub time: i64,
    /// Whether the source then had nothing more to read.
    pub idle: bool,
    /// How many messages were skipped as corrupt.
    pub corrupt: u64,
    /// The chunks so far hold all that the source did before this time.
    pub caught_up: Option<i64>,
    /// If given, maps each stream that still exists to its present name. Positions forget the
    /// streams that are not listed, since their files have gone.
    pub streams: Option<BTreeMap<String, String>>,
}

impl Chunk {
    /// Whether a transaction lies after `offset`, which must be between transactions.
    pub fn is_after(&self, transaction: u32, offset: Offset) -> bool {
        let before = (transaction as usize).checked_sub(1);
        before.map_or(self.start, |before| self.ends[before]) >= offset
    }

    /// The first `count` transactions, and the rest.
    pub fn split(mut self, count: usize) -> (Self, Self) {
        let parts = std::mem::take(&mut self.parts);
        let mut rest = Self { ends: self.ends.split_off(count), ..self.clone() };
        rest.start = self.ends.last().copied().unwrap_or(self.start);
        self.token.take_if(|_| !rest.ends.is_empty());
        for part in parts {
            let Some(mut later) = part.within(&(count..usize::MAX)) else {
                self.parts.push(part);
                continue;
            };
            self.parts.extend(part.within(&(0..count)));
            match &mut later {
                Part::Event { transaction, .. } => *transaction -= count as u32,
                Part::Rows(changes) | Part::Cascade(Cascade { parents: changes, .. }) => {
                    changes.since = changes.since.saturating_sub(count as u32);
                    changes
                        .transactions
                        .iter_mut()
                        .for_each(|transaction| *transaction -= count as u32);
                }
            }
            rest.parts.push(later);
        }
        (self, rest)
    }

    /// The same stretch with other parts.
    pub fn with_parts(&self, parts: Vec<Part>) -> Self {
        let (stream, ends, token) =
            (Arc::clone(&self.stream), self.ends.clone(), self.token.clone());
        Self { stream, parts, start: self.start, ends, token, ..Self::default() }
    }

    pub fn stream_of(&self, transaction: usize) -> &str {
        self.arrivals.get(transaction).map_or(&self.stream, |arrival| &arrival.stream)
    }

    /// The last transaction that each stream has within `run`.
    pub fn lasts(&self, run: &Range<usize>) -> Vec<usize> {
        match self.arrivals.is_empty() {
            true => Vec::from_iter(run.clone().last()),
            false => self.arrivals.lasts(run),
        }
    }

    /// The end of a transaction. Only the last has a token.
    pub fn mark(&self, transaction: usize) -> Mark {
        let token = self.token.clone().filter(|_| transaction + 1 == self.ends.len());
        Mark { offset: self.ends[transaction], token }
    }
}

/// What a chunk holds for one table: rows, the triggers of a cascade, or an event.
#[derive(Clone, Debug)]
pub enum Part {
    Rows(Changes),
    Cascade(Cascade),
    Event { table: SourceName, transaction: u32, event: Event },
}

/// What happened to a table as a whole.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// The source starts to follow this table here. The schema that comes next is the stored one,
    /// and does not mean that the table was altered.
    Resumed,
    /// Names the server and database of the table that the next event is about.
    SentBy(Box<Sender>),
    Truncated,
    /// Rows may have changed, here or earlier, in a way that the log does not show. The text is the
    /// cause.
    Unlogged(String),
    /// A foreign key's action may have changed unknown rows, in this transaction only. The text is
    /// the cause.
    Cascaded(String),
    /// The table was dropped or renamed.
    Gone,
}

/// Deletes and key changes in a parent table, which a foreign key passes on to its own table.
#[derive(Clone, Debug)]
pub struct Cascade {
    pub keys: Arc<ForeignKeys>,
    /// The index in `keys` of the foreign key that acts.
    pub key: usize,
    /// The referenced columns, in the key's order.
    pub parents: Changes,
}

impl Part {
    pub fn table(&self) -> &SourceName {
        match self {
            Part::Rows(changes) => &changes.schema.name,
            Part::Cascade(cascade) => &cascade.keys[cascade.key].table,
            Part::Event { table, .. } => table,
        }
    }

    pub fn changes(&self) -> Option<&Changes> {
        match self {
            Part::Rows(changes) | Part::Cascade(Cascade { parents: changes, .. }) => Some(changes),
            Part::Event { .. } => None,
        }
    }

    pub fn changes_mut(&mut self) -> Option<&mut Changes> {
        match self {
            Part::Rows(changes) | Part::Cascade(Cascade { parents: changes, .. }) => Some(changes),
            Part::Event { .. } => None,
        }
    }

    /// What the transactions of `run` did, if anything.
    pub fn within(&self, run: &Range<usize>) -> Option<Self> {
        match self {
            Part::Rows(changes) => changes.within(run).map(Part::Rows),
            Part::Cascade(Cascade { keys, key, parents }) => {
                let parents = parents.within(run)?;
                Some(Part::Cascade(Cascade { keys: Arc::clone(keys), key: *key, parents }))
            }
            Part::Event { transaction, .. } => {
                run.contains(&(*transaction as usize)).then(|| self.clone())
            }
        }
    }
}

/// Rows of one table under one schema. There are none if only the schema changed.
#[derive(Clone, Debug)]
pub struct Changes {
    pub schema: Arc<SourceSchema>,
    /// The transaction from which the schema holds.
    pub since: u32,
    pub columns: Vec<ColumnValues>,
    pub ops: Vec<Op>,
    /// Each row's index into [`Chunk::ends`], ascending.
    pub transactions: Vec<u32>,
    /// When each row changed, in epoch milliseconds.
    pub times: Vec<i64>,
    /// Each row's place among all the rows of its chunk, ascending.
    pub serials: Vec<u32>,
}

impl Changes {
    /// Changes without rows, whose `columns` the caller has yet to fill.
    pub fn empty(schema: Arc<SourceSchema>, since: u32) -> Self {
        Self {
            schema,
            since,
            columns: Vec::new(),
            ops: Vec::new(),
            transactions: Vec::new(),
            times: Vec::new(),
            serials: Vec::new(),
        }
    }

    /// Gives a test of whether the update whose old row is at an index changes the key.
    pub fn key_moves(&self) -> Result<impl Fn(usize) -> bool + use<>> {
        let key = self.schema.key().iter().filter_map(|name| self.schema.position_of(name));
        let key = key.map(|index| &self.columns[index].values);
        let key: Vec<_> = key
            .map(|values| make_comparator(values, values, SortOptions::default()))
            .try_collect()?;
        Ok(move |old: usize| key.iter().any(|compare| compare(old, old + 1).is_ne()))
    }

    /// These rows in this order, each with its new operation.
    pub fn pick(&self, rows: &[(usize, Op)]) -> Result<Self> {
        let places = rows.iter().map(|(row, _)| *row).collect_vec();
        Ok(Self {
            schema: Arc::clone(&self.schema),
            since: self.since,
            columns: self.columns.iter().map(|column| column.pick(&places)).try_collect()?,
            ops: rows.iter().map(|(_, op)| *op).collect(),
            transactions: places.iter().map(|row| self.transactions[*row]).collect(),
            times: places.iter().map(|row| self.times[*row]).collect(),
            serials: places.iter().map(|row| self.serials[*row]).collect(),
        })
    }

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
            times: self.times[rows.clone()].to_vec(),
            serials: self.serials[rows].to_vec(),
        })
    }
}

/// The values of one column, and the rows whose value did not fit or was not sent.
#[derive(Clone, Debug)]
pub struct ColumnValues {
    pub values: ArrayRef,
    /// By ascending row.
    pub unfit: Vec<Unfit>,
    /// Rows whose value was not sent. They hold NULL, or in an old row whatever stood in for it.
    pub unchanged: Vec<usize>,
}

impl ColumnValues {
    /// The pieces must be of one type.
    pub fn concat(pieces: Vec<Self>) -> Result<Self> {
        let values = pieces.iter().map(|piece| piece.values.as_ref()).collect_vec();
        let (mut whole, mut start) = (Self::from(concat(&values)?), 0);
        for piece in pieces {
            let shifted = |unfit: Unfit| Unfit { row: start + unfit.row, ..unfit };
            whole.unfit.extend(piece.unfit.into_iter().map(shifted));
            whole.unchanged.extend(piece.unchanged.into_iter().map(|row| start + row));
            start += piece.values.len();
        }
        Ok(whole)
    }

    pub fn pick(&self, rows: &[usize]) -> Result<Self> {
        let indices = UInt32Array::from_iter_values(rows.iter().map(|row| *row as u32));
        let mut picked = Self::from(take(&self.values, &indices, None)?);
        for (row, from) in rows.iter().enumerate() {
            if let Ok(at) = self.unfit.binary_search_by_key(from, |unfit| unfit.row) {
                picked.unfit.push(Unfit { row, ..self.unfit[at].clone() });
            }
            picked.unchanged.extend(self.unchanged.binary_search(from).map(|_| row));
        }
        Ok(picked)
    }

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

impl From<ArrayRef> for ColumnValues {
    fn from(values: ArrayRef) -> Self {
        Self { values, unfit: Vec::new(), unchanged: Vec::new() }
    }
}

/// A value that its column cannot hold. The column has a truncated value or NULL in its place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unfit {
    pub row: usize,
    pub value: String,
    /// Whether no Paimon type could hold the value, so that the column has the nearest one that it
    /// can. Such a value does not stop a sync.
    pub is_adjusted: bool,
}

impl Unfit {
    pub fn new(row: usize, value: impl Into<String>) -> Self {
        Self { row, value: value.into(), is_adjusted: false }
    }
}
