//! A filter on table columns, which can test rows or rule out whole sets of them by their bounds.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{
    Array, ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, UInt32Array, UInt64Array,
};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::kernels::cmp::{gt_eq, lt_eq};
use datafusion::arrow::compute::{and, nullif, take};
use datafusion::arrow::datatypes::{DataType as ArrowType, Schema, SchemaRef};
use datafusion::common::cast::{as_boolean_array, as_uint64_array};
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column, Result, ScalarValue};
use datafusion::physical_expr::utils::{collect_columns, reassign_expr_columns};
use datafusion::physical_expr::{PhysicalExpr, conjunction_opt};
use datafusion::physical_optimizer::pruning::{
    MAX_IN_LIST_SIZE, PruningPredicate, PruningPredicateBuilder,
};
use itertools::Itertools;

use crate::format::cast::{evolve, keeps_order};
use crate::format::types::{DataField, DataType};

/// Each float column triples the cost of pruning, so only this many take part.
const MAX_FLOAT_COLUMNS: usize = 2;

/// What is known of one column in several containers: files, pages or partitions.
#[derive(Clone, Debug)]
pub struct Bounds {
    /// NULL where unknown. Neither bound accounts for NaN.
    pub min: ArrayRef,
    pub max: ArrayRef,
    /// See [`Bounds::null_share`].
    pub nulls: UInt64Array,
}

impl Bounds {
    const ALL_NULL: u64 = 2;

    /// 0 if no value is NULL, 1 if some are and 2 if all are. DataFusion is given this as the null
    /// count of a container of two rows. Unlike a true count, it holds for any part of the
    /// container too.
    pub fn null_share(nulls: Option<u64>, rows: u64) -> Option<u64> {
        nulls.map(|nulls| if nulls == rows { Self::ALL_NULL } else { nulls.min(1) })
    }

    /// Containers that each hold one value.
    pub fn exact(values: ArrayRef) -> Self {
        let nulls = (0..values.len()).map(|row| u64::from(values.is_null(row)) * Self::ALL_NULL);
        Self { nulls: nulls.collect(), min: Arc::clone(&values), max: values }
    }

    /// The bounds after a column's type changed, if they still hold.
    pub fn evolved(self, from: &DataType, to: &DataType) -> Option<Self> {
        if from.kind == to.kind {
            return Some(self);
        }
        let (from, to) = (from.kind.clone().nullable(), to.kind.clone().nullable());
        let cast = |bound| evolve(bound, &from, &to).ok().filter(|_| keeps_order(&from, &to));
        Some(Self { min: cast(&self.min)?, max: cast(&self.max)?, nulls: self.nulls })
    }

    pub fn take(&self, containers: &UInt32Array) -> Result<Self> {
        Ok(Self {
            min: take(&self.min, containers, None)?,
            max: take(&self.max, containers, None)?,
            nulls: as_uint64_array(&take(&self.nulls, containers, None)?)?.clone(),
        })
    }

    /// Three cases that cover a float column: its numbers, and NaN of either sign, which
    /// DataFusion orders beyond them at either end.
    fn float_cases(&self) -> Result<Vec<Option<Self>>> {
        let (kind, containers) = (self.min.data_type(), self.min.len());
        let constant = |value: f64| match kind {
            ArrowType::Float32 => ScalarValue::from(value as f32),
            _ => ScalarValue::from(value),
        };
        let nan = |sign: f64| match kind {
            ArrowType::Float32 => ScalarValue::from(f32::NAN.copysign(sign as f32)),
            _ => ScalarValue::from(f64::NAN.copysign(sign)),
        };
        // Some writers let NaN into a bound, and then neither bound can be trusted.
        let is_number = |bound: &ArrayRef| -> Result<_> {
            let above = gt_eq(bound, &constant(f64::NEG_INFINITY).to_scalar()?)?;
            Ok(and(&above, &lt_eq(bound, &constant(f64::INFINITY).to_scalar()?)?)?)
        };
        let sound = and(&is_number(&self.min)?, &is_number(&self.max)?)?;
        let unsound: BooleanArray = sound.iter().map(|sound| Some(sound != Some(true))).collect();
        let (min, max) = (nullif(&self.min, &unsound)?, nullif(&self.max, &unsound)?);
        let only = |sign| nan(sign).to_array_of_size(containers).map(Self::exact);
        let numbers = Self { min, max, nulls: self.nulls.clone() };
        Ok(vec![Some(numbers), Some(only(1.0)?), Some(only(-1.0)?)])
    }
}

#[derive(Debug)]
pub struct Predicate {
    /// The columns that it reads, in the order in which its methods take them.
    pub fields: Vec<DataField>,
    schema: SchemaRef,
    expr: Arc<dyn PhysicalExpr>,
    pruning: OnceLock<Option<Arc<PruningPredicate>>>,
}

impl Predicate {
    /// The conjunction of `filters`, which name columns among `fields`. `None` if there are none.
    pub fn all(
        filters: impl IntoIterator<Item = Arc<dyn PhysicalExpr>>,
        fields: &[DataField],
    ) -> Result<Option<Self>> {
        let Some(expr) = conjunction_opt(filters) else {
            return Ok(None);
        };
        let used = collect_columns(&expr);
        let is_used = |field: &&DataField| used.iter().any(|column| column.name() == field.name);
        let fields = fields.iter().filter(is_used).cloned().collect_vec();
        let nullable = fields.iter().map(|field| field.to_arrow().with_nullable(true));
        let schema = Arc::new(Schema::new(nullable.collect_vec()));
        let expr = reassign_expr_columns(expr, &schema)?;
        Ok(Some(Self { fields, schema, expr, pruning: OnceLock::new() }))
    }

    pub fn evaluate(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<BooleanBuffer> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &options)?;
        let result = self.expr.evaluate(&batch)?.into_array(rows)?;
        if result.data_type().is_null() {
            return Ok(BooleanBuffer::new_unset(rows));
        }
        let result = as_boolean_array(&result)?;
        Ok(result.nulls().map_or(result.values().clone(), |valid| result.values() & valid.inner()))
    }

    /// Whether bounds can ever rule anything out.
    pub fn prunes(&self) -> bool {
        self.pruning().is_some()
    }

    /// For each container, whether a row of it may pass. Pruning only saves work, so bounds that
    /// cannot be compared rule out nothing.
    pub fn may_pass(&self, containers: usize, bounds: Vec<Option<Bounds>>) -> Vec<bool> {
        let pruned =
            self.pruning().and_then(|pruning| self.prune(pruning, containers, bounds).ok());
        pruned.unwrap_or_else(|| vec![true; containers])
    }

    fn pruning(&self) -> Option<&PruningPredicate> {
        let builder = PruningPredicateBuilder::new().with_file_schema(Arc::clone(&self.schema));
        self.pruning.get_or_init(|| builder.build(Arc::clone(&self.expr))).as_deref()
    }

    fn prune(
        &self,
        pruning: &PruningPredicate,
        containers: usize,
        bounds: Vec<Option<Bounds>>,
    ) -> Result<Vec<bool>> {
        let mut floats = 0;
        let cases = bounds.into_iter().map(|bounds| match bounds {
            Some(bounds) if bounds.min.data_type().is_floating() => {
                floats += 1;
                if floats > MAX_FLOAT_COLUMNS { Ok(vec![None]) } else { bounds.float_cases() }
            }
            bounds => Ok(vec![bounds]),
        });
        let mut may_pass = vec![false; containers];
        for bounds in cases.collect::<Result<Vec<_>>>()?.into_iter().multi_cartesian_product() {
            let case = pruning.prune(&Containers { schema: &self.schema, containers, bounds })?;
            may_pass.iter_mut().zip(case).for_each(|(may_pass, case)| *may_pass |= case);
        }
        Ok(may_pass)
    }
}

/// The bounds of a predicate's columns, as DataFusion's pruning asks for them.
struct Containers<'a> {
    schema: &'a Schema,
    containers: usize,
    bounds: Vec<Option<Bounds>>,
}

impl Containers<'_> {
    fn bounds(&self, column: &Column) -> Option<&Bounds> {
        self.bounds.get(self.schema.index_of(&column.name).ok()?)?.as_ref()
    }
}

impl PruningStatistics for Containers<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bounds(column).map(|bounds| Arc::clone(&bounds.min))
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bounds(column).map(|bounds| Arc::clone(&bounds.max))
    }

    fn num_containers(&self) -> usize {
        self.containers
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        self.bounds(column).map(|bounds| Arc::new(bounds.nulls.clone()) as _)
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(UInt64Array::from_value(Bounds::ALL_NULL, self.containers)))
    }

    /// Serves the IN lists that are too long for DataFusion to compare with the bounds.
    fn contained(&self, column: &Column, values: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        let Bounds { min, max, .. } = self.bounds(column)?;
        let kind = min.data_type();
        let is_plain = |value: &ScalarValue| !value.is_null() && value.data_type() == *kind;
        let is_long = values.len() > MAX_IN_LIST_SIZE;
        if !is_long || kind.is_floating() || kind.is_nested() || !values.iter().all(is_plain) {
            return None;
        }
        let mut values = values.iter().collect_vec();
        values.sort_by(|left, right| left.partial_cmp(right).unwrap_or(std::cmp::Ordering::Equal));
        let holds_none = |index| {
            let bound = |array| ScalarValue::try_from_array(array, index).ok().filter(is_plain);
            let (min, max) = (bound(min)?, bound(max)?);
            let first = values.get(values.partition_point(|value| **value < min));
            first.is_none_or(|first| **first > max).then_some(false)
        };
        Some((0..self.containers).map(holds_none).collect())
    }
}
