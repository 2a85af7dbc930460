//! Finds the "coarse" timestamps: those whose type is nanoseconds only because that is DataFusion's
//! default, as for `now()` and most literals. Microseconds hold them without loss.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, DFSchema, ExprSchema, ScalarValue};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Distinct, Expr, ExprSchemable, LogicalPlan};

use super::operands::CHOOSERS;
use super::plans::{is_constant, text_of};

const MARK: &str = "paimon:coarse";
/// Aggregate and window functions that return one of their input values.
const PICKERS: [&str; 6] = ["min", "max", "first_value", "last_value", "lag", "lead"];

pub fn is_in_nanoseconds(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(TimeUnit::Nanosecond, _))
}

/// A column counts as coarse only in a schema from [`with_marks`].
pub fn is_coarse(value: &Expr, schema: &DFSchema) -> bool {
    let is_marked = |column: &Column| {
        schema.field_from_column(column).is_ok_and(|field| field.metadata().contains_key(MARK))
    };
    is_made_of_coarse(value, schema, &is_marked)
}

/// The schema of the inputs' columns, in which the coarse ones are marked.
pub fn with_marks(schema: &DFSchema, inputs: &[&LogicalPlan]) -> DFSchema {
    if !schema.fields().iter().any(|field| is_in_nanoseconds(field.data_type())) {
        return schema.clone();
    }
    let marked = schema.iter().map(|(table, field)| {
        let mut marked = Arc::clone(field);
        if is_in_nanoseconds(field.data_type()) && is_coarse_in(inputs, &(table, field).into()) {
            Arc::make_mut(&mut marked).metadata_mut().insert(MARK.to_owned(), String::new());
        }
        (table.cloned(), marked)
    });
    // The names of a union's inputs may clash, but no expression reads those.
    DFSchema::new_with_metadata(marked.collect(), schema.metadata().clone())
        .unwrap_or_else(|_| schema.clone())
}

pub fn fraction_digits(text: &str) -> usize {
    let fraction = text.split_once('.').map_or("", |(_, rest)| rest);
    let digits = fraction.split(|next: char| !next.is_ascii_digit()).next().unwrap_or_default();
    digits.trim_end_matches('0').len()
}

fn is_made_of_coarse(value: &Expr, schema: &DFSchema, column: &dyn Fn(&Column) -> bool) -> bool {
    let passes = |part: &Expr| is_made_of_coarse(part, schema, column);
    match value.get_type(schema) {
        _ if is_constant(value) => return has_no_fine_literal(value),
        Ok(data_type) if is_in_nanoseconds(&data_type) => {}
        other => return matches!(other, Ok(DataType::Date32 | DataType::Timestamp(..))),
    }
    match value {
        Expr::Column(name) => column(name),
        Expr::Alias(alias) => passes(&alias.expr),
        Expr::Cast(cast) => passes(&cast.expr),
        Expr::BinaryExpr(sum) => passes(&sum.right) && passes(&sum.left),
        Expr::Case(case) => {
            let thens = case.when_then_expr.iter().map(|(_, then)| then);
            thens.chain(&case.else_expr).all(|it| passes(it))
        }
        Expr::ScalarSubquery(rows) => is_coarse_at(&rows.subquery, 0),
        Expr::ScalarFunction(call) => {
            let name = call.name();
            (CHOOSERS.contains(&name) || matches!(name, "date_trunc" | "or_null"))
                && call.args.iter().all(passes)
        }
        Expr::AggregateFunction(call) => {
            PICKERS.contains(&call.func.name()) && call.params.args.iter().all(passes)
        }
        Expr::WindowFunction(call) => {
            PICKERS.contains(&call.fun.name()) && call.params.args.iter().all(passes)
        }
        _ => false,
    }
}

/// Whether no literal in a constant is finer than microseconds. Any number counts as finer, since
/// it may be a count of nanoseconds.
fn has_no_fine_literal(constant: &Expr) -> bool {
    let is_fine = |part: &Expr| {
        Ok(match part.as_literal() {
            Some(ScalarValue::TimestampNanosecond(Some(ticks), _)) => ticks % 1000 != 0,
            Some(ScalarValue::IntervalMonthDayNano(Some(span))) => span.nanoseconds % 1000 != 0,
            Some(ScalarValue::Int64(_) | ScalarValue::Float64(_)) => true,
            _ => text_of(part).is_some_and(|text| fraction_digits(text) > 6),
        })
    };
    constant.exists(is_fine).is_ok_and(|found| !found)
}

fn is_coarse_in(inputs: &[&LogicalPlan], column: &Column) -> bool {
    inputs.iter().any(|input| {
        let place = input.schema().maybe_index_of_column(column);
        place.is_some_and(|place| is_coarse_at(input, place))
    })
}

fn is_coarse_at(rows: &LogicalPlan, place: usize) -> bool {
    let (inputs, width) = (rows.inputs(), rows.schema().fields().len());
    let passes = |value: &Expr| {
        is_made_of_coarse(value, &merge_schema(&inputs), &|column| is_coarse_in(&inputs, column))
    };
    let among_last =
        |calls: &[Expr]| (place + calls.len()).checked_sub(width).map(|it| passes(&calls[it]));
    let computed = match rows {
        LogicalPlan::Projection(top) => among_last(&top.expr),
        LogicalPlan::Aggregate(aggregate) => among_last(&aggregate.aggr_expr),
        LogicalPlan::Window(window) => among_last(&window.window_expr),
        LogicalPlan::Values(list) => Some(list.values.iter().all(|row| passes(&row[place]))),
        LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Union(_)
        | LogicalPlan::Distinct(Distinct::All(_)) => {
            Some(inputs.iter().all(|input| is_coarse_at(input, place)))
        }
        _ => None,
    };
    computed.unwrap_or_else(|| is_coarse_in(&inputs, &rows.schema().qualified_field(place).into()))
}
