//! Compacts and expires after a write. The write stands whatever happens here, so failures warn.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::execution::TaskContext;

use super::compact::compact_after_write;
use crate::format::manifest::BucketId;
use crate::format::options::{ChangelogProducer, TableConfig};
use crate::table::commit::{BucketChange, Conflict};
use crate::table::{Table, cleanup};

pub async fn after_commit(table: &Table, changes: &[BucketChange], context: Arc<TaskContext>) {
    if table.config().write_only {
        return;
    }
    let grown = grown_buckets(changes).collect();
    let is_too_young =
        async { !table.is_on_disk() && cleanup::is_too_young_to_expire(table).await };
    if !futures::join!(compact_or_warn(table, &grown, context), Box::pin(is_too_young)).1 {
        expire(table, 1).await;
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
pub async fn expire(table: &Table, commits: u64) {
    for _ in 0..commits {
        match cleanup::expire_after_commit(table).await {
            Ok(expired) if expired < table.config().snapshot_expiry.limit => return,
            Ok(_) => {}
            Err(error) => {
                let (name, cause) = (table.name(), error.strip_backtrace());
                return log::warn!("the old snapshots of {name} could not be expired: {cause}");
            }
        }
    }
}
