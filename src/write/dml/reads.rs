//! What the result of a statement depends on, taken from the optimized plan of its SELECT.
//!
//! The physical plan would not do: it may answer a count from statistics, and keep no scan for it.

use std::collections::BTreeSet;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::PinnedTable;
use crate::read;
use crate::table::commit::ReadScope;

#[derive(Clone, Debug)]
pub(super) struct ReadSet {
    pub scope: ReadScope,
    pub field_ids: BTreeSet<i32>,
    /// Whether the table is also read other than as the target, as in a subquery.
    pub has_other_rows: bool,
    /// Those of the target's scan. `None` if the optimizer found that no row can match.
    pub target_filters: Option<Vec<Expr>>,
}

impl ReadSet {
    /// That of a statement which maps these columns of every row.
    pub fn of_columns(field_ids: BTreeSet<i32>) -> Self {
        Self { scope: ReadScope::Table, field_ids, has_other_rows: false, target_filters: None }
    }

    pub fn of_plan(select: &LogicalPlan, state: &SessionState) -> Result<Self> {
        let (mut reads, mut scans) = (Self::of_columns(BTreeSet::new()), Vec::new());
        select.apply_with_subqueries(|node| {
            let LogicalPlan::TableScan(scan) = node else { return Ok(TreeNodeRecursion::Continue) };
            let Some(pinned) = PinnedTable::of(scan) else {
                return Ok(TreeNodeRecursion::Continue);
            };
            let (table, filters) = (pinned.table(), &scan.filters);
            scans.push(read::bucket_filter(table, filters, state)?);
            let projected = scan.projected_schema.fields().iter().map(|field| field.name());
            let filtered = filters.iter().flat_map(Expr::column_refs).map(|column| &column.name);
            let fields = projected.chain(filtered).filter_map(|name| table.schema().field(name));
            reads.field_ids.extend(fields.map(|field| field.id));
            if !pinned.is_target() {
                reads.has_other_rows = true;
            } else if reads.target_filters.get_or_insert_with(|| filters.clone()) != filters {
                return internal_err!("the target of a statement is scanned in two ways");
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(Self { scope: ReadScope::Scans(scans), ..reads })
    }
}
