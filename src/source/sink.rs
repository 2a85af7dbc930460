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
/// Each chunk with a cascade costs a search of the table, so such chunks are this many times
/// larger.
const CASCADE_CHUNKS: usize = 8;
/// A first copy has no transactions to keep whole, and smaller chunks stay in the cache.
const COPY_CHUNK: ChunkSize = ChunkSize { rows: 4 * 1024, bytes: 1 << 20 };
/// How long rows may wait here, so that a slow source is still seen promptly.
const LINGER: Duration = Duration::from_millis(20);
/// The clock is read once in this many transactions.
const CLOCK_EVERY: usize = 256;
/// How long rows may wait here while the source keeps sending more.
const BUSY_LINGER: Duration = Duration::from_millis(250);

/// Where a source pushes its rows.
///
/// For each row: [`rows`](Self::rows), one value into each column, then [`RowSink::end`]. After
/// each transaction: [`commit`](Self::commit). Within a long one, now and then:
/// [`spill`](Self::spill).
pub struct Sink {
    sender: mpsc::Sender<Chunk>,
    signals: Arc<Signals>,
    /// Gives the token of the last transaction that ended.
    token: Box<dyn Fn() -> Option<String> + Send + Sync>,
    /// The chunk being gathered. Its parts, token and arrivals are filled in when it is sent.
    chunk: Chunk,
    parts: Vec<PendingPart>,
    /// The part that each table's next row goes to.
    current: HashMap<SourceName, usize>,
    last_used: usize,
    /// For each foreign key that has acted in this chunk, the index of its part.
    cascades: HashMap<usize, usize>,
    /// How long a chunk with a cascade waits for more.
    patience: Duration,
    /// Empty builders with the capacity of the last chunk, if one table filled that chunk. The next
    /// chunk is likely to be much the same.
    spare: Option<(Arc<SourceSchema>, Vec<ColumnBuilder>)>,
    arrivals: Vec<Arrival>,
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

/// A part whose columns are still being built. An event has no builders.
struct PendingPart {
    part: Part,
    builders: Vec<ColumnBuilder>,
    variable_bytes: usize,
}

/// Takes the rows of one table.
pub struct RowSink<'a> {
    changes: &'a mut Changes,
    builders: &'a mut [ColumnBuilder],
    variable_bytes: &'a mut usize,
    size: &'a mut ChunkSize,
    transaction: u32,
    time: i64,
}

impl RowSink<'_> {
    /// One builder for each column of the schema.
    pub fn columns(&mut self) -> &mut [ColumnBuilder] {
        self.builders
    }

    /// Ends a row, once every column has its value.
    #[inline]
    pub fn end(&mut self, op: Op) {
        self.end_several(op, 1);
    }

    /// Ends rows that were filled a column at a time.
    #[inline]
    pub fn end_several(&mut self, op: Op, count: usize) {
        let changes = &mut *self.changes;
        changes.ops.extend(repeat_n(op, count));
        changes.transactions.extend(repeat_n(self.transaction, count));
        changes.times.extend(repeat_n(self.time, count));
        changes.serials.extend(self.size.rows as u32..(self.size.rows + count) as u32);
        let now: usize = self.builders.iter().map(ColumnBuilder::variable_bytes).sum();
        let before = std::mem::replace(&mut *self.variable_bytes, now);
        self.size.rows += count;
        self.size.bytes += VALUE_BYTES * self.builders.len() * count + now - before;
    }
}

impl Sink {
    pub fn new(sender: mpsc::Sender<Chunk>) -> Self {
        Self {
            sender,
            signals: Arc::default(),
            token: Box::new(|| None),
            cascades: HashMap::new(),
            patience: Duration::ZERO,
            chunk: Chunk { stream: LOG.into(), ..Chunk::default() },
            parts: Vec::new(),
            current: HashMap::new(),
            last_used: 0,
            spare: None,
            arrivals: Vec::new(),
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

    /// Sets the sink up for a database's log. `interval` is the time between a stream's commits.
    pub fn for_log(self, signals: Arc<Signals>, interval: Duration) -> Self {
        Self { signals, patience: interval / 2, ..self }
    }

    pub fn signals(&self) -> &Arc<Signals> {
        &self.signals
    }

    /// The last barrier that was asked for, unless it is passed.
    #[inline]
    pub fn wanted_barrier(&self) -> Option<u64> {
        Some(self.signals.last_barrier()).filter(|wanted| *wanted > self.chunk.barrier)
    }

    /// Sends a chunk that says that the barrier is passed. Call it only between transactions.
    pub async fn pass_barrier(&mut self, barrier: u64) -> Result<()> {
        self.chunk.barrier = barrier;
        self.send(false).await
    }

    pub fn set_token(&mut self, token: impl Fn() -> Option<String> + Send + Sync + 'static) {
        self.token = Box::new(token);
    }

    /// When the rows that follow changed, in epoch milliseconds. A first copy leaves it at 0.
    pub fn set_time(&mut self, millis: i64) {
        self.chunk.time = millis;
    }

    /// Says that all that the source did before this time has been pushed.
    pub fn note_caught_up(&mut self, time: SystemTime) {
        self.chunk.caught_up = Some(DateTime::<Utc>::from(time).timestamp_millis());
        self.reported_idle = false;
    }

    /// Starts or goes on with rows of a table. With no row, it records a change of schema.
    pub fn rows(&mut self, schema: &Arc<SourceSchema>) -> RowSink<'_> {
        if !self.takes(self.last_used, schema) {
            self.last_used = match self.current.get(&schema.name) {
                Some(&index) if self.takes(index, schema) => index,
                _ => {
                    let (changes, builders) = self.start_rows(schema);
                    self.push(Part::Rows(changes), builders)
                }
            };
        }
        self.row_sink(self.last_used)
    }

    /// Takes the changes to a parent that a foreign key acts on. `schema` has the referenced
    /// columns. Flush before `keys` or `schema` change.
    pub fn cascade(
        &mut self,
        keys: &Arc<ForeignKeys>,
        key: usize,
        schema: &Arc<SourceSchema>,
    ) -> RowSink<'_> {
        if self.cascades.is_empty() {
            self.last_sent = Instant::now();
        }
        if !self.cascades.contains_key(&key) {
            let (parents, builders) = self.start_rows(schema);
            let part = Part::Cascade(Cascade { keys: Arc::clone(keys), key, parents });
            self.cascades.insert(key, self.parts.len());
            self.parts.push(PendingPart { part, builders, variable_bytes: 0 });
        }
        self.row_sink(self.cascades[&key])
    }

    /// Starts to follow a table, under the schema that was stored with its position.
    pub fn resume(&mut self, schema: &Arc<SourceSchema>) {
        self.event(&schema.name, Event::Resumed);
        self.rows(schema);
    }

    pub fn event(&mut self, table: &SourceName, event: Event) {
        let transaction = self.chunk.ends.len() as u32;
        let part = Part::Event { table: table.clone(), transaction, event };
        self.last_used = self.push(part, Vec::new());
        self.open = true;
    }

    /// Ends a transaction. Call it for those that touch no synced table too, and for heartbeats:
    /// that is how idle targets move on.
    pub async fn commit(&mut self, end: Offset) -> Result<()> {
        self.chunk.ends.push(end);
        self.open = false;
        self.reported_idle = false;
        let is_due = self.chunk.ends.len().is_multiple_of(CLOCK_EVERY)
            && (self.chunk.ends.len() >= self.scale() * self.full_size.rows || self.has_lingered());
        let is_due = if self.keeps_with_next { self.is_full() } else { is_due || self.holds(1) };
        if is_due { self.send(false).await } else { Ok(()) }
    }

    /// While this is set, a commit does not end the chunk unless the chunk is at its hard limit.
    /// That keeps together the delete and the insert by which Debezium sends a change of key.
    pub fn keep_with_next(&mut self, keeps: bool) {
        self.keeps_with_next = keeps;
    }

    /// Whether [`spill`](Self::spill) would send anything. A loop over rows asks first, which saves
    /// making a future for each row.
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
            // Polled once without a timer, because a timer for each event would cost more than
            // decoding it.
            if let Some(ready) = futures::FutureExt::now_or_never(&mut event) {
                return Ok(ready);
            }
            if !self.chunk.ends.is_empty() && self.has_lingered() {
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
        if *self.chunk.stream != *stream {
            self.flush().await?;
            self.chunk.stream = stream.into();
        }
        Ok(())
    }

    /// Says which streams still exist, and under what names.
    pub async fn keep_streams(&mut self, streams: BTreeMap<String, String>) -> Result<()> {
        self.flush().await?;
        self.chunk.streams = Some(streams);
        self.send(false).await
    }

    /// Ends a transaction of a source that mixes several streams. Such a source must end every
    /// transaction this way, so that each has its [`Arrival`].
    pub async fn commit_arrival(&mut self, arrival: Arrival, end: Offset) -> Result<()> {
        self.arrivals.push(arrival);
        self.commit(end).await
    }

    pub fn note_expired(&mut self, stream: &str) {
        self.chunk.expired.push(stream.to_owned());
    }

    pub fn count_corrupt(&mut self) {
        self.chunk.corrupt += 1;
    }

    /// Sends whatever has gathered. The sync calls it when a read or `follow` has returned.
    pub async fn flush(&mut self) -> Result<()> {
        if self.parts.is_empty() && self.chunk.ends.is_empty() {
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
        let part = self.parts.get(index).map(|pending| &pending.part);
        matches!(part, Some(Part::Rows(changes)) if Arc::ptr_eq(&changes.schema, schema))
    }

    fn start_rows(&mut self, schema: &Arc<SourceSchema>) -> (Changes, Vec<ColumnBuilder>) {
        let builders = match self.spare.take() {
            Some((earlier, builders)) if Arc::ptr_eq(&earlier, schema) => builders,
            _ => {
                let kinds = schema.columns.iter().map(|column| &column.data_type.kind);
                kinds.map(|kind| ColumnBuilder::new(kind, schema.zone)).collect()
            }
        };
        (Changes::empty(Arc::clone(schema), self.chunk.ends.len() as u32), builders)
    }

    /// Adds a part as the latest of its table, and gives its index.
    fn push(&mut self, part: Part, builders: Vec<ColumnBuilder>) -> usize {
        // Many tables, or a schema that keeps changing, fill a chunk too.
        self.size.bytes += builders.len() * size_of::<ColumnBuilder>();
        self.current.insert(part.table().clone(), self.parts.len());
        self.parts.push(PendingPart { part, builders, variable_bytes: 0 });
        self.parts.len() - 1
    }

    #[inline]
    fn row_sink(&mut self, index: usize) -> RowSink<'_> {
        self.open = true;
        let PendingPart { part, builders, variable_bytes } = &mut self.parts[index];
        let Some(changes) = part.changes_mut() else { unreachable!("an event takes no rows") };
        let (transaction, time) = (self.chunk.ends.len() as u32, self.chunk.time);
        RowSink { changes, builders, variable_bytes, size: &mut self.size, transaction, time }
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
            [PendingPart { part: Part::Rows(changes), builders, .. }] if self.holds(1) => Some((
                Arc::clone(&changes.schema),
                builders.iter().map(ColumnBuilder::successor).collect(),
            )),
            _ => None,
        };
        let Chunk { start, barrier, time, .. } = self.chunk;
        let start = self.chunk.ends.last().copied().unwrap_or(start);
        let stream = Arc::clone(&self.chunk.stream);
        let next = Chunk { stream, start, barrier, time, ..Chunk::default() };
        room.send(Chunk {
            parts: self.parts.drain(..).map(PendingPart::finish).collect(),
            token: (self.token)(),
            arrivals: Arrivals::new(std::mem::take(&mut self.arrivals)),
            idle,
            ..std::mem::replace(&mut self.chunk, next)
        });
        self.current.clear();
        self.cascades.clear();
        self.size = ChunkSize::default();
        self.reported_idle = idle;
        self.last_sent = Instant::now();
        Ok(())
    }
}

impl PendingPart {
    fn finish(mut self) -> Part {
        if let Some(changes) = self.part.changes_mut() {
            // A source that failed in the middle of a row leaves some columns longer.
            let rows = changes.ops.len();
            changes.columns = self.builders.into_iter().map(|column| column.finish(rows)).collect();
        }
        self.part
    }
}
