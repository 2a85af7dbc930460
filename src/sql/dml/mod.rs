//! Plans UPDATE, DELETE and MERGE as a SELECT over one snapshot, which feeds `write::dml`.
//!
//! Say the statement is `UPDATE people SET home.city = 'Oslo' WHERE age = 31`, and `home` is a ROW.
//!
//! 1. [`syntax`] brings it to the form that all three statements share: a target, a filter and one
//!    clause. It refuses what we would not act on, such as a LIMIT.
//! 2. [`scope`] pins `people` to its latest snapshot.
//! 3. [`fields`] finds the column and the field that `home.city` names.
//! 4. [`values`] has DataFusion plan `SELECT 'Oslo' FROM people WHERE age = 31`, and takes that
//!    plan apart into the rows and the new value. The clause then assigns all of `home`: its old
//!    fields, with the new `city`.
//! 5. [`plan`] hands the rows and the clause to `write::dml`, which chooses how to store the
//!    change.
//!
//! A MERGE differs in its rows, which are a join of target and source, and may have several
//! clauses.
//!
//! DataFusion's own DML hooks are not used: they lose subqueries and `WHERE false`, and then hit
//! every row.

mod fields;
mod scope;
mod syntax;
mod values;

use std::sync::Arc;

use datafusion::common::{Column, Result, not_impl_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::sql::sqlparser::ast::{
    self, JoinConstraint, JoinOperator, Statement, TableWithJoins, With,
};

use self::scope::{DmlPlanner, DmlTarget, FromWhere};
use self::syntax::{DmlSource, MergeSide, ParsedClause, ParsedDml};
use super::compat::machinery::plans::rebuild_join;
use super::{files, zone};
use crate::write::dml::{Clause, DmlStatement};

/// A column that is NULL where MERGE found no source row.
const HAS_SOURCE: &str = "_MERGE_SOURCE";

/// The plan yields one `count` row, and changes the table only when it is executed.
pub async fn plan(
    state: &SessionState,
    with: Option<With>,
    statement: Statement,
) -> Result<LogicalPlan> {
    let form = ParsedDml::of(statement)?;
    let target = DmlTarget::resolve(state, form.target).await?;
    let planner = DmlPlanner::new(state, with, &target)?;
    let (rows, mut clauses) = match form.source {
        DmlSource::Filtered { others, filter, clause } => {
            let scope = FromWhere { from: [vec![target.relation()], others].concat(), filter };
            let (rows, clause) = values::bind(&planner, &target, &scope, *clause, &[]).await?;
            (rows, vec![clause])
        }
        DmlSource::Joined { source, on, clauses } => {
            bind_merge(&planner, &target, *source, on, clauses).await?
        }
    };
    let fields = &target.table().schema().fields;
    let values = clauses.iter_mut().flat_map(|clause| &mut clause.values);
    let rows = files::for_values(rows, values.map(|(&at, value)| (value, &fields[at])).collect())?;
    // With `every_row`, values may be computed outside a plan, where no time zone is applied.
    let every_row = matches!(rows, LogicalPlan::TableScan(_)) && zone::is_utc(state);
    let DmlTarget { pinned: target, qualifier, .. } = target;
    DmlStatement { verb: form.verb, target, qualifier, rows, clauses, every_row }
        .into_plan(state)
        .await
}

/// Plans the join and the clauses of a MERGE. A clause sees only the tables that its rows come
/// from, so the `k` of `INSERT VALUES (k)` is not ambiguous.
async fn bind_merge(
    planner: &DmlPlanner,
    target: &DmlTarget,
    source: ast::TableFactor,
    on: ast::Expr,
    forms: Vec<ParsedClause>,
) -> Result<(LogicalPlan, Vec<Clause>)> {
    let has = |side| forms.iter().any(|form| form.side == side);
    let (inserts, by_source) = (has(MergeSide::SourceOnly), has(MergeSide::TargetOnly));
    let join = match (by_source, inserts) {
        (false, false) => JoinOperator::Inner,
        (true, false) => JoinOperator::Left,
        (false, true) => JoinOperator::Right,
        (true, true) => JoinOperator::FullOuter,
    };
    let mut joined = target.relation();
    joined.joins.push(ast::Join {
        relation: source.clone(),
        global: false,
        join_operator: join(JoinConstraint::On(on)),
    });
    let both = FromWhere::of(joined);
    let source_only = FromWhere::of(TableWithJoins { relation: source, joins: vec![] });
    let target_only = FromWhere::of(target.relation());

    let (rows, source_columns) = mark_source(planner.rows(&both).await?, by_source)?;
    let rows = planner.with_final_types(rows)?;
    let has_source = || Expr::Column(Column::new_unqualified(HAS_SOURCE)).is_not_null();
    let has_target = || target.pinned.group_column(&target.qualifier).is_not_null();
    let mut clauses = vec![];
    for form in forms {
        let (scope, guards) = match form.side {
            MergeSide::Both => (&both, [by_source.then(has_source), inserts.then(has_target)]),
            MergeSide::SourceOnly => (&source_only, [Some(!has_target()), None]),
            MergeSide::TargetOnly => (&target_only, [Some(!has_source()), None]),
        };
        let (_, mut clause) = values::bind(planner, target, scope, form, &source_columns).await?;
        clause.condition = guards.into_iter().flatten().chain(clause.condition).reduce(Expr::and);
        clauses.push(clause);
    }
    Ok((rows, clauses))
}

/// Returns the join, with `HAS_SOURCE` if it is wanted, and the source's own columns.
fn mark_source(rows: LogicalPlan, wanted: bool) -> Result<(LogicalPlan, Vec<Column>)> {
    let LogicalPlan::Join(join) = rows else {
        return not_impl_err!("the source of this MERGE cannot be joined to its target");
    };
    let columns = join.right.schema().columns();
    if !wanted {
        return Ok((LogicalPlan::Join(join), columns));
    }
    let marked = columns.iter().cloned().map(Expr::Column).chain([lit(true).alias(HAS_SOURCE)]);
    let right = LogicalPlanBuilder::from(Arc::clone(&join.right)).project(marked)?.build()?;
    Ok((rebuild_join(Join { right: Arc::new(right), ..join })?, columns))
}
