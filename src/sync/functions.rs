//! The functions of Flink that computed columns lean on: `year` to `second`, and `date_format`
//! with Java's patterns.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, StringArray};
use datafusion::arrow::compute::{DatePart, date_part};
use datafusion::arrow::datatypes::{DataType, TimeUnit, TimestampMicrosecondType};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use itertools::Itertools;

use crate::format::time_pattern::strftime_of;

const PARTS: [(&str, DatePart); 6] = [
    ("year", DatePart::Year),
    ("month", DatePart::Month),
    ("day", DatePart::Day),
    ("hour", DatePart::Hour),
    ("minute", DatePart::Minute),
    ("second", DatePart::Second),
];

pub fn all() -> Vec<ScalarUDF> {
    let names = PARTS.map(|(name, _)| name).into_iter().chain(["date_format"]);
    let signature = Signature::user_defined(Volatility::Immutable);
    names.map(|name| TimeFunction { name, signature: signature.clone() }.into()).collect()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct TimeFunction {
    name: &'static str,
    signature: Signature,
}

impl TimeFunction {
    fn part(&self) -> Option<DatePart> {
        PARTS.iter().find(|(name, _)| *name == self.name).map(|(_, part)| *part)
    }
}

impl ScalarUDFImpl for TimeFunction {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    /// A number is refused, because its unit would be a guess.
    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        let timestamp = DataType::Timestamp(TimeUnit::Microsecond, None);
        let is_time = |kind: &DataType| {
            kind.is_string() || matches!(kind, DataType::Date32 | DataType::Timestamp(..))
        };
        match (arguments, self.part()) {
            ([DataType::Time32(_)], Some(DatePart::Hour | DatePart::Minute | DatePart::Second)) => {
                Ok(arguments.to_vec())
            }
            ([time], Some(_)) if is_time(time) => Ok(vec![timestamp]),
            ([time, pattern], None) if is_time(time) && pattern.is_string() => {
                Ok(vec![timestamp, DataType::Utf8])
            }
            (_, Some(_)) => plan_err!("{} takes a date, a timestamp or the text of one", self.name),
            (_, None) => {
                plan_err!("date_format takes a date, a timestamp or the text of one, and a pattern")
            }
        }
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(if self.part().is_some() { DataType::Int32 } else { DataType::Utf8 })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(ColumnarValue::Array(match (&call.args[..], self.part()) {
            ([times], Some(part)) => date_part(&times.to_array(call.number_rows)?, part)?,
            ([times, ColumnarValue::Scalar(ScalarValue::Utf8(Some(pattern)))], None) => {
                date_format(&times.to_array(call.number_rows)?, pattern)?
            }
            _ => return plan_err!("the pattern of date_format must be a string literal"),
        }))
    }
}

fn date_format(times: &ArrayRef, pattern: &str) -> Result<ArrayRef> {
    if pattern.contains('%') {
        return plan_err!("date_format takes a Java pattern such as 'yyyy-MM-dd', not '{pattern}'");
    }
    let format = strftime_of(pattern)?;
    let items = chrono::format::StrftimeItems::new(&format).collect_vec();
    let print = |micros| {
        Some(
            chrono::DateTime::from_timestamp_micros(micros?)?
                .format_with_items(items.iter())
                .to_string(),
        )
    };
    let texts: StringArray =
        times.as_primitive::<TimestampMicrosecondType>().iter().map(print).collect();
    Ok(Arc::new(texts))
}
