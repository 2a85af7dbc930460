//! A source's changes in the columns of their target, on their way to its writer.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, BooleanArray, Int8Array, RecordBatch, Scalar, new_null_array,
};
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::{filter_record_batch, is_null};
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::{Result, exec_err};
use itertools::Itertools;

use super::computed::Computed;
use super::convert::convert;
use super::evolve::make_nullable;
use super::kinds::row_kinds;
use super::origin::Origin;
use super::plan::TargetPlan;
use super::shape::{names_of, place_of};
use super::unchanged::is_unsent;
use crate::format::row_kind::RowKind;
use crate::format::schema::TableSchema;
use crate::format::schema_change::SchemaChange;
use crate::format::types::{DataField, TypeKind};
use crate::source::change::{Changes, Chunk, ColumnValues, Unfit};
use crate::source::{ColumnBuilder, Op, SourceSchema};
use crate::table::Table;

/// One batch of changes in the target's columns, while its missing values are filled in.
pub struct RowBuilder {
    pub schema: Arc<TableSchema>,
    /// One for each field of `schema`.
    pub columns: Vec<ColumnValues>,
    pub ops: Vec<Op>,
    /// The changes to leave out, because the target does not have their row. Ascending.
    pub void: Vec<usize>,
    has_whole_old_rows: bool,
    /// How many NULLs [`Self::fill_partitions`] has replaced.
    filled: u64,
    /// For each part, the row at which it ends, and the columns that its source does not have.
    absent: Vec<(usize, Vec<usize>)>,
}

/// Rows that fit their table, once its schema has had `changes`.
pub struct ReadyBatch {
    pub batch: RecordBatch,
    /// `None` if all are inserts.
    pub kinds: Option<Int8Array>,
    pub changes: Vec<SchemaChange>,
    pub coerced: u64,
}

impl RowBuilder {
    /// Converts the parts to the columns of `schema`, which must already have room for them all.
    pub fn gather(
        plan: &TargetPlan,
        schema: &Arc<TableSchema>,
        parts: &[Changes],
        chunk: &Chunk,
    ) -> Result<Self> {
        let mut pieces = vec![Vec::with_capacity(parts.len()); schema.fields.len()];
        let (mut absent, mut end) = (Vec::new(), 0);
        for part in parts.iter().filter(|part| !part.ops.is_empty()) {
            let mut lacking = Vec::new();
            for (index, column) in
                in_target_columns(plan, schema, part, chunk)?.into_iter().enumerate()
            {
                lacking.extend(column.is_none().then_some(index));
                pieces[index].push(column.unwrap_or_else(|| nulls(part, &schema.fields[index])));
            }
            end += part.ops.len();
            absent.push((end, lacking));
        }
        Ok(Self {
            schema: Arc::clone(schema),
            columns: pieces.into_iter().map(ColumnValues::concat).try_collect()?,
            ops: parts.iter().flat_map(|part| &part.ops).copied().collect(),
            void: Vec::new(),
            filled: 0,
            has_whole_old_rows: parts
                .iter()
                .all(|part| part.schema.is_described && part.schema.old_columns.is_none()),
            absent,
        })
    }

    /// Whether the source of this row has no such column.
    pub fn is_absent(&self, column: usize, row: usize) -> bool {
        let part = self.absent.partition_point(|(end, _)| *end <= row);
        self.absent.get(part).is_some_and(|(_, columns)| columns.contains(&column))
    }

    /// How many rows the source inserted, updated or deleted.
    pub fn changes(&self) -> u64 {
        let counts = |(row, op): &(usize, &Op)| {
            !op.is_before() && **op != Op::Mark && self.void.binary_search(row).is_err()
        };
        self.ops.iter().enumerate().filter(counts).count() as u64
    }

    pub fn compute(
        &mut self,
        computed: &[Computed],
        plan: &TargetPlan,
        table: &Table,
    ) -> Result<()> {
        for computed in computed {
            let inputs = self.values_of_all(&computed.inputs);
            let values = ColumnValues::from(computed.evaluate(inputs, self.ops.len())?);
            if let Some((index, field)) =
                self.schema.fields.iter().find_position(|field| field.name == computed.column.name)
            {
                self.columns[index] =
                    convert(values, &computed.column.data_type.kind, field, None)?;
            }
        }
        self.fill_partitions(plan, table)
    }

    /// A partition column is in the key, and so cannot be NULL. One that is computed as NULL gets
    /// the default partition's name, or the first value of its type, and counts as coerced.
    fn fill_partitions(&mut self, plan: &TargetPlan, table: &Table) -> Result<()> {
        self.filled = 0;
        let is_computed_partition = |name: &String| {
            (self.schema.partition_keys.contains(name) || plan.table.partition_keys.contains(name))
                && plan.computed.iter().chain(&plan.screen.masks).any(|it| it.name == *name)
        };
        for (field, column) in self.schema.fields.iter().zip(&mut self.columns) {
            if field.data_type.nullable
                || column.values.null_count() == 0
                || !is_computed_partition(&field.name)
            {
                continue;
            }
            let mut filler = ColumnBuilder::new(&field.data_type.kind, None);
            filler.text(match &field.data_type.kind {
                kind if kind.is_string() => &table.config().partition_default_name,
                TypeKind::Date | TypeKind::Timestamp(_) | TypeKind::TimestampLtz(_) => "0001-01-01",
                _ => "0",
            });
            let filler = convert(filler.finish(1), &field.data_type.kind, field, None)?.values;
            let nulls = is_null(&column.values)?;
            self.filled +=
                nulls.values().set_indices().filter(|row| self.ops[*row].is_new()).count() as u64;
            column.values = zip(&nulls, &Scalar::new(filler), &column.values)?;
        }
        Ok(())
    }

    pub fn values_of_all(&self, names: &[String]) -> Vec<ArrayRef> {
        let places = names.iter().filter_map(|name| place_of(&self.schema, name));
        places.map(|place| Arc::clone(&self.columns[place].values)).collect()
    }

    pub fn finish(mut self, table: &Table) -> Result<ReadyBatch> {
        let sequence = self.values_of_all(&names_of(&self.schema, &table.config().sequence_fields));
        let key = self.values_of_all(&self.schema.primary_keys);
        let mut kinds = row_kinds(table, &self.ops, &key, &sequence, self.has_whole_old_rows)?;
        if let Some(kinds) = &mut kinds {
            self.void.iter().for_each(|row| kinds[*row] = None);
        }
        let is_kept = |row: usize| kinds.as_ref().is_none_or(|kinds| kinds[row].is_some());
        let (mut changes, mut coerced) = (Vec::new(), self.filled);
        for (field, column) in self.schema.fields.iter().zip(&mut self.columns) {
            let unfit = column.unfit.iter().filter(|unfit| is_kept(unfit.row)).collect_vec();
            let is_key = self.schema.places_rows(&field.name);
            if let Some(first) = unfit.iter().find(|unfit| is_key || !unfit.is_adjusted) {
                check_coercible(table, field, first)?;
            }
            coerced += unfit.iter().filter(|unfit| !self.ops[unfit.row].is_before()).count() as u64;
            if field.data_type.nullable || column.values.null_count() == 0 {
                continue;
            }
            let kind =
                |row: usize| kinds.as_ref().map_or(Some(RowKind::Insert), |kinds| kinds[row]);
            let nulls = (0..self.ops.len()).filter(|row| column.values.is_null(*row));
            let mut nulls = nulls.filter_map(kind).peekable();
            if nulls.peek().is_some() && self.schema.primary_keys.contains(&field.name) {
                return exec_err!(
                    "{}.{} is in the key, and the source has no value for it",
                    table.name(),
                    field.name
                );
            } else if nulls.any(|kind| !RowKind::retracts(kind.code())) {
                changes.push(make_nullable(field));
            }
        }
        let nullable = |it: &DataField| Field::new(&it.name, it.data_type.to_arrow(), true);
        let schema = Schema::new(self.schema.fields.iter().map(nullable).collect_vec());
        let columns = self.columns.into_iter().map(|column| column.values).collect();
        let batch = RecordBatch::try_new(Arc::new(schema), columns)?;
        let Some(kinds) = kinds else {
            return Ok(ReadyBatch { batch, kinds: None, changes, coerced });
        };
        let kept: BooleanArray = kinds.iter().map(|kind| Some(kind.is_some())).collect();
        let kinds = Int8Array::from_iter_values(kinds.into_iter().flatten().map(RowKind::code));
        let batch = filter_record_batch(&batch, &kept)?;
        Ok(ReadyBatch { batch, kinds: Some(kinds), changes, coerced })
    }
}

/// One part's values for each target column. `None` if the column is neither sent nor computed.
fn in_target_columns(
    plan: &TargetPlan,
    schema: &TableSchema,
    part: &Changes,
    chunk: &Chunk,
) -> Result<Vec<Option<ColumnValues>>> {
    let own = part.schema.columns.iter().zip(&part.columns);
    let own = own.map(|(source, column)| {
        (source.name.as_str(), (source.data_type.kind.clone(), column.clone()))
    });
    let origins = Origin::all(plan, &part.schema).into_iter();
    let origins = origins.map(|origin| {
        (origin.name(), (origin.column().data_type.kind, origin.values(part, chunk).into()))
    });
    let mut supplied: HashMap<_, _> = own.chain(origins).collect();
    let column = |field: &DataField| match supplied.remove(field.name.as_str()) {
        Some((kind, column)) => {
            let (SourceSchema { spelling, zone, .. }, to) = (&*part.schema, &field.data_type.kind);
            let is_untyped = |at: usize| !part.schema.columns[at].typed;
            if spelling.concerns(to) && part.schema.position_of(&field.name).is_some_and(is_untyped)
            {
                let parsed = spelling.parse(column, &field.name, to, *zone)?;
                return convert(parsed, to, field, *zone).map(Some);
            }
            convert(column, &kind, field, *zone).map(Some)
        }
        None => Ok(plan.computes(&field.name).then(|| nulls(part, field))),
    };
    schema.fields.iter().map(column).collect()
}

fn nulls(part: &Changes, field: &DataField) -> ColumnValues {
    ColumnValues::from(new_null_array(&field.data_type.to_arrow(), part.ops.len()))
}

fn check_coercible(table: &Table, field: &DataField, unfit: &Unfit) -> Result<()> {
    let kind = &field.data_type.kind;
    let problem = format!(
        "{}.{} is {kind}, and cannot hold the value '{}'",
        table.name(),
        field.name,
        unfit.value
    );
    let or_mapping = if *kind == TypeKind::Boolean {
        ", or for a TINYINT(1) 'type-mapping' = 'tinyint1-not-bool'"
    } else {
        ""
    };
    if table.schema().places_rows(&field.name) {
        exec_err!(
            "{problem}. 'sync.unfit-values' never coerces a key: sync into a new table, with 'type-mapping' = 'to-string' if the value is beyond every other type"
        )
    } else if table.config().sync.coerce_unfit_values {
        Ok(())
    } else if is_unsent(unfit) {
        exec_err!(
            "{problem}. Have the source send whole rows (REPLICA IDENTITY FULL in PostgreSQL) and a new snapshot, and set 'sync.unfit-values' = 'coerce' to store NULL until then"
        )
    } else {
        exec_err!(
            "{problem}. Set 'sync.unfit-values' = 'coerce' to cut excess digits and store the rest as NULL{or_mapping}"
        )
    }
}
