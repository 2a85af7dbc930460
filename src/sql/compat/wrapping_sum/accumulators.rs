//! Running totals in 128 bits, which no number of 64-bit terms can overflow.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, BooleanArray, Decimal128Array, PrimitiveArray,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::{prep_null_mask_filter, sum};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Int64Type, UInt64Type};
use datafusion::common::{DataFusionError, Result, ScalarValue, exec_datafusion_err};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};

/// The type in which partial totals travel, whatever their scale.
pub const WIDE: DataType = DataType::Decimal128(38, 0);

fn out_of_range() -> DataFusionError {
    exec_datafusion_err!("a sum is out of range: cast its argument to a wider type, or to DOUBLE")
}

fn plus(total: i128, term: i128) -> Result<i128> {
    total.checked_add(term).ok_or_else(out_of_range)
}

/// Visits the rows that are not NULL and that the filter passes.
fn each_term(
    terms: &ArrayRef,
    filter: Option<&BooleanArray>,
    visit: impl FnMut(usize, i128) -> Result<()>,
) -> Result<()> {
    fn each<T: ArrowPrimitiveType<Native: Into<i128>>>(
        terms: &PrimitiveArray<T>,
        counted: Option<NullBuffer>,
        mut visit: impl FnMut(usize, i128) -> Result<()>,
    ) -> Result<()> {
        let values = terms.values();
        match counted {
            None => values.iter().enumerate().try_for_each(|(row, &term)| visit(row, term.into())),
            Some(rows) => rows.valid_indices().try_for_each(|row| visit(row, values[row].into())),
        }
    }
    let passed = filter.map(|filter| match filter.null_count() {
        0 => NullBuffer::new(filter.values().clone()),
        _ => NullBuffer::new(prep_null_mask_filter(filter).into_parts().0),
    });
    let counted = NullBuffer::union(terms.nulls(), passed.as_ref());
    match terms.data_type() {
        DataType::Int64 => each(terms.as_primitive::<Int64Type>(), counted, visit),
        DataType::UInt64 => each(terms.as_primitive::<UInt64Type>(), counted, visit),
        _ => each(terms.as_primitive::<Decimal128Type>(), counted, visit),
    }
}

fn total_of(terms: &ArrayRef) -> Result<i128> {
    // Terms below 2^40 cannot overflow 64 bits in a batch, and Arrow adds those with SIMD.
    if let Some(terms) = terms.as_primitive_opt::<Int64Type>()
        && terms.len() < 1 << 22
        && terms.values().iter().fold(0, |bits, term| bits | term.wrapping_add(1 << 40)) >> 41 == 0
    {
        return Ok(sum(terms).unwrap_or(0).into());
    }
    let mut total = 0;
    each_term(terms, None, |_, term| plus(total, term).map(|sum| total = sum))?;
    Ok(total)
}

fn narrowed(totals: Decimal128Array, result: &DataType) -> Result<ArrayRef> {
    fn narrow<T: ArrowPrimitiveType<Native: TryFrom<i128>>>(
        totals: &Decimal128Array,
    ) -> Result<ArrayRef> {
        let fitted = |total| T::Native::try_from(total).map_err(|_| out_of_range());
        Ok(Arc::new(totals.try_unary::<_, T, _>(fitted)?))
    }
    match result {
        DataType::Int64 => narrow::<Int64Type>(&totals),
        DataType::UInt64 => narrow::<UInt64Type>(&totals),
        _ => {
            totals.validate_decimal_precision(38).map_err(|_| out_of_range())?;
            Ok(Arc::new(totals.with_data_type(result.clone())))
        }
    }
}

/// The sum of one group, or of a window's frame.
#[derive(Debug)]
pub struct SumAccumulator {
    result: DataType,
    total: i128,
    terms: usize,
    /// Under DISTINCT, how often each term has come.
    copies: Option<HashMap<i128, usize>>,
}

impl SumAccumulator {
    pub fn new(result: DataType, is_distinct: bool) -> Self {
        Self { result, total: 0, terms: 0, copies: is_distinct.then(HashMap::new) }
    }

    fn value(&self) -> Option<i128> {
        (self.terms > 0).then_some(self.total)
    }
}

impl Accumulator for SumAccumulator {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let terms = &columns[0];
        self.terms += terms.len() - terms.null_count();
        let Some(copies) = &mut self.copies else {
            return plus(self.total, total_of(terms)?).map(|total| self.total = total);
        };
        each_term(terms, None, |_, term| {
            if *copies.entry(term).and_modify(|copies| *copies += 1).or_insert(1) == 1 {
                self.total = plus(self.total, term)?;
            }
            Ok(())
        })
    }

    fn retract_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let terms = &columns[0];
        self.terms -= terms.len() - terms.null_count();
        each_term(terms, None, |_, term| {
            let left =
                self.copies.as_mut().and_then(|copies| copies.get_mut(&term)).map(|copies| {
                    *copies -= 1;
                    *copies
                });
            if left.unwrap_or(0) == 0 {
                self.total = plus(self.total, -term)?;
            }
            Ok(())
        })
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let wide = |value| ScalarValue::Decimal128(value, 38, 0);
        Ok(vec![match &self.copies {
            None => wide(self.value()),
            Some(copies) => {
                let terms: Vec<_> = copies.keys().map(|&term| wide(Some(term))).collect();
                ScalarValue::List(ScalarValue::new_list_nullable(&terms, &WIDE))
            }
        }])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        match states[0].as_list_opt::<i32>() {
            None => self.update_batch(states),
            Some(lists) => lists.iter().flatten().try_for_each(|terms| self.update_batch(&[terms])),
        }
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&narrowed(vec![self.value()].into(), &self.result)?, 0)
    }

    fn size(&self) -> usize {
        let entries = self.copies.as_ref().map_or(0, HashMap::capacity);
        size_of_val(self) + entries * size_of::<(i128, usize)>()
    }
}

/// A total for each group.
pub struct GroupSums {
    result: DataType,
    totals: Vec<i128>,
    has_terms: Vec<bool>,
}

impl GroupSums {
    pub fn new(result: DataType) -> Self {
        Self { result, totals: Vec::new(), has_terms: Vec::new() }
    }

    fn take(&mut self, groups: EmitTo) -> Decimal128Array {
        let nulls = NullBuffer::from(groups.take_needed(&mut self.has_terms));
        Decimal128Array::new(groups.take_needed(&mut self.totals).into(), Some(nulls))
            .with_data_type(WIDE)
    }
}

impl GroupsAccumulator for GroupSums {
    fn update_batch(
        &mut self,
        columns: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.totals.resize(group_count, 0);
        self.has_terms.resize(group_count, false);
        let (totals, has_terms) = (&mut self.totals[..], &mut self.has_terms[..]);
        each_term(&columns[0], filter, |row, term| {
            let group = groups[row];
            has_terms[group] = true;
            totals[group] = plus(totals[group], term)?;
            Ok(())
        })
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.update_batch(states, groups, None, count)
    }

    fn evaluate(&mut self, groups: EmitTo) -> Result<ArrayRef> {
        narrowed(self.take(groups), &self.result)
    }

    fn state(&mut self, groups: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![Arc::new(self.take(groups))])
    }

    fn convert_to_state(
        &self,
        columns: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let (mut each_row, rows) = (Self::new(WIDE), columns[0].len());
        each_row.update_batch(columns, &(0..rows).collect::<Vec<_>>(), filter, rows)?;
        each_row.state(EmitTo::All)
    }

    fn size(&self) -> usize {
        self.totals.capacity() * size_of::<i128>() + self.has_terms.capacity()
    }
}
