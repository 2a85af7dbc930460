//! Compacts and expires after a write. The write stands whatever happens here, so failures warn.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::TaskContext;

use super::compact::{FULL_COMPACTION, Goal, compact_buckets};
use crate::format::manifest::BucketId;
use crate::format::options::{ChangelogProducer, TableConfig};
use crate::format::snapshot::CommitKind;
use crate::table::commit::{BucketChange, Conflict};
use crate::table::{AllFiles, Table};

pub async fn after_commit(table: &Table, changes: &[BucketChange], context: Arc<TaskContext>) {
    if !table.config().write_only {
        compact_or_warn(table, &grown_buckets(changes).collect(), context).await;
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
    let Err(error) = compact(table, touched, context).await else { return false };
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
        match table.expire_after_commit().await {
            Ok(expired) if expired < table.config().snapshot_expiry.limit => return,
            Ok(_) => {}
            Err(error) => {
                let (name, cause) = (table.name(), error.strip_backtrace());
                return log::warn!("the old snapshots of {name} could not be expired: {cause}");
            }
        }
    }
}

async fn compact(
    table: &Table,
    touched: &BTreeSet<BucketId>,
    context: Arc<TaskContext>,
) -> Result<()> {
    if touched.is_empty() {
        return Ok(());
    }
    let config = table.config();
    let by_default = (config.changelog_producer == ChangelogProducer::FullCompaction).then_some(1);
    match config.compaction.full_delta_commits.or(by_default) {
        Some(commits) if has_commits_since_full_compaction(table, commits).await? => {
            compact_buckets(table, &AllFiles, Goal::Full, context).await?
        }
        _ => compact_buckets(table, touched, Goal::Upkeep, context).await?,
    };
    Ok(())
}

async fn has_commits_since_full_compaction(table: &Table, wanted: u64) -> Result<bool> {
    if wanted <= 1 {
        return Ok(true);
    }
    let snapshots = table.snapshots().await?;
    let since = || {
        snapshots.iter().rev().take_while(|snapshot| snapshot.property(FULL_COMPACTION).is_none())
    };
    // If the last full compaction has expired, so may commits that came after it.
    let lost_count = since().count() == snapshots.len()
        && snapshots.first().is_some_and(|earliest| earliest.id > 1);
    Ok(lost_count
        || since().filter(|snapshot| snapshot.commit_kind != CommitKind::Compact).count() as u64
            >= wanted)
}
