//! Plans and runs the statements that DataFusion parses.
//!
//! A write to a Paimon table that meets a conflict is planned again, from the table's new state.

use std::sync::Arc;

use datafusion::common::{Result, not_impl_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, LogicalPlan, PlanType, ToStringifiedPlan};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, FromTable, ObjectName, TableFactor, TableObject};
use futures::TryStreamExt;

use super::bind::{BoundSession, bind, write_in, write_of};
use super::names::{AnyCatalog, exactly, same_letters};
use super::parse::Hints;
use super::{Engine, RowStream, compat, dml, insert, stream_of, zone};
use crate::exec::{Plan, execute};
use crate::table::commit::Conflict;
use crate::table::{AllFiles, Claim, RetryBudget, Table, claim};
use crate::write::dml::create_physical_plan;
use crate::write::postponed::assign_buckets;

pub async fn run(engine: &Engine, mut statement: Statement, hints: Hints) -> Result<RowStream> {
    if target(&statement).is_none() {
        let bound = bind(engine, &mut statement, hints).await?;
        let plan = bound.state.statement_to_plan(statement).await?;
        engine.access.check_plan(&plan)?;
        return run_plan(engine, bound, plan).await;
    }
    let budget = Arc::new(RetryBudget::default());
    loop {
        let mut statement = statement.clone();
        let mut bound = bind(engine, &mut statement, hints.clone()).await?;
        let Some(table) = target(&statement).and_then(|name| bound.paimon_table(name)) else {
            let plan = bound.state.statement_to_plan(statement).await?;
            engine.access.check_plan(&plan)?;
            return finish(&bound, &plan).await;
        };
        let inserts = matches!(write_of(&statement), Some(ast::Statement::Insert(_)));
        let is_explained = is_only_explained(&statement);
        if inserts {
            keep_row_order(&mut bound, &table);
        }
        bound.state.config_mut().set_extension(Arc::clone(&budget));
        let written = Box::pin(async {
            // A change must see every row that was committed before it, and so must an INSERT that
            // reads its own table.
            let reads_itself = || async {
                let plan = plan_write(engine, &bound, &table, statement.clone()).await?;
                insert::reads(&plan, &table)
            };
            if table.config().postpones_buckets()
                && !is_explained
                && (!inserts || reads_itself().await?)
            {
                assign_buckets(&table, &AllFiles, &bound.state.task_ctx()).await?;
            }
            let plan = plan_write(engine, &bound, &table, statement).await?;
            match inserts {
                true => finish(&bound, &plan).await,
                false => run_to_end(&bound, create_physical_plan(&plan, &bound.state).await?).await,
            }
        });
        let written = match inserts || is_explained {
            true => written.await,
            false => claim::claiming(&table, Claim::Commits, written).await,
        };
        match written {
            Err(error) if Conflict::of(&error).is_some() => {
                if !table.with_retry_budget(Some(Arc::clone(&budget))).retry().pause().await {
                    return Err(error);
                }
            }
            outcome => return outcome,
        }
    }
}

/// The later row of a key wins, so the rows of one file or list must not overtake each other.
pub fn keep_row_order(bound: &mut BoundSession, target: &Table) {
    if target.schema().is_keyed() {
        let optimizer = &mut bound.state.config_mut().options_mut().optimizer;
        optimizer.enable_round_robin_repartition = false;
        optimizer.repartition_file_scans = false;
    }
}

pub fn is_query(statement: &Statement) -> bool {
    matches!(statement, Statement::Statement(it) if matches!(**it, ast::Statement::Query(_)))
}

/// Whether it is a query, behind any EXPLAIN.
pub fn is_explained_query(statement: &Statement) -> bool {
    match statement {
        Statement::Explain(explain) => is_explained_query(&explain.statement),
        statement => is_query(statement),
    }
}

/// Whether it is an EXPLAIN that runs nothing.
pub fn is_only_explained(statement: &Statement) -> bool {
    matches!(statement, Statement::Explain(explain) if !explain.options.analyze)
}

/// The table that a statement writes, or would write but for EXPLAIN.
pub fn target(statement: &Statement) -> Option<&ObjectName> {
    let factor = match write_of(statement)? {
        ast::Statement::Insert(ast::Insert { table: TableObject::TableName(name), .. }) => {
            return Some(name);
        }
        ast::Statement::Update(update) => &update.table.relation,
        ast::Statement::Merge(merge) => &merge.table,
        ast::Statement::Delete(delete) => {
            let (FromTable::WithFromKeyword(tables) | FromTable::WithoutKeyword(tables)) =
                &delete.from;
            &tables.first()?.relation
        }
        _ => return None,
    };
    match factor {
        TableFactor::Table { name, .. } => Some(name),
        _ => None,
    }
}

async fn plan_write(
    engine: &Engine,
    bound: &BoundSession,
    table: &Table,
    statement: Statement,
) -> Result<LogicalPlan> {
    let (write, explanation) = match statement {
        // DataFusion checks EXPLAIN's options on a stand-in, whose place the write then takes.
        Statement::Explain(mut explain) => {
            let stand_in = bound.state.sql_to_statement("SELECT 1", &Default::default())?;
            let write = std::mem::replace(&mut *explain.statement, stand_in);
            (write, Some(bound.state.statement_to_plan(Statement::Explain(explain)).await?))
        }
        write => (write, None),
    };
    let Statement::Statement(write) = write else { return plan_err!("EXPLAIN cannot be nested") };
    let (with, write) = match *write {
        ast::Statement::Query(query) => match write_in(&query.body) {
            Some(write) => (query.with, write.clone()),
            None => return plan_err!("a write must follow its WITH directly"),
        },
        write => (None, write),
    };
    let plan = match write {
        ast::Statement::Insert(insert) => {
            insert::plan(engine, &bound.state, table, with, insert).await?
        }
        change => dml::plan(&bound.state, with, change).await?,
    };
    Ok(match explanation {
        Some(LogicalPlan::Explain(mut explain)) => {
            explain.stringified_plans = vec![plan.to_stringified(PlanType::InitialLogicalPlan)];
            explain.plan = Arc::new(plan);
            LogicalPlan::Explain(explain)
        }
        Some(LogicalPlan::Analyze(mut analyze)) => {
            analyze.input = Arc::new(plan);
            LogicalPlan::Analyze(analyze)
        }
        _ => plan,
    })
}

/// Runs a plan to its end, so that a write has happened whether or not its count is read.
pub async fn finish(bound: &BoundSession, plan: &LogicalPlan) -> Result<RowStream> {
    run_to_end(bound, bound.state.create_physical_plan(plan).await?).await
}

async fn run_to_end(bound: &BoundSession, plan: Plan) -> Result<RowStream> {
    let rows = execute(plan, bound.state.task_ctx()).await?;
    Ok(stream_of(rows.schema(), rows.try_collect().await?))
}

/// The plan in the session's zone, and with the types that a write will get from it.
pub fn with_final_types(state: &SessionState, plan: LogicalPlan) -> Result<LogicalPlan> {
    compat::coerce(zone::localize(plan, zone::of(state))?, state.config_options())
}

async fn run_plan(engine: &Engine, bound: BoundSession, plan: LogicalPlan) -> Result<RowStream> {
    // DataFusion coerces a new view or memory table at once, without our repairs, so we do it
    // first. A view is not localized here, since it gets the zone of whoever reads it.
    let plan = match plan {
        LogicalPlan::Ddl(DdlStatement::CreateView(_)) => {
            compat::coerce(plan, bound.state.config_options())?
        }
        LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(_)) => {
            with_final_types(&bound.state, plan)?
        }
        _ => zone::localize(plan, zone::of(&bound.state))?,
    };
    match &plan {
        LogicalPlan::Ddl(definition) => check_definition(engine, definition).await?,
        LogicalPlan::Statement(_) => {}
        LogicalPlan::Copy(_) | LogicalPlan::Dml(_) => {
            return finish(&bound, &plan).await;
        }
        _ => {
            let plan = bound.state.create_physical_plan(&plan).await?;
            return execute(plan, bound.state.task_ctx()).await;
        }
    }
    let rows = engine.context.execute_logical_plan(plan).await?;
    let schema = Arc::clone(rows.schema().inner());
    Ok(stream_of(schema, rows.collect().await?))
}

async fn check_definition(engine: &Engine, definition: &DdlStatement) -> Result<()> {
    let name = match definition {
        DdlStatement::CreateExternalTable(create) => &create.name,
        DdlStatement::CreateMemoryTable(create) => &create.name,
        DdlStatement::CreateView(create) => &create.name,
        DdlStatement::CreateIndex(_) => return not_impl_err!("CREATE INDEX is not supported"),
        _ => return Ok(()),
    };
    let name: Vec<_> = name.to_vec().into_iter().map(exactly).collect();
    check_not_stored(engine, &name).await
}

/// What is temporary in a Paimon database must not hide a table that is stored there.
pub async fn check_not_stored(engine: &Engine, name: &[ast::Ident]) -> Result<()> {
    let (place, table) = engine.place_of(name)?;
    if let AnyCatalog::Paimon(catalog) = &place.catalog {
        let database = place.existing_database().await?;
        let mut stored = catalog.stored().list_tables(&database).await?;
        stored.extend(catalog.stored().list_views(&database).await?);
        if stored.iter().any(|stored| same_letters(stored, &table.value)) {
            return plan_err!("the table {place}.{} already exists", table.value);
        }
        // DataFusion checks the name against the catalog's cached listing, which this refreshes.
        catalog.list_tables(&place.database.value).await?;
    }
    Ok(())
}
