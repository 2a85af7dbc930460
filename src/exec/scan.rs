//! What a scan reads, as plain data.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType as ArrowType, Field, Fields, Schema, SchemaRef};
use datafusion::common::{Result, ScalarValue, internal_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::{LexOrdering, PhysicalExpr};
use datafusion::physical_plan::metrics::Count;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::datafile::read::{DataFile, FileAccess};
use crate::format::options::TableConfig;
use crate::format::schema::{
    TableSchema, row_tracking_fields, sequence_number_field, value_kind_field,
};
use crate::format::types::DataField;
use crate::table::Table;
use crate::table::split::FileGroup;

/// A column that a read can yield. After a merge, all but fields describe the winning version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ScanColumn {
    /// A column of the table, by field id.
    Field(i32),
    SequenceNumber,
    ValueKind,
    /// `_GROUP`, UInt32: an index into the groups of all the splits that were given, in order.
    Group,
    /// `_ROW_INDEX`, UInt64: the position in that group's files.
    RowIndex,
    /// Under row tracking, the lasting id of the row.
    RowId,
    /// Under row tracking, the snapshot that last changed the row.
    RowVersion,
}

impl ScanColumn {
    pub fn field_id(self) -> Option<i32> {
        match self {
            Self::Field(id) => Some(id),
            _ => None,
        }
    }

    pub fn to_arrow(self, schema: &TableSchema) -> Result<Field> {
        Ok(match self {
            Self::Field(id) => field_of(schema, id)?.to_arrow(),
            Self::SequenceNumber => sequence_number_field().to_arrow(),
            Self::ValueKind => value_kind_field().to_arrow(),
            Self::RowId => row_tracking_fields()[0].to_arrow(),
            Self::RowVersion => row_tracking_fields()[1].to_arrow(),
            Self::Group => Field::new("_GROUP", ArrowType::UInt32, false),
            Self::RowIndex => Field::new("_ROW_INDEX", ArrowType::UInt64, false),
        })
    }

    pub(super) fn of_fields(fields: &[DataField]) -> Vec<Self> {
        fields.iter().map(|field| Self::Field(field.id)).collect()
    }
}

pub(super) fn field_of(schema: &TableSchema, id: i32) -> Result<&DataField> {
    schema.field_by_id(id).ok_or_else(|| internal_datafusion_err!("no field has the id {id}"))
}

/// One file of a group.
#[derive(Clone, Debug)]
pub struct GroupMember {
    pub file: DataFile,
    /// The ids of its table columns, where they are not all of its schema's.
    pub fields: Option<Vec<i32>>,
}

impl GroupMember {
    pub fn holds(&self, id: i32) -> bool {
        match &self.fields {
            Some(fields) => fields.contains(&id),
            None => self.file.schema.field_by_id(id).is_some(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct ScanGroup {
    /// The value of [`ScanColumn::Group`].
    pub index: u32,
    /// The value of each partition column, by field id.
    pub partition: Arc<[(i32, ScalarValue)]>,
    /// In the order of [`FileGroup::files`].
    pub members: Vec<GroupMember>,
    pub files: FileGroup,
    /// Set where stored masks stand in for a merge, to the newer groups that overlap this one.
    /// A row then counts unless it is a retraction, or one of them has its key.
    pub newer: Option<Vec<Arc<ScanGroup>>>,
}

impl ScanGroup {
    pub fn rows(&self) -> usize {
        self.files.row_count() as usize
    }

    /// The member that holds a field's current values. Without one, they are NULL.
    pub fn provider(&self, id: i32) -> Option<usize> {
        self.members.iter().rposition(|member| member.holds(id))
    }

    pub fn partition_value(&self, id: i32) -> Option<&ScalarValue> {
        self.partition.iter().find(|(field, _)| *field == id).map(|(_, value)| value)
    }

    pub fn sequence_range(&self) -> (i64, i64) {
        (self.files.key_file.min_sequence_number, self.files.key_file.max_sequence_number)
    }

    /// The rows that a plain scan yields, if the manifest tells.
    pub(super) fn visible_rows(&self) -> Option<usize> {
        let deleted = self.files.deletion.as_ref().map_or(Some(0), |vector| vector.cardinality)?;
        self.rows()
            .checked_sub(deleted as usize)
            .filter(|_| self.files.only_rows.is_none() && self.newer.is_none())
    }
}

/// Groups whose keys overlap no others, and what the manifests tell about merging them.
#[derive(Debug, Default)]
pub struct ScanSection {
    /// Sections of one split are next to each other, in key order.
    pub split: usize,
    /// Each run is in key order.
    pub runs: Vec<Vec<Arc<ScanGroup>>>,
    /// Whether each key has one visible version, although runs overlap.
    pub keys_are_unique: bool,
    /// Whether the order of two versions may depend on their rows' own sequence numbers.
    pub needs_sequence_numbers: bool,
    pub has_retractions: bool,
    /// The fields whose value is not simply that of one version. `None` if a key's row is one
    /// of its versions, unchanged.
    pub folded_fields: Option<Vec<i32>>,
}

impl ScanSection {
    pub fn groups(&self) -> impl Iterator<Item = &Arc<ScanGroup>> {
        self.runs.iter().flatten()
    }

    pub fn rows(&self) -> usize {
        self.groups().map(|group| group.rows()).sum()
    }

    pub(super) fn largest_run(&self) -> &[Arc<ScanGroup>] {
        self.runs.iter().max_by_key(|run| rows_of(run)).map_or(&[], Vec::as_slice)
    }
}

pub(super) fn rows_of(groups: &[Arc<ScanGroup>]) -> usize {
    groups.iter().map(|group| group.rows()).sum()
}

#[derive(Clone, Debug)]
pub enum ScanOrder {
    Any,
    /// No order, but the greatest keys come early, so that a top-k of them can prune the rest.
    EndsFirst,
    /// Each split goes to one partition, whole and in key order.
    WithinSplit,
    /// The partitions are consecutive ranges of one split's keys, each in key order.
    KeyRanges,
    /// Each partition is sorted. Key order must imply this order within a split.
    Sorted(LexOrdering),
}

#[derive(Clone, Debug)]
pub struct Scan {
    pub table: Table,
    pub schema: Arc<TableSchema>,
    pub config: Arc<TableConfig>,
    pub sections: Arc<[ScanSection]>,
    pub columns: Vec<ScanColumn>,
    /// For each column, the least and greatest stored value, where that helps to plan joins.
    pub ranges: Arc<[Option<(ScalarValue, ScalarValue)>]>,
    /// Every row that the scan yields passes these. They name columns of the table.
    pub filters: Vec<Arc<dyn PhysicalExpr>>,
    /// Filters that a join or a top-k tightens as it runs. Rows that fail them may be left out.
    pub dynamic_filters: Vec<Arc<dyn PhysicalExpr>>,
    pub keep_retractions: bool,
    /// Whether each section holds its keys once and in order, when merged.
    pub is_keyed: bool,
    pub order: ScanOrder,
    /// The most rows that a partition yields.
    pub fetch: Option<usize>,
    pub partitions: usize,
    /// Whether the filters pick single keys, so that sharing a section out would only add work.
    pub is_lookup: bool,
    pub files_pruned: usize,
}

impl Scan {
    pub fn output_schema(&self) -> Result<SchemaRef> {
        let fields = self.columns.iter().map(|column| column.to_arrow(&self.schema));
        Ok(Arc::new(Schema::new(fields.collect::<Result<Fields>>()?)))
    }

    pub(super) fn groups(&self) -> impl Iterator<Item = &Arc<ScanGroup>> {
        self.sections.iter().flat_map(ScanSection::groups)
    }

    pub(super) fn key_columns(&self) -> Vec<ScanColumn> {
        ScanColumn::of_fields(&self.schema.key_fields())
    }

    pub(super) fn is_ordered(&self) -> bool {
        !matches!(self.order, ScanOrder::Any | ScanOrder::EndsFirst)
    }

    /// Its files are read from the store that the task has under the table's URL.
    pub(super) fn file_access(
        &self,
        context: &TaskContext,
        bytes_read: Count,
    ) -> Result<FileAccess> {
        let store = self.table.store_in(&context.runtime_env())?;
        Ok(FileAccess { store, ..self.table.file_access(bytes_read) })
    }

    /// Whether it needs the bounds of its files' pages.
    pub(super) fn prunes_pages(&self) -> bool {
        !self.filters.is_empty() || !self.dynamic_filters.is_empty()
    }

    /// The field ids of the columns, without repeats.
    pub(super) fn field_ids(&self) -> impl Iterator<Item = i32> {
        self.columns.iter().filter_map(|column| column.field_id()).unique()
    }
}
