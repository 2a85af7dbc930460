//! Everything that deletes files: expiry, tag deletion, rollback and orphan removal.
//!
//! Every tag, consumer and other branch is a root. If a root cannot be read, nothing is deleted.

mod auto_tags;
mod changelogs;
mod expire;
mod orphans;
mod partition_time;
mod partitions;
mod release;
pub(super) mod rollback;
pub(super) mod roots;
mod tags;

use datafusion::common::Result;

use self::expire::has_only_young_snapshots;
use self::partitions::expire_partitions_when_due;

use super::Table;
use super::tags::expire_consumers;
pub use auto_tags::create_due_tags;
pub use changelogs::{delete_changelogs, expire_changelogs};
pub use expire::{expire_all_before, expire_snapshots};
pub use orphans::remove_orphan_files;
pub use partition_time::check_partition_times;
pub use partitions::expire_partitions;
pub use rollback::rollback;
pub use roots::unexpired_snapshots;
pub use tags::{delete_tag, expire_tags, rename_tag, replace_tag};

/// A quick look, which is true only if nothing would expire even after further commits.
pub async fn is_too_young_to_expire(table: &Table) -> bool {
    let config = table.config();
    if config.partition_expiry.time.is_some()
        || config.consumer_time.is_some()
        || config.auto_tags.is_some()
        || config.snapshot_expiry.retain_max.is_some()
    {
        return false;
    }
    let has_tags = async { Ok(config.tags_expire && !table.tags().await?.is_empty()) };
    matches!(futures::try_join!(has_tags, has_only_young_snapshots(table)), Ok((false, true)))
}

/// Makes the tags that are due, and expires whatever the table's options say.
/// Returns how many snapshots were expired.
pub async fn expire_after_commit(table: &Table) -> Result<u64> {
    let config = table.config();
    if config.write_only {
        return Ok(0);
    }
    if config.partition_expiry.time.is_some() && !table.schema().partition_keys.is_empty() {
        expire_partitions_when_due(table).await?;
    }
    create_due_tags(table).await?;
    if config.tags_expire {
        expire_tags(table, None).await?;
    }
    if let Some(time) = config.consumer_time {
        expire_consumers(table, time).await?;
    }
    let expired = expire_snapshots(table, &config.snapshot_expiry).await?;
    if let Some(retention) = config.changelog_expiry.filter(|_| expired > 0) {
        expire_changelogs(table, &retention).await?;
    }
    Ok(expired)
}
