//! DataFusion's type coercion, with our repairs around each of its steps.
//!
//! It goes up from the leaves, so that a repair sees the final types of an expression's operands.
//! A plan may pass through here twice, as a write's does, so no repair may act on its own result.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRewriter};
use datafusion::common::{DFSchema, DFSchemaRef, ExprSchema, Result};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan, ident};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::resolve_grouping_function::ResolveGroupingFunction;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;

use super::operands::{self, Operand};
use super::plans::{columns_of, map_parts, project, schema_below};
use super::precision::with_marks;
use crate::sql::compat::subquery::{lateral_rows, subquery_mut};
use crate::sql::compat::{
    count_distinct_rows, cut_average, date_plus_hours, decimal_division, eager_case,
    eager_conjuncts, empty_scalar_subquery, false_keys, far_truncation, far_years, float_order,
    interval_order, like_escape, lossy_cast_comparisons, mixed_numbers, mixed_times, range_frames,
    regex_as_like, set_operation_copies, similar_to, sliding_booleans, sliding_floats,
    times_of_day, wrapping_arithmetic, wrapping_sum,
};

type ExpressionRepair = fn(&mut Expr, &DFSchema) -> Result<()>;

const BEFORE: [ExpressionRepair; 11] = [
    false_keys::reveal,
    times_of_day::restore,
    like_escape::mend,
    range_frames::mend,
    empty_scalar_subquery::mend,
    |expr, schema| operands::compared(expr, schema, unify_compared),
    |expr, schema| operands::merged(expr, schema, unify_merged),
    mixed_times::mend_difference,
    decimal_division::mend,
    date_plus_hours::mend,
    far_truncation::widen_date,
];

const AFTER: [ExpressionRepair; 13] = [
    wrapping_arithmetic::mend,
    sliding_floats::mend,
    sliding_booleans::mend,
    cut_average::mend,
    wrapping_sum::mend,
    float_order::mend,
    count_distinct_rows::mend,
    lossy_cast_comparisons::mend,
    far_truncation::mend,
    far_years::mend,
    eager_case::mend,
    similar_to::mend,
    regex_as_like::mend,
];

fn unify_compared(operands: &mut [Operand]) {
    mixed_numbers::unify_compared(operands);
    mixed_times::unify_compared(operands);
    interval_order::unify(operands);
}

fn unify_merged(operands: &mut [Operand]) {
    mixed_numbers::unify(operands);
    mixed_times::unify(operands);
}

/// The plan with the types that it will run with. Every column keeps its name.
pub fn coerce(plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
    let plan = crate::sql::variants::mend(plan, options)?;
    coerce_within(ResolveGroupingFunction::new().analyze(plan, options)?, &[])
}

/// `outer` has the rows of the enclosing queries, outermost first.
pub fn coerce_within(plan: LogicalPlan, outer: &[&DFSchema]) -> Result<LogicalPlan> {
    let LogicalPlan::Join(join) = &plan else {
        let node = plan.map_children(|input| coerce_within(input, outer).map(Transformed::yes))?;
        return coerce_node(node.data, outer);
    };
    // The right side may read the left side's row. If an enclosing query has the same name, the
    // left side wins only under LATERAL.
    let place = if lateral_rows(&join.right).is_some() { outer.len() } else { 0 };
    let mut left: Option<DFSchemaRef> = None;
    let node = plan.map_children(|input| {
        let mut scopes = outer.to_vec();
        scopes.splice(place..place, left.as_deref());
        let input = coerce_within(input, &scopes)?;
        left = Some(Arc::clone(input.schema()));
        Ok(Transformed::yes(input))
    })?;
    coerce_node(node.data, outer)
}

fn coerce_node(node: LogicalPlan, outer: &[&DFSchema]) -> Result<LogicalPlan> {
    let mut node = match node {
        LogicalPlan::Aggregate(aggregate) => with_plain_grouping_sets(aggregate, outer)?,
        // Their expressions read more than their inputs, or nothing.
        LogicalPlan::Dml(_) | LogicalPlan::Statement(_) | LogicalPlan::Unnest(_) => {
            return node.recompute_schema();
        }
        other => other,
    };
    let schema = schema_below(&node)?;
    let marked = with_marks(&schema, &node.inputs());
    let coerced = |part: Expr| coerce_part(refresh(part, &schema, outer)?, &marked);
    node = map_parts(node, |part| coerced(part).map(Transformed::yes))?.data;
    match &mut node {
        LogicalPlan::Join(join) => {
            for (left, right) in &mut join.on {
                let left = Operand::new(left, join.left.schema())?;
                unify_compared(&mut [left, Operand::new(right, join.right.schema())?]);
            }
        }
        LogicalPlan::Union(union) => super::unions::unify(union, unify_merged)?,
        // The node keeps the types that it was planned with.
        LogicalPlan::Values(rows) => {
            let fields = rows.schema.fields();
            for (value, field) in rows.values.iter_mut().flat_map(|row| row.iter_mut().zip(fields))
            {
                *value = std::mem::take(value).cast_to(field.data_type(), &schema)?;
            }
        }
        _ => {}
    }
    let node = TypeCoercionRewriter::new(&schema).coerce_plan(node)?.recompute_schema()?;
    set_operation_copies::mend(float_order::mend_keys(eager_conjuncts::mend(node)?)?)
}

pub fn coerce_expression(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    Ok(expr.transform_up(|part| coerce_part(part, schema).map(Transformed::yes))?.data)
}

fn coerce_part(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    if matches!(expr, Expr::Column(_) | Expr::Literal(..) | Expr::Alias(_)) {
        return Ok(expr);
    }
    BEFORE.iter().try_for_each(|repair| repair(&mut expr, schema))?;
    expr = TypeCoercionRewriter::new(schema).f_up(expr)?.data;
    AFTER.iter().try_for_each(|repair| repair(&mut expr, schema))?;
    Ok(expr)
}

/// Coerces a subquery, and gives its references to outer rows the types that those now have.
fn refresh(mut expr: Expr, schema: &DFSchema, outer: &[&DFSchema]) -> Result<Expr> {
    if let Expr::OuterReferenceColumn(field, column) = &mut expr {
        let found = outer.iter().rev().find_map(|rows| rows.field_from_column(column).ok());
        *field = Arc::clone(found.unwrap_or(field));
    } else if let Some(subquery) = subquery_mut(&mut expr) {
        let rows = subquery.subquery.as_ref().clone();
        let rows = coerce_within(rows, &[outer, &[schema]].concat())?;
        subquery.outer_ref_columns = rows.all_out_ref_exprs();
        subquery.subquery = Arc::new(rows);
    }
    Ok(expr)
}

/// A member of a grouping set cannot take an alias, so any rewrite of it would rename its column.
/// It is computed below instead.
fn with_plain_grouping_sets(aggregate: Aggregate, outer: &[&DFSchema]) -> Result<LogicalPlan> {
    let mut computed = Vec::new();
    let mut as_column = |member: Expr| {
        if matches!(member, Expr::Column(_)) {
            return Ok(Transformed::no(member));
        }
        let name = member.schema_name().to_string();
        let member = member.alias(&name);
        if !computed.contains(&member) {
            computed.push(member);
        }
        Ok(Transformed::yes(ident(name)))
    };
    let [sets @ Expr::GroupingSet(_)] = &aggregate.group_expr[..] else {
        return Ok(LogicalPlan::Aggregate(aggregate));
    };
    let sets = sets.clone().map_children(&mut as_column)?;
    if !sets.transformed {
        return Ok(LogicalPlan::Aggregate(aggregate));
    }
    let columns = [columns_of(&aggregate.input), computed].concat();
    let input = coerce_node(project(aggregate.input, columns)?, outer)?;
    Aggregate::try_new(Arc::new(input), vec![sets.data], aggregate.aggr_expr)
        .map(LogicalPlan::Aggregate)
}
