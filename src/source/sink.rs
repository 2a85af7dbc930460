//! Gathers a source's rows into chunks, and hands them to the task that writes them.
//!
//! Chunks end between transactions, unless one transaction alone is too large to hold.

use std::collections::{BTreeMap, HashMap};
use std::iter::repeat_n;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use chrono::{DateTime, Utc};
use datafusion::common::{Result, exec_datafusion_err};
use tokio::sync::mpsc;

use super::arrivals::{Arrival, Arrivals};
use super::change::{Cascade, Changes, Chunk, Event, Part};
use super::column::VALUE_BYTES;
use super::database::Signals;
use super::foreign_keys::ForeignKeys;
use super::position::LOG;
use super::{ColumnBuilder, Offset, Op, SourceName, SourceSchema};

/// A chunk ends with the transaction that fills it, or within one at twice this size.
const LOG_CHUNK: ChunkSize = ChunkSize { rows: 32 * 1024, bytes: 8 << 20 };
/// Each chunk with a cascade costs a search of the table, so such chunks are this much larger.
const CASCADE_CHUNKS: usize = 8;
/// A first copy has no transactions to keep whole, and smaller chunks stay in the cache.
const COPY_CHUNK: ChunkSize = ChunkSize { rows: 4 * 1024, bytes: 1 << 20 };
/// How long rows may wait here, so that a slow source is still seen promptly.
const LINGER: Duration = Duration::from_millis(20);
/// The clock is read once in this many transactions.
const CLOCK_EVERY: usize = 256;
const BUSY_LINGER: Duration = Duration::from_millis(250);

/// Where a source pushes its rows.
///
/// For each row: [`rows`](Self::rows), one value into each column, then [`RowSink::end`]. After each
/// transaction: [`commit`](Self::commit). Within a long one, now and then: [`spill`](Self::spill).
pub struct Sink {
    sender: mpsc::Sender<Chunk>,
    signals: Arc<Signals>,
    /// The last barrier that was passed.
    barrier: u64,
    /// Gives the token of the last transaction that ended.
    token: Box<dyn Fn() -> Option<String> + Send + Sync>,
    stream: Arc<str>,
    parts: Vec<PendingPart>,
    /// The part that each table's next row goes to.
    current: HashMap<SourceName, usize>,
    last_used: usize,
    /// The part of each foreign key that has acted.
    cascades: HashMap<usize, usize>,
    /// How long a chunk with a cascade waits for more.
    patience: Duration,
    /// Made in the size of the last chunk, if one table filled it: the next will be much the same.
    spare: Option<(Arc<SourceSchema>, Vec<ColumnBuilder>)>,
    start: Offset,
    ends: Vec<Offset>,
    arrivals: Vec<Arrival>,
    expired: Vec<String>,
    time: i64,
    caught_up: Option<i64>,
    corrupt: u64,
    streams: Option<BTreeMap<String, String>>,
    size: ChunkSize,
    full_size: ChunkSize,
    /// Whether the open transaction has anything here.
    open: bool,
    keeps_with_next: bool,
    reported_idle: bool,
    last_sent: Instant,
}

#[derive(Default)]
struct ChunkSize {
    rows: usize,
    bytes: usize,
}

enum PendingPart {
    Rows(PendingRows),
    Cascade { keys: Arc<ForeignKeys>, key: usize, parents: PendingRows },
    Event { table: SourceName, transaction: u32, event: Event },
}

struct PendingRows {
    changes: Changes,
    builders: Vec<ColumnBuilder>,
    variable_bytes: usize,
}

/// Takes the rows of one table.
pub struct RowSink<'a> {
    pending: &'a mut PendingRows,
    size: &'a mut ChunkSize,
    transaction: u32,
    time: i64,
}

impl RowSink<'_> {
    /// One builder for each column of the schema.
    pub fn columns(&mut self) -> &mut [ColumnBuilder] {
        &mut self.pending.builders
    }

    /// Ends a row, once every column has its value.
    #[inline]
    pub fn end(&mut self, op: Op) {
        self.end_several(op, 1);
    }

    /// Ends rows that were filled a column at a time.
    #[inline]
    pub fn end_several(&mut self, op: Op, count: usize) {
        let PendingRows { changes, builders, variable_bytes } = self.pending;
        changes.ops.extend(repeat_n(op, count));
        changes.transactions.extend(repeat_n(self.transaction, count));
        changes.times.extend(repeat_n(self.time, count));
        changes.serials.extend(self.size.rows as u32..(self.size.rows + count) as u32);
        let now = builders.iter().map(ColumnBuilder::variable_bytes).sum();
        self.size.rows += count;
        self.size.bytes +=
            VALUE_BYTES * builders.len() * count + now - std::mem::replace(variable_bytes, now);
    }
}

impl Sink {
    pub fn new(sender: mpsc::Sender<Chunk>) -> Self {
        Self {
            sender,
            signals: Arc::default(),
            barrier: 0,
            token: Box::new(|| None),
            cascades: HashMap::new(),
            patience: Duration::ZERO,
            stream: LOG.into(),
            parts: Vec::new(),
            current: HashMap::new(),
            last_used: 0,
            spare: None,
            start: Offset::default(),
            ends: Vec::new(),
            arrivals: Vec::new(),
            expired: Vec::new(),
            time: 0,
            caught_up: None,
            corrupt: 0,
            streams: None,
            size: ChunkSize::default(),
            full_size: LOG_CHUNK,
            open: false,
            keeps_with_next: false,
            reported_idle: false,
            last_sent: Instant::now(),
        }
    }

    pub fn for_copy(self) -> Self {
        Self { full_size: COPY_CHUNK, ..self }
    }

    /// For a database's log, which a stream commits at this interval.
    pub fn for_log(self, signals: Arc<Signals>, interval: Duration) -> Self {
        Self { signals, patience: interval / 2, ..self }
    }

    pub fn signals(&self) -> &Arc<Signals> {
        &self.signals
    }

    /// The last barrier that was asked for, unless it is passed.
    #[inline]
    pub fn wanted_barrier(&self) -> Option<u64> {
        Some(self.signals.last_barrier()).filter(|wanted| *wanted > self.barrier)
    }

    /// Only between transactions.
    pub async fn pass_barrier(&mut self, barrier: u64) -> Result<()> {
        self.barrier = barrier;
        self.send(false).await
    }

    pub fn set_token(&mut self, token: impl Fn() -> Option<String> + Send + Sync + 'static) {
        self.token = Box::new(token);
    }

    /// When the rows that follow changed, in epoch milliseconds. A first copy leaves it at 0.
    pub fn set_time(&mut self, millis: i64) {
        self.time = millis;
    }

    /// Says that all that the source did before this time has been pushed.
    pub fn note_caught_up(&mut self, time: SystemTime) {
        self.caught_up = Some(DateTime::<Utc>::from(time).timestamp_millis());
        self.reported_idle = false;
    }

    /// Starts or goes on with rows of a table. With no row, it records a change of schema.
    pub fn rows(&mut self, schema: &Arc<SourceSchema>) -> RowSink<'_> {
        let transaction = self.ends.len() as u32;
        if !self.takes(self.last_used, schema) {
            self.last_used = match self.current.get(&schema.name) {
                Some(&index) if self.takes(index, schema) => index,
                _ => {
                    let rows = PendingRows::new(schema, transaction, self.builders_for(schema));
                    self.push(&schema.name, PendingPart::Rows(rows))
                }
            };
        }
        self.open = true;
        let PendingPart::Rows(pending) = &mut self.parts[self.last_used] else {
            unreachable!("the part was just found or made")
        };
        RowSink { pending, size: &mut self.size, transaction, time: self.time }
    }

    /// Takes the changes to a parent that a foreign key acts on. `schema` has the referenced
    /// columns. Flush before `keys` or `schema` change.
    pub fn cascade(
        &mut self,
        keys: &Arc<ForeignKeys>,
        key: usize,
        schema: &Arc<SourceSchema>,
    ) -> RowSink<'_> {
        let transaction = self.ends.len() as u32;
        if self.cascades.is_empty() {
            self.last_sent = Instant::now();
        }
        if !self.cascades.contains_key(&key) {
            let parents = PendingRows::new(schema, transaction, self.builders_for(schema));
            self.cascades.insert(key, self.parts.len());
            self.parts.push(PendingPart::Cascade { keys: Arc::clone(keys), key, parents });
        }
        self.open = true;
        let PendingPart::Cascade { parents, .. } = &mut self.parts[self.cascades[&key]] else {
            unreachable!("the part was just found or made")
        };
        RowSink { pending: parents, size: &mut self.size, transaction, time: self.time }
    }

    pub fn event(&mut self, table: &SourceName, event: Event) {
        let transaction = self.ends.len() as u32;
        let part = PendingPart::Event { table: table.clone(), transaction, event };
        self.last_used = self.push(table, part);
        self.open = true;
    }

    /// Ends a transaction. Call it for those that touch no synced table too, and for heartbeats:
    /// that is how idle targets move on.
    pub async fn commit(&mut self, end: Offset) -> Result<()> {
        self.ends.push(end);
        self.open = false;
        self.reported_idle = false;
        let is_due = self.ends.len().is_multiple_of(CLOCK_EVERY)
            && (self.ends.len() >= self.scale() * self.full_size.rows || self.has_lingered());
        let is_due = if self.keeps_with_next { self.is_full() } else { is_due || self.holds(1) };
        if is_due { self.send(false).await } else { Ok(()) }
    }

    /// While this is set, a chunk goes on if the source has more at hand.
    pub fn keep_with_next(&mut self, keeps: bool) {
        self.keeps_with_next = keeps;
    }

    /// Whether [`spill`](Self::spill) would send anything. Asking spares each row a future.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.holds(2)
    }

    /// Bounds memory within a transaction. Never call it between an old image and its new one.
    pub async fn spill(&mut self) -> Result<()> {
        if self.is_full() { self.send(false).await } else { Ok(()) }
    }

    /// Awaits the source's next event. If that takes a while, first sends what has gathered.
    pub async fn wait<T>(&mut self, event: impl Future<Output = T>) -> Result<T> {
        let mut event = pin!(event);
        if !self.open && !self.reported_idle {
            // Polled bare first, because a timer for each event would cost more than its decoding.
            if let Some(ready) = futures::FutureExt::now_or_never(&mut event) {
                return Ok(ready);
            }
            if !self.ends.is_empty() && self.has_lingered() {
                self.send(false).await?;
            }
            match tokio::time::timeout(LINGER.max(self.patience_left()), &mut event).await {
                Ok(ready) => return Ok(ready),
                Err(_) => self.send(true).await?,
            }
        }
        Ok(event.await)
    }

    /// Turns to another file. Only between transactions.
    pub async fn set_stream(&mut self, stream: &str) -> Result<()> {
        if *self.stream != *stream {
            self.flush().await?;
            self.stream = stream.into();
        }
        Ok(())
    }

    /// Says which streams still exist, and under what names.
    pub async fn keep_streams(&mut self, streams: BTreeMap<String, String>) -> Result<()> {
        self.flush().await?;
        self.streams = Some(streams);
        self.send(false).await
    }

    /// Ends a transaction of a source whose streams take turns. It must end all of them so.
    pub async fn commit_arrival(&mut self, arrival: Arrival, end: Offset) -> Result<()> {
        self.arrivals.push(arrival);
        self.commit(end).await
    }

    pub fn note_expired(&mut self, stream: &str) {
        self.expired.push(stream.to_owned());
    }

    pub fn count_corrupt(&mut self) {
        self.corrupt += 1;
    }

    /// Sends whatever is here. The sync calls it when `copy` or `follow` has returned.
    pub async fn flush(&mut self) -> Result<()> {
        if self.parts.is_empty() && self.ends.is_empty() {
            return Ok(());
        }
        self.send(false).await
    }

    fn patience_left(&self) -> Duration {
        match self.cascades.is_empty() {
            true => Duration::ZERO,
            false => self.patience.saturating_sub(self.last_sent.elapsed()),
        }
    }

    fn has_lingered(&self) -> bool {
        self.last_sent.elapsed() > BUSY_LINGER && self.patience_left().is_zero()
    }

    #[inline]
    fn scale(&self) -> usize {
        if self.cascades.is_empty() { 1 } else { CASCADE_CHUNKS }
    }

    fn takes(&self, index: usize, schema: &Arc<SourceSchema>) -> bool {
        matches!(self.parts.get(index), Some(PendingPart::Rows(rows)) if Arc::ptr_eq(&rows.changes.schema, schema))
    }

    fn builders_for(&mut self, schema: &Arc<SourceSchema>) -> Vec<ColumnBuilder> {
        match self.spare.take() {
            Some((earlier, builders)) if Arc::ptr_eq(&earlier, schema) => builders,
            _ => {
                let kinds = schema.columns.iter().map(|column| &column.data_type.kind);
                kinds.map(|kind| ColumnBuilder::new(kind, schema.zone)).collect()
            }
        }
    }

    fn push(&mut self, table: &SourceName, part: PendingPart) -> usize {
        if let PendingPart::Rows(rows) = &part {
            // Many tables, or a schema that keeps changing, fill a chunk too.
            self.size.bytes += rows.builders.len() * size_of::<ColumnBuilder>();
        }
        self.parts.push(part);
        self.current.insert(table.clone(), self.parts.len() - 1);
        self.parts.len() - 1
    }

    #[inline]
    fn holds(&self, chunks: usize) -> bool {
        let (ChunkSize { rows, bytes }, chunks) = (&self.full_size, chunks * self.scale());
        self.size.rows >= chunks * rows || self.size.bytes >= chunks * bytes
    }

    async fn send(&mut self, idle: bool) -> Result<()> {
        // Room is reserved first, so that a caller that is dropped here loses nothing.
        let sender = self.sender.clone();
        let room =
            sender.reserve().await.map_err(|_| exec_datafusion_err!("the sync has stopped"))?;
        self.spare = match &self.parts[..] {
            [PendingPart::Rows(PendingRows { changes, builders, .. })] if self.holds(1) => Some((
                Arc::clone(&changes.schema),
                builders.iter().map(ColumnBuilder::successor).collect(),
            )),
            _ => None,
        };
        let start = self.start;
        self.start = self.ends.last().copied().unwrap_or(start);
        room.send(Chunk {
            stream: Arc::clone(&self.stream),
            parts: self.parts.drain(..).map(PendingPart::finish).collect(),
            start,
            ends: std::mem::take(&mut self.ends),
            token: (self.token)(),
            barrier: self.barrier,
            arrivals: Arrivals::new(std::mem::take(&mut self.arrivals)),
            expired: std::mem::take(&mut self.expired),
            time: self.time,
            caught_up: self.caught_up.take(),
            idle,
            corrupt: std::mem::take(&mut self.corrupt),
            streams: self.streams.take(),
        });
        self.current.clear();
        self.cascades.clear();
        self.size = ChunkSize::default();
        self.reported_idle = idle;
        self.last_sent = Instant::now();
        Ok(())
    }
}

impl PendingRows {
    fn new(schema: &Arc<SourceSchema>, since: u32, builders: Vec<ColumnBuilder>) -> Self {
        Self { builders, changes: Changes::empty(Arc::clone(schema), since), variable_bytes: 0 }
    }

    fn finish(self) -> Changes {
        // A source that failed in the middle of a row leaves some columns longer.
        let rows = self.changes.ops.len();
        let columns = self.builders.into_iter().map(|builder| builder.finish(rows)).collect();
        Changes { columns, ..self.changes }
    }
}

impl PendingPart {
    fn finish(self) -> Part {
        match self {
            PendingPart::Rows(rows) => Part::Rows(rows.finish()),
            PendingPart::Cascade { keys, key, parents } => {
                Part::Cascade(Cascade { keys, key, parents: parents.finish() })
            }
            PendingPart::Event { table, transaction, event } => {
                Part::Event { table, transaction, event }
            }
        }
    }
}
