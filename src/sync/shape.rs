//! The columns and keys that a statement gives its target, for a given source table.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::{Result, internal_err, plan_err};
use itertools::Itertools;

use super::computed::Computed;
use super::evolve::{evolve, normalized, release, to_field};
use super::origin::{Origin, with_shard_columns};
use super::plan::{SyncPlan, TargetPlan};
use crate::format::options::{MergeEngine, SyncOptions, TableConfig, add_default_buckets};
use crate::format::schema::TableSchema;
use crate::format::schema_change::{self, ColumnPosition, NewTable, SchemaChange};
use crate::format::types::TypeKind;
use crate::source::catalog::MetadataColumn;
use crate::source::{SourceColumn, SourceSchema};
use crate::table::Table;

/// A target's schema as it will be, and the changes that lead there.
pub struct SchemaDraft<'a> {
    plan: &'a TargetPlan,
    table: String,
    settings: SyncOptions,
    pub schema: TableSchema,
    pub changes: Vec<SchemaChange>,
}

/// The schema of a new target for one source table, or for the shards of one.
pub fn new_schema(
    plan: &TargetPlan,
    sources: &[Arc<SourceSchema>],
    mut options: BTreeMap<String, String>,
) -> Result<TableSchema> {
    let Some(first) = sources.first() else { return internal_err!("{} has no source", plan.name) };
    let settings = SyncOptions::parse(&options)?;
    // The keys are set later, so that shards may widen any column.
    let fields = supplied(plan, first, &settings)?.iter().map(to_field).collect();
    let keyless = schema_change::new_table(NewTable { fields, ..NewTable::default() })?;
    let mut draft = SchemaDraft::new(plan, keyless, settings);
    sources.iter().try_for_each(|source| draft.join_columns(source))?;
    draft.join_computed()?;
    let partition_keys = plan.table.partition_keys.clone();
    let primary_keys = wanted_key(plan, first.key(), &partition_keys);
    if !primary_keys.is_empty() {
        // A sync never chooses dynamic buckets.
        add_default_buckets(&mut options);
    }
    let comment =
        plan.comment.clone().filter(|_| !plan.is_whole_database).or_else(|| first.comment.clone());
    let schema = schema_change::new_table(NewTable {
        fields: draft.schema.fields,
        primary_keys,
        partition_keys,
        options,
        comment,
    })?;
    let config = TableConfig::parse(&schema)?;
    config.check_writable()?;
    if config.row_tracking {
        return plan_err!(
            "a sync would not keep the ids of 'row-tracking.enabled': give it a target without that option"
        );
    }
    let draft = SchemaDraft::new(plan, schema, draft.settings);
    sources.iter().try_for_each(|source| {
        draft.check_key(source).and_then(|()| draft.check_old_rows(source, &config))
    })?;
    Ok(draft.schema)
}

impl<'a> SchemaDraft<'a> {
    pub fn new(plan: &'a TargetPlan, schema: TableSchema, settings: SyncOptions) -> Self {
        let table = plan.name_of(&plan.name).to_string();
        Self { plan, table, settings, schema, changes: Vec::new() }
    }

    /// A draft that starts from the table as it is.
    pub fn of_table(plan: &'a TargetPlan, table: &Table) -> Self {
        Self::new(plan, TableSchema::clone(table.schema()), table.config().sync.clone())
    }

    /// Makes room for the rows of each source schema.
    pub fn join<'s>(
        &mut self,
        sources: impl IntoIterator<Item = &'s Arc<SourceSchema>>,
        config: &TableConfig,
    ) -> Result<()> {
        let sources = sources.into_iter().unique_by(|source| Arc::as_ptr(source)).collect_vec();
        sources.iter().try_for_each(|source| self.check_key(source))?;
        self.join_all_columns(sources.iter().copied())?;
        sources.iter().try_for_each(|source| self.check_old_rows(source, config))
    }

    /// Like [`Self::join`], but does not check the sources' keys and old rows.
    pub fn join_all_columns<'s>(
        &mut self,
        sources: impl IntoIterator<Item = &'s Arc<SourceSchema>>,
    ) -> Result<()> {
        for source in sources.into_iter().unique_by(|source| Arc::as_ptr(source)) {
            self.join_columns(source)?;
        }
        self.join_computed()
    }

    /// Refuses a source whose old rows lack a column that the target needs to retract them.
    pub fn check_old_rows(&self, source: &SourceSchema, config: &TableConfig) -> Result<()> {
        if self.plan.marks_deletes && config.merge_engine != MergeEngine::Deduplicate {
            return plan_err!(
                "'sync.deletes' = 'mark' needs the merge engine deduplicate, unlike that of {}",
                self.table
            );
        }
        // The old row is not needed if the stored row can be found by the source's key.
        let is_recalled = source.is_inferred && !self.plan.marks_deletes && {
            let has_key =
                source.primary_key.iter().all(|name| self.schema.primary_keys.contains(name));
            !source.primary_key.is_empty()
                && (has_key || config.merge_engine == MergeEngine::Deduplicate)
        };
        let Some(sent) =
            source.old_columns.as_ref().filter(|_| self.schema.is_keyed() && !is_recalled)
        else {
            return Ok(());
        };
        let sequence = names_of(&self.schema, &config.sequence_fields);
        let needed = self.schema.primary_keys.iter().chain(&sequence).collect_vec();
        let computed = Computed::plan(self.plan, &self.schema)?;
        let inputs = computed
            .iter()
            .filter(|computed| needed.contains(&&computed.column.name))
            .flat_map(|computed| &computed.inputs);
        let is_left_out = |name: &&String| {
            !sent.contains(name) && source.columns.iter().any(|column| column.name == **name)
        };
        let need = match needed.iter().copied().chain(inputs).find(is_left_out) {
            Some(column) => format!("the old value of {column}"),
            None if config.merge_engine != MergeEngine::Deduplicate => {
                "whole old rows for its merge engine".to_owned()
            }
            None => return Ok(()),
        };
        let cure = match source.is_inferred {
            true => "give the target the source's key",
            false => "give that table, and any partitions of it, REPLICA IDENTITY FULL",
        };
        plan_err!(
            "{} needs {need}, which the log of {} leaves out: {cure}",
            self.table,
            source.name
        )
    }

    /// Refuses a statement whose keys are not those of the table.
    pub fn check_declared(&self) -> Result<()> {
        let (table, schema, declared) = (&self.table, &self.schema, &self.plan.table);
        if !declared.partition_keys.is_empty()
            && !same_names(&declared.partition_keys, &schema.partition_keys)
        {
            let (has, wants) =
                (schema.partition_keys.join(", "), declared.partition_keys.join(", "));
            return plan_err!("{table} is partitioned by ({has}), not by ({wants})");
        }
        let wanted = wanted_key(self.plan, &[], &schema.partition_keys);
        if !wanted.is_empty() && !same_names(&wanted, &schema.primary_keys) {
            let (has, wants) = (show_key(&schema.primary_keys), show_key(&wanted));
            return plan_err!("{table} has {has}, but the statement declares {wants}");
        }
        Ok(())
    }

    /// The key that the statement gives the target if the source's key is `source_key`.
    pub fn key_for(&self, source_key: &[String]) -> Vec<String> {
        let (key, mut partition_keys) =
            (&self.schema.primary_keys, self.schema.partition_keys.clone());
        partition_keys.retain(|name| key.is_empty() || key.contains(name));
        wanted_key(self.plan, source_key, &partition_keys)
    }

    pub fn check_key(&self, source: &SourceSchema) -> Result<()> {
        let (table, key) = (&self.table, &self.schema.primary_keys);
        // The target may have the source's primary key or any unique one. If the source has no
        // primary key, the target may have none.
        let mut keys = [&source.primary_key].into_iter().chain(&source.unique_keys);
        let wanted = self.key_for(source.key());
        // Many messages name no key, and then the target's key is accepted.
        if keys.any(|own| same_names(&self.key_for(own), key))
            || wanted.is_empty() && !source.is_described
        {
            return Ok(());
        }
        let or_declare = if key.is_empty() { "" } else { ", or declare this one's PRIMARY KEY" };
        plan_err!(
            "{table} has {}, but {} gives it {}. A key cannot change: sync into a new table{or_declare}",
            show_key(key),
            source.name,
            show_key(&wanted)
        )
    }

    fn join_columns(&mut self, source: &SourceSchema) -> Result<()> {
        let columns = supplied(self.plan, source, &self.settings)?;
        let names = columns.iter().map(|column| &column.name).chain(self.plan.computed_names());
        let names: std::collections::HashSet<&str> = names.map(String::as_str).collect();
        let mut changes = release(&self.table, &self.schema, |name| names.contains(name))?;
        changes.extend(evolve(&self.table, &self.schema, &columns, &self.settings.type_mapping)?);
        self.apply(changes)
    }

    pub fn join_computed(&mut self) -> Result<()> {
        for (computed, declared) in
            Computed::plan(self.plan, &self.schema)?.into_iter().zip(&self.plan.computed)
        {
            let column = adjusted(computed.column, &self.settings);
            self.join_column_at(column, declared.position.clone())?;
        }
        Ok(())
    }

    /// Makes room for one column. If the column is new, it is added at `place`.
    pub fn join_column_at(
        &mut self,
        column: SourceColumn,
        place: Option<ColumnPosition>,
    ) -> Result<()> {
        let mut changes =
            evolve(&self.table, &self.schema, &[column], &self.settings.type_mapping)?;
        if let [SchemaChange::AddColumn { position, .. }] = &mut changes[..] {
            *position = place;
        }
        self.apply(changes)
    }

    pub fn apply(&mut self, changes: Vec<SchemaChange>) -> Result<()> {
        if !changes.is_empty() {
            let changed = schema_change::apply(&self.schema, &changes, true);
            self.schema =
                changed.map_err(|error| error.context(format!("cannot evolve {}", self.table)))?;
            self.changes.extend(changes);
        }
        Ok(())
    }
}

/// The columns that a source table supplies: its shard's names, its own columns, then metadata.
pub fn supplied(
    plan: &TargetPlan,
    source: &SourceSchema,
    settings: &SyncOptions,
) -> Result<Vec<SourceColumn>> {
    let (shard, metadata): (Vec<_>, Vec<_>) =
        Origin::all(plan, source).into_iter().partition(Origin::names_shard);
    let columns = shard
        .iter()
        .map(Origin::column)
        .chain(source.columns.iter().cloned())
        .chain(metadata.iter().map(Origin::column));
    let columns = columns.map(|column| adjusted(column, settings)).collect_vec();
    let twice =
        columns.iter().map(|column| &column.name).chain(plan.computed_names()).duplicates().next();
    match twice {
        Some(name) => {
            plan_err!("the statement adds a column {name}, and {} has one already", source.name)
        }
        None => Ok(columns),
    }
}

/// The indices of the columns in which a target's row must equal that of this source table.
pub fn compared_columns(
    plan: &TargetPlan,
    target: &TableSchema,
    source: &SourceSchema,
) -> Result<Vec<usize>> {
    let times = time_columns(plan, target)?;
    let origins = Origin::all(plan, source);
    let is_supplied = |name: &String| {
        source.is_inferred
            || source.position_of(name).is_some()
            || origins.iter().any(|origin| origin.name() == name)
            || plan.computes(name)
    };
    let names = target.fields.iter().map(|field| &field.name);
    Ok(names.positions(|name| is_supplied(name) && !times.contains(name)).collect())
}

/// `op_ts` and what is computed from it. They tell when a row was read, and not what it holds.
pub fn time_columns(plan: &TargetPlan, target: &TableSchema) -> Result<Vec<String>> {
    let time = MetadataColumn::OperationTime.name().to_owned();
    if !plan.source.metadata().contains(&MetadataColumn::OperationTime) {
        return Ok(Vec::new());
    }
    let derived = Computed::plan(plan, target)?
        .into_iter()
        .filter(|computed| computed.inputs.contains(&time));
    Ok(derived.map(|computed| computed.column.name).chain([time.clone()]).collect())
}

fn adjusted(mut column: SourceColumn, settings: &SyncOptions) -> SourceColumn {
    column.data_type.nullable |= settings.type_mapping.to_nullable;
    if settings.type_mapping.json_to_variant && !settings.type_mapping.to_string && column.is_json {
        column.data_type.kind = TypeKind::Variant;
    } else if settings.normalize_types {
        column.data_type.kind = normalized(column.data_type.kind);
    }
    column
}

fn wanted_key(plan: &SyncPlan, source_key: &[String], partition_keys: &[String]) -> Vec<String> {
    let declared = &plan.table.primary_key;
    let own = if declared.is_empty() { source_key } else { declared };
    if own.is_empty() {
        return Vec::new();
    }
    let mut key = with_shard_columns(plan, own).into_iter().unique().collect_vec();
    // A declared key may cross partitions, which costs a lookup for each change.
    for column in partition_keys.iter().filter(|_| declared.is_empty()) {
        if !key.iter().any(|name| name.eq_ignore_ascii_case(column)) {
            key.push(column.clone());
        }
    }
    key
}

/// The index of the column with this name.
pub fn place_of(schema: &TableSchema, name: &str) -> Option<usize> {
    schema.fields.iter().position(|field| field.name == name)
}

/// The names of the columns with these field ids.
pub fn names_of(schema: &TableSchema, ids: &[i32]) -> Vec<String> {
    ids.iter().filter_map(|id| Some(schema.field_by_id(*id)?.name.clone())).collect()
}

fn show_key(key: &[String]) -> String {
    if key.is_empty() { "no key".to_owned() } else { format!("the key ({})", key.join(", ")) }
}

pub fn same_names(left: &[String], right: &[String]) -> bool {
    let sorted =
        |names: &[String]| names.iter().map(|name| name.to_lowercase()).sorted().collect_vec();
    sorted(left) == sorted(right)
}
