//! Plans INSERT into a Paimon table.
//!
//! The rows reach the writer in the types that the query gives them. The writer casts and checks
//! them, and its errors name the column and the value that do not fit.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{
    Column, Result, ScalarValue, TableReference, internal_err, not_impl_err, plan_err,
};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::SessionState;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableType, lit};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Ident, Insert, ObjectName, With};
use itertools::Itertools;

use super::names::pick;
use super::parse::is_star;
use super::partitions::{self, PartialPartition};
use super::{Engine, feed};
use crate::exec::Plan;
use crate::format::fit::default_value;
use crate::format::snapshot::Snapshot;
use crate::format::types::DataField;
use crate::provider::table::PaimonTable;
use crate::table::Table;
use crate::write::{InsertExec, InsertMode};

pub async fn plan(
    engine: &Engine,
    state: &SessionState,
    table: &Table,
    with: Option<With>,
    insert: Insert,
) -> Result<LogicalPlan> {
    refuse_clauses(&insert)?;
    let static_partition = static_partition(engine, table, insert.partitioned.unwrap_or_default())?;
    let partition_fields = table.schema().partition_fields();
    let by_id = |(at, value): &(usize, ScalarValue)| (partition_fields[*at].id, value.clone());
    let fixed = static_partition.iter().map(by_id).collect_vec();
    let (given, rows) = match insert.source {
        Some(query) => {
            let query = feed::within(state, with, *query)?;
            let listed = match &insert.columns[..] {
                [only] if is_star(only) => output_names(state, query.clone()).await?,
                _ => insert.columns,
            };
            let given = given_fields(table, &listed, &fixed)?;
            let rows = feed::plan_rows(state, query, &given).await?;
            (given, rows)
        }
        None => (Vec::new(), LogicalPlanBuilder::empty(true).build()?),
    };

    let column = |field: &DataField| -> Result<Expr> {
        let value = match given.iter().position(|given| given.id == field.id) {
            Some(index) => Expr::Column(Column::from(rows.schema().qualified_field(index))),
            None => match fixed.iter().find(|(id, _)| *id == field.id) {
                Some((_, value)) => lit(value.clone()),
                None => lit(default_value(field)?.unwrap_or(ScalarValue::Null)),
            },
        };
        Ok(value.alias(&field.name))
    };
    let columns: Vec<_> = table.schema().fields.iter().map(column).try_collect()?;
    let rows = LogicalPlanBuilder::from(rows).project(columns)?.build()?;
    let mode = match insert.overwrite {
        true => InsertMode::Overwrite { static_partition },
        false => InsertMode::Append,
    };
    plan_write(table, rows, mode).await
}

/// The columns that `BY NAME` lists.
async fn output_names(state: &SessionState, query: ast::Query) -> Result<Vec<ObjectName>> {
    let rows = feed::plan_query(state, query).await?;
    Ok(rows.schema().fields().iter().map(|field| vec![Ident::new(field.name())].into()).collect())
}

/// Writes rows that have all the table's columns, in order.
pub async fn plan_write(table: &Table, rows: LogicalPlan, mode: InsertMode) -> Result<LogicalPlan> {
    let operation = match mode {
        InsertMode::Append => InsertOp::Append,
        InsertMode::Overwrite { .. } | InsertMode::ReplaceAll => InsertOp::Overwrite,
    };
    let name = TableReference::partial(table.name().database.as_str(), table.name().table.as_str());
    let read = if reads(&rows, table)? { Some(table.latest_snapshot().await?) } else { None };
    let schema = Arc::clone(rows.schema().inner());
    let target = Arc::new(InsertTarget { table: table.clone(), mode, read, schema });
    LogicalPlanBuilder::insert_into(rows, name, provider_as_source(target), operation)?.build()
}

/// Whether the plan reads the present rows of this table, under whatever name.
pub fn reads(plan: &LogicalPlan, table: &Table) -> Result<bool> {
    let is_same =
        |other: &Table| other.is_same_branch(table) && other.config().scan.travel.is_none();
    let outcome = plan.apply_with_subqueries(|node| {
        let LogicalPlan::TableScan(scan) = node else { return Ok(TreeNodeRecursion::Continue) };
        let provider = source_as_provider(&scan.source).ok();
        let scanned = provider.as_ref().and_then(|provider| provider.downcast_ref::<PaimonTable>());
        Ok(if scanned.is_some_and(|scanned| is_same(scanned.table())) {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    });
    Ok(outcome? == TreeNodeRecursion::Stop)
}

fn refuse_clauses(insert: &Insert) -> Result<()> {
    let clauses = [
        (insert.replace_into || insert.or.is_some(), "REPLACE or OR"),
        (insert.ignore, "IGNORE"),
        (insert.on.is_some(), "ON CONFLICT or ON DUPLICATE KEY"),
        (insert.returning.is_some() || insert.output.is_some(), "RETURNING or OUTPUT"),
        (insert.priority.is_some(), "a priority"),
        (insert.table_alias.is_some() || insert.insert_alias.is_some(), "an alias"),
        (!insert.assignments.is_empty() || !insert.after_columns.is_empty(), "SET"),
        (insert.settings.is_some() || insert.format_clause.is_some(), "SETTINGS or FORMAT"),
    ];
    match clauses.iter().find(|(present, _)| *present) {
        Some((_, clause)) => not_impl_err!(
            "INSERT with {clause} is not supported: a row with a key that exists is merged by the table's 'merge-engine'"
        ),
        None => Ok(()),
    }
}

/// A partition column without a value takes its values from the rows.
fn static_partition(
    engine: &Engine,
    table: &Table,
    clause: Vec<ast::Expr>,
) -> Result<PartialPartition> {
    let mut spec = Vec::new();
    for entry in clause {
        match entry {
            ast::Expr::Identifier(column) => _ = partitions::position(table, &column)?,
            ast::Expr::BinaryOp { left, op: BinaryOperator::Eq, right }
                if matches!(*left, ast::Expr::Identifier(_)) =>
            {
                if let ast::Expr::Identifier(column) = *left {
                    spec.push((column, *right));
                }
            }
            other => return plan_err!("PARTITION takes column = value, not {other}"),
        }
    }
    if spec.is_empty() { Ok(Vec::new()) } else { partitions::evaluate(engine, table, spec) }
}

/// The columns that the query fills, in its order.
fn given_fields<'a>(
    table: &'a Table,
    listed: &[ast::ObjectName],
    fixed: &[(i32, ScalarValue)],
) -> Result<Vec<&'a DataField>> {
    let schema = table.schema();
    let is_fixed = |field: &DataField| fixed.iter().any(|(id, _)| *id == field.id);
    if listed.is_empty() {
        return Ok(schema.fields.iter().filter(|field| !is_fixed(field)).collect());
    }
    let names = || schema.fields.iter().map(|field| field.name.as_str());
    let mut given: Vec<&DataField> = Vec::new();
    for name in listed {
        let column = name.0.iter().exactly_one().ok().and_then(|part| part.as_ident());
        let Some(field) = column.and_then(|column| schema.field(pick(column, names())?)) else {
            return plan_err!("{} has no column {name}, only {}", table.name(), names().join(", "));
        };
        if is_fixed(field) || given.contains(&field) {
            return plan_err!("the column {name} is given twice");
        }
        given.push(field);
    }
    Ok(given)
}

/// The table as DataFusion's INSERT sees it: with whatever types the rows have.
#[derive(Debug)]
struct InsertTarget {
    table: Table,
    mode: InsertMode,
    /// If the rows come from the table itself, its latest snapshot before they were read.
    read: Option<Option<Arc<Snapshot>>>,
    schema: SchemaRef,
}

#[async_trait]
impl TableProvider for InsertTarget {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    scan_method!(|self, _, _, _, _| Box::pin(std::future::ready(internal_err!(
        "the target of an INSERT is never scanned"
    ))));

    async fn insert_into(&self, state: &dyn Session, rows: Plan, _: InsertOp) -> Result<Plan> {
        self.table.register_store(state.runtime_env());
        let insert = InsertExec::new(&self.table, rows, self.mode.clone())?;
        Ok(Arc::new(match self.read.clone() {
            Some(snapshot) => insert.reading_its_table_at(snapshot),
            None => insert,
        }))
    }
}
