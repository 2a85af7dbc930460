//! Paimon's merge engines: from the versions of each key to one row.
//!
//! The work is done a column at a time. [`pick`] puts the versions of a key in order, [`steps`]
//! decides what each version does, and each [`column`](mod@column) then follows those steps by its
//! own function. A key with one version keeps it as it is, like Java's
//! `ReducerMergeFunctionWrapper`.
//!
//! Flushes and compactions fold before all versions are known. [`early`] says which versions they
//! must leave unfolded, and [`lingering`] which retractions they must keep, so that no answer
//! depends on when they ran.

mod arithmetic;
mod choose;
mod column;
mod early;
mod lingering;
mod nested;
mod neutral;
mod order;
mod pick;
mod reduce;
mod steps;

use std::ops::Range;

use datafusion::arrow::array::{Array, ArrayRef, Int8Array, new_empty_array};
use datafusion::arrow::compute::interleave;
use datafusion::common::{Result, exec_err, internal_datafusion_err};
use itertools::Itertools;

use self::column::ColumnFold;
pub use self::early::{EarlyFold, VersionRun};
pub use self::lingering::Lingering;
pub use self::neutral::{neutralize, zero_of};
pub use self::order::RowOrder;
pub use self::pick::Picker;
use self::steps::{FoldRules, OrderingGroup, Retraction};
use crate::format::options::{MergeEngine, TableConfig};
use crate::format::row_kind::RowKind;
use crate::format::schema::TableSchema;

/// A row among several sources: (source, row).
type At = (usize, usize);

/// Rows of one source. `kinds` is `None` if none of them is a retraction.
#[derive(Clone, Debug)]
pub struct VersionRows {
    pub columns: Vec<ArrayRef>,
    pub kinds: Option<Int8Array>,
}

/// The versions of some keys. Every key has at least one.
#[derive(Clone, Copy, Debug)]
pub struct Versions<'a> {
    pub sources: &'a [VersionRows],
    /// (source, row), key after key, and within a key from the oldest sequence number.
    pub rows: &'a [(usize, usize)],
    /// Where each key ends in `rows`.
    pub key_ends: &'a [usize],
}

impl Versions<'_> {
    fn kind(&self, (source, row): At) -> i8 {
        self.sources[source].kinds.as_ref().map_or(RowKind::Insert.code(), |kinds| kinds.value(row))
    }

    fn may_retract(&self) -> bool {
        self.sources.iter().any(|source| source.kinds.is_some())
    }

    fn column(&self, position: usize) -> Vec<&dyn Array> {
        self.sources.iter().map(|source| source.columns[position].as_ref()).collect()
    }

    /// The given columns, each with one value for each version.
    fn gather_all(&self, positions: &[usize]) -> Result<Vec<ArrayRef>> {
        positions
            .iter()
            .map(|&position| Ok(interleave(&self.column(position), self.rows)?))
            .collect()
    }
}

/// One row for each key. A row whose kind is a retraction says that the key has no row.
#[derive(Clone, Debug)]
pub struct Folded {
    pub columns: Vec<ArrayRef>,
    pub kinds: Int8Array,
    /// The version whose sequence number each row keeps.
    pub last: Vec<(usize, usize)>,
}

/// A table's merge engine, set up for some of its columns.
#[derive(Clone, Debug)]
pub struct Merger {
    pub picker: Picker,
    rules: FoldRules,
    columns: Vec<ColumnFold>,

    /// Why a column of the table cannot be retracted from.
    column_refusal: Option<String>,
    folds_retractions_early: bool,
}

impl Merger {
    /// `field_ids` are the columns that `fold` is given, and must include their `required_fields`.
    pub fn new(schema: &TableSchema, config: &TableConfig, field_ids: &[i32]) -> Result<Merger> {
        let all: Vec<_> = schema
            .fields
            .iter()
            .map(|field| ColumnFold::new(field, schema.places_rows(&field.name), config))
            .collect();
        let column = |id: &i32| {
            let position = schema.position_of(*id);
            position
                .map(|position| all[position].clone())
                .ok_or_else(|| internal_datafusion_err!("no field has id {id}"))
        };
        let mut columns: Vec<_> = field_ids.iter().map(column).try_collect()?;
        let groups = used_groups(config, field_ids, &mut columns)?;
        let retraction = match config.merge_engine {
            MergeEngine::Aggregation => Retraction::Subtracts,
            _ if config.ignore_delete => Retraction::Ignored,
            _ => Retraction::Passes,
        };
        let is_retracted =
            |column: &&ColumnFold| retraction == Retraction::Subtracts || column.group.is_some();
        Ok(Merger {
            picker: Picker::new(config, field_ids)?,
            rules: FoldRules {
                retraction,
                delete_removes_record: config.remove_record_on_delete,
                groups,
            },
            columns,

            column_refusal: all
                .iter()
                .filter(is_retracted)
                .find_map(ColumnFold::retraction_refusal),
            folds_retractions_early: match config.merge_engine {
                MergeEngine::Deduplicate | MergeEngine::FirstRow => true,
                MergeEngine::PartialUpdate => config.ignore_delete,
                MergeEngine::Aggregation => {
                    !config.remove_record_on_delete
                        && all.iter().all(ColumnFold::retracts_in_any_order)
                }
            },
        })
    }

    pub fn of_all_fields(schema: &TableSchema, config: &TableConfig) -> Result<Merger> {
        Merger::new(schema, config, &schema.fields.iter().map(|field| field.id).collect_vec())
    }

    /// `wanted`, followed by the other columns that decide their values or whether a row exists.
    pub fn required_fields(config: &TableConfig, wanted: &[i32]) -> Vec<i32> {
        let groups = config.sequence_groups.iter().filter(|group| {
            group.removes_record
                || group.sequence.iter().chain(&group.fields).any(|id| wanted.contains(id))
        });
        let deciding =
            config.sequence_fields.iter().chain(groups.flat_map(|group| &group.sequence));
        wanted.iter().chain(deciding.filter(|id| !wanted.contains(id)).unique()).copied().collect()
    }

    /// Whether a key's row is always one of its versions, unchanged.
    pub fn picks_one_version(&self) -> bool {
        self.picker.engine.picks_one_version()
    }

    /// False where folding a retraction without the key's oldest versions would change the result.
    pub fn folds_retractions_early(&self) -> bool {
        self.folds_retractions_early
    }

    /// Refuses, before they are written, the retractions that a later merge would fail on.
    pub fn check_kinds(&self, kinds: &Int8Array) -> Result<()> {
        let removes_record = self.rules.delete_removes_record
            || self.rules.groups.iter().any(|group| group.removes_record);
        let retractions = kinds
            .values()
            .iter()
            .filter(|&&kind| RowKind::retracts(kind) && !self.picker.ignore_delete);
        for &kind in retractions {
            let column_refusal = self.column_refusal.as_deref();
            let column_refusal =
                column_refusal.filter(|_| !(removes_record && kind == RowKind::Delete.code()));
            if let Some(refusal) = self.picker.engine_refusal.or(column_refusal) {
                return exec_err!("{refusal}");
            }
        }
        Ok(())
    }

    pub fn fold(&self, versions: &Versions) -> Result<Folded> {
        if versions.key_ends.is_empty() {
            let columns = versions.sources.iter().take(1).flat_map(|source| &source.columns);
            let columns = columns.map(|column| new_empty_array(column.data_type())).collect();
            return Ok(Folded { columns, kinds: Int8Array::from(Vec::<i8>::new()), last: vec![] });
        }
        if self.picks_one_version() {
            let last = self.picker.pick(versions)?;
            let columns = Versions { rows: &last, ..*versions }
                .gather_all(&(0..self.columns.len()).collect_vec())?;
            let kinds = Int8Array::from_iter_values(last.iter().map(|&row| versions.kind(row)));
            return Ok(Folded { columns, kinds, last });
        }
        let rows = self.picker.checked_order(versions)?;
        let versions = Versions { rows: &rows, ..*versions };
        let last: Vec<_> = versions.key_ends.iter().map(|end| rows[end - 1]).collect();
        let script = self.rules.script(&versions)?;
        let columns = self.columns.iter().enumerate();
        let columns = columns
            .map(|(position, column)| column.fold(&versions.column(position), &script, &last));
        Ok(Folded { columns: columns.try_collect()?, kinds: script.kinds.into(), last })
    }
}

/// The sequence groups that `columns` need, to which their `group` is renumbered.
fn used_groups(
    config: &TableConfig,
    field_ids: &[i32],
    columns: &mut [ColumnFold],
) -> Result<Vec<OrderingGroup>> {
    let mut used = vec![];
    for (index, group) in config.sequence_groups.iter().enumerate() {
        let mut members =
            columns.iter_mut().filter(|column| column.group == Some(index)).peekable();
        if members.peek().is_some() || group.removes_record {
            members.for_each(|column| column.group = Some(used.len()));
            used.push(OrderingGroup {
                sequence: positions(&group.sequence, field_ids)?,
                removes_record: group.removes_record,
            });
        }
    }
    Ok(used)
}

fn positions(wanted: &[i32], field_ids: &[i32]) -> Result<Vec<usize>> {
    let position = |id: &i32| {
        let position = field_ids.iter().position(|given| given == id);
        position.ok_or_else(|| {
            internal_datafusion_err!("the merge needs the sequence column with id {id}")
        })
    };
    wanted.iter().map(position).collect()
}

fn key_ranges(key_ends: &[usize]) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    key_ends.iter().map(move |&end| std::mem::replace(&mut start, end)..end)
}
