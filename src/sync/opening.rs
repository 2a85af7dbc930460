//! Decides how a target is created, adopted or resumed, before anything is written.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::{Result, plan_err};

use super::checkpoint::{Checkpoint, PROPERTY, RESET_ADVICE};
use super::plan::{Plan, SINCE_OPTION, SOURCE_OPTION};
use super::shape::{Draft, new_schema};
use super::target::{Tally, Target};
use crate::format::options::{TableConfig, respelt, respelt_key, respelt_value};
use crate::format::schema::TableSchema;
use crate::format::schema_change::{self, SchemaChange};
use crate::source::SourceSchema;
use crate::table::{Table, TableName};
use crate::write::Compactor;

pub struct Opening {
    name: String,
    action: Action,
    stored: Option<String>,
    pub checkpoint: Checkpoint,
    /// Whether the run was asked to forget this target's position, and has not yet.
    resets: bool,
    tally: Tally,
}

enum Action {
    Create(TableSchema),
    Alter(Table, Vec<SchemaChange>),
}

impl Opening {
    /// `sources` are the target's source tables as they are now, where that is known.
    pub async fn new(
        plan: &Plan,
        name: &str,
        sources: &[Arc<SourceSchema>],
        identity: &BTreeMap<String, String>,
        tally: Tally,
    ) -> Result<Self> {
        let fresh =
            Checkpoint::new(plan.source_of(name), identity.clone(), plan.selector.to_string());
        let mut options = plan.options.clone();
        options.insert(SOURCE_OPTION.to_owned(), plan.source_of(name));
        let Some(table) = plan.find_target(name).await? else {
            options.insert(SINCE_OPTION.to_owned(), "0".to_owned());
            let schema = new_schema(plan, name, sources, options);
            let cannot = format!("cannot create {}", plan.name_of(name));
            let action = Action::Create(schema.map_err(|error| error.context(cannot))?);
            return Ok(Self {
                name: name.to_owned(),
                action,
                stored: None,
                checkpoint: fresh,
                resets: false,
                tally,
            });
        };
        let (stored, resets) =
            (table.latest_property(PROPERTY).await?, plan.reset && !tally.has_committed);
        let checkpoint = match &stored {
            _ if resets => check_reset(plan, &table).map(|()| fresh)?,
            Some(stored) => fresh.resume(stored, table.name())?,
            None => check_never_synced(&table, &plan.source_of(name)).await.map(|()| fresh)?,
        };
        let latest = table.latest_snapshot().await?.map(|snapshot| snapshot.id);
        if table.config().sync.since_snapshot.is_none() {
            options.insert(SINCE_OPTION.to_owned(), latest.unwrap_or(0).to_string());
        }
        let mut changes = option_changes(plan, &table, options)?;
        let schema = schema_change::apply(table.schema(), &changes, latest.is_some())?;
        let config = TableConfig::parse(&schema)?;
        config.check_writable()?;
        // A table that is already followed evolves as its log does, not ahead of it.
        let (followed, new): (Vec<_>, Vec<_>) = sources
            .iter()
            .partition(|source| checkpoint.tables.iter().any(|table| table.name == source.name));
        let mut draft = Draft::new(plan, name, schema, config.sync.clone());
        draft.check_declared()?;
        if new.is_empty() {
            changes.extend(computed_changes(&mut draft, table.name()));
        } else {
            draft.join(new, &config)?;
        }
        followed.into_iter().try_for_each(|source| draft.check_old_rows(source, &config))?;
        Ok(Self {
            name: name.to_owned(),
            action: Action::Alter(table, changes),
            stored,
            checkpoint,
            resets,
            tally,
        })
    }

    pub async fn install(self, plan: &Plan, compactor: Option<Compactor>) -> Result<Target> {
        let table = match self.action {
            Action::Create(schema) => {
                plan.catalog.create_database(&plan.database).await?;
                plan.catalog.create_table(&plan.name_of(&self.name), schema).await?
            }
            Action::Alter(table, changes) if changes.is_empty() => table,
            Action::Alter(table, changes) => table.alter(&changes).await?,
        };
        Ok(Target::new(table, self.stored, self.checkpoint, self.resets, self.tally, compactor))
    }
}

/// A new `ADD COLUMN` takes effect at once, unless it reads a column that is still to come.
fn computed_changes(draft: &mut Draft, table: &TableName) -> Vec<SchemaChange> {
    if let Err(error) = draft.join_computed() {
        log::warn!("{}. It is tried again at the next change to {table}", error.strip_backtrace());
        return Vec::new();
    }
    for change in &draft.changes {
        if let SchemaChange::AddColumn { field, .. } = change {
            log::warn!(
                "the rows that {table} has already read NULL in its new column {}",
                field.name
            );
        }
    }
    std::mem::take(&mut draft.changes)
}

fn option_changes(
    plan: &Plan,
    table: &Table,
    options: BTreeMap<String, String>,
) -> Result<Vec<SchemaChange>> {
    let schema = table.schema();
    let stored = respelt(&schema.options);
    let differing = options.into_iter().filter(|(key, value)| {
        stored.get(&respelt_key(key)) != respelt_value(&stored, key, value).as_ref()
    });
    let mut changes = Vec::new();
    for (key, value) in differing {
        if key == "bucket" {
            let current = schema.options.get(&key).map_or("-1", String::as_str);
            return plan_err!(
                "{} has 'bucket' = '{current}', which a sync cannot change to '{value}'",
                table.name()
            );
        }
        changes.push(SchemaChange::SetOption { key, value });
    }
    if !plan.is_whole_database && plan.comment.is_some() && plan.comment != schema.comment {
        changes.push(SchemaChange::SetTableComment(plan.comment.clone()));
    }
    Ok(changes)
}

/// Messages are read again over the rows that are there, which only an upsert survives.
fn check_reset(plan: &Plan, table: &Table) -> Result<()> {
    if plan.reads_messages()
        && (!table.schema().is_keyed() || !table.config().aggregates.is_empty())
    {
        return plan_err!(
            "'sync.reset' would apply every message to {} again, and it appends or aggregates: drop the table instead",
            table.name()
        );
    }
    Ok(())
}

/// With no position, nothing was synced yet, unless the snapshot that held it has expired.
async fn check_never_synced(table: &Table, source: &str) -> Result<()> {
    let (name, settings) = (table.name(), &table.config().sync);
    if let Some(other) = settings.source.as_ref().filter(|stored| *stored != source) {
        return plan_err!("{name} is synced from {other}, not from {source}. {RESET_ADVICE}");
    }
    let Some(since) = settings.since_snapshot else { return Ok(()) };
    match table.snapshots().await?.iter().map(|snapshot| snapshot.id).min() {
        Some(earliest) if earliest > since.saturating_add(1) => {
            plan_err!(
                "{name} has lost its sync position: the snapshots that may have held it have expired. {RESET_ADVICE}"
            )
        }
        _ => Ok(()),
    }
}
