//! A filter for looking up many values at once.

use std::collections::HashSet;

use datafusion::arrow::array::{Array, ArrayRef, make_comparator};
use datafusion::arrow::compute::SortOptions;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Expr, ident, lit};
use itertools::Itertools;

/// Past this many values, a column is looked up by its range.
const MOST_LISTED: usize = 1024;

/// Passes every row whose column has one of `values`, NULL apart, and perhaps other rows.
/// There is no filter for floats, of which equal ones can be different keys.
pub fn among(column: &str, values: &ArrayRef) -> Result<Option<Expr>> {
    if values.data_type().is_floating() {
        return Ok(None);
    }
    let value = |row| ScalarValue::try_from_array(values, row);
    let rows = || (0..values.len()).filter(|&row| values.is_valid(row));
    let mut distinct = HashSet::new();
    for row in rows() {
        if distinct.insert(value(row)?) && distinct.len() > MOST_LISTED {
            break;
        }
    }
    let compare = make_comparator(values, values, SortOptions::default())?;
    Ok(Some(match rows().minmax_by(|&a, &b| compare(a, b)).into_option() {
        Some((least, most)) if distinct.len() > MOST_LISTED => {
            ident(column).gt_eq(lit(value(least)?)).and(ident(column).lt_eq(lit(value(most)?)))
        }
        _ => ident(column).in_list(distinct.into_iter().map(lit).collect(), false),
    }))
}
