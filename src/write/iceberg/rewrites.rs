//! Finds and compacts the buckets that Iceberg readers would misread: they can leave rows out, but
//! neither fold versions nor convert values.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use itertools::Itertools;

use crate::format::iceberg::schema::reads_alike;
use crate::format::manifest::BucketId;
use crate::format::options::FORCE_REWRITE_OPTION;
use crate::read;
use crate::table::Table;
use crate::table::split::Split;
use crate::table::storage::concurrently;
use crate::write::compact::{CompactGoal, compact_buckets};

#[derive(Default)]
pub struct Rewrites {
    /// Buckets with a key whose row is in no one file.
    unmerged: BTreeSet<BucketId>,
    /// Buckets with a file of another format, without field ids, or with an older type.
    unreadable: BTreeSet<BucketId>,
}

impl Rewrites {
    pub fn is_empty(&self) -> bool {
        self.unmerged.is_empty() && self.unreadable.is_empty()
    }
}

/// The files of `shown` are known to be of a kind that can be read.
pub async fn needed(table: &Table, splits: &[Split], shown: Option<&[Split]>) -> Result<Rewrites> {
    let files = |splits: &'_ [Split]| {
        splits
            .iter()
            .flat_map(|split| &split.groups)
            .map(|group| Arc::clone(&group.key_file))
            .collect_vec()
    };
    let known: HashSet<_> =
        files(shown.unwrap_or_default()).iter().map(|file| file.file_name.clone()).collect();
    let mut is_alike = HashMap::new();
    for id in files(splits).iter().map(|file| file.schema_id).unique().collect_vec() {
        is_alike
            .insert(id, reads_alike(&table.schema_at(id).await?.fields, &table.schema().fields));
    }
    let mut rewrites = Rewrites::default();
    for split in splits {
        let mut new = split.groups.clone();
        new.retain(|group| !known.contains(&group.key_file.file_name));
        if !split.groups.iter().all(|group| is_alike[&group.key_file.schema_id])
            || !new.is_empty() && !have_field_ids(table, split.with_groups(new)).await?
        {
            rewrites.unreadable.insert(split.id.clone());
        } else if folds(table, split) {
            rewrites.unmerged.insert(split.id.clone());
        }
    }
    Ok(rewrites)
}

async fn have_field_ids(table: &Table, split: Split) -> Result<bool> {
    let (files, access) =
        (read::key_files(table, split).await?, &table.file_access(Default::default()));
    let mut checks = Vec::new();
    for file in files {
        checks.push(async move {
            Ok(!file.is_migrated() && file.open(access, true).await?.has_field_ids())
        });
    }
    Ok(!concurrently(checks).await?.contains(&false))
}

fn folds(table: &Table, split: &Split) -> bool {
    let config = table.config();
    match split.groups.iter().map(|group| group.level()).min() {
        _ if !table.schema().is_keyed() || config.merge_engine.picks_one_version() => false,
        // Above level 0, each row is then its key's whole value.
        lowest if config.needs_lookup() => lowest == Some(0),
        _ => split.sections().iter().any(|section| section.runs.len() > 1),
    }
}

pub async fn run(table: &Table, rewrites: Rewrites, context: &Arc<TaskContext>) -> Result<()> {
    if !rewrites.unreadable.is_empty() {
        let forced = table
            .with_options(&[(FORCE_REWRITE_OPTION.to_owned(), "true".to_owned())].into())
            .await?;
        compact_buckets(&forced, &rewrites.unreadable, CompactGoal::Full, Arc::clone(context))
            .await?;
    }
    if !rewrites.unmerged.is_empty() {
        let goal =
            if table.config().needs_lookup() { CompactGoal::Minor } else { CompactGoal::Full };
        compact_buckets(table, &rewrites.unmerged, goal, Arc::clone(context)).await?;
    }
    Ok(())
}
