//! Sorts filters into those that may run below a merge and those that must wait for it.
//!
//! Only filters on key columns may run below. A filter on a value could drop the newest version
//! of a key and so revive an older one.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, Column, DynamicFilterPhysicalExpr, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr,
    Literal, NotExpr,
};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, split_conjunction};
use datafusion::physical_expr_common::physical_expr::snapshot_physical_expr;
use itertools::Itertools;

use super::scan::Scan;
use crate::datafile::read::Predicate;

type Filter = Arc<dyn PhysicalExpr>;

pub fn reads_only(filter: &Filter, names: &[String]) -> bool {
    collect_columns(filter).iter().all(|column| names.iter().any(|name| name == column.name()))
}

/// Whether no value makes it an error. Only then may it see rows that the table no longer shows.
pub fn cannot_fail(filter: &Filter) -> bool {
    use Operator::{And, Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq, Or};
    let compares = |binary: &BinaryExpr| {
        [Eq, NotEq, Lt, LtEq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, And, Or]
            .contains(binary.op())
    };
    let is_safe = filter.downcast_ref().is_some_and(compares)
        || filter.is::<Column>()
        || filter.is::<Literal>()
        || filter.is::<InListExpr>()
        || filter.is::<LikeExpr>()
        || filter.is::<NotExpr>()
        || filter.is::<IsNullExpr>()
        || filter.is::<IsNotNullExpr>()
        || filter.is::<DynamicFilterPhysicalExpr>();
    is_safe && filter.children().into_iter().all(cannot_fail)
}

impl Scan {
    /// What the dynamic filters say at this moment.
    pub(super) fn dynamic_predicate(&self) -> Result<Option<Predicate>> {
        Predicate::all(snapshots(&self.dynamic_filters)?, &self.schema.fields)
    }

    /// What all filters say at this moment about keys.
    pub(super) fn key_predicate(&self) -> Result<Option<Predicate>> {
        let all = self.filters.iter().chain(&self.dynamic_filters);
        let mut filters = snapshots(all.filter(|filter| cannot_fail(filter)))?;
        filters.retain(|filter| reads_only(filter, &self.schema.primary_keys));
        Predicate::all(filters, &self.schema.fields)
    }
}

/// The current conjuncts of some filters, without those that are still `true`.
fn snapshots<'a>(filters: impl IntoIterator<Item = &'a Filter>) -> Result<Vec<Filter>> {
    let current: Vec<_> = filters.into_iter().cloned().map(snapshot_physical_expr).try_collect()?;
    let is_true = |filter: &Filter| {
        filter.downcast_ref::<Literal>().is_some_and(|literal| *literal.value() == true.into())
    };
    Ok(current.iter().flat_map(split_conjunction).filter(|f| !is_true(f)).cloned().collect())
}
