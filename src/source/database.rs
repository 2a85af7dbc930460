//! What a sync needs of a database: its tables, its log, and reads of a table beside that log.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use datafusion::common::Result;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::{Mark, Offset, Sink, SourceIdentity, SourceName, SourceSchema};

/// The entry of a [`SourceIdentity`] that names the server. It alone may change, by a failover.
pub const SERVER: &str = "server";

/// One connection to a database that has a log of its changes. The methods are called in the order
/// in which they are declared, starting again at `tables` whenever `follow` has returned or its
/// future was dropped.
#[async_trait]
pub trait DatabaseSource: Send {
    fn identity(&self) -> SourceIdentity;

    fn reader(&self) -> Arc<dyn TableReader>;

    /// The base tables that the selector matches now.
    async fn tables(&mut self) -> Result<Vec<ListedTable>>;

    /// Finds, in this server's log, a mark that was taken on the server with the identity `server`.
    /// Fails if the log cannot be followed from there.
    async fn locate(&mut self, mark: &Mark, server: &str) -> Result<Located>;

    /// Readies the log, and gives the place from which the listed schemas can be followed. Only
    /// called if a table needs such a place.
    async fn start(&mut self) -> Result<Mark>;

    /// Pushes the log's transactions, and passes the barriers that [`Signals`] asks for. Returns
    /// when the selector matches a table that `following` does not account for.
    async fn follow(&mut self, following: Following, sink: &mut Sink) -> Result<()>;

    /// The run is over, and no target needs the log before `committed`.
    async fn finish(&mut self, _committed: Offset) -> Result<()> {
        Ok(())
    }

    /// Removes what the sync has made on the server, since it will not run again.
    async fn end(&mut self) -> Result<()> {
        Ok(())
    }
}

/// A selected table, with its schema or the reason why it cannot be synced.
pub struct ListedTable {
    pub name: SourceName,
    pub schema: Result<Arc<SourceSchema>, SyncObstacle>,
    /// The server's estimate.
    pub rows: u64,
    /// Something about the table that its user should be told.
    pub remark: Option<String>,
}

/// Why a table cannot be synced, and the cure.
#[derive(Clone, Debug, PartialEq)]
pub enum SyncObstacle {
    /// The table is not meant to be mirrored, so a sync of its database succeeds without it.
    Unsuited(String),
    /// The table should be mirrored, but something about it must be mended first.
    Faulty(String),
}

impl SyncObstacle {
    pub fn reason(&self) -> &str {
        let (Self::Unsuited(reason) | Self::Faulty(reason)) = self;
        reason
    }
}

/// A stored mark, as found in the log of the server that is connected now.
#[derive(Clone, Debug)]
pub struct Located {
    pub mark: Mark,
    /// Why there may be changes before the mark that the target has not had.
    pub gap: Option<&'static str>,
}

/// Where [`DatabaseSource::follow`] starts, and which tables it follows.
#[derive(Clone, Debug, Default)]
pub struct Following {
    /// The smallest mark of any table, or else the one that `start` gave.
    pub from: Mark,
    pub tables: BTreeMap<SourceName, FollowedFrom>,
    /// Listed tables that are not followed, until their definition changes.
    pub ignored: BTreeSet<SourceName>,
}

/// Where the log is resumed for one table.
#[derive(Clone, Debug)]
pub struct FollowedFrom {
    /// The source leaves out this table's rows in transactions that end at or before here.
    pub offset: Offset,
    /// [`SourceSchema::definition`] as it was at `offset`.
    pub definition: serde_json::Value,
}

/// Reads tables on connections of its own, while the log is followed.
#[async_trait]
pub trait TableReader: Send + Sync {
    /// Waits until a read would see every change to the table that the log has so far.
    /// A [transient](super::transient) error may also mean that a DDL overtook the read.
    async fn open(&self, table: &SourceName) -> Result<Arc<dyn TableRead>>;

    /// The columns that the reader has learnt from the rows of an
    /// [inferred](SourceSchema::is_inferred) table, in the form of [`SourceSchema::definition`].
    fn learnt(&self, _table: &SourceName) -> serde_json::Value {
        serde_json::Value::Null
    }

    /// Merges a stored result of `learnt` into what the reader knows. Gives the reason if the rows
    /// that were stored under that definition must be read again.
    fn recall(&self, _table: &SourceName, _learnt: &serde_json::Value) -> Result<Option<String>> {
        Ok(None)
    }
}

/// One table, opened for reading. A read takes no more locks than an ordinary query does.
#[async_trait]
pub trait TableRead: Send + Sync {
    fn facts(&self) -> &ReadFacts;

    /// The key that lies so many rows after `after`, or `None` if the table ends before that. Only
    /// the source knows the order of its keys.
    async fn bound(&self, after: Option<&KeyBound>, rows: u64) -> Result<Option<KeyBound>>;

    /// Pushes the rows whose keys lie above `after`, and at or below `last`.
    async fn read_range(
        &self,
        after: Option<&KeyBound>,
        last: Option<&KeyBound>,
        sink: &mut Sink,
    ) -> Result<()>;

    /// Pushes all rows of one snapshot. With `exact`, the log has no change to the table within
    /// the span.
    async fn read_snapshot(&self, exact: bool, sink: &mut Sink) -> Result<ReadSpan>;
}

/// What the planner of a read needs to know about the table.
pub struct ReadFacts {
    pub schema: Arc<SourceSchema>,
    /// Whether the table has a key by which the source can cut it into ranges.
    pub has_ranges: bool,
    /// Whether the log has the table's changes only from now on, so that earlier reads cannot be
    /// brought up to date.
    pub is_new_to_log: bool,
    /// The server's estimates of the table's size.
    pub rows: u64,
    pub bytes: u64,
}

/// A key, in a form that only its source reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyBound(pub Vec<String>);

/// A read has every transaction up to `from`, and none after `to`.
#[derive(Clone, Debug)]
pub struct ReadSpan {
    pub from: Offset,
    pub to: Offset,
}

/// What a sync tells the task that follows the log.
///
/// A barrier is passed once the chunks so far hold all that the source had done when the barrier
/// was asked for, whether or not it logged that as rows.
#[derive(Debug, Default)]
pub struct Signals {
    barrier: AtomicU64,
    wake: Notify,
    committed: Mutex<Option<Offset>>,
}

impl Signals {
    /// Barriers are numbered from 1, and passing one passes those before it.
    pub fn ask_for_barrier(&self) -> u64 {
        let barrier = self.barrier.fetch_add(1, Ordering::SeqCst) + 1;
        self.wake.notify_one();
        barrier
    }

    pub fn last_barrier(&self) -> u64 {
        self.barrier.load(Ordering::SeqCst)
    }

    /// Gives the source's next event, or `None` if a barrier is asked for first.
    pub async fn unless_woken<T>(&self, event: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            event = event => Some(event),
            () = self.wake.notified() => None,
        }
    }

    /// The place up to which every target has committed. The server may discard its log before it.
    pub fn committed(&self) -> Option<Offset> {
        *self.committed.lock()
    }

    pub fn set_committed(&self, offset: Option<Offset>) {
        *self.committed.lock() = offset;
    }
}
