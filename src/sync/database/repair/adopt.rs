//! Ends a first copy by making the stage's files the target's, without writing their rows again.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::Result;
use object_store::ObjectStoreExt;

use crate::format::manifest::DataFileMeta;
use crate::format::options::{ChangelogProducer, MergeEngine};
use crate::format::paths::child;
use crate::format::types::DataField;
use crate::table::Table;
use crate::table::commit::BucketChange;
use crate::table::split::{FileGroup, Split};
use crate::table::storage::concurrently;
use crate::write::Written;

/// A bucket's run of more files than this stays at level 0 to be compacted, unless they are large.
const FEW_FILES: usize = 32;
const LARGE_FILE_BYTES: i64 = 8 << 20;

/// Whether the target would have written the same files, and nothing beside them.
pub fn can_adopt(target: &Table, stage: &Table, splits: &[Split]) -> bool {
    let (own, staged, config) = (target.schema(), stage.schema(), target.config());
    let typed = |field: &DataField| (field.id, field.name.clone(), field.data_type.clone());
    let mut files = splits.iter().flat_map(|split| &split.groups).map(|group| &group.key_file);
    own.fields.iter().map(typed).eq(staged.fields.iter().map(typed))
        && (&own.primary_keys, &own.partition_keys)
            == (&staged.primary_keys, &staged.partition_keys)
        && config.bucket_mode == stage.config().bucket_mode
        && config.merge_engine == MergeEngine::Deduplicate
        && config.changelog_producer != ChangelogProducer::Input
        && config.rowkind_field.is_none()
        && !config.uses_column_files()
        && files.all(|file| {
            file.schema_id == staged.id && !(config.ignore_delete && file.may_hold_retractions())
        })
}

/// Links the files into the target's folders, which an object store does by a copy of its own.
pub async fn adopt(target: &Table, splits: Vec<Split>) -> Result<Written> {
    let (files, mut changes, mut copies) = (target.new_files(), Vec::new(), Vec::new());
    for mut split in splits {
        let (folder, mut change) =
            (target.bucket_directory(&split.id)?, BucketChange::new(split.id, split.total_buckets));
        split.groups.sort_by_key(|group| group.key_file.max_sequence_number);
        let settled = settled_files(target, &split.groups);
        for (index, FileGroup { key_file, .. }) in split.groups.into_iter().enumerate() {
            for name in key_file.names() {
                copies.push((child(&split.directory, name)?, child(&folder, name)?));
            }
            let level = if index < settled { target.config().compaction.num_levels - 1 } else { 0 };
            change.added.push(Arc::new(DataFileMeta {
                schema_id: target.schema().id,
                level,
                ..DataFileMeta::clone(&key_file)
            }));
        }
        changes.push(change);
    }
    files.record(copies.iter().map(|(_, to)| to.clone()));
    let copy = |(from, to)| async move { Ok(target.store().copy(&from, &to).await?) };
    concurrently(copies.into_iter().map(copy)).await?;
    Ok(Written {
        base: target.latest_snapshot().await?,
        changes,
        named_partitions: Vec::new(),
        rows: 0,
        files,
    })
}

/// How many of the oldest files are one run, which the top level can take with no compaction.
fn settled_files(target: &Table, groups: &[FileGroup]) -> usize {
    // A changelog producer may emit rows as a compaction takes them out of level 0, so they start
    // there.
    if !target.schema().is_keyed() || target.config().changelog_producer != ChangelogProducer::None
    {
        return 0;
    }
    let (mut run, mut bytes) = (BTreeMap::<_, &FileGroup>::new(), 0);
    for group in groups {
        let neighbours =
            [run.range(..=&group.min_key).next_back(), run.range(&group.min_key..).next()];
        if group.key_file.may_hold_retractions()
            || neighbours.into_iter().flatten().any(|(_, other)| other.overlaps(group))
        {
            break;
        }
        run.insert(group.min_key.clone(), group);
        bytes += group.key_file.file_size;
    }
    if run.len() <= FEW_FILES || bytes / run.len() as i64 >= LARGE_FILE_BYTES {
        run.len()
    } else {
        0
    }
}
