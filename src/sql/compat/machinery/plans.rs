//! Small walks over logical plans.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, NullEquality, Result};
use datafusion::logical_expr::builder::build_join_schema;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{conjunction, merge_schema};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Operator, Projection, binary_expr};

pub fn columns_of(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

pub fn project(input: impl Into<Arc<LogicalPlan>>, columns: Vec<Expr>) -> Result<LogicalPlan> {
    Projection::try_new(columns, input.into()).map(LogicalPlan::Projection)
}

/// The value under the column's name.
pub fn named(value: Expr, name: Column) -> Expr {
    match value.unalias() {
        Expr::Column(column) if column == name => Expr::Column(column),
        other => other.alias_qualified(name.relation, name.name),
    }
}

/// The columns that a node's expressions read.
pub fn schema_below(node: &LogicalPlan) -> Result<DFSchema> {
    match node {
        LogicalPlan::TableScan(scan) => {
            DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())
        }
        _ => Ok(merge_schema(&node.inputs())),
    }
}

/// Whether any part of a node's own expressions passes the test.
pub fn has_expression(node: &LogicalPlan, test: impl Fn(&Expr) -> bool) -> bool {
    let search = node.apply_expressions(|expr| {
        Ok(match expr.exists(|part| Ok(test(part)))? {
            true => TreeNodeRecursion::Stop,
            false => TreeNodeRecursion::Continue,
        })
    });
    matches!(search, Ok(TreeNodeRecursion::Stop))
}

/// Rewrites each of a node's expressions. They keep their names.
pub fn map_expressions(
    node: LogicalPlan,
    mut rewrite: impl FnMut(Expr) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let names = NamePreserver::new(&node);
    node.map_expressions(|expr| {
        let name = names.save(&expr);
        let Transformed { data, transformed, .. } = rewrite(expr)?;
        Ok(Transformed::new_transformed(name.restore(data), transformed))
    })
}

/// Rewrites every part of each of a node's expressions, operands first. They keep their names.
pub fn map_parts(
    node: LogicalPlan,
    mut rewrite: impl FnMut(Expr) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    map_expressions(node, |expr| expr.transform_up(&mut rewrite))
}

/// Gives a join the schema of its new inputs. `recompute_schema` would also unalias its keys.
pub fn rebuild_join(join: Join) -> Result<LogicalPlan> {
    let schema = build_join_schema(join.left.schema(), join.right.schema(), &join.join_type)?;
    Ok(LogicalPlan::Join(Join { schema: Arc::new(schema), ..join }))
}

/// Whether an expression reads no row, so that it is folded before the query runs.
pub fn is_constant(expr: &Expr) -> bool {
    let varies = |part: &Expr| {
        Ok(part.is_volatile_node()
            || !matches!(
                part,
                Expr::Literal(..)
                    | Expr::Alias(_)
                    | Expr::Cast(_)
                    | Expr::TryCast(_)
                    | Expr::Negative(_)
                    | Expr::BinaryExpr(_)
                    | Expr::ScalarFunction(_)
            ))
    };
    expr.exists(varies).is_ok_and(|found| !found)
}

pub fn text_of(expr: &Expr) -> Option<&str> {
    expr.as_literal()?.try_as_str()?
}

/// Moves the join keys that fail `stays` into the join's filter, and returns whether there were
/// any. `stays` also gets the keys kept so far.
pub fn retain_keys(
    join: &mut Join,
    stays: impl Fn(&(Expr, Expr), &[(Expr, Expr)]) -> bool,
) -> bool {
    let op = match join.null_equality {
        NullEquality::NullEqualsNothing => Operator::Eq,
        NullEquality::NullEqualsNull => Operator::IsNotDistinctFrom,
    };
    let mut conditions = Vec::new();
    for key in std::mem::take(&mut join.on) {
        match stays(&key, &join.on) {
            true => join.on.push(key),
            false => conditions.push(binary_expr(key.0, op, key.1)),
        }
    }
    let is_changed = !conditions.is_empty();
    join.filter = conjunction(join.filter.take().into_iter().chain(conditions));
    is_changed
}
