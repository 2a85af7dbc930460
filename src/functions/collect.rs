//! `collect_list` and `collect_set`: `array_agg` without the NULLs, and empty for no rows.
//!
//! Those of `datafusion-spark` ignore DISTINCT, and ORDER BY across partitions.

use datafusion::arrow::array::{ArrayRef, new_empty_array};
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::functions_aggregate::array_agg::ArrayAgg;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature};

pub fn functions() -> [AggregateUDF; 2] {
    [false, true].map(|is_set| CollectFunction { is_set, array_agg: ArrayAgg::default() }.into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct CollectFunction {
    is_set: bool,
    array_agg: ArrayAgg,
}

impl AggregateUDFImpl for CollectFunction {
    fn name(&self) -> &str {
        if self.is_set { "collect_set" } else { "collect_list" }
    }

    fn signature(&self) -> &Signature {
        self.array_agg.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.array_agg.return_type(arguments)
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let is_distinct = call.is_distinct || self.is_set;
        self.array_agg.state_fields(StateFieldsArgs { is_distinct, ..call })
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let empty = self.default_value(call.return_type())?;
        let is_distinct = call.is_distinct || self.is_set;
        let call = AccumulatorArgs { is_distinct, ignore_nulls: true, ..call };
        Ok(Box::new(CollectAccumulator { items: self.array_agg.accumulator(call)?, empty }))
    }

    fn default_value(&self, list: &DataType) -> Result<ScalarValue> {
        let DataType::List(item) = list else { return internal_err!("{list} is not an array") };
        Ok(SingleRowListArrayBuilder::new(new_empty_array(item.data_type())).build_list_scalar())
    }
}

/// The accumulator of `array_agg`, but with an empty array in place of a NULL result.
#[derive(Debug)]
struct CollectAccumulator {
    items: Box<dyn Accumulator>,
    empty: ScalarValue,
}

impl Accumulator for CollectAccumulator {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.items.update_batch(values)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.items.merge_batch(states)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.items.retract_batch(values)
    }

    fn supports_retract_batch(&self) -> bool {
        self.items.supports_retract_batch()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.items.state()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let items = self.items.evaluate()?;
        Ok(if items.is_null() { self.empty.clone() } else { items })
    }

    fn size(&self) -> usize {
        self.items.size() + self.empty.size()
    }
}
