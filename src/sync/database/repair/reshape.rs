//! The columns and key that a target needs for its source tables as they are now.

use std::sync::Arc;

use datafusion::common::{Result, plan_datafusion_err, plan_err};
use itertools::Itertools;

use crate::format::options::{TableConfig, add_default_buckets};
use crate::format::schema::TableSchema;
use crate::format::schema_change::{self, NewTable, SchemaChange};
use crate::format::types::DataField;
use crate::source::schema::Variety;
use crate::source::{SourceColumn, SourceSchema};
use crate::sync::computed::Computed;
use crate::sync::database::rules::MirrorRules;
use crate::sync::evolve::{evolve, join_column, make_nullable};
use crate::sync::explain;
use crate::sync::hints::reset_of;
use crate::sync::plan::{TargetPlan, drop_keyed_options};
use crate::sync::shape::{SchemaDraft, same_names, supplied};
use crate::table::{Table, rekey};

/// The schema that a target is to have after a repair.
pub struct RepairShape {
    pub schema: TableSchema,
    /// The changes from the target's present schema. `None` if the table must be rebuilt.
    pub changes: Option<Vec<SchemaChange>>,
    /// The old name and the new one of each key column that the source has renamed.
    pub renamed: Vec<(String, String)>,
}

/// Whether a rebuild could give a column of the key a wider type, which the source now has.
pub fn has_narrow_key(plan: &TargetPlan, table: &Table, source: &SourceSchema) -> bool {
    let (schema, settings) = (table.schema(), &table.config().sync);
    let is_wider = |column: &SourceColumn| {
        let field = schema.key_fields().into_iter().find(|field| field.name == column.name);
        field.is_some_and(|field| {
            let old = &field.data_type.kind;
            join_column(old, column, &settings.type_mapping).is_some_and(|new| new != *old)
        })
    };
    rekey::can_be_rekeyed(table)
        && supplied(plan, source, settings).is_ok_and(|columns| columns.iter().any(is_wider))
}

impl RepairShape {
    /// Only a reset may give the target an unrelated key, or a column a type that is not wider.
    pub fn of(
        plan: &TargetPlan,
        table: &Table,
        sources: &[Arc<SourceSchema>],
        resets: bool,
    ) -> Result<Self> {
        Self::draft(plan, table, sources, resets).map_err(|error| {
            if resets || Self::draft(plan, table, sources, true).is_err() {
                return error;
            }
            plan_datafusion_err!("{}. Or rebuild it with {}", explain(&error), reset_of(&plan.name))
        })
    }

    fn draft(
        plan: &TargetPlan,
        table: &Table,
        sources: &[Arc<SourceSchema>],
        resets: bool,
    ) -> Result<Self> {
        let (old, config) = (table.schema(), table.config());
        let mut draft = SchemaDraft::of_table(plan, table);
        let keeps_key = sources.iter().all(|source| draft.check_key(source).is_ok());
        let key = match sources.first() {
            Some(first) if !keeps_key => draft.key_for(first.key()),
            _ => old.primary_keys.clone(),
        };
        let renamed = renamed_columns(&old.primary_keys, &key, sources);
        let rekeys = match keeps_key {
            true => sources.iter().any(|source| {
                has_narrow_key(plan, table, source) || resets && has_unfit_key(plan, table, source)
            }),
            false => resets || !old.is_keyed() || !renamed.is_empty(),
        };
        if rekeys {
            // Without a key, any column may change.
            draft.schema.primary_keys.clear();
            draft.schema.options.clear();
        }
        for source in sources.iter().filter(|_| resets) {
            replace_unfit_columns(&mut draft, plan, source, config)?;
        }
        if !rekeys {
            draft.join(sources, config)?;
            return Ok(Self {
                schema: draft.schema,
                changes: Some(draft.changes),
                renamed: Vec::new(),
            });
        }
        draft.join_all_columns(sources)?;
        let schema = with_key(plan, draft.schema, key, old)?;
        let (config, mut draft) =
            (TableConfig::parse(&schema)?, SchemaDraft::new(plan, schema, config.sync.clone()));
        draft.join(sources, &config)?;
        Ok(Self { schema: draft.schema, changes: None, renamed })
    }

    /// Makes nullable each column outside the key that became nullable in the stage.
    pub fn allow_nulls_of(&mut self, stage: &TableSchema) -> Result<()> {
        let needs_nulls = |field: &&DataField| {
            !field.data_type.nullable
                && stage.field(&field.name).is_some_and(|staged| staged.data_type.nullable)
                && !self.schema.primary_keys.contains(&field.name)
        };
        let relaxed =
            self.schema.fields.iter().filter(needs_nulls).map(make_nullable).collect_vec();
        if !relaxed.is_empty() {
            self.schema = schema_change::apply(&self.schema, &relaxed, true)?;
            self.changes.iter_mut().for_each(|changes| changes.extend(relaxed.clone()));
        }
        Ok(())
    }
}

/// Pairs old and new key columns, if the keys differ only in columns that the source no longer has.
fn renamed_columns(
    old: &[String],
    new: &[String],
    sources: &[Arc<SourceSchema>],
) -> Vec<(String, String)> {
    let pairs =
        old.iter().cloned().zip(new.iter().cloned()).filter(|(old, new)| old != new).collect_vec();
    let is_gone = |(old, _): &(String, String)| {
        sources.iter().all(|source| source.position_of(old).is_none())
    };
    if old.len() == new.len() && !same_names(old, new) && pairs.iter().all(is_gone) {
        pairs
    } else {
        Vec::new()
    }
}

fn has_unfit_key(plan: &TargetPlan, table: &Table, source: &SourceSchema) -> bool {
    let (schema, settings) = (table.schema(), &table.config().sync);
    let mut columns = supplied(plan, source, settings).unwrap_or_default();
    columns.retain(|column| schema.primary_keys.contains(&column.name));
    evolve("", schema, &columns, &settings.type_mapping).is_err()
        || columns.iter().any(|column| is_too_wide(plan, schema, table.config(), column))
}

fn keeps_rows(plan: &TargetPlan, schema: &TableSchema, config: &TableConfig) -> bool {
    plan.marks_deletes || MirrorRules::of(plan, schema, config, None).keeps_extras
}

/// Whether an inferred column was widened for values that neither the source nor a rebuilt target
/// has any more.
fn is_too_wide(
    plan: &TargetPlan,
    schema: &TableSchema,
    config: &TableConfig,
    column: &SourceColumn,
) -> bool {
    column.variety != Variety::Fixed
        && schema.field(&column.name).is_some_and(|it| it.data_type.kind != column.data_type.kind)
        && !schema.partition_keys.contains(&column.name)
        && !keeps_rows(plan, schema, config)
}

/// Makes way for each column whose new type the old one cannot widen to. A target that keeps rows
/// which the source has lost keeps their old values too, under another name.
fn replace_unfit_columns(
    draft: &mut SchemaDraft,
    plan: &TargetPlan,
    source: &SourceSchema,
    config: &TableConfig,
) -> Result<()> {
    let keeps_rows = keeps_rows(plan, &draft.schema, config);
    let computed = Computed::plan(plan, &draft.schema).unwrap_or_default();
    let computed = computed.into_iter().map(|computed| computed.column);
    for column in supplied(plan, source, &config.sync)?.into_iter().chain(computed) {
        let Some(field) = draft.schema.field(&column.name).cloned() else { continue };
        if evolve("", &draft.schema, std::slice::from_ref(&column), &config.sync.type_mapping)
            .is_ok()
            && !is_too_wide(plan, &draft.schema, config, &column)
        {
            continue;
        }
        if draft.schema.partition_keys.contains(&field.name) {
            return plan_err!(
                "the partition column {} cannot take another type: DROP TABLE, and run the sync again",
                field.name
            );
        }
        let path = vec![field.name.clone()];
        draft.apply(vec![match keeps_rows {
            true => SchemaChange::RenameColumn {
                path,
                new_name: format!("{}_{}", field.name, field.id),
            },
            false => SchemaChange::DropColumn { path },
        }])?;
        let next = draft.schema.fields.iter().find(|other| other.id > field.id);
        let position = next.map(|next| schema_change::ColumnPosition::Before(next.name.clone()));
        draft.join_column_at(column, position)?;
    }
    Ok(())
}

/// Gives a schema a new key. The result is checked as a new table is, but keeps its field ids.
fn with_key(
    plan: &TargetPlan,
    keyless: TableSchema,
    primary_keys: Vec<String>,
    old: &TableSchema,
) -> Result<TableSchema> {
    let mut options = old.options.clone();
    if primary_keys.is_empty() {
        drop_keyed_options(&mut options);
    } else {
        options.extend(plan.options_for(true));
        add_default_buckets(&mut options);
    }
    let (fields, partition_keys, comment) =
        (keyless.fields.clone(), old.partition_keys.clone(), old.comment.clone());
    let checked = schema_change::new_table(NewTable {
        fields,
        primary_keys,
        partition_keys,
        options,
        comment,
    })?;
    let mut schema = TableSchema {
        fields: keyless.fields,
        highest_field_id: keyless.highest_field_id,
        fenced: old.fenced,
        ..checked
    };
    for field in &mut schema.fields {
        field.data_type.nullable &= !schema.primary_keys.contains(&field.name);
    }
    Ok(schema)
}
