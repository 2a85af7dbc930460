//! Keeps a client's query from asking one function for more memory than the process has.
//!
//! No memory pool counts what `repeat` and its like allocate, and an allocation that fails would
//! end the process with its syncs. So the argument that sets the size first passes through a check.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, resources_err};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{ColumnarValue, Expr, LogicalPlan, ScalarFunctionArgs, lit};
use datafusion::optimizer::AnalyzerRule;

use super::compat::machinery::function::RepairFunction;
use super::compat::machinery::plans::map_parts;
use crate::datafile::write::memory_size;

/// The most that one call may allocate for one batch.
const MOST_BYTES: f64 = (256 << 20) as f64;
const ELEMENT_BYTES: f64 = 16.0;

/// Takes the count, the unit that is repeated, and the start and step of a series. Gives the count.
const CHECK: RepairFunction = RepairFunction {
    name: "within_memory",
    result: |arguments| Ok(Arc::clone(&arguments[0])),
    kernel: check_size,
};

#[derive(Debug)]
pub struct RefuseOversize;

impl AnalyzerRule for RefuseOversize {
    fn name(&self) -> &str {
        "refuse_oversize"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let guarded = |node| map_parts(node, |expr| Ok(guard(expr)));
        Ok(plan.transform_up_with_subqueries(guarded)?.data)
    }
}

/// Wraps the argument that sets the size of a call's result in [`CHECK`].
fn guard(expr: Expr) -> Transformed<Expr> {
    let Expr::ScalarFunction(mut call) = expr else { return Transformed::no(expr) };
    let (zero, one) = (lit(0), lit(1));
    let (place, others) = match (call.name(), &call.args[..]) {
        ("repeat" | "array_repeat", [unit, _]) => (1, [unit.clone(), zero, one]),
        ("lpad" | "rpad" | "array_resize", [_, _, ..]) => (1, [lit(""), zero, one]),
        ("space" | "range" | "generate_series", [_]) => (0, [lit(""), zero, one]),
        ("range" | "generate_series" | "sequence", [start, _, step @ ..]) => {
            (1, [lit(""), start.clone(), step.first().cloned().unwrap_or(one)])
        }
        _ => return Transformed::no(Expr::ScalarFunction(call)),
    };
    call.args[place] = CHECK.call([&call.args[place..=place], &others[..]].concat());
    Transformed::yes(Expr::ScalarFunction(call))
}

fn check_size(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let rows = call.number_rows.max(1);
    let [end, start, step] = [0, 2, 3].map(|place| numbers(&call.args[place].to_array(rows)?));
    let (end, start, step) = (end?, start?, step?);
    let unit = call.args[1].to_array(1)?;
    let unit = (memory_size(&unit) as f64 / unit.len().max(1) as f64).max(ELEMENT_BYTES)
        - ELEMENT_BYTES / 2.0;
    let counts = itertools::izip!(end, start, step).map(|(end, start, step)| (end - start) / step);
    if counts.filter(|count| count.is_finite() && *count > 0.0).sum::<f64>() * unit > MOST_BYTES {
        return resources_err!(
            "a function would make values of more than {} MB at once",
            MOST_BYTES as u64 >> 20
        );
    }
    Ok(call.args[0].clone())
}

/// The values as doubles. Times and intervals are in nanoseconds, and a NULL becomes NaN.
fn numbers(values: &ArrayRef) -> Result<Vec<f64>> {
    use datafusion::arrow::datatypes::{IntervalMonthDayNanoType, TimeUnit};
    const DAY: f64 = 86_400e9;
    if let Some(intervals) = values.as_primitive_opt::<IntervalMonthDayNanoType>() {
        let days = |months: i32, days: i32| f64::from(months) * 28.0 + f64::from(days);
        let lengths = intervals
            .iter()
            .map(|it| it.map(|it| days(it.months, it.days) * DAY + it.nanoseconds as f64));
        return Ok(lengths.map(|length| length.unwrap_or(f64::NAN)).collect());
    }
    let (values, scale) = match values.data_type().is_temporal() {
        true => {
            let micros = cast(values, &DataType::Timestamp(TimeUnit::Microsecond, None))?;
            (cast(&micros, &DataType::Int64)?, 1e3)
        }
        false => (Arc::clone(values), 1.0),
    };
    let numbers = cast(&values, &DataType::Float64)?;
    let numbers = numbers.as_primitive::<Float64Type>();
    Ok(numbers.iter().map(|it| it.unwrap_or(f64::NAN) * scale).collect())
}
