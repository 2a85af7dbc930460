//! Keeps a computed column's value the same from one run of a sync to the next.
//!
//! The column may be part of a key, by which a later change must find the row that is stored.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, cast, lit};

use crate::format::time_pattern::strftime_of;
use crate::functions::in_utc;

/// These functions get their time as microseconds in UTC, to match values that are already stored.
const OF_UTC_MICROS: [&str; 7] =
    ["year", "month", "day", "hour", "minute", "second", "date_format"];

/// These functions keep the session's time zone, to match values that are already stored.
const IN_SESSION_ZONE: [&str; 6] = [
    "to_timestamp",
    "to_timestamp_seconds",
    "to_timestamp_millis",
    "to_timestamp_micros",
    "to_timestamp_nanos",
    "to_unixtime",
];

/// Rewrites time functions to work in UTC, whatever the session's zone.
pub fn in_any_session(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let stable = expr.transform_up(|expr| {
        let Expr::ScalarFunction(mut call) = expr else { return Ok(Transformed::no(expr)) };
        let utc = in_utc(&call.func).filter(|_| !IN_SESSION_ZONE.contains(&call.name()));
        let Some(function) = utc else { return Ok(Transformed::no(Expr::ScalarFunction(call))) };
        if OF_UTC_MICROS.contains(&function.name()) {
            as_stored(&mut call.args, schema)?;
        }
        call.func = Arc::new(function);
        Ok(Transformed::yes(Expr::ScalarFunction(call)))
    });
    Ok(stable?.data)
}

fn as_stored(arguments: &mut [Expr], schema: &DFSchema) -> Result<()> {
    let [time, rest @ ..] = arguments else { return Ok(()) };
    let data_type = time.get_type(schema)?;
    if data_type.is_string() || matches!(data_type, DataType::Timestamp(..)) {
        *time = cast(time.clone(), DataType::Timestamp(TimeUnit::Microsecond, None));
    }
    // chrono prints brackets, and pads a year to four digits, where Java does not.
    if let [pattern] = rest
        && let Some(java) = pattern.as_literal().and_then(|text| text.try_as_str()?)
        && !java.contains('%')
        && let Some(format) = strftime_of(java).ok().filter(|format| format.contains('%'))
    {
        *pattern = lit(format);
    }
    Ok(())
}
