//! `sum` and `product`, computed in the column's own type.

use std::marker::PhantomData;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, ArrowNativeTypeOp, AsArray, PrimitiveArray};
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, DecimalType, Float32Type, Float64Type, Int8Type,
    Int16Type, Int32Type, Int64Type, i256,
};
use datafusion::common::{Result, exec_err};

use super::reduce::{FoldInput, Reducer};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Arithmetic {
    Sum,
    Product,
}

impl Arithmetic {
    pub fn fold(self, input: &FoldInput) -> Result<ArrayRef> {
        match input.values.data_type() {
            DataType::Int8 => self.fold_numbers::<Int8Type>(input),
            DataType::Int16 => self.fold_numbers::<Int16Type>(input),
            DataType::Int32 => self.fold_numbers::<Int32Type>(input),
            DataType::Int64 => self.fold_numbers::<Int64Type>(input),
            DataType::Float32 => self.fold_numbers::<Float32Type>(input),
            DataType::Float64 => self.fold_numbers::<Float64Type>(input),
            &DataType::Decimal128(precision, scale) => self.fold_decimals(input, precision, scale),
            other => exec_err!("it needs a numeric column, not {other}"),
        }
    }

    fn fold_numbers<T: ArrowPrimitiveType>(self, input: &FoldInput) -> Result<ArrayRef> {
        let values = input.values.as_primitive::<T>().values();
        let results = match self {
            Arithmetic::Sum => input.reduce(&Sum(values))?,
            Arithmetic::Product => input.reduce(&Product::<T>(values, PhantomData))?,
        };
        Ok(Arc::new(PrimitiveArray::<T>::from_iter(results)))
    }

    fn fold_decimals(self, input: &FoldInput, precision: u8, scale: i8) -> Result<ArrayRef> {
        let values = input.values.as_primitive::<Decimal128Type>().values();
        let one = i256::from_i128(10_i128.pow(scale.unsigned_abs().into()));
        let results = match self {
            Arithmetic::Sum => input.reduce(&Sum(values))?,
            Arithmetic::Product => input.reduce(&DecimalProduct { values, precision, one })?,
        };
        let results = PrimitiveArray::<Decimal128Type>::from_iter(results)
            .with_precision_and_scale(precision, scale)?;
        results.validate_decimal_precision(precision)?;
        Ok(Arc::new(results))
    }
}

struct Sum<'a, N>(&'a [N]);

impl<N: ArrowNativeTypeOp> Reducer for Sum<'_, N> {
    type State = N;

    fn load(&self, step: usize) -> Result<N> {
        Ok(self.0[step])
    }

    fn add(&self, state: Option<N>, input: N) -> Result<Option<N>> {
        Ok(Some(state.map_or(Ok(input), |state| state.add_checked(input))?))
    }

    fn retract(&self, state: Option<N>, input: N) -> Result<Option<N>> {
        Ok(Some(state.map_or_else(|| input.neg_checked(), |state| state.sub_checked(input))?))
    }
}

struct Product<'a, T: ArrowPrimitiveType>(&'a [T::Native], PhantomData<T>);

impl<T: ArrowPrimitiveType> Reducer for Product<'_, T> {
    type State = T::Native;

    fn load(&self, step: usize) -> Result<T::Native> {
        Ok(self.0[step])
    }

    fn add(&self, state: Option<T::Native>, input: T::Native) -> Result<Option<T::Native>> {
        Ok(Some(state.map_or(Ok(input), |state| state.mul_checked(input))?))
    }

    fn retract(&self, state: Option<T::Native>, input: T::Native) -> Result<Option<T::Native>> {
        // Arrow's checked division refuses a zero divisor for floats too, where Java has infinity.
        let divide = |state: T::Native| match T::DATA_TYPE.is_floating() {
            true => Ok(state.div_wrapping(input)),
            false => state.div_checked(input),
        };
        Ok(state.map(divide).transpose()?)
    }
}

/// Rounds half up, and overflows to NULL, as Java's `FieldProductAgg` does.
struct DecimalProduct<'a> {
    values: &'a [i128],
    precision: u8,
    /// The unscaled value of 1.
    one: i256,
}

impl DecimalProduct<'_> {
    fn quotient(&self, dividend: i256, divisor: i256) -> Result<Option<i128>> {
        let (size, step) = (dividend.wrapping_abs(), divisor.wrapping_abs());
        let rounded = (size + step / i256::from_i128(2)).div_checked(step)?;
        let signed =
            if dividend.is_negative() == divisor.is_negative() { rounded } else { -rounded };
        Ok(signed
            .to_i128()
            .filter(|&value| Decimal128Type::is_valid_decimal_precision(value, self.precision)))
    }
}

impl Reducer for DecimalProduct<'_> {
    type State = i128;

    fn load(&self, step: usize) -> Result<i128> {
        Ok(self.values[step])
    }

    fn add(&self, state: Option<i128>, input: i128) -> Result<Option<i128>> {
        let Some(state) = state else { return Ok(Some(input)) };
        self.quotient(i256::from_i128(state) * i256::from_i128(input), self.one)
    }

    fn retract(&self, state: Option<i128>, input: i128) -> Result<Option<i128>> {
        let Some(state) = state else { return Ok(None) };
        self.quotient(i256::from_i128(state) * self.one, i256::from_i128(input))
    }
}
