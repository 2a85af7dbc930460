//! SQL has one zero, and one NaN that is above every number. DataFusion mostly goes by a float's
//! bits: it sorts the NaN of `0.0 / 0.0` below all numbers, keeps -0.0 apart from 0.0 in `IN`,
//! windows and `count(DISTINCT …)`, and lets a NaN spoil a group's `min`.
//!
//! So whatever is compared, sorted or grouped is first made canonical: -0.0 becomes 0.0, and every
//! NaN becomes the positive one.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::cast as cast_array;
use datafusion::arrow::datatypes::{DataType, Float32Type, Float64Type, Int64Type};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, Result, ScalarValue};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Distinct, Expr, ExprSchemable, LogicalPlan, Operator, binary_expr, lit,
};
use itertools::Itertools;

use super::machinery::function::{RepairFunction, map_values, result_of};
use super::machinery::operands::{self, Operand};
use super::machinery::plans::{columns_of, has_expression, map_parts, named, project};
use super::machinery::rules::{Rewritten, StockRule};
use super::subquery::is_correlated;
use crate::provider::table::PaimonTable;
use crate::write::dml::PinnedTable;

#[cfg(feature = "ballista")]
pub const FUNCTIONS: [RepairFunction; 3] = [CANONICAL, RANK, FROM_RANK];

const CANONICAL: RepairFunction =
    RepairFunction::keeping_type("canonical", |call| map_values(&call, canonical));
/// An integer that sorts as the float does.
const RANK: RepairFunction = RepairFunction {
    name: "float_rank",
    result: |arguments| result_of(DataType::Int64, arguments),
    kernel: |call| map_values(&call, rank),
};
const FROM_RANK: RepairFunction = RepairFunction {
    name: "float_of_rank",
    result: |arguments| result_of(DataType::Float64, arguments),
    kernel: |call| map_values(&call, from_rank),
};

fn canonical(values: &ArrayRef) -> Result<ArrayRef> {
    macro_rules! of {
        ($arrow:ty, $float:ty) => {{
            let floats = values.as_primitive::<$arrow>();
            let one_form = |x: $float| if x.is_nan() { <$float>::NAN } else { x + 0.0 };
            let differing = |bits, &x: &$float| bits | (one_form(x).to_bits() ^ x.to_bits());
            match floats.values().iter().fold(0, differing) {
                0 => Arc::clone(values),
                _ => Arc::new(floats.unary::<_, $arrow>(one_form)),
            }
        }};
    }
    Ok(match values.data_type() {
        DataType::Float32 => of!(Float32Type, f32),
        _ => of!(Float64Type, f64),
    })
}

/// Reverses the order of the negative numbers. It is its own inverse.
fn flip(bits: i64) -> i64 {
    bits ^ ((bits >> 63) & i64::MAX)
}

fn rank(values: &ArrayRef) -> Result<ArrayRef> {
    let doubles = cast_array(values, &DataType::Float64)?;
    let doubles = doubles.as_primitive::<Float64Type>();
    Ok(Arc::new(doubles.unary::<_, Int64Type>(|x| flip(x.to_bits().cast_signed()))))
}

fn from_rank(ranks: &ArrayRef) -> Result<ArrayRef> {
    let ranks = ranks.as_primitive::<Int64Type>();
    Ok(Arc::new(ranks.unary::<_, Float64Type>(|rank| f64::from_bits(flip(rank).cast_unsigned()))))
}

/// The column that an expression reads, looking through aliases and [`CANONICAL`].
pub fn column_behind(value: &Expr) -> Option<&Column> {
    match value {
        Expr::Alias(alias) => column_behind(&alias.expr),
        other => CANONICAL.argument_of(other).unwrap_or(other).try_as_col(),
    }
}

/// Makes a float canonical, for a comparison or a group that is added after coercion.
pub fn canonicalized(mut value: Expr, schema: &DFSchema) -> Result<Expr> {
    if is_float(&value.get_type(schema)?) {
        CANONICAL.wrap(&mut value);
    }
    Ok(value)
}

fn is_float(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Float32 | DataType::Float64)
}

fn canonicalize(operands: &mut [Operand]) {
    for operand in operands.iter_mut().filter(|operand| is_float(&operand.data_type)) {
        match &mut *operand.expr {
            Expr::Alias(alias) => CANONICAL.wrap(&mut alias.expr),
            other => CANONICAL.wrap(other),
        }
    }
}

pub fn mend(expr: &mut Expr, schema: &DFSchema) -> Result<()> {
    let is_extreme = |name: &str| matches!(name, "min" | "max" | "median");
    let keys: Vec<&mut Expr> = match expr {
        Expr::ScalarFunction(call) if matches!(call.name(), "greatest" | "least" | "nullif") => {
            call.args.iter_mut().collect()
        }
        Expr::AggregateFunction(call) => {
            let compares = call.params.distinct || is_extreme(call.func.name());
            let order = call.params.order_by.iter_mut().map(|sort| &mut sort.expr);
            order.chain(call.params.args.iter_mut().filter(|_| compares)).collect()
        }
        Expr::WindowFunction(call) => {
            let compares = call.params.distinct || is_extreme(call.fun.name());
            let order = call.params.order_by.iter_mut().map(|sort| &mut sort.expr);
            let arguments = call.params.args.iter_mut().filter(|_| compares);
            order.chain(&mut call.params.partition_by).chain(arguments).collect()
        }
        _ => return operands::compared(expr, schema, canonicalize),
    };
    operands::apply(keys, schema, canonicalize)
}

/// Mends the keys that a node sorts, groups or joins by.
pub fn mend_keys(mut node: LogicalPlan) -> Result<LogicalPlan> {
    match &mut node {
        LogicalPlan::Sort(sort) => {
            let keys = sort.expr.iter_mut().map(|sort| &mut sort.expr).collect();
            operands::apply(keys, sort.input.schema(), canonicalize)?;
        }
        LogicalPlan::Join(join) => {
            let (left, right) = join.on.iter_mut().map(|(left, right)| (left, right)).unzip();
            operands::apply(left, join.left.schema(), canonicalize)?;
            operands::apply(right, join.right.schema(), canonicalize)?;
        }
        LogicalPlan::Distinct(Distinct::All(input)) => {
            let all = input.schema().columns();
            canonicalize_columns(input, &all)?;
        }
        LogicalPlan::Distinct(Distinct::On(distinct)) => {
            let order = distinct.sort_expr.iter_mut().flatten().map(|sort| &mut sort.expr);
            let keys = order.chain(&mut distinct.on_expr).collect();
            operands::apply(keys, distinct.input.schema(), canonicalize)?;
        }
        LogicalPlan::Aggregate(aggregate) if may_group(aggregate) => {
            return mend_groups(aggregate.clone());
        }
        _ => {}
    }
    Ok(node)
}

/// Whether the aggregate has groups, or will get some from the optimizer because it reads an outer
/// row or has a DISTINCT call.
fn may_group(aggregate: &Aggregate) -> bool {
    let is_distinct =
        |part: &Expr| matches!(part, Expr::AggregateFunction(call) if call.params.distinct);
    let node = LogicalPlan::Aggregate(aggregate.clone());
    !aggregate.group_expr.is_empty() || has_expression(&node, is_distinct) || is_correlated(&node)
}

/// Makes the key columns canonical in a projection below. The keys thus stay plain columns, and
/// what DataFusion knows of a grouping by them still holds.
fn canonicalize_columns(rows: &mut Arc<LogicalPlan>, keys: &[Column]) -> Result<()> {
    let mut columns = columns_of(rows);
    let mut is_changed = false;
    for (value, (table, field)) in columns.iter_mut().zip(rows.schema().iter()) {
        let name = Column::from((table, field));
        if is_float(field.data_type()) && keys.contains(&name) {
            *value = named(CANONICAL.call([std::mem::take(value)]), name);
            is_changed = true;
        }
    }
    if is_changed {
        *rows = Arc::new(project(Arc::clone(rows), columns)?);
    }
    Ok(())
}

fn mend_groups(aggregate: Aggregate) -> Result<LogicalPlan> {
    let Aggregate { mut input, mut group_expr, mut aggr_expr, schema, .. } = aggregate;
    let mut columns = Vec::new();
    for key in &mut group_expr {
        match key {
            Expr::Column(_) | Expr::GroupingSet(_) => {
                columns.extend(key.column_refs().into_iter().cloned());
            }
            _ if is_float(&key.get_type(input.schema())?) => {
                let (relation, name) = key.qualified_name();
                let mut value = std::mem::take(key).unalias();
                CANONICAL.wrap(&mut value);
                *key = named(value, Column::new(relation, name));
            }
            _ => {}
        }
    }
    canonicalize_columns(&mut input, &columns)?;

    // A group's least and greatest float are found among integers.
    let mut outputs = schema.columns().into_iter().map(Expr::Column).collect_vec();
    let mut is_ranked = false;
    for (place, call) in (outputs.len() - aggr_expr.len()..).zip(&mut aggr_expr) {
        let (name, data_type) = (schema.qualified_field(place), schema.field(place).data_type());
        if is_float(data_type)
            && let Expr::AggregateFunction(mut extreme) = call.clone().unalias_nested().data
            && matches!(extreme.func.name(), "min" | "max")
        {
            extreme.params.args.iter_mut().for_each(|argument| RANK.wrap(argument));
            *call = named(Expr::AggregateFunction(extreme), name.into());
            let float = FROM_RANK.call([std::mem::take(&mut outputs[place])]);
            outputs[place] = named(float.cast_to(data_type, &schema)?, name.into());
            is_ranked = true;
        }
    }
    let node = LogicalPlan::Aggregate(Aggregate::try_new(input, group_expr, aggr_expr)?);
    if is_ranked { project(node, outputs) } else { Ok(node) }
}

/// Once constants are folded, compares a column with one directly again, so that scans can prune.
pub fn restore_pruning(node: LogicalPlan, simplify: StockRule) -> Rewritten {
    simplify(node)?.transform_data(|node| {
        if !has_expression(&node, |part| prunable_comparison(part).is_some())
            || node.exists(is_foreign_scan)?
        {
            return Ok(Transformed::no(node));
        }
        map_parts(node, |part| {
            Ok(prunable_comparison(&part).map_or(Transformed::no(part), Transformed::yes))
        })
    })
}

/// The bounds of a Parquet file leave NaN out, and only our own scans allow for that.
fn is_foreign_scan(node: &LogicalPlan) -> Result<bool> {
    let LogicalPlan::TableScan(scan) = node else { return Ok(false) };
    let table = source_as_provider(&scan.source);
    Ok(!table.is_ok_and(|table| table.is::<PaimonTable>() || table.is::<PinnedTable>()))
}

/// Restates `canonical(column) op literal` on the bare column. A NaN with its sign bit set sorts
/// below minus infinity, so a range needs a second test for it.
fn prunable_comparison(test: &Expr) -> Option<Expr> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = test else { return None };
    let column = CANONICAL.argument_of(left)?;
    let (bound, lowest) = match right.as_literal()? {
        ScalarValue::Float32(bound) => (f64::from((*bound)?), lit(f32::NEG_INFINITY)),
        ScalarValue::Float64(bound) => ((*bound)?, lit(f64::NEG_INFINITY)),
        _ => return None,
    };
    if !bound.is_finite() || !matches!(column, Expr::Column(_)) {
        return None;
    }
    let test = binary_expr(column.clone(), *op, (**right).clone());
    match op {
        Operator::Gt | Operator::GtEq => Some(test.or(column.clone().lt(lowest))),
        Operator::Lt | Operator::LtEq => Some(test.and(column.clone().gt_eq(lowest))),
        // Equalities may be gathered in an IN list, which tells the zeros apart.
        Operator::Eq if bound != 0.0 => Some(test),
        _ => None,
    }
}
