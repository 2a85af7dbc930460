//! DataFusion's `sum` of integers and of long decimals wraps around. Ours adds in 128 bits, and
//! fails if the total does not fit its type.

mod accumulators;

use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{DFSchema, Result};
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, ExprSchemable, GroupsAccumulator,
    ReversedUDAF, Signature, Volatility, WindowFunctionDefinition,
};

use accumulators::{GroupSums, SumAccumulator, WIDE};

/// A decimal sum has ten digits more than its terms, as far as 38 allow.
const SAFE_DIGITS: u8 = 28;

pub static CHECKED_SUM: LazyLock<Arc<AggregateUDF>> = LazyLock::new(|| {
    Arc::new(AggregateUDF::new_from_impl(CheckedSum(Signature::any(1, Volatility::Immutable))))
});

pub fn mend(expr: &mut Expr, schema: &DFSchema) -> Result<()> {
    let (function, terms) = match expr {
        Expr::AggregateFunction(call) => (&mut call.func, &call.params.args),
        Expr::WindowFunction(call) => match &mut call.fun {
            WindowFunctionDefinition::AggregateUDF(function) => (function, &call.params.args),
            WindowFunctionDefinition::WindowUDF(_) => return Ok(()),
        },
        _ => return Ok(()),
    };
    if *function == sum_udaf()
        && let [term] = &terms[..]
        && match term.get_type(schema)? {
            DataType::Decimal128(digits, _) => digits > SAFE_DIGITS,
            other => other.is_integer(),
        }
    {
        *function = Arc::clone(&CHECKED_SUM);
    }
    Ok(())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct CheckedSum(Signature);

impl AggregateUDFImpl for CheckedSum {
    fn name(&self) -> &str {
        "checked_sum"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, terms: &[DataType]) -> Result<DataType> {
        sum_udaf().return_type(terms)
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let state = if call.is_distinct { DataType::new_list(WIDE, true) } else { WIDE };
        Ok(vec![Arc::new(Field::new(format_state_name(call.name, "sum"), state, true))])
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(SumAccumulator::new(call.return_type().clone(), call.is_distinct)))
    }

    fn groups_accumulator_supported(&self, call: AccumulatorArgs) -> bool {
        !call.is_distinct
    }

    fn create_groups_accumulator(
        &self,
        call: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(GroupSums::new(call.return_type().clone())))
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}
