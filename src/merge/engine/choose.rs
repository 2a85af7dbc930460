//! Functions whose result is one of the inputs. They look only at which values are NULL, and then
//! gather the column once, whatever its type.

use datafusion::arrow::array::{Array, ArrayRef, new_null_array};
use datafusion::arrow::compute::interleave;
use datafusion::common::Result;

use super::steps::{FoldAction, FoldSteps};
use super::{At, key_ranges};

/// Which of a key's versions gives a column its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Choice {
    Last,
    LastNonNull,
    First,
    FirstNonNull,
    /// A column of a sequence group that has no aggregate function.
    Grouped,
    /// A column that orders a sequence group.
    GroupSequence,
}

/// The value chosen so far for one key. `None` is NULL.
#[derive(Default)]
struct Chosen {
    value: Option<At>,
    /// Whether `First` or `FirstNonNull` has met its value.
    settled: bool,
}

impl Choice {
    /// `sources` holds the column of each source, and is not empty.
    pub fn fold(
        self,
        sources: &[&dyn Array],
        steps: &FoldSteps,
        ignore_retract: bool,
    ) -> Result<ArrayRef> {
        let nulls: Vec<_> = sources.iter().map(|source| source.nulls()).collect();
        let null = (sources.len(), 0);
        let mut chosen = Vec::with_capacity(steps.key_ends.len());
        for key in key_ranges(&steps.key_ends) {
            let mut state = Chosen::default();
            for (&row, &action) in steps.rows[key.clone()].iter().zip(&steps.actions[key]) {
                if !(ignore_retract
                    && matches!(action, FoldAction::Retract | FoldAction::RetractLate))
                {
                    let valid = nulls[row.0].is_none_or(|nulls| nulls.is_valid(row.1));
                    self.apply(&mut state, action, valid.then_some(row));
                }
            }
            chosen.push(state.value.unwrap_or(null));
        }
        if !chosen.contains(&null) {
            return Ok(interleave(sources, &chosen)?);
        }
        let null_source = new_null_array(sources[0].data_type(), 1);
        Ok(interleave(&[sources, &[null_source.as_ref()]].concat(), &chosen)?)
    }

    #[inline]
    fn apply(self, state: &mut Chosen, action: FoldAction, input: Option<At>) {
        use Choice::*;
        use FoldAction::*;
        let held = state.value;
        state.value = match (self, action) {
            (_, Set) => input,
            (Last | Grouped | GroupSequence, Add) | (GroupSequence, Retract) => input,
            (Last, Retract | RetractLate) | (Grouped, Retract) => None,
            (Last | Grouped | GroupSequence, _) => held,
            (LastNonNull, Add) | (FirstNonNull, AddLate) => input.or(held),
            (LastNonNull, AddLate) => held.or(input),
            (LastNonNull, Retract | RetractLate) => held.filter(|_| input.is_none()),
            (First, Add) if !state.settled => input,
            (First, AddLate) => input,
            (FirstNonNull, Add) if !state.settled => input.or(held),
            (First | FirstNonNull, _) => held,
        };
        state.settled = match action {
            Set => false,
            Add | AddLate => state.settled || self == First || input.is_some(),
            Retract | RetractLate => state.settled,
        };
    }
}
