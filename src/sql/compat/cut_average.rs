//! DataFusion truncates the mean of decimals, so that the mean of 1, 1 and 0 is 0.666666. We have
//! it compute one digit more, and round.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, BooleanArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, FieldRef};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::functions_aggregate::average::avg_udaf;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, Expr, ExprSchemable, GroupsAccumulator,
    ReversedUDAF, Signature, Volatility, WindowFunctionDefinition,
};

pub static ROUNDED_AVG: LazyLock<Arc<AggregateUDF>> =
    LazyLock::new(|| Arc::new(RoundedAverage(Signature::any(1, Volatility::Immutable)).into()));

pub fn mend(expr: &mut Expr, schema: &DFSchema) -> Result<()> {
    if !matches!(expr, Expr::AggregateFunction(_) | Expr::WindowFunction(_))
        || finer(&expr.get_type(schema)?).is_none()
    {
        return Ok(());
    }
    let function = match expr {
        Expr::AggregateFunction(call) => &mut call.func,
        Expr::WindowFunction(call) => match &mut call.fun {
            WindowFunctionDefinition::AggregateUDF(function) => function,
            WindowFunctionDefinition::WindowUDF(_) => return Ok(()),
        },
        _ => return Ok(()),
    };
    if *function == avg_udaf() {
        *function = Arc::clone(&ROUNDED_AVG);
    }
    Ok(())
}

fn finer(result: &DataType) -> Option<DataType> {
    match *result {
        DataType::Decimal128(digits @ ..DECIMAL128_MAX_PRECISION, scale) => {
            Some(DataType::Decimal128(digits + 1, scale + 1))
        }
        _ => None,
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct RoundedAverage(Signature);

/// The call as DataFusion's function gets it, and the type that is wanted.
fn with_finer_result(call: AccumulatorArgs) -> (AccumulatorArgs, DataType) {
    let result = call.return_type().clone();
    let return_field = Arc::new(Field::new("", finer(&result).unwrap_or(result.clone()), true));
    (AccumulatorArgs { return_field, ..call }, result)
}

impl AggregateUDFImpl for RoundedAverage {
    fn name(&self) -> &str {
        "rounded_avg"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, terms: &[DataType]) -> Result<DataType> {
        avg_udaf().return_type(terms)
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        avg_udaf().state_fields(call)
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let (call, result) = with_finer_result(call);
        Ok(Box::new(Rounding { finer: avg_udaf().accumulator(call)?, result }))
    }

    fn groups_accumulator_supported(&self, call: AccumulatorArgs) -> bool {
        avg_udaf().groups_accumulator_supported(call)
    }

    fn create_groups_accumulator(
        &self,
        call: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        let (call, result) = with_finer_result(call);
        Ok(Box::new(Rounding { finer: avg_udaf().create_groups_accumulator(call)?, result }))
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }
}

/// Wraps an accumulator that computes one digit more, and rounds its result.
#[derive(Debug)]
struct Rounding<T> {
    finer: T,
    result: DataType,
}

impl Accumulator for Rounding<Box<dyn Accumulator>> {
    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.finer.evaluate()?.cast_to(&self.result)
    }

    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.finer.update_batch(columns)
    }

    fn retract_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.finer.retract_batch(columns)
    }

    fn supports_retract_batch(&self) -> bool {
        self.finer.supports_retract_batch()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.finer.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.finer.merge_batch(states)
    }

    fn size(&self) -> usize {
        self.finer.size()
    }
}

impl GroupsAccumulator for Rounding<Box<dyn GroupsAccumulator>> {
    fn evaluate(&mut self, groups: EmitTo) -> Result<ArrayRef> {
        Ok(cast(&self.finer.evaluate(groups)?, &self.result)?)
    }

    fn update_batch(
        &mut self,
        columns: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.finer.update_batch(columns, groups, filter, count)
    }

    fn state(&mut self, groups: EmitTo) -> Result<Vec<ArrayRef>> {
        self.finer.state(groups)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.finer.merge_batch(states, groups, count)
    }

    fn convert_to_state(
        &self,
        columns: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        self.finer.convert_to_state(columns, filter)
    }

    fn size(&self) -> usize {
        self.finer.size()
    }
}
