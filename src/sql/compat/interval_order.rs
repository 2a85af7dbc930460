//! DataFusion compares intervals by months, then days, then the rest. The difference of two
//! timestamps has no days, so `finished - started > INTERVAL '1' DAY` would never hold.
//!
//! We compare their lengths, in which a month has 30 days, as in PostgreSQL.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Decimal128Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type, IntervalMonthDayNanoType, IntervalUnit};
use datafusion::common::Result;

use super::machinery::function::{RepairFunction, map_values, result_of};
use super::machinery::operands::Operand;
use super::mixed_times::nanoseconds_in;

const NANOSECONDS: DataType = DataType::Decimal128(38, 0);
const NANOSECONDS_IN_DAY: i128 = 86_400_000_000_000;

pub const LENGTH: RepairFunction = RepairFunction {
    name: "interval_length",
    result: |arguments| result_of(NANOSECONDS, arguments),
    kernel: |call| map_values(&call, length),
};

pub fn unify(operands: &mut [Operand]) {
    if !operands.iter().any(|operand| matches!(operand.data_type, DataType::Interval(_))) {
        return;
    }
    for operand in operands {
        match operand.data_type {
            DataType::Duration(_) => {}
            DataType::Interval(_) | DataType::Null | DataType::Utf8 | DataType::Utf8View => {
                operand.cast_to(&DataType::Interval(IntervalUnit::MonthDayNano));
            }
            _ => continue,
        }
        LENGTH.wrap(operand.expr);
        operand.data_type = NANOSECONDS;
    }
}

fn length(spans: &ArrayRef) -> Result<ArrayRef> {
    let lengths: Decimal128Array = match spans.data_type() {
        DataType::Duration(unit) => cast(spans, &DataType::Int64)?
            .as_primitive::<Int64Type>()
            .unary(|ticks| i128::from(ticks) * i128::from(nanoseconds_in(*unit))),
        _ => spans.as_primitive::<IntervalMonthDayNanoType>().unary(|span| {
            let days = i128::from(span.months) * 30 + i128::from(span.days);
            days * NANOSECONDS_IN_DAY + i128::from(span.nanoseconds)
        }),
    };
    Ok(Arc::new(lengths.with_data_type(NANOSECONDS)))
}
