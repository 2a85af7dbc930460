//! What SQL's own syntax means for a VARIANT. DataFusion sees only a struct of two byte strings.
//!
//! A cast becomes `variant_get`. Comparing, grouping and sorting are refused, as in Spark, since
//! equal values may have different bytes.

use datafusion::arrow::datatypes::DataType as ArrowType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, NullEquality, Result, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    Cast, Distinct, Expr, ExprSchemable, LogicalPlan, TryCast, cast, lit, try_cast,
};

use crate::format::types::DataType;
use crate::format::variant::{holds_variant, is_variant};
use crate::functions;

pub fn mend(plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
    let mended = plan.transform_up_with_subqueries(|node| {
        let (schema, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
        check_node(&node, &schema)?;
        node.map_expressions(|expr| {
            if !expr.exists(|expr| Ok(is_cast_of_variant(expr, &schema)))? {
                return Ok(Transformed::no(expr));
            }
            let name = names.save(&expr);
            Ok(expr
                .transform_up(|expr| as_call(expr, &schema, options))?
                .update_data(|expr| name.restore(expr)))
        })
    });
    Ok(mended?.data)
}

fn is_cast_of_variant(expr: &Expr, schema: &DFSchema) -> bool {
    let (Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field })) = expr else {
        return false;
    };
    !is_variant(field.data_type())
        && !matches!(**expr, Expr::BinaryExpr(_))
        && expr.get_type(schema).is_ok_and(|given| is_variant(&given))
}

fn as_call(expr: Expr, schema: &DFSchema, options: &ConfigOptions) -> Result<Transformed<Expr>> {
    let is_lenient = matches!(expr, Expr::TryCast(_));
    let (name, value, field) = match &expr {
        _ if !is_cast_of_variant(&expr, schema) => return Ok(Transformed::no(expr)),
        Expr::TryCast(TryCast { expr, field }) => ("try_variant_get", expr, field),
        Expr::Cast(Cast { expr, field }) => ("variant_get", expr, field),
        _ => return Ok(Transformed::no(expr)),
    };
    let target = DataType::from_arrow(field.data_type(), true)?.to_string();
    let arguments = vec![Expr::clone(value), lit("$"), lit(target)];
    let call = functions::named(name, options).map(|function| function.call(arguments));
    Ok(call.map_or(Transformed::no(expr.clone()), |call| {
        Transformed::yes(if is_lenient { try_cast } else { cast }(call, field.data_type().clone()))
    }))
}

fn check_node(node: &LogicalPlan, schema: &DFSchema) -> Result<()> {
    let check = |expr: &Expr| match expr {
        Expr::BinaryExpr(_) => Ok(()),
        _ if expr.get_type(schema).is_ok_and(|given| holds_variant(&given)) => {
            refuse(&expr.schema_name().to_string())
        }
        _ => Ok(()),
    };
    match node {
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.iter().try_for_each(check)?,
        LogicalPlan::Sort(sort) => sort.expr.iter().try_for_each(|order| check(&order.expr))?,
        // EXCEPT ALL, by which the changes between two tags are found, may go by the bytes.
        LogicalPlan::Join(join) if join.null_equality == NullEquality::NullEqualsNothing => {
            join.on.iter().try_for_each(|(left, _)| check(left))?
        }
        LogicalPlan::Distinct(Distinct::On(distinct)) => {
            distinct.on_expr.iter().try_for_each(check)?
        }
        LogicalPlan::Distinct(Distinct::All(_)) => {
            schema.columns().into_iter().try_for_each(|column| check(&column.into()))?
        }
        _ => {}
    }
    node.apply_expressions(|expr| {
        expr.apply(|expr| {
            match expr {
                Expr::BinaryExpr(binary) => {
                    [&binary.left, &binary.right].into_iter().try_for_each(|side| check(side))?
                }
                Expr::Between(between) => check(&between.expr)?,
                Expr::Case(case) => case.expr.iter().try_for_each(|compared| check(compared))?,
                Expr::ScalarFunction(call)
                    if ["nullif", "greatest", "least"].contains(&call.name()) =>
                {
                    call.args.iter().try_for_each(check)?
                }
                Expr::Cast(Cast { expr: value, .. })
                | Expr::TryCast(TryCast { expr: value, .. }) => check_cast(expr, value, schema)?,
                Expr::ScalarFunction(call)
                    if ["arrow_cast", "arrow_try_cast"].contains(&call.name()) =>
                {
                    call.args
                        .iter()
                        .take(1)
                        .try_for_each(|value| check_cast(expr, value, schema))?
                }
                Expr::InList(list) => check(&list.expr)?,
                Expr::InSubquery(subquery) => check(&subquery.expr)?,
                Expr::GroupingSet(sets) => sets.distinct_expr().into_iter().try_for_each(check)?,
                Expr::AggregateFunction(call)
                    if call.params.distinct || ["min", "max"].contains(&call.func.name()) =>
                {
                    call.params.args.iter().try_for_each(check)?
                }
                Expr::WindowFunction(window) => {
                    let orders = window.params.order_by.iter().map(|order| &order.expr);
                    window.params.partition_by.iter().chain(orders).try_for_each(check)?
                }
                _ => {}
            }
            Ok(TreeNodeRecursion::Continue)
        })
    })
    .map(drop)
}

fn check_cast(cast: &Expr, value: &Expr, schema: &DFSchema) -> Result<()> {
    let is_plain = |given: ArrowType| !given.is_null() && !given.is_nested();
    let is_to_variant = match cast {
        Expr::Cast(Cast { field, .. }) | Expr::TryCast(TryCast { field, .. }) => {
            is_variant(field.data_type())
        }
        call => call.get_type(schema).is_ok_and(|target| is_variant(&target)),
    };
    if is_to_variant && value.get_type(schema).is_ok_and(is_plain) {
        return plan_err!("nothing can be cast to VARIANT: use parse_json");
    }
    Ok(())
}

fn refuse(name: &str) -> Result<()> {
    plan_err!(
        "{name} is a VARIANT, which cannot be compared, grouped or sorted: use variant_get or to_json on it"
    )
}
