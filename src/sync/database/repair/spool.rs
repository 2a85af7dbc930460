//! Keeps a target's share of the log while the target is being repaired, so that the others go on.
//!
//! The rows are in a temporary file that has no name. After a crash the log is simply read again.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, Int64Array, RecordBatch, UInt8Array, UInt32Array, UInt64Array,
    new_empty_array,
};
use datafusion::arrow::datatypes::{Int64Type, UInt8Type, UInt32Type, UInt64Type};
use datafusion::common::Result;
use itertools::Itertools;
use parking_lot::Mutex;

use crate::source::change::{Changes, Chunk, Event, Part};
use crate::source::position::LOG;
use crate::source::{Mark, Offset, Op, SourceName};
use crate::sync::checkpoint::Checkpoint;
use crate::write::spill::{BatchFile, HeldBatch};

/// The chunks that the driver appends for a lent target, and that its repair replays.
pub struct Spool(Mutex<SpoolContents>);

#[derive(Default)]
struct SpoolContents {
    file: Option<BatchFile>,
    entries: Vec<SpooledChunk>,
    /// How many of `entries` hold whole transactions.
    whole: usize,
    /// The end of the last whole transaction.
    end: Option<Mark>,
    /// Where the target will be once it has the whole transactions.
    reached: Checkpoint,
    /// For each table, the cause of the first event that invalidates any read of it (under
    /// `false`), and of the first that invalidates a read in ranges (under `true`).
    invalidations: BTreeMap<(SourceName, bool), String>,
}

/// A chunk without its rows and ends, which lie in these batches.
struct SpooledChunk(Chunk, Vec<HeldBatch>);

/// How far to replay.
#[derive(Clone)]
pub struct SpoolLimit {
    entries: usize,
    end: Option<Mark>,
    /// If set, transactions after this offset are not replayed.
    offset: Option<Offset>,
}

impl Spool {
    pub fn new(reached: Checkpoint) -> Arc<Self> {
        Arc::new(Self(Mutex::new(SpoolContents { reached, ..SpoolContents::default() })))
    }

    /// Takes whole transactions, or part of one.
    pub fn push(&self, chunk: Chunk) -> Result<()> {
        let contents = &mut *self.0.lock();
        for part in &chunk.parts {
            let (is_cascade, cause) = match part {
                Part::Event { event: Event::Unlogged(cause), .. } => (false, cause.as_str()),
                Part::Event { event: Event::Cascaded(cause), .. } => (true, cause.as_str()),
                Part::Event { event: Event::Gone, .. } => (false, "it was dropped or renamed"),
                _ => continue,
            };
            contents
                .invalidations
                .entry((part.table().clone(), is_cascade))
                .or_insert_with(|| cause.to_owned());
        }
        let end = chunk.ends.len().checked_sub(1).map(|last| chunk.mark(last));
        if !chunk.parts.is_empty() || end.is_some() && contents.whole < contents.entries.len() {
            let entry = contents.store(chunk)?;
            contents.entries.push(entry);
        }
        if let Some(end) = end {
            for part in contents.entries[contents.whole..].iter().flat_map(|entry| &entry.0.parts) {
                if let Part::Rows(rows) = part {
                    contents.reached.note_definition(&rows.schema);
                }
            }
            contents.reached.advance(LOG, &end);
            (contents.whole, contents.end) = (contents.entries.len(), Some(end));
        }
        Ok(())
    }

    /// Forgets the open transaction, which the log will send again.
    pub fn drop_open(&self) {
        let contents = &mut *self.0.lock();
        contents.entries.truncate(contents.whole);
    }

    pub fn reached(&self) -> Checkpoint {
        self.0.lock().reached.clone()
    }

    /// Why a read of the table is useless, if it began when the spool did.
    pub fn invalidation(&self, table: &SourceName, is_in_ranges: bool) -> Option<String> {
        let invalidations = &self.0.lock().invalidations;
        invalidations
            .get(&(table.clone(), false))
            .or(invalidations.get(&(table.clone(), is_in_ranges)))
            .cloned()
    }

    /// The whole transactions so far, or those of them up to `offset`.
    pub fn limit(&self, offset: Option<Offset>) -> SpoolLimit {
        let contents = self.0.lock();
        SpoolLimit { entries: contents.whole, end: contents.end.clone(), offset }
    }

    /// A limit that also includes what has arrived of the open transaction.
    pub fn open_limit(&self) -> SpoolLimit {
        SpoolLimit { entries: self.0.lock().entries.len(), end: None, offset: None }
    }
}

impl SpoolContents {
    fn store(&mut self, mut chunk: Chunk) -> Result<SpooledChunk> {
        let mut batches = Vec::new();
        let ends =
            take(&mut chunk.ends).into_iter().flat_map(|Offset(first, second)| [first, second]);
        batches.push(self.write(vec![Arc::new(UInt64Array::from_iter_values(ends))])?);
        for changes in chunk.parts.iter_mut().filter_map(Part::changes_mut) {
            let mut arrays: Vec<ArrayRef> = vec![
                Arc::new(UInt8Array::from_iter_values(
                    take(&mut changes.ops).into_iter().map(|op| op as u8),
                )),
                Arc::new(UInt32Array::from(take(&mut changes.transactions))),
                Arc::new(Int64Array::from(take(&mut changes.times))),
                Arc::new(UInt32Array::from(take(&mut changes.serials))),
            ];
            for column in &mut changes.columns {
                let none = new_empty_array(column.values.data_type());
                arrays.push(std::mem::replace(&mut column.values, none));
            }
            batches.push(self.write(arrays)?);
        }
        Ok(SpooledChunk(chunk, batches))
    }

    fn load(&self, index: usize) -> Result<Chunk> {
        let (mut chunk, batches) = (self.entries[index].0.clone(), &self.entries[index].1);
        let ends = batches[0].read()?;
        let ends = ends.column(0).as_primitive::<UInt64Type>().values().iter().copied().tuples();
        chunk.ends = ends.map(|(first, second)| Offset(first, second)).collect();
        for (changes, batch) in
            chunk.parts.iter_mut().filter_map(Part::changes_mut).zip(&batches[1..])
        {
            restore(changes, &batch.read()?);
        }
        Ok(chunk)
    }

    fn write(&mut self, arrays: Vec<ArrayRef>) -> Result<HeldBatch> {
        let batch = RecordBatch::try_from_iter(arrays.into_iter().map(|array| ("", array)))?;
        match &mut self.file {
            Some(file) => file.append(&batch),
            none => none.insert(BatchFile::unnamed()?).append(&batch),
        }
    }
}

fn restore(changes: &mut Changes, batch: &RecordBatch) {
    let ops = batch.column(0).as_primitive::<UInt8Type>().values().iter();
    changes.ops = ops.map(|op| Op::ALL[usize::from(*op)]).collect();
    changes.transactions = batch.column(1).as_primitive::<UInt32Type>().values().to_vec();
    changes.times = batch.column(2).as_primitive::<Int64Type>().values().to_vec();
    changes.serials = batch.column(3).as_primitive::<UInt32Type>().values().to_vec();
    for (column, values) in changes.columns.iter_mut().zip(&batch.columns()[4..]) {
        column.values = Arc::clone(values);
    }
}

/// Reads a spool from its start, up to one limit after another.
pub struct SpoolReader {
    pub spool: Arc<Spool>,
    next: usize,
    /// What the last limit cut off.
    rest: Option<Chunk>,
}

impl SpoolReader {
    pub fn new(spool: &Arc<Spool>) -> Self {
        Self { spool: Arc::clone(spool), next: 0, rest: None }
    }

    /// The next chunk up to `limit`. The last has no parts, and only moves the position to the
    /// limit.
    pub fn next(&mut self, limit: &mut SpoolLimit) -> Result<Option<Chunk>> {
        if self.rest.is_none() && self.next < limit.entries {
            self.rest = Some(self.spool.0.lock().load(self.next)?);
            self.next += 1;
        }
        if let Some(chunk) = self.rest.take() {
            let is_late = |transaction: &usize| {
                limit.offset.is_some_and(|offset| chunk.is_after(*transaction as u32, offset))
            };
            match (0..chunk.ends.len().max(1)).find(is_late) {
                None => return Ok(Some(chunk)),
                Some(0) => self.rest = Some(chunk),
                Some(count) => {
                    let (early, late) = chunk.split(count);
                    self.rest = Some(late);
                    return Ok(Some(early));
                }
            }
            limit.end =
                limit.end.take().and(limit.offset).map(|offset| Mark { offset, token: None });
        }
        let last = |end: Mark| Chunk {
            stream: LOG.into(),
            ends: vec![end.offset],
            token: end.token,
            ..Chunk::default()
        };
        Ok(limit.end.take().map(last))
    }
}
