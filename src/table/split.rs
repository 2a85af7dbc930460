//! The live files of one bucket, as groups, and the sections of them that must be merged.

use std::sync::Arc;

use datafusion::common::{Result, exec_err};
use indexmap::IndexMap;
use object_store::path::Path;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use crate::format::binary_row::SortKey;
use crate::format::manifest::{BucketId, DataFileMeta};
use crate::format::paths::as_text;
use crate::format::types::DataField;

/// The groups of one bucket.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Split {
    pub id: BucketId,
    pub total_buckets: i32,
    #[serde(with = "as_text")]
    pub directory: Path,
    pub groups: Vec<FileGroup>,
}

/// A key file and its column files: row `i` of each is the same record. An ordinary data file
/// is a group of one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileGroup {
    pub key_file: Arc<DataFileMeta>,
    /// Oldest first, so the last member that holds a field provides it.
    pub column_files: Vec<Arc<DataFileMeta>>,
    pub deletion: Option<DeletionFile>,
    /// Narrows a read to these positions, less those of `deletion`.
    #[serde(with = "as_positions")]
    pub only_rows: Option<Arc<RoaringBitmap>>,
    pub min_key: SortKey,
    pub max_key: SortKey,
}

mod as_positions {
    use std::sync::Arc;

    use base64::prelude::{BASE64_STANDARD, Engine};
    use roaring::RoaringBitmap;
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

    type Rows = Option<Arc<RoaringBitmap>>;

    pub fn serialize<S: Serializer>(rows: &Rows, to: S) -> Result<S::Ok, S::Error> {
        let Some(rows) = rows else { return to.serialize_none() };
        let mut bytes = Vec::new();
        rows.serialize_into(&mut bytes).map_err(ser::Error::custom)?;
        Some(BASE64_STANDARD.encode(bytes)).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Rows, D::Error> {
        let Some(text) = Option::<String>::deserialize(from)? else { return Ok(None) };
        let bytes = BASE64_STANDARD.decode(text).map_err(de::Error::custom)?;
        Ok(Some(Arc::new(RoaringBitmap::deserialize_from(&bytes[..]).map_err(de::Error::custom)?)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DeletionFile {
    #[serde(with = "as_text")]
    pub path: Path,
    pub offset: u64,
    pub length: u64,
    pub cardinality: Option<u64>,
}

/// Groups whose keys overlap those of no other section. Each run lists groups with disjoint
/// keys in key order, as indices into [`Split::groups`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Section {
    pub runs: Vec<Vec<usize>>,
}

impl FileGroup {
    /// `key_fields` is empty for an append table.
    pub fn new(key_file: Arc<DataFileMeta>, key_fields: &[DataField]) -> Result<Self> {
        let (min_key, max_key) = match key_fields {
            [] => Default::default(),
            _ => (key_file.min_key.sort_key(key_fields)?, key_file.max_key.sort_key(key_fields)?),
        };
        Ok(Self {
            key_file,
            column_files: Vec::new(),
            deletion: None,
            only_rows: None,
            min_key,
            max_key,
        })
    }

    /// Groups the files of one bucket, keeping the order of their key files.
    pub fn assemble(
        files: impl IntoIterator<Item = Arc<DataFileMeta>>,
        key_fields: &[DataField],
    ) -> Result<Vec<Self>> {
        let (mut column_files, key_files): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|file| file.is_column_file());
        let groups = key_files.into_iter().map(|file| Self::new(file, key_fields));
        if column_files.is_empty() {
            return groups.collect();
        }
        let identity = |file: &DataFileMeta| (file.group_id(), file.row_count);
        let mut groups: IndexMap<_, _> =
            groups.map(|group| group.map(|g| (identity(&g.key_file), g))).collect::<Result<_>>()?;
        column_files.sort_by_key(|file| file.max_sequence_number);
        for file in column_files {
            let Some(group) = groups.get_mut(&identity(&file)) else {
                return exec_err!(
                    "the column file {} lines up with no live key file: roll the table back to an earlier snapshot",
                    file.file_name
                );
            };
            group.column_files.push(file);
        }
        Ok(groups.into_values().collect())
    }

    /// The key file, then the column files.
    pub fn files(&self) -> impl DoubleEndedIterator<Item = &Arc<DataFileMeta>> {
        std::iter::once(&self.key_file).chain(&self.column_files)
    }

    pub fn level(&self) -> i32 {
        self.key_file.level
    }

    /// Stored rows, whatever the deletion vector.
    pub fn row_count(&self) -> u64 {
        self.key_file.row_count.max(0) as u64
    }

    pub fn size(&self) -> u64 {
        self.files().map(|file| file.file_size.max(0) as u64).sum()
    }

    /// Whether its columns lie in more than one whole file.
    pub fn has_column_files(&self) -> bool {
        !self.column_files.is_empty() || self.key_file.holds_only_some_columns()
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.min_key <= other.max_key && other.min_key <= self.max_key
    }

    /// Whether the two may share keys, and this group has the later version of each.
    pub fn is_above(&self, other: &Self) -> bool {
        self.key_file.min_sequence_number > other.key_file.max_sequence_number
            && self.overlaps(other)
    }
}

impl Split {
    /// The same bucket with other groups.
    pub fn with_groups(&self, groups: Vec<FileGroup>) -> Self {
        Self {
            id: self.id.clone(),
            total_buckets: self.total_buckets,
            directory: self.directory.clone(),
            groups,
        }
    }

    /// Stored rows, before any merge.
    pub fn row_count(&self) -> u64 {
        self.groups.iter().map(FileGroup::row_count).sum()
    }

    pub fn size(&self) -> u64 {
        self.groups.iter().map(FileGroup::size).sum()
    }

    /// Cuts the bucket of a keyed table into sections in key order, each with the fewest runs.
    pub fn sections(&self) -> Vec<Section> {
        let mut order: Vec<usize> = (0..self.groups.len()).collect();
        order.sort_by_key(|&index| (&self.groups[index].min_key, &self.groups[index].max_key));
        let mut sections: Vec<Section> = Vec::new();
        let mut reach: Option<&SortKey> = None;
        for index in order {
            let group = &self.groups[index];
            match sections.last_mut().filter(|_| reach >= Some(&group.min_key)) {
                Some(section) => section.place(index, &self.groups),
                None => sections.push(Section { runs: vec![vec![index]] }),
            }
            reach = reach.max(Some(&group.max_key));
        }
        sections
    }
}

impl Section {
    pub fn groups(&self) -> impl Iterator<Item = usize> + '_ {
        self.runs.iter().flatten().copied()
    }

    /// Extends the free run that is nearest in age, so that runs tend to keep their sequence
    /// numbers apart, and a merge need not read them.
    fn place(&mut self, index: usize, groups: &[FileGroup]) {
        let group = &groups[index];
        let last = |run: &[usize]| &groups[run[run.len() - 1]];
        let distance = |other: &FileGroup| {
            (
                other.level().abs_diff(group.level()),
                other.key_file.max_sequence_number.abs_diff(group.key_file.max_sequence_number),
            )
        };
        let free = self.runs.iter_mut().filter(|run| last(run).max_key < group.min_key);
        match free.min_by_key(|run| distance(last(run))) {
            Some(run) => run.push(index),
            None => self.runs.push(vec![index]),
        }
    }
}
