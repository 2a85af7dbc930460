//! The order of rows by several columns, as `sequence.field` and sequence groups define it.

use std::cmp::Ordering;

use datafusion::arrow::array::{ArrayRef, DynComparator, make_comparator};
use datafusion::arrow::compute::SortOptions;
use datafusion::common::Result;

/// Compares two rows of the same columns. NULL is the oldest value in either direction.
pub struct RowOrder(Vec<DynComparator>);

impl RowOrder {
    pub fn new(columns: &[ArrayRef], descending: bool) -> Result<RowOrder> {
        let options = SortOptions { descending, nulls_first: true };
        let comparators = columns.iter().map(|column| make_comparator(column, column, options));
        Ok(RowOrder(comparators.collect::<Result<_, _>>()?))
    }

    pub fn compare(&self, left: usize, right: usize) -> Ordering {
        let mut orders = self.0.iter().map(|compare| compare(left, right));
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }
}
