//! Resolves the table that a statement changes, and has DataFusion plan expressions over it.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, TableReference, internal_err, not_impl_err, plan_err};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::parser::Statement as DataFusionStatement;
use datafusion::sql::planner::{IdentNormalizer, object_name_to_table_reference};
use datafusion::sql::sqlparser::ast::{
    self, Ident, SelectItem, SetExpr, Statement, TableFactor, TableWithJoins, With,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

use crate::provider::table::PaimonTable;
use crate::sql::{query, zone};
use crate::table::Table;
use crate::write::dml::PinnedTable;

/// A partition name that marks the target among the mentions of its table. The parser never yields
/// an empty name.
const TARGET_MARK: &str = "";

/// The table that a statement changes, pinned to one snapshot.
pub(super) struct DmlTarget {
    pub pinned: Arc<PinnedTable>,
    /// The alias, or else the table's name as the statement gives it.
    pub qualifier: TableReference,
    factor: TableFactor,
}

impl DmlTarget {
    pub async fn resolve(state: &SessionState, mut factor: TableFactor) -> Result<DmlTarget> {
        let written = factor.to_string();
        let TableFactor::Table {
            name,
            alias,
            args: None,
            version: None,
            sample: None,
            partitions,
            with_hints,
            ..
        } = &mut factor
        else {
            return plan_err!("cannot change {written}: name a table");
        };
        let renames_columns = alias.as_ref().is_some_and(|alias| !alias.columns.is_empty());
        if renames_columns || !partitions.is_empty() || !with_hints.is_empty() {
            return not_impl_err!(
                "cannot change {written}: give only the table's name and an alias, and use WHERE"
            );
        }
        partitions.push(Ident::new(TARGET_MARK));

        let normalize = state.config_options().sql_parser.enable_ident_normalization;
        let reference = object_name_to_table_reference(name.clone(), normalize)?;
        let provider = state.schema_for_ref(reference.clone())?.table(reference.table()).await?;
        let Some(table) =
            provider.as_ref().and_then(|provider| provider.downcast_ref::<PaimonTable>())
        else {
            return plan_err!("cannot change {reference}: it is not a Paimon table");
        };
        let qualifier = match alias {
            Some(alias) => {
                TableReference::bare(IdentNormalizer::new(normalize).normalize(alias.name.clone()))
            }
            None => reference,
        };
        let pinned = Arc::new(PinnedTable::target(table.table()).await?);
        Ok(DmlTarget { pinned, qualifier, factor })
    }

    pub fn table(&self) -> &Table {
        self.pinned.table()
    }

    pub fn relation(&self) -> TableWithJoins {
        TableWithJoins { relation: self.factor.clone(), joins: vec![] }
    }
}

/// The FROM and WHERE that expressions are planned over.
pub(super) struct FromWhere {
    pub from: Vec<TableWithJoins>,
    pub filter: Option<ast::Expr>,
}

impl FromWhere {
    pub fn of(relation: TableWithJoins) -> FromWhere {
        FromWhere { from: vec![relation], filter: None }
    }
}

/// Plans a statement's expressions by putting them into a SELECT for DataFusion.
pub(super) struct DmlPlanner {
    state: SessionState,
    with: Option<With>,
    pinned: Arc<PinnedTable>,
}

impl DmlPlanner {
    pub fn new(state: &SessionState, with: Option<With>, target: &DmlTarget) -> Result<DmlPlanner> {
        // The statement cannot name a row's position, which is added once its names are resolved.
        let columns = (0..target.table().schema().fields.len()).collect();
        let source = provider_as_source(target.pinned.clone());
        let scan =
            LogicalPlanBuilder::scan(target.qualifier.clone(), source, Some(columns))?.build()?;
        let mut state = state.clone();
        state.register_relation_planner(Arc::new(TargetPlanner(scan)))?;
        Ok(DmlPlanner { state, with, pinned: target.pinned.clone() })
    }

    pub fn zone(&self) -> &str {
        zone::of(&self.state)
    }

    /// The rows of the scope, and the given expressions over them, ready to run.
    pub async fn select(
        &self,
        scope: &FromWhere,
        exprs: Vec<ast::Expr>,
    ) -> Result<(LogicalPlan, Vec<Expr>)> {
        let plan = self.plan(scope, exprs).await?;
        if let [LogicalPlan::Aggregate(_) | LogicalPlan::Window(_) | LogicalPlan::Unnest(_)] =
            plan.inputs()[..]
        {
            return plan_err!(
                "a new value or a condition cannot hold an aggregate, a window function or unnest: move it into a subquery"
            );
        }
        split_projection(self.with_final_types(plan)?)
    }

    /// The rows of the scope, before their types are coerced.
    pub async fn rows(&self, scope: &FromWhere) -> Result<LogicalPlan> {
        Ok(split_projection(self.plan(scope, vec![]).await?)?.0)
    }

    pub fn with_final_types(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        query::with_final_types(&self.state, plan)
    }

    async fn plan(&self, scope: &FromWhere, exprs: Vec<ast::Expr>) -> Result<LogicalPlan> {
        let mut query = Parser::new(&GenericDialect).try_with_sql("SELECT 1")?.parse_query()?;
        query.with = self.with.clone();
        if let SetExpr::Select(select) = query.body.as_mut() {
            let aliased = |(index, expr)| SelectItem::ExprWithAlias {
                expr,
                alias: Ident::new(format!("_{index}")),
            };
            select.projection.extend(exprs.into_iter().enumerate().map(aliased));
            select.from = scope.from.clone();
            select.selection = scope.filter.clone();
        }
        let statement = DataFusionStatement::Statement(Box::new(Statement::Query(query)));
        let plan = self.state.statement_to_plan(statement).await?;
        let plan = plan.transform_up(with_positions)?.data;
        Ok(plan.transform_up_with_subqueries(|node| Ok(self.pin(node)))?.data)
    }

    /// Makes another mention of the target's table, as in a subquery, read the same snapshot.
    fn pin(&self, node: LogicalPlan) -> Transformed<LogicalPlan> {
        let LogicalPlan::TableScan(mut scan) = node else { return Transformed::no(node) };
        let provider = source_as_provider(&scan.source).ok();
        let table = provider.as_ref().and_then(|provider| provider.downcast_ref::<PaimonTable>());
        let Some(pinned) = table.and_then(|table| self.pinned.also_for(table.table())) else {
            return Transformed::no(LogicalPlan::TableScan(scan));
        };
        scan.source = provider_as_source(Arc::new(pinned));
        Transformed::yes(LogicalPlan::TableScan(scan))
    }
}

/// Has the target's scan, and the joins above it, yield each row's position too.
fn with_positions(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match node {
        LogicalPlan::TableScan(scan)
            if PinnedTable::of(&scan).is_some_and(PinnedTable::is_target) =>
        {
            let whole = LogicalPlanBuilder::scan(scan.table_name, scan.source, None)?;
            whole.build().map(Transformed::yes)
        }
        LogicalPlan::Join(_) => node.recompute_schema().map(Transformed::yes),
        other => Ok(Transformed::no(other)),
    }
}

/// The input of a planned SELECT, and the expressions that it was given.
fn split_projection(select: LogicalPlan) -> Result<(LogicalPlan, Vec<Expr>)> {
    let LogicalPlan::Projection(projection) = select else {
        return internal_err!("a SELECT was planned without a projection");
    };
    let exprs = projection.expr.into_iter().skip(1).map(Expr::unalias).collect();
    Ok((Arc::unwrap_or_clone(projection.input), exprs))
}

/// Gives DataFusion the pinned scan for the table that carries [`TARGET_MARK`].
#[derive(Debug)]
struct TargetPlanner(LogicalPlan);

impl RelationPlanner for TargetPlanner {
    fn plan_relation(
        &self,
        relation: TableFactor,
        _: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        Ok(match &relation {
            TableFactor::Table { partitions, .. } if *partitions == [Ident::new(TARGET_MARK)] => {
                RelationPlanning::Planned(Box::new(PlannedRelation::new(self.0.clone(), None)))
            }
            _ => RelationPlanning::Original(Box::new(relation)),
        })
    }
}
