//! Commits on a task of its own, so that tables commit side by side while the log is read.
//!
//! The task gets a twin: a copy of the target that takes over the pending rows, compaction and
//! expiry. The target holds new rows in memory meanwhile. Before it reads or writes the table
//! again, it settles: it waits for the task and takes over the result. If the commit has failed,
//! the new rows are dropped too.

use std::mem::{replace, take};
use std::sync::Arc;

use datafusion::common::runtime::JoinSet;
use datafusion::common::{DataFusionError, Result};
use tokio::sync::Semaphore;
use tokio::task::JoinError;

use super::{PendingWrite, Target};
use crate::sync::checkpoint::{Checkpoint, TableState};
use crate::sync::cut::Promise;
use crate::sync::run::{joined, run_concurrently};
use crate::write::Backlog;

type EndedCommit = (Box<Target>, Result<()>);

/// A commit, or compaction and expiry alone, that is running on a task of its own.
pub struct Background {
    task: JoinSet<EndedCommit>,
    /// What the table will have once the task has ended.
    pub checkpoint: Checkpoint,
    pub changes: u64,
    pub bytes: usize,
    /// Whether the task commits rows, rather than only compacting and expiring.
    pub commits: bool,
}

/// Waits for the background task of each target. Returns the errors, with their targets' names.
pub async fn settle_all(targets: Vec<&mut Target>) -> Vec<(String, DataFusionError)> {
    let settled = run_concurrently(targets.into_iter().map(Target::settle_by_name)).await;
    settled.into_iter().flatten().collect()
}

/// Like [`settle_all`], but only for the tasks that have ended. Also tells whether any committed.
pub async fn try_settle_all(targets: Vec<&mut Target>) -> (Vec<(String, DataFusionError)>, bool) {
    let (mut failures, mut has_committed) = (Vec::new(), false);
    for target in targets {
        let Some(Background { task, commits, .. }) = &mut target.background else { continue };
        let (commits, Some(ended)) = (*commits, task.try_join_next()) else { continue };
        match target.take_back(ended).await {
            Ok(()) => has_committed |= commits,
            Err(error) => failures.push((target.plan.name.clone(), error)),
        }
    }
    (failures, has_committed)
}

impl Target {
    pub fn is_busy(&self) -> bool {
        self.background.is_some()
    }

    /// Starts to commit the pending rows, which hold all that the source did before `current_at`.
    /// The target must be between transactions, and not busy.
    pub fn start_commit(&mut self, commit_permits: &Arc<Semaphore>, current_at: Option<i64>) {
        self.version = Promise::default();
        let (changes, bytes) = (self.pending_changes(), self.buffered_bytes());
        let pending = take(&mut self.pending);
        let (mut twin, commit_permits) = (self.twin(pending), Arc::clone(commit_permits));
        let mut task = JoinSet::new();
        task.spawn(async move {
            let _permit = commit_permits.acquire().await;
            let committed = Box::pin(twin.commit_now()).await;
            twin.current_at = current_at;
            (twin, committed)
        });
        let checkpoint = self.reached.clone();
        self.background = Some(Background { task, checkpoint, changes, bytes, commits: true });
    }

    /// Starts compaction and expiry, if any is due. The target must have nothing to commit, and not
    /// be busy.
    pub fn start_upkeep(&mut self, commit_permits: &Arc<Semaphore>) {
        if !self.backlog.is_due(self.table.config()) {
            return;
        }
        let (mut twin, commit_permits) =
            (self.twin(PendingWrite::default()), Arc::clone(commit_permits));
        let mut task = JoinSet::new();
        task.spawn(async move {
            let _permit = commit_permits.acquire().await;
            Box::pin(twin.keep_up()).await;
            (twin, Ok(()))
        });
        let checkpoint = self.committed.clone();
        self.background =
            Some(Background { task, checkpoint, changes: 0, bytes: 0, commits: false });
    }

    /// Waits for the task, if there is one.
    pub async fn settle(&mut self) -> Result<()> {
        let Some(background) = &mut self.background else { return Ok(()) };
        let Some(ended) = background.task.join_next().await else { return Ok(()) };
        self.take_back(ended).await
    }

    async fn settle_by_name(&mut self) -> Option<(String, DataFusionError)> {
        let error = self.settle().await.err()?;
        Some((self.plan.name.clone(), error))
    }

    fn twin(&mut self, pending: PendingWrite) -> Box<Self> {
        Box::new(Self {
            plan: Arc::clone(&self.plan),
            table: self.table.clone(),
            stored: self.stored.clone(),
            committed: self.committed.clone(),
            reached: self.reached.clone(),
            version: Arc::clone(&self.version),
            stop: self.stop.clone(),
            backlog: replace(&mut self.backlog, Backlog::new(None)),
            background: None,
            pending,
            ..*self
        })
    }

    async fn take_back(&mut self, ended: Result<EndedCommit, JoinError>) -> Result<()> {
        let sent = self.background.take().map(|background| background.checkpoint);
        let outcome = joined(ended).and_then(|(twin, outcome)| {
            self.backlog = twin.backlog;
            outcome?;
            self.adopt_doubts(&twin.committed, sent.as_ref());
            (self.stored, self.committed) = (twin.stored, twin.committed);
            (self.committed_at, self.tally) = (twin.committed_at, twin.tally);
            self.current_at = self.current_at.max(twin.current_at);
            Ok(())
        });
        if outcome.is_err() {
            self.reached = self.committed.clone();
            self.discard_rows().await;
        }
        outcome
    }

    /// Takes over the repairs that the background commit has asked for. A commit to a table without
    /// a key asks for one if a deleted row was not there.
    fn adopt_doubts(&mut self, committed: &Checkpoint, sent: Option<&Checkpoint>) {
        let sent = sent.iter().flat_map(|sent| &sent.tables);
        for (table, _) in committed.tables.iter().zip(sent).filter(|(a, b)| a.state != b.state) {
            if let (TableState::Repairing { cause }, Some(own)) =
                (&table.state, self.reached.table_mut(&table.name))
            {
                own.doubt(cause);
            }
        }
    }
}
