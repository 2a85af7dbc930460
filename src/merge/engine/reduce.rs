//! The loop shared by all functions that compute a new value, and the simplest of them.
//!
//! Each works on an array that holds one value for each step.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, StringViewArray, UInt64Array,
};
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_datafusion_err};
use roaring::RoaringBitmap;

use super::key_ranges;
use super::order::RowOrder;
use super::steps::{FoldAction, FoldSteps};

/// One column's values, and what each does.
pub(super) struct FoldInput<'a> {
    /// One value for each step.
    pub values: ArrayRef,
    pub steps: &'a FoldSteps,
    pub ignore_retract: bool,
}

/// An aggregate function. A NULL input never reaches it, and leaves the state alone.
pub(super) trait Reducer {
    type State;

    /// Whether a late version goes before the state, rather than after it.
    const ORDERED: bool = true;

    fn load(&self, step: usize) -> Result<Self::State>;

    fn add(&self, state: Option<Self::State>, input: Self::State) -> Result<Option<Self::State>>;

    /// Functions that cannot retract are refused before they get here.
    fn retract(
        &self,
        state: Option<Self::State>,
        _input: Self::State,
    ) -> Result<Option<Self::State>> {
        Ok(state)
    }
}

impl FoldInput<'_> {
    /// The state of each key after its last step.
    pub fn reduce<R: Reducer>(&self, reducer: &R) -> Result<Vec<Option<R::State>>> {
        let nulls = self.values.nulls();
        let mut results = Vec::with_capacity(self.steps.key_ends.len());
        for key in key_ranges(&self.steps.key_ends) {
            let mut state = None;
            for step in key {
                let action = self.steps.actions[step];
                if nulls.is_some_and(|nulls| nulls.is_null(step)) {
                    state = state.filter(|_| action != FoldAction::Set);
                    continue;
                }
                let input = reducer.load(step)?;
                state = match (action, state) {
                    (FoldAction::Set, _) => Some(input),
                    (FoldAction::AddLate, Some(state)) if R::ORDERED => {
                        reducer.add(Some(input), state)?
                    }
                    (FoldAction::Add | FoldAction::AddLate, state) => reducer.add(state, input)?,
                    (_, state) if self.ignore_retract => state,
                    (_, state) => reducer.retract(state, input)?,
                };
            }
            results.push(state);
        }
        Ok(results)
    }
}

/// `min` or `bool_and` for `Ordering::Less`; `max` or `bool_or` for `Ordering::Greater`.
pub(super) fn extreme(input: &FoldInput, wanted: Ordering) -> Result<ArrayRef> {
    struct Extreme(RowOrder, Ordering);

    impl Reducer for Extreme {
        type State = usize;

        fn load(&self, step: usize) -> Result<usize> {
            Ok(step)
        }

        fn add(&self, state: Option<usize>, input: usize) -> Result<Option<usize>> {
            Ok(state.filter(|&held| self.0.compare(input, held) != self.1).or(Some(input)))
        }
    }

    let order = RowOrder::new(std::slice::from_ref(&input.values), false)?;
    let steps = input.reduce(&Extreme(order, wanted))?;
    let steps: UInt64Array = steps.into_iter().map(|step| step.map(|step| step as u64)).collect();
    Ok(take(&input.values, &steps, None)?)
}

pub(super) fn listagg(input: &FoldInput, delimiter: &str, distinct: bool) -> Result<ArrayRef> {
    let values = cast(&input.values, &DataType::Utf8View)?;
    let joined = input.reduce(&Listagg { values: values.as_string_view(), delimiter, distinct })?;
    Ok(cast(&StringViewArray::from_iter(joined), input.values.data_type())?)
}

struct Listagg<'a> {
    values: &'a StringViewArray,
    delimiter: &'a str,
    distinct: bool,
}

impl Reducer for Listagg<'_> {
    type State = String;

    fn load(&self, step: usize) -> Result<String> {
        Ok(self.values.value(step).to_owned())
    }

    fn add(&self, state: Option<String>, input: String) -> Result<Option<String>> {
        let is_blank = |text: &str| text.trim().is_empty();
        if is_blank(&input) {
            return Ok(state);
        }
        let Some(mut joined) = state.filter(|state| !is_blank(state)) else {
            return Ok(Some(input));
        };
        let mut tokens = vec![input.as_str()];
        if self.distinct {
            let mut seen: HashSet<_> = joined.split(self.delimiter).collect();
            tokens = input.split(self.delimiter).collect();
            tokens.retain(|token| !is_blank(token) && seen.insert(token));
        }
        for token in tokens {
            joined.push_str(self.delimiter);
            joined.push_str(token);
        }
        Ok(Some(joined))
    }
}

/// The union of serialized 32-bit Roaring bitmaps.
pub(super) fn rbm32(input: &FoldInput) -> Result<ArrayRef> {
    struct Union<'a>(&'a BinaryArray);

    impl Reducer for Union<'_> {
        type State = Vec<u8>;

        fn load(&self, step: usize) -> Result<Vec<u8>> {
            Ok(self.0.value(step).to_vec())
        }

        fn add(&self, state: Option<Vec<u8>>, input: Vec<u8>) -> Result<Option<Vec<u8>>> {
            let Some(mut bytes) = state else { return Ok(Some(input)) };
            let union = decode_bitmap(&bytes)? | decode_bitmap(&input)?;
            bytes.clear();
            union.serialize_into(&mut bytes)?;
            Ok(Some(bytes))
        }
    }

    let values = cast(&input.values, &DataType::Binary)?;
    Ok(Arc::new(BinaryArray::from_iter(input.reduce(&Union(values.as_binary()))?)))
}

fn decode_bitmap(bytes: &[u8]) -> Result<RoaringBitmap> {
    RoaringBitmap::deserialize_from(bytes)
        .map_err(|error| exec_datafusion_err!("a value is not a 32-bit Roaring bitmap: {error}"))
}
