//! Commits a target's rows with its checkpoint, if the stored checkpoint is still the known one.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Instant;

use datafusion::common::{DataFusionError, Result};

use super::{Replaces, Target};
use crate::source::transient;
use crate::sync::checkpoint::PROPERTY;
use crate::sync::cut::{CutVersion, Promise};
use crate::table::commit::{
    Commit, CommitFailure, CommitKind, ConflictKind, Guard, Overwrite, StatementReads,
};
use crate::table::{Table, TableName, claim, rekey};
use crate::write::{self, CommitOptions, Written};

/// The error of a commit that finds a checkpoint which another sync has stored.
#[derive(Debug)]
struct Rival(TableName);

impl fmt::Display for Rival {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "another sync is running on {}, so this one stops: nothing was applied twice",
            self.0
        )
    }
}

impl std::error::Error for Rival {}

pub fn is_rival(error: &DataFusionError) -> bool {
    matches!(error.find_root(), DataFusionError::External(cause) if cause.is::<Rival>())
}

impl Target {
    /// Commits the pending rows, and waits for that. The target must be between transactions.
    pub async fn commit(&mut self) -> Result<()> {
        self.settle().await?;
        self.commit_now().await
    }

    pub(super) async fn commit_now(&mut self) -> Result<()> {
        let committed = async {
            let written = self.finish_files().await?;
            if let Some(stop) = &self.stop {
                let waited = stop.run_until_cancelled(claim::await_unclaimed(&self.table)).await;
                written.files.or_discard(waited.transpose()).await?;
            }
            self.publish(written, false).await
        };
        let committed = committed.await;
        self.conclude(committed).await
    }

    /// Commits files that were written elsewhere. No rows may be pending.
    pub async fn commit_files(&mut self, written: Written) -> Result<()> {
        let committed = self.publish(written, false).await;
        self.conclude(committed).await
    }

    /// Replaces all rows by files that were written through `table`: the target's table, perhaps
    /// with another key. The rows were read at `written.base`.
    pub async fn commit_replacement(
        &mut self,
        table: Table,
        written: Written,
        rekeys: bool,
    ) -> Result<()> {
        if table.schema().id != self.table.schema().id {
            written.files.or_discard(rekey::publish_key(&table).await).await?;
            self.table = table;
        }
        self.pending.replaces = match &written.base {
            Some(base) if !rekeys => Replaces::Snapshot(base.clone()),
            _ => Replaces::Everything,
        };
        let committed = self.publish(written, rekeys).await;
        if rekeys && committed.is_ok() {
            // Rewrites the manifests, so that none in use holds a key of the old type.
            let listing = Commit::new(CommitKind::Compact, self.table.latest_snapshot().await?);
            self.table.commit(&Commit { fresh_manifests: true, ..listing }).await?;
        }
        self.conclude(committed).await
    }

    /// The pending rows as files, with their count and that of their coerced values.
    pub async fn into_files(mut self) -> Result<(Written, u64, u64)> {
        Ok((self.finish_files().await?, self.pending.changes, self.pending.coerced))
    }

    async fn finish_files(&mut self) -> Result<Written> {
        self.apply_removals().await?;
        self.release_held().await?;
        match self.pending.writer.take() {
            Some(writer) => writer.finish().await,
            None => self.open_writer().await?.finish().await,
        }
    }

    async fn conclude(&mut self, committed: Result<()>) -> Result<()> {
        self.discard_on_error(committed.map_err(|error| self.explain(error))).await?;
        self.keep_up().await;
        Ok(())
    }

    async fn publish(&mut self, mut written: Written, rekeys: bool) -> Result<()> {
        let position = self.reached.to_json()?;
        let overwrite = self.pending.overwrites().then_some(Overwrite::All);
        let guards = vec![Guard::Property { key: PROPERTY.into(), expected: self.stored.clone() }];
        let mut options = CommitOptions { overwrite, guards, rekeys, ..CommitOptions::default() };
        options.properties = BTreeMap::from([(PROPERTY.to_owned(), position.clone())]);
        if let Replaces::Snapshot(snapshot) = &self.pending.replaces {
            written.base = Some(snapshot.clone());
            let reads = StatementReads::of_whole_table(self.table.schema());
            options.guards.push(Guard::Statement(reads));
        }
        options.guards.extend(self.pending.removals.guard());
        let context = self.plan.state.task_ctx();
        let (snapshot, changes) =
            write::commit_without_upkeep(&self.table, written, options, context).await?;
        self.backlog.note(&changes);
        let pending = std::mem::take(&mut self.pending);
        self.tally.changes += pending.changes;
        self.tally.coerced += pending.coerced;
        self.tally.commits += 1;
        let (name, id) = (self.table.name(), snapshot.id);
        log::info!("committed {} changes to {name} as snapshot {id}", pending.changes);
        let version = CutVersion::new(id, &position);
        if self.version.set(version).is_err() {
            self.version = Promise::new(version.into());
        }
        (self.stored, self.committed_at) = (Some(position), Instant::now());
        self.committed = self.reached.clone();
        Ok(())
    }

    /// A conflict on the checkpoint means that another sync is running. Other conflicts become
    /// transient errors, which a restart from the table's position cures.
    fn explain(&self, error: DataFusionError) -> DataFusionError {
        match CommitFailure::of(&error) {
            Some(CommitFailure::Conflict(conflict))
                if matches!(conflict.kind, ConflictKind::Property) =>
            {
                DataFusionError::External(Box::new(Rival(self.table.name().clone())))
            }
            Some(CommitFailure::UnknownOutcome) if self.stop.is_some() => error,
            Some(_) => transient(error.strip_backtrace()),
            None => error,
        }
    }
}
