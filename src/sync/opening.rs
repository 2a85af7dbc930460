//! Decides how a target is created, adopted or resumed, before anything is written.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::{Result, plan_err};

use super::checkpoint::{Checkpoint, PROPERTY, RESET_ADVICE};
use super::plan::{SINCE_OPTION, SOURCE_OPTION, SyncPlan, TargetPlan};
use super::run::SyncRun;
use super::shape::{SchemaDraft, new_schema};
use super::targets::Target;
use crate::format::options::{TableConfig, respelt, respelt_key, respelt_value};
use crate::format::schema::TableSchema;
use crate::format::schema_change::{self, SchemaChange};
use crate::source::{SourceIdentity, SourceSchema};
use crate::table::{Table, look_back};

/// A target that has been examined, but not yet created or altered.
pub struct Opening {
    pub plan: Arc<TargetPlan>,
    /// The schema that the target will have once it is installed.
    schema: TableSchema,
    /// The existing table and the changes that it needs. `None` if it is to be created.
    existing: Option<(Table, Vec<SchemaChange>)>,
    /// The checkpoint's text as the table has stored it.
    pub stored: Option<String>,
    /// The stored checkpoint, or an empty one if there is none or the target is being reset.
    pub checkpoint: Checkpoint,
    /// Whether the run was asked to reset this target, and has not yet committed to it.
    pub resets: bool,
}

impl Opening {
    /// `table` is the target, if it exists. `sources` are its source tables as they are now, where
    /// that is known.
    pub async fn new(
        plan: Arc<TargetPlan>,
        table: Option<Table>,
        sources: &[Arc<SourceSchema>],
        identity: &SourceIdentity,
        run: &SyncRun,
    ) -> Result<Self> {
        let source = plan.source_of(&plan.name);
        let fresh = Checkpoint::new(&plan, identity);
        let mut options = plan.options_for(match &table {
            Some(table) => table.schema().is_keyed(),
            None => sources.iter().any(|source| !source.key().is_empty()),
        });
        options.insert(SOURCE_OPTION.to_owned(), source.clone());
        let Some(table) = table else {
            options.insert(SINCE_OPTION.to_owned(), "0".to_owned());
            let cannot = format!("cannot create {}", plan.name_of(&plan.name));
            let schema =
                new_schema(&plan, sources, options).map_err(|error| error.context(cannot))?;
            let (existing, stored, checkpoint) = (None, None, fresh);
            return Ok(Self { plan, schema, existing, stored, checkpoint, resets: false });
        };
        let latest = table.latest_snapshot().await?;
        let stored = match &latest {
            Some(latest) => look_back::property_at(&table, latest, PROPERTY).await?,
            None => None,
        };
        let resets = plan.hints.resets(&plan.name) && run.report.tally_of(&plan.name).commits == 0;
        let checkpoint = match &stored {
            _ if resets => fresh,
            Some(stored) => Checkpoint::parse(stored, table.name())?,
            None => check_never_synced(&table, &source).await.map(|()| fresh)?,
        };
        let latest = latest.map(|snapshot| snapshot.id);
        if table.config().sync.since_snapshot.is_none() {
            options.insert(SINCE_OPTION.to_owned(), latest.unwrap_or(0).to_string());
        }
        let changes = option_changes(&plan, &table, options)?;
        let schema = schema_change::apply(table.schema(), &changes, latest.is_some())?;
        TableConfig::parse(&schema)?.check_writable()?;
        plan.screen.check_absent_from(&schema, table.name())?;
        Ok(Self { plan, schema, existing: Some((table, changes)), stored, checkpoint, resets })
    }

    pub fn table(&self) -> Option<&Table> {
        self.existing.as_ref().map(|(table, _)| table)
    }

    /// The stored checkpoint if it can be read, even where a reset is to forget it.
    pub fn stored_checkpoint(&self) -> Option<Checkpoint> {
        Checkpoint::parse(self.stored.as_ref()?, &self.plan.name_of(&self.plan.name)).ok()
    }

    /// Refuses a checkpoint that was stored by a sync from another source.
    pub fn check_source(&self, identity: &SourceIdentity) -> Result<()> {
        let fresh = Checkpoint::new(&self.plan, identity);
        fresh.check_same_source(&self.checkpoint, &self.plan.name_of(&self.plan.name))
    }

    /// Refuses a target that the statement's keys, or these source tables, do not fit.
    pub fn check_fit(&self, sources: &[Arc<SourceSchema>]) -> Result<()> {
        let config = TableConfig::parse(&self.schema)?;
        let mut draft = SchemaDraft::new(&self.plan, self.schema.clone(), config.sync.clone());
        draft.check_declared()?;
        if sources.is_empty() { Ok(()) } else { draft.join(sources, &config) }
    }

    /// A new `ADD COLUMN` takes effect at once, unless it reads a column that is still to come.
    pub fn add_computed(&mut self) -> Result<()> {
        let Some((table, changes)) = &mut self.existing else { return Ok(()) };
        let (name, settings) = (table.name(), TableConfig::parse(&self.schema)?.sync);
        let mut draft = SchemaDraft::new(&self.plan, self.schema.clone(), settings);
        if let Err(error) = draft.join_computed() {
            log::warn!(
                "{}. It is tried again at the next change to {name}",
                error.strip_backtrace()
            );
            return Ok(());
        }
        for change in &draft.changes {
            if let SchemaChange::AddColumn { field, .. } = change {
                log::warn!(
                    "the rows that {name} has already read NULL in its new column {}",
                    field.name
                );
            }
        }
        changes.extend(draft.changes);
        Ok(())
    }

    pub async fn install(self, run: &SyncRun) -> Result<Target> {
        let plan = self.plan;
        let table = match self.existing {
            None => {
                plan.catalog.create_database(&plan.database).await?;
                plan.catalog.create_table(&plan.name_of(&plan.name), self.schema).await?
            }
            Some((table, changes)) if changes.is_empty() => table,
            Some((table, changes)) => table.alter(&changes).await?,
        };
        Ok(Target::new(plan, table, self.stored, self.checkpoint).in_run(run))
    }
}

fn option_changes(
    plan: &SyncPlan,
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
            // For a table that grows, the statement names the count that it began with.
            let counts = value.parse::<u32>().ok().zip(current.parse::<u32>().ok());
            let has_outgrown = counts.is_some_and(|(named, count)| (1..count).contains(&named));
            if has_outgrown && table.config().bucket_growth_size.is_some() {
                continue;
            }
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

/// Accepts a table without a position as never synced, unless it names another source, or a
/// snapshot that could have held the position has expired.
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
