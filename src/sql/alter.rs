//! Runs ALTER TABLE.

use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::ast::Ident;

use super::names::pick;
use super::statement::{AlterStep, Alteration, Condition, IfExists, Name, TagChange};
use super::tables;
use super::{Engine, partitions};
use crate::format::options::{BRANCH_OPTION, asks_for_iceberg};
use crate::format::paths::{MAIN_BRANCH, split_table_name};
use crate::format::schema::TableSchema;
use crate::format::schema_change::SchemaChange;
use crate::format::types::{DataField, TypeKind};
use crate::table::{Table, TableName, cleanup, tags};
use crate::write;

pub async fn run(
    engine: &Engine,
    name: Name,
    if_exists: bool,
    alteration: Alteration,
) -> Result<()> {
    let table = match engine.find_table(&name).await? {
        Some(table) => table,
        None if if_exists => return Ok(()),
        None => return Err(engine.no_table(&name)),
    };
    let names_branch = name.last().is_some_and(|own| split_table_name(&own.value).1.is_some());
    match alteration {
        Alteration::Rename(_) if names_branch => {
            plan_err!("{} is a branch, which cannot be renamed", table.name())
        }
        Alteration::Rename(new_name) => rename(engine, &name, &table, new_name).await,
        Alteration::DropPartitions { partitions, if_exists } => {
            partitions::drop(engine, &table, partitions, if_exists).await
        }
        // The branch option makes a table's plain name read a branch, and is stored on main.
        Alteration::Schema(steps) if steps.iter().any(changes_branch_option) => {
            if names_branch && table.branch().is_some() || steps.len() > 1 {
                return plan_err!(
                    "change the option '{BRANCH_OPTION}' by itself, and on {}",
                    table.main_name()
                );
            }
            change_schema(engine, &table.on_branch(MAIN_BRANCH).await?, steps).await
        }
        Alteration::Schema(steps) => change_schema(engine, &table, steps).await,
        Alteration::Tag { name, change } => change_tag(&table, &name, change).await,
    }
}

async fn change_tag(table: &Table, name: &str, change: TagChange) -> Result<()> {
    let exists = table.has_tag(name).await?;
    match change {
        TagChange::Put { if_exists, snapshot_id, lifetime } => match (if_exists, exists) {
            (Some(IfExists::Keep), true) => Ok(()),
            (None, _) | (Some(IfExists::Replace), true) => {
                cleanup::replace_tag(table, name, snapshot_id, lifetime).await.map(drop)
            }
            _ => tags::create_tag(table, name, snapshot_id, lifetime).await.map(drop),
        },
        TagChange::Rename(new_name) => cleanup::rename_tag(table, name, &new_name).await,
        TagChange::Delete { if_exists: true } if !exists => Ok(()),
        TagChange::Delete { .. } => cleanup::delete_tag(table, name).await,
    }
}

/// If the new name has no database, the table stays in its present one.
async fn rename(engine: &Engine, name: &Name, table: &Table, mut new_name: Name) -> Result<()> {
    let (place, own_name) = engine.place_of(name)?;
    let catalog = place.paimon()?;
    if catalog.temporary(&place.table_name(own_name).await?).is_some() {
        return plan_err!(
            "an external table cannot be renamed: create it again under the new name"
        );
    }
    let missing = name.len().saturating_sub(new_name.len());
    new_name.splice(0..0, name[..missing].iter().cloned());
    let (new_place, new_table) = engine.place_of(&new_name)?;
    if new_place.catalog_name != place.catalog_name {
        return plan_err!(
            "{} cannot move to another catalog: copy it with CREATE TABLE … AS SELECT",
            table.name()
        );
    }
    let new_name = TableName {
        database: new_place.existing_database().await?,
        table: new_table.value.clone(),
    };
    if catalog.temporary(&new_name).is_some() {
        return plan_err!("{new_name} already exists, as a view or temporary table");
    }
    catalog.stored().rename_table(&table.main_name(), &new_name).await?;
    tables::show_to_iceberg(engine, catalog.stored(), &new_name, table.schema()).await;
    Ok(())
}

async fn change_schema(engine: &Engine, table: &Table, steps: Vec<AlterStep>) -> Result<()> {
    let due = steps.into_iter().filter(|step| holds(&step.condition, table.schema()));
    let changes: Vec<_> = due.map(|step| step.change).collect();
    if !changes.is_empty() {
        let table = &table.with_retry_budget(None);
        Box::pin(write::fold_first_versions(table, &changes, engine.context.task_ctx())).await?;
        write::alter_without_nulls(table, &changes, &engine.context.state()).await?;
        if asks_for_iceberg(&table.schema().options) || changes.iter().any(is_about_iceberg) {
            write::iceberg::after_alter(table, &engine.context.task_ctx()).await;
        }
    }
    Ok(())
}

fn is_about_iceberg(change: &SchemaChange) -> bool {
    matches!(change, SchemaChange::SetOption { key, .. } if key.starts_with("metadata.iceberg."))
}

fn changes_branch_option(step: &AlterStep) -> bool {
    matches!(&step.change, SchemaChange::SetOption { key, .. } | SchemaChange::ResetOption { key }
        if key == BRANCH_OPTION)
}

fn holds(condition: &Condition, schema: &TableSchema) -> bool {
    match condition {
        Condition::Always => true,
        Condition::Exists(path) => find(&schema.fields, path).is_some(),
        Condition::Missing(path) => find(&schema.fields, path).is_none(),
        Condition::NotKey(path) => {
            path.len() > 1
                || !find(&schema.fields, path)
                    .is_some_and(|field| schema.primary_keys.contains(&field.name))
        }
    }
}

fn find<'a>(fields: &'a [DataField], path: &[String]) -> Option<&'a DataField> {
    let (name, mut rest) = path.split_first()?;
    let name = pick(&Ident::new(name), fields.iter().map(|field| field.name.as_str()))?;
    let field = fields.iter().find(|field| field.name == name)?;
    let mut kind = &field.data_type.kind;
    loop {
        match (kind, rest) {
            (_, []) => return Some(field),
            (TypeKind::Row(fields), _) => return find(fields, rest),
            (TypeKind::Array(inner) | TypeKind::Map(_, inner), [_, deeper @ ..]) => {
                (kind, rest) = (&inner.kind, deeper)
            }
            _ => return None,
        }
    }
}
