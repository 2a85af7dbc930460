//! Compacts, tells Iceberg readers and expires after a write. The write stands whatever happens
//! here, so failures warn.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::TaskContext;

use super::compact::compact_after_write;
use super::growth::{grow_partitions, grow_table};
use super::iceberg::refresh_or_warn;
use crate::format::manifest::BucketId;
use crate::format::options::{ChangelogProducer, TableConfig};
use crate::table::commit::{BucketChange, Conflict};
use crate::table::{Table, cleanup};

pub async fn after_commit(table: &Table, changes: &[BucketChange], context: Arc<TaskContext>) {
    if table.config().write_only {
        return refresh_or_warn(table, &context).await;
    }
    if table.config().postpones_buckets() {
        warn_unless_grown(table, Box::pin(grow_partitions(table, changes, &context)).await);
    }
    let grown = grown_buckets(changes).collect();
    grow_or_warn(table, &grown, &context).await;
    let is_too_young =
        async { !table.is_on_disk() && cleanup::is_too_young_to_expire(table).await };
    let (_, is_too_young) = futures::join!(
        compact_or_warn(table, &grown, Arc::clone(&context)),
        Box::pin(is_too_young)
    );
    refresh_or_warn(table, &context).await;
    if !is_too_young {
        expire(table, 1, &context).await;
    }
}

pub(super) async fn grow_or_warn(
    table: &Table,
    touched: &BTreeSet<BucketId>,
    context: &Arc<TaskContext>,
) {
    if !touched.is_empty() {
        warn_unless_grown(table, Box::pin(grow_table(table, touched, context)).await);
    }
}

fn warn_unless_grown(table: &Table, grown: Result<()>) {
    if let Err(error) = grown {
        log::warn!(
            "the rows are in {}, but it could not be given more buckets: {}",
            table.name(),
            error.strip_backtrace()
        );
    }
}

pub(super) fn grown_buckets(changes: &[BucketChange]) -> impl Iterator<Item = BucketId> {
    changes.iter().filter(|change| !change.added.is_empty()).map(|change| change.id.clone())
}

/// Whether other engines see new rows, or their changelog, only once they are compacted.
pub(super) fn publishes_by_compaction(config: &TableConfig) -> bool {
    config.needs_lookup() || config.changelog_producer == ChangelogProducer::FullCompaction
}

/// Returns whether another commit got in its way.
pub(super) async fn compact_or_warn(
    table: &Table,
    touched: &BTreeSet<BucketId>,
    context: Arc<TaskContext>,
) -> bool {
    if touched.is_empty() {
        return false;
    }
    let Err(error) = compact_after_write(table, touched, context).await else { return false };
    let was_overtaken = Conflict::of(&error).is_some();
    let (name, cause) = (table.name(), error.strip_backtrace());
    if publishes_by_compaction(table.config()) {
        log::warn!(
            "the rows are in {name}, but other engines will not see them until sys.compact is called: {cause}"
        );
    } else if !was_overtaken {
        log::warn!("the rows are in {name}, but it could not be compacted: {cause}");
    }
    was_overtaken
}

/// Expires as much as so many commits would have, each within `snapshot.expire.limit`.
pub async fn expire(table: &Table, commits: u64, context: &Arc<TaskContext>) {
    for _ in 0..commits {
        let expired = cleanup::expire_after_commit(table).await;
        if table.config().partition_expiry.time.is_some() {
            refresh_or_warn(table, context).await;
        }
        match expired {
            Ok(expired) if expired < table.config().snapshot_expiry.limit => return,
            Ok(_) => {}
            Err(error) => {
                let (name, cause) = (table.name(), error.strip_backtrace());
                return log::warn!("the old snapshots of {name} could not be expired: {cause}");
            }
        }
    }
}
