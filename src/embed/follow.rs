//! A table's changes as a stream, one snapshot after another.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{Result, plan_err};
use datafusion::prelude::DataFrame;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::TableHandle;
use crate::format::snapshot::Snapshot;
use crate::provider::system;

/// One step of [`TableHandle::follow`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Change {
    /// Forget all rows so far: the whole table follows. It comes first when following from the
    /// start, and for each commit that has no row-level changes, such as an overwrite.
    Reset,
    /// A column `rowkind`, which is `+I`, `-U`, `+U` or `-D`, and then the table's columns.
    Rows(RecordBatch),
    /// All changes up to this snapshot have come. Store it, to resume from it.
    Snapshot(i64),
}

const START_AGAIN: &str = "Follow it from the start, which gives all its present rows";

type ChangeStream = BoxStream<'static, Result<Change>>;

impl TableHandle {
    /// Follows the table for ever: the changes after the snapshot `after`, or for `None` its
    /// present rows and then the changes. When it has caught up, it looks again every `poll`.
    ///
    /// The changes are the table's changelog. Without a `'changelog-producer'` they are the rows
    /// as they were written: an update has no `-U`, and parts of an aggregate come unmerged.
    /// A row that moves to another partition leaves one and enters the other, in either order.
    /// The stream fails if a commit expires before it is read, or if the history is replaced.
    pub fn follow(&self, after: Option<i64>, poll: Duration) -> BoxStream<'static, Result<Change>> {
        let start = (self.clone(), after, None::<Arc<Snapshot>>);
        let snapshots = stream::try_unfold(start, move |(handle, after, seen)| async move {
            let next = handle.wait_past(after, seen.as_deref(), poll).await?;
            let changes = handle.changes_of(&next, after.is_none()).await?;
            Result::<_>::Ok(Some((changes, (handle, Some(next.id), Some(next)))))
        });
        snapshots.try_flatten().boxed()
    }

    /// The successor of `after` once there is one, or for `None` the latest snapshot. `seen` is the
    /// snapshot `after` as the stream saw it, since another can take its id.
    async fn wait_past(
        &self,
        after: Option<i64>,
        seen: Option<&Snapshot>,
        poll: Duration,
    ) -> Result<Arc<Snapshot>> {
        loop {
            match (self.table.latest_snapshot().await?, after) {
                (Some(latest), None) => return Ok(latest),
                (Some(latest), Some(after)) if latest.id > after => {
                    let next = self.commit_after(after).await?;
                    if seen.and_then(|seen| next.is_child_of(seen)) == Some(false) {
                        break;
                    }
                    return Ok(next);
                }
                (Some(latest), Some(after))
                    if latest.id == after
                        && seen.is_none_or(|seen| seen.is_same_commit(&latest)) => {}
                (None, None | Some(0)) => {}
                _ => break,
            }
            tokio::time::sleep(poll).await;
        }
        plan_err!(
            "{} has lost its snapshot {}: it was dropped, rolled back or fast-forwarded. {START_AGAIN}",
            self.table.name(),
            after.unwrap_or(0)
        )
    }

    async fn commit_after(&self, after: i64) -> Result<Arc<Snapshot>> {
        let next = self.table.changes_at(after + 1).await;
        if next.is_err() && self.table.snapshot_ids().await?.first() > Some(&(after + 1)) {
            return plan_err!(
                "the changes of {} after snapshot {after} have expired or were scrubbed. {START_AGAIN}",
                self.table.name()
            );
        }
        next
    }

    async fn changes_of(&self, snapshot: &Snapshot, is_first: bool) -> Result<ChangeStream> {
        let (table, id) = (self.table.reload().await?, snapshot.id);
        let is_reset = is_first || snapshot.replaces_rows();
        let (key, value) = match is_reset {
            true => ("scan.snapshot-id", id.to_string()),
            false => ("incremental-between", format!("{},{id}", id - 1)),
        };
        let table = table.with_options(&BTreeMap::from([(key.to_owned(), value)])).await?;
        let plan = self
            .context
            .read_table(system::open(table, "audit_log").await?)?
            .into_unoptimized_plan();
        // One partition keeps the changes of a key in order.
        let mut state = self.context.state();
        state.config_mut().options_mut().execution.target_partitions = 1;
        let rows = DataFrame::new(state, plan).execute_stream().await?;
        let rows =
            rows.try_filter(|batch| std::future::ready(batch.num_rows() > 0)).map_ok(Change::Rows);
        Ok(stream::iter(is_reset.then_some(Ok(Change::Reset)))
            .chain(rows)
            .chain(stream::iter([Ok(Change::Snapshot(id))]))
            .boxed())
    }
}
