//! Runs CREATE TABLE and DROP TABLE.

use std::time::Duration;

use datafusion::common::{DataFusionError, Result, plan_err};
use datafusion::logical_expr::{LogicalPlan, TableType};
use datafusion::sql::sqlparser::ast::{Ident, Query};
use itertools::Itertools;

use super::bind::{BoundSession, bind_query};
use super::names::pick;
use super::parse::Hints;
use super::statement::{ColumnsFrom, CreateTable, IfExists, Name, WithOptions};
use super::{Engine, feed, insert, query};
use crate::catalog::Catalog;
use crate::format::options::{asks_for_iceberg, remove_default_buckets};
use crate::format::paths::split_table_name;
use crate::format::schema::TableSchema;
use crate::format::schema_change::{NewTable, new_table};
use crate::format::types::{DataField, DataType};
use crate::table::{Table, TableName};
use crate::write::{InsertMode, iceberg};

const LONGEST_LAST_WRITE: Duration = Duration::from_secs(30);

pub async fn create(engine: &Engine, statement: CreateTable, hints: Hints) -> Result<()> {
    let CreateTable { name, if_exists, mut definition, origin } = statement;
    let (place, table) = engine.place_of(&name)?;
    let catalog = place.paimon()?;
    let name = place.table_name(table).await?;
    let taken = catalog.list_tables(&place.existing_database().await?).await?.contains(&name.table);
    match if_exists {
        IfExists::Keep if taken => return Ok(()),
        _ if taken && catalog.stored().view(&name).await?.is_some() => {
            return plan_err!("{name} is a view: DROP VIEW it first");
        }
        IfExists::Replace if catalog.temporary(&name).is_none() => {}
        _ if taken => return plan_err!("the table {name} already exists"),
        _ => {}
    }

    let mut rows = None;
    match origin {
        ColumnsFrom::Query(query) => {
            rows = Some(plan_rows(engine, *query, hints, &mut definition).await?)
        }
        ColumnsFrom::Like { table, with_options } => {
            hints.check_all_taken()?;
            inherit(&mut definition, engine.table(&table).await?.schema(), with_options);
        }
        ColumnsFrom::Declared => hints.check_all_taken()?,
    }
    let schema = new_table(with_exact_keys(definition))?;
    let catalog = catalog.stored();
    if taken {
        replace(catalog, &name, schema.clone(), rows).await?;
    } else {
        match create_and_fill(catalog, &name, schema.clone(), rows).await? {
            Some(table) => table.keep(),
            None if if_exists == IfExists::Keep => return Ok(()),
            None => return plan_err!("the table {name} already exists"),
        }
    }
    show_to_iceberg(engine, catalog, &name, &schema).await;
    Ok(())
}

/// For a table that is new under this name.
pub async fn show_to_iceberg(
    engine: &Engine,
    catalog: &Catalog,
    name: &TableName,
    schema: &TableSchema,
) {
    if !asks_for_iceberg(&schema.options) {
        return;
    }
    match catalog.table(name).await {
        Ok(Some(table)) => iceberg::refresh_or_warn(&table, &engine.context.task_ctx()).await,
        gone => iceberg::warn(name, gone.map(|_| ())),
    }
}

pub async fn drop(engine: &Engine, names: Vec<Name>, if_exists: bool) -> Result<()> {
    for written in names {
        let (place, table) = engine.place_of(&written)?;
        let catalog = place.paimon()?;
        let name = place.table_name(table).await?;
        if let (_, Some(branch), None) = split_table_name(&name.table) {
            return plan_err!("{name} is a branch: call sys.delete_branch for '{branch}'");
        }
        if catalog.temporary(&name).is_some_and(|table| table.table_type() == TableType::View) {
            return plan_err!("{name} is a view: use DROP VIEW");
        }
        let dropped =
            catalog.drop_temporary(&name).is_some() || catalog.stored().drop_table(&name).await?;
        if !dropped && catalog.stored().view(&name).await?.is_some() {
            return plan_err!("{name} is a view: use DROP VIEW");
        }
        if !dropped && !if_exists {
            return Err(engine.no_table(&written));
        }
    }
    Ok(())
}

/// The options that a copy of a table takes over: all but those of its path, sync and branches.
pub fn portable_options(schema: &TableSchema) -> WithOptions {
    let mut options = schema.options.clone();
    let own = ["path", "sync.source", "sync.since-snapshot"];
    let branches = ["branch", "scan.fallback-branch", "scan.primary-branch"];
    options.retain(|key, _| !own.iter().chain(&branches).any(|local| local == key));
    options
}

/// Plans the query, and takes the table's columns from it unless they are declared.
async fn plan_rows(
    engine: &Engine,
    query: Query,
    hints: Hints,
    definition: &mut NewTable,
) -> Result<(BoundSession, LogicalPlan)> {
    let (bound, query) = bind_query(engine, query, hints, !definition.fields.is_empty()).await?;
    if !definition.fields.is_empty() {
        let rows =
            feed::plan_rows(&bound.state, query, &definition.fields.iter().collect_vec()).await?;
        return Ok((bound, rows));
    }
    let rows = feed::plan_query(&bound.state, query).await?;
    for column in rows.schema().fields() {
        let data_type = DataType::from_arrow(column.data_type(), true);
        let data_type =
            data_type.map_err(|error| error.context(format!("the column {}", column.name())))?;
        definition.fields.push(DataField::new(0, column.name(), data_type));
    }
    Ok((bound, rows))
}

/// Copies the definition of the table after LIKE. The statement's own keys, comment and options
/// win, and its own columns come last.
fn inherit(definition: &mut NewTable, model: &TableSchema, with_options: bool) {
    definition.fields.splice(0..0, model.fields.iter().cloned());
    if definition.primary_keys.is_empty() {
        definition.primary_keys = model.primary_keys.clone();
    }
    if definition.partition_keys.is_empty() {
        definition.partition_keys = model.partition_keys.clone();
    }
    definition.comment = definition.comment.take().or_else(|| model.comment.clone());
    if with_options {
        let own = std::mem::replace(&mut definition.options, portable_options(model));
        // The model may be in a format that we read but do not write.
        definition.options.retain(|key, value| key != "file.format" || value == "parquet");
        // The new table may have a key that needs other buckets.
        remove_default_buckets(&mut definition.options);
        definition.options.extend(own);
    }
}

fn with_exact_keys(mut definition: NewTable) -> NewTable {
    for key in definition.primary_keys.iter_mut().chain(&mut definition.partition_keys) {
        let names = definition.fields.iter().map(|field| field.name.as_str());
        if let Some(name) = pick(&Ident::new(&*key), names) {
            *key = name.to_owned();
        }
    }
    definition
}

/// Returns `None` if another writer created the table first.
async fn create_and_fill(
    catalog: &Catalog,
    name: &TableName,
    schema: TableSchema,
    rows: Option<(BoundSession, LogicalPlan)>,
) -> Result<Option<UnfinishedTable>> {
    let table = match catalog.create_table(name, schema).await {
        Ok(table) => table,
        Err(DataFusionError::Plan(_)) if catalog.table(name).await?.is_some() => return Ok(None),
        Err(error) => return Err(error),
    };
    let unfinished = UnfinishedTable(Some((catalog.clone(), table.clone())));
    if let Some((mut bound, rows)) = rows {
        query::keep_row_order(&mut bound, &table);
        let filled = async {
            query::finish(&bound, &insert::plan_write(&table, rows, InsertMode::Append).await?)
                .await
        };
        if let Some(error) = filled.await.err() {
            unfinished.discard().await;
            return Err(error);
        }
    }
    Ok(Some(unfinished))
}

/// The new table is complete before the old one goes, since its query may read the old one.
async fn replace(
    catalog: &Catalog,
    name: &TableName,
    schema: TableSchema,
    rows: Option<(BoundSession, LogicalPlan)>,
) -> Result<()> {
    let aside = |role| TableName {
        table: format!("{}_{role}_{}", name.table, uuid::Uuid::new_v4().simple()),
        ..name.clone()
    };
    let (new, old) = (aside("new"), aside("old"));
    let Some(unfinished) = create_and_fill(catalog, &new, schema, rows).await? else {
        return plan_err!("the table {new} already exists");
    };
    // On a task of its own, so that a cancelled statement does not stop between the two renames.
    let (catalog, name) = (catalog.clone(), name.clone());
    let swap = tokio::spawn(async move {
        if let Err(error) = catalog.rename_table(&name, &old).await {
            unfinished.discard().await;
            return Err(
                error.context("OR REPLACE renames tables: where that is refused, DROP TABLE first")
            );
        }
        unfinished.keep();
        if let Err(error) = catalog.rename_table(&new, &name).await {
            let restored = catalog.rename_table(&old, &name).await;
            restored.map_err(|it| {
                it.context(format!("the old table is now {old}, and the new {new}"))
            })?;
            return catalog.drop_table(&new).await.and(Err(error));
        }
        catalog.drop_table(&old).await.map(|_| ())
    });
    swap.await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
}

/// A new table that is dropped again unless it is kept, even if its statement is cancelled.
struct UnfinishedTable(Option<(Catalog, Table)>);

impl UnfinishedTable {
    fn keep(mut self) {
        self.0 = None;
    }

    async fn discard(mut self) {
        let Some((catalog, table)) = self.0.take() else { return };
        // A write still under way would make the table's folder again.
        _ = tokio::time::timeout(LONGEST_LAST_WRITE, table.writes_ended()).await;
        if let Err(error) = catalog.drop_table(table.name()).await {
            log::warn!("the unfinished table {} is left behind: {error}", table.name());
        }
    }
}

impl Drop for UnfinishedTable {
    fn drop(&mut self) {
        if let (Some(table), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(async move { Self(Some(table)).discard().await });
        }
    }
}
