//! Makes TIMESTAMP_LTZ values take and show times in the session's zone, as in Flink.
//!
//! Arrow reads and prints an instant in the zone that its type names, and tables name UTC. So a
//! statement relabels the instants that it scans, and converts the values that it writes.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, internal_err};
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionState;
use datafusion::functions::datetime::expr_fn::to_local_time;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator,
    ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Union, Volatility, cast,
};
use datafusion::optimizer::AnalyzerRule;

use super::compat::machinery::plans::map_expressions;
use crate::format::arrow::{UTC, in_zone};
use crate::format::fit::fit_in_zone;
use crate::format::types::{DataField, DataType as PaimonType};

/// The session's zone.
pub fn of(state: &SessionState) -> &str {
    state.config_options().execution.time_zone.as_deref().unwrap_or(UTC)
}

pub fn is_utc(state: &SessionState) -> bool {
    of(state) == UTC
}

/// Readies the state in which one statement is planned.
pub fn install(state: &mut SessionState) {
    if !is_utc(state) {
        state.add_analyzer_rule(Arc::new(ImplicitCasts));
    }
}

/// Makes a plan read and compute its instants in `zone`. Every column keeps its name.
pub fn localize(plan: LogicalPlan, zone: &str) -> Result<LogicalPlan> {
    if zone == UTC && !scans_another_zone(&plan)? {
        return Ok(plan);
    }
    let localized = plan.transform_up_with_subqueries(|node| {
        let node = match node {
            LogicalPlan::TableScan(_) => relabel(node, zone)?,
            LogicalPlan::Union(union) => {
                LogicalPlan::Union(Union::try_new_with_loose_types(union.inputs)?)
            }
            _ => localize_expressions(node, zone)?,
        };
        Ok(Transformed::yes(node))
    });
    Ok(localized?.data)
}

/// A file or an application's batch may name a zone of its own.
fn scans_another_zone(plan: &LogicalPlan) -> Result<bool> {
    let is_foreign = |field: &FieldRef| in_zone(field.data_type(), UTC) != *field.data_type();
    let mut found = false;
    plan.apply_with_subqueries(|node| {
        found |= matches!(node, LogicalPlan::TableScan(_))
            && node.schema().fields().iter().any(is_foreign);
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}

fn relabel(scan: LogicalPlan, zone: &str) -> Result<LogicalPlan> {
    let schema = Arc::clone(scan.schema());
    let local =
        |data_type: &DataType| Some(in_zone(data_type, zone)).filter(|local| local != data_type);
    if schema.fields().iter().all(|field| local(field.data_type()).is_none()) {
        return Ok(scan);
    }
    let columns = schema.columns().into_iter().zip(schema.fields()).map(|(column, field)| {
        let stored = Expr::Column(column.clone());
        match local(field.data_type()) {
            Some(local) => cast(stored, local).alias_qualified(column.relation, column.name),
            None => stored,
        }
    });
    LogicalPlanBuilder::from(scan).project(columns)?.build()
}

fn localize_expressions(node: LogicalPlan, zone: &str) -> Result<LogicalPlan> {
    let schema = merge_schema(&node.inputs());
    map_expressions(node, |expr| localize_expression(expr, &schema, zone))?.data.recompute_schema()
}

/// Converts between instants and times without a zone by functions. Arrow's cast of an instant
/// gives the time of UTC, and the optimizer takes a cast the other way for a change of label.
pub fn localize_expression(expr: Expr, schema: &DFSchema, zone: &str) -> Result<Transformed<Expr>> {
    expr.transform_up(|expr| match &expr {
        Expr::OuterReferenceColumn(field, column) => {
            let local = field.as_ref().clone().with_data_type(in_zone(field.data_type(), zone));
            Ok(Transformed::yes(Expr::OuterReferenceColumn(Arc::new(local), column.clone())))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Minus, right }) => {
            let types = [left, right].map(|side| side.get_type(schema).ok());
            let is_instant = |kind: &DataType| matches!(kind, DataType::Timestamp(_, Some(_)));
            match types.into_iter().flatten().find(is_instant) {
                Some(instant) => expr.map_children(|side| converted(side, &instant, schema)),
                None => Ok(Transformed::no(expr)),
            }
        }
        _ => match is_cast(&expr).then(|| expr.get_type(schema)) {
            Some(Ok(target)) => expr.map_children(|operand| converted(operand, &target, schema)),
            _ => Ok(Transformed::no(expr)),
        },
    })
}

/// Converts between an instant and a time without a zone, if `target` is the other of the two.
fn converted(value: Expr, target: &DataType, schema: &DFSchema) -> Result<Transformed<Expr>> {
    use DataType::{Date32, Timestamp};
    Ok(match (value.get_type(schema), target) {
        (Ok(Timestamp(_, Some(_))), Timestamp(_, None)) => {
            Transformed::yes(to_local_time(vec![value]))
        }
        (Ok(Timestamp(_, None) | Date32), Timestamp(_, Some(zone))) => {
            let instant = DataField::new(0, "of instants", PaimonType::from_arrow(target, true)?);
            Transformed::yes(for_column(value, &instant, zone))
        }
        _ => Transformed::no(value),
    })
}

/// Converts where DataFusion itself has added a cast, as in a comparison.
#[derive(Debug)]
struct ImplicitCasts;

impl AnalyzerRule for ImplicitCasts {
    fn name(&self) -> &str {
        "paimon_local_times"
    }

    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        let zone = config.execution.time_zone.as_deref().unwrap_or(UTC);
        let localize = |node| localize_expressions(node, zone).map(Transformed::yes);
        Ok(plan.transform_up_with_subqueries(localize)?.data)
    }
}

fn is_cast(expr: &Expr) -> bool {
    match expr {
        Expr::ScalarFunction(call) => matches!(call.name(), "arrow_cast" | "arrow_try_cast"),
        other => matches!(other, Expr::Cast(_) | Expr::TryCast(_)),
    }
}

/// Converts a value for a column of instants, taking a time without an offset as one in `zone`. The
/// writer would take it for UTC.
pub fn for_column(value: Expr, column: &DataField, zone: &str) -> Expr {
    let stored = column.data_type.to_arrow();
    if in_zone(&stored, zone) == stored {
        return value;
    }
    let signature = Signature::any(1, Volatility::Immutable);
    let function = FitInZone { column: column.to_nullable(), zone: zone.to_owned(), signature };
    ScalarUDF::new_from_impl(function).call(vec![value])
}

/// The function behind [`for_column`].
#[derive(Debug, PartialEq, Eq, Hash)]
struct FitInZone {
    column: DataField,
    zone: String,
    signature: Signature,
}

impl ScalarUDFImpl for FitInZone {
    fn name(&self) -> &str {
        "fit_in_zone"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.column.data_type.to_arrow())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [values] = &call.args[..] else { return internal_err!("fit_in_zone takes one value") };
        let values = values.to_array(call.number_rows)?;
        fit_in_zone(&values, &self.column, &self.zone).map(ColumnarValue::Array)
    }
}
