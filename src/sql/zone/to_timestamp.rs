//! Mends `to_timestamp` and its kin under a session zone. DataFusion's leave the zone off a column
//! of parsed strings, and the first takes a count of seconds for a local time.

use std::sync::Arc;

use datafusion::arrow::array::make_array;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::Result;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

use crate::format::arrow::UTC;

pub fn needs_mending(call: &ScalarFunction) -> bool {
    let unit = call.name().strip_prefix("to_timestamp");
    matches!(unit, Some("" | "_seconds" | "_millis" | "_micros" | "_nanos"))
}

pub fn mended(call: &ScalarFunction) -> Expr {
    let name = format!("{}_in_zone", call.name());
    ScalarUDF::new_from_impl(InZone { name, function: Arc::clone(&call.func) })
        .call(call.args.clone())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct InZone {
    name: String,
    function: Arc<ScalarUDF>,
}

impl ScalarUDFImpl for InZone {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        self.function.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.function.return_type(arguments)
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        if let ("to_timestamp", [seconds]) = (self.function.name(), &mut call.args[..])
            && seconds.data_type().is_integer()
        {
            let instant = DataType::Timestamp(TimeUnit::Second, Some(UTC.into()));
            *seconds = seconds.cast_to(&DataType::Int64, None)?.cast_to(&instant, None)?;
        }
        let promised = call.return_type().clone();
        Ok(match self.function.inner().invoke_with_args(call)? {
            ColumnarValue::Array(instants) => {
                let labelled = instants.to_data().into_builder().data_type(promised).build()?;
                ColumnarValue::Array(make_array(labelled))
            }
            instant => instant,
        })
    }
}
