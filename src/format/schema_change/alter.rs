//! Applies changes to a schema (`SchemaManager.generateTableSchema`).

use datafusion::common::{Result, plan_err};

use super::create::{assign_ids, take_primary_key};
use super::paths::{fields_at, insert, locate, type_at};
use super::retype::{Retype, check_addable, check_nullability};
use super::validate::{check_columns, check_defaults, find};
use super::{ColumnPosition, SchemaChange, option_edits};
use crate::format::cast::keeps_order;
use crate::format::options::{self, AggregateFunction, AlterOptions, TableConfig};
use crate::format::schema::TableSchema;
use crate::format::types::{DataField, TypeKind};

/// The schema that follows `old`. Either every change applies or none does.
pub fn apply(
    old: &TableSchema,
    changes: &[SchemaChange],
    has_snapshots: bool,
) -> Result<TableSchema> {
    let old_config = TableConfig::parse(old)?;
    let mut draft = SchemaEdit { schema: old.clone(), rules: old_config.alter, has_snapshots };
    let mut known_faults = options::faults(old)?;
    for change in changes {
        match change {
            SchemaChange::RenameColumn { .. } => draft.apply_rename(change, &mut known_faults)?,
            _ => draft.apply(change)?,
        }
    }
    let mut schema = draft.schema;
    check_columns(&schema.fields)?;
    check_defaults(schema.fields.iter().filter(|field| old.field_by_id(field.id) != Some(field)))?;
    let config = TableConfig::parse(&schema)?;
    if has_snapshots {
        option_edits::check_direction(&schema, &old_config, &config)?;
    }
    check_retyped_columns(old, &schema, &old_config)?;
    if let Some(fault) = options::faults(&schema)?.iter().find(|new| !known_faults.contains(new)) {
        return plan_err!("{fault}");
    }
    if has_snapshots && option_edits::merges_differently(&schema, &old_config, &config) {
        log::warn!(
            "the new options also apply to stored versions and deletes that no full compaction has merged yet"
        );
    }
    schema.id += 1;

    schema.fenced |= config.uses_column_files();
    Ok(schema)
}

/// The same table, with its options as Java needs them.
pub fn mended(schema: &TableSchema) -> TableSchema {
    if schema.has_padded_name() {
        return schema.clone();
    }
    let mut schema = TableSchema { options: options::respelt(&schema.options), ..schema.clone() };
    options::drop_stale_indexes(&mut schema);
    schema
}

/// The schema after each change. Only the last need be valid, and [`apply`] checks that.
pub fn drafts(
    old: &TableSchema,
    changes: &[SchemaChange],
    has_snapshots: bool,
) -> Result<Vec<TableSchema>> {
    let mut draft =
        SchemaEdit { schema: old.clone(), rules: TableConfig::parse(old)?.alter, has_snapshots };
    changes.iter().map(|change| draft.apply(change).map(|()| draft.schema.clone())).collect()
}

/// Refuses a new type for a column whose hash chose the buckets of stored rows, or whose order
/// decides their merge and would change.
fn check_retyped_columns(old: &TableSchema, new: &TableSchema, config: &TableConfig) -> Result<()> {
    for (before, after) in
        old.fields.iter().filter_map(|field| Some((field, new.field_by_id(field.id)?)))
    {
        let (from, to) = (&before.data_type, &after.data_type);
        let is_ordered = config.sequence_fields.contains(&before.id)
            || config.sequence_groups.iter().any(|group| group.sequence.contains(&before.id))
            || config.aggregates.get(&before.id).is_some_and(|aggregate| {
                matches!(aggregate.function, AggregateFunction::Min | AggregateFunction::Max)
            });
        let reason = if from.kind == to.kind {
            continue;
        } else if config.bucket_key.contains(&before.id) {
            "it is in the bucket key"
        } else if is_ordered && !keeps_order(from, to) {
            "the table merges by its order, which would change"
        } else {
            continue;
        };
        return plan_err!(
            "cannot change {} from {} to {}: {reason}",
            after.name,
            from.kind,
            to.kind
        );
    }
    Ok(())
}

/// A schema while the changes of one ALTER are applied to it.
struct SchemaEdit {
    schema: TableSchema,
    rules: AlterOptions,
    has_snapshots: bool,
}

impl SchemaEdit {
    fn apply(&mut self, change: &SchemaChange) -> Result<()> {
        match change {
            SchemaChange::SetOption { key, value } => self.set_option(key, Some(value))?,
            SchemaChange::ResetOption { key } => self.set_option(key, None)?,
            SchemaChange::SetTableComment(comment) => self.schema.comment = comment.clone(),
            SchemaChange::AddColumn { parent, field, position } => {
                self.add(parent, field, position.as_ref())?
            }
            SchemaChange::DropColumn { path } => self.drop(path)?,
            SchemaChange::RenameColumn { path, new_name } => self.rename(path, new_name)?,
            SchemaChange::SetType { path, data_type } => self.set_type(path, &data_type.kind)?,
            SchemaChange::SetDouble { column } => {
                type_at(&mut self.schema.fields, std::slice::from_ref(column))?.kind =
                    TypeKind::Double
            }
            SchemaChange::SetNullable { path, nullable } => self.set_nullable(path, *nullable)?,
            SchemaChange::SetComment { path, comment } => {
                self.field(path)?.description = comment.clone()
            }
            SchemaChange::SetDefault { path, value } => {
                self.field(path)?.default_value = value.clone()
            }
            SchemaChange::MoveColumn { path, position } => {
                let (siblings, index) = locate(&mut self.schema.fields, path)?;
                if let ColumnPosition::After(name) | ColumnPosition::Before(name) = position
                    && find(siblings, name) == Some(index)
                {
                    return plan_err!("cannot move {name} next to itself");
                }
                let field = siblings.remove(index);
                insert(siblings, field, position)?;
            }
        }
        Ok(())
    }

    /// Renames a column. Faults that the options already had now read differently, with the new
    /// name, and are added to `known` so that they do not stop the ALTER.
    fn apply_rename(&mut self, change: &SchemaChange, known: &mut Vec<String>) -> Result<()> {
        let before = options::faults(&self.schema)?;
        self.apply(change)?;
        let after = options::faults(&self.schema)?;
        if after.len() <= before.len() && before.iter().all(|fault| known.contains(fault)) {
            known.extend(after);
        }
        Ok(())
    }

    fn field(&mut self, path: &[String]) -> Result<&mut DataField> {
        locate(&mut self.schema.fields, path).map(|(siblings, index)| &mut siblings[index])
    }

    /// What kind of key the column at `path` belongs to.
    fn key_role(&self, path: &[String]) -> Option<&'static str> {
        let [name] = path else { return None };
        let name = &self.schema.fields[find(&self.schema.fields, name)?].name;
        let role = self.schema.partition_keys.contains(name).then_some("partition key");
        role.or(self.schema.primary_keys.contains(name).then_some("primary key"))
    }

    fn set_option(&mut self, key: &str, value: Option<&String>) -> Result<()> {
        let current = self.schema.options.get(key);
        match value {
            _ if value.is_some() && value == current => return Ok(()),
            Some(value) => options::check_option(key, value)?,
            None if current.is_none() => options::check_not_misspelt(key)?,
            None => {}
        }
        let key = &options::respelt_key(key);
        let value =
            value.and_then(|value| options::respelt_value(&self.schema.options, key, value));
        // This is how an empty branch of an append table gets a key.
        let may_get_key = key == "primary-key" && !self.schema.is_keyed() && !self.has_snapshots;
        if let Some(columns) = value.as_ref().filter(|_| may_get_key) {
            self.schema.options.insert(key.to_owned(), columns.clone());
            return take_primary_key(&mut self.schema);
        }
        option_edits::check_changeable(&self.schema, key, value.as_deref(), self.has_snapshots)?;
        // Another spelling that stayed behind could outrank this one.
        let (spellings, stored) = (options::spellings(key), &mut self.schema.options);
        stored.retain(|other, _| !spellings.contains(&options::respelt_key(other).as_str()));
        stored.extend(value.map(|value| (key.to_owned(), value)));
        // Each format has its own names for the codecs.
        if key.contains("file.format") {
            *stored = options::respelt(stored);
        }
        Ok(())
    }

    fn add(
        &mut self,
        parent: &[String],
        field: &DataField,
        position: Option<&ColumnPosition>,
    ) -> Result<()> {
        let path = itertools::join(parent.iter().chain([&field.name]), ".");
        check_addable(&path, field)?;
        let mut field = field.clone();
        assign_ids(&mut field, &mut self.schema.highest_field_id);
        let TableSchema { fields, partition_keys, .. } = &self.schema;
        let first_partition_column =
            fields.iter().find(|field| partition_keys.contains(&field.name));
        let default_position = first_partition_column
            .filter(|_| parent.is_empty() && self.rules.adds_before_partition)
            .map_or(ColumnPosition::Last, |field| ColumnPosition::Before(field.name.clone()));
        let siblings = fields_at(&mut self.schema.fields, parent)?;
        if siblings.iter().any(|sibling| sibling.name == field.name) {
            return plan_err!("the column {path} already exists");
        }
        insert(siblings, field, position.unwrap_or(&default_position))
    }

    fn drop(&mut self, path: &[String]) -> Result<()> {
        if let Some(role) = self.key_role(path) {
            return plan_err!("cannot drop {}: it is in the {role}", path[0]);
        }
        let (siblings, index) = locate(&mut self.schema.fields, path)?;
        if siblings.len() == 1 {
            return plan_err!("cannot drop {}: it is the only column left", path.join("."));
        }
        let dropped = siblings.remove(index);
        if path.len() == 1 {
            options::drop_column(&mut self.schema.options, &dropped.name);
        }
        Ok(())
    }

    fn rename(&mut self, path: &[String], new_name: &str) -> Result<()> {
        if self.key_role(path) == Some("partition key") {
            return plan_err!(
                "cannot rename {}: it is in the partition key, and folders bear its name",
                path[0]
            );
        }
        let (siblings, index) = locate(&mut self.schema.fields, path)?;
        if siblings.iter().any(|sibling| sibling.name == new_name) {
            return plan_err!(
                "cannot rename {}: the column {new_name} already exists",
                path.join(".")
            );
        }
        let old_name = std::mem::replace(&mut siblings[index].name, new_name.to_string());
        match path {
            [_] => {
                let keys = self.schema.primary_keys.iter_mut();
                keys.filter(|key| **key == old_name).for_each(|key| *key = new_name.to_string());
                options::rename_column(&mut self.schema.options, &old_name, new_name)?;
            }
            [column, _, _] => {
                let column = self.field(std::slice::from_ref(column))?.name.clone();
                options::rename_inner_field(
                    &mut self.schema.options,
                    &column,
                    &old_name,
                    new_name,
                )?;
            }
            _ => {}
        }
        Ok(())
    }

    fn set_type(&mut self, path: &[String], wanted: &TypeKind) -> Result<()> {
        let (name, role) = (path.join("."), self.key_role(path));
        let old = type_at(&mut self.schema.fields, path)?;
        if let Some(role) = role.filter(|_| old.kind != *wanted) {
            return plan_err!(
                "cannot change {name} from {} to {wanted}: it is in the {role}",
                old.kind
            );
        }
        let mut retype =
            Retype { rules: self.rules, highest_field_id: &mut self.schema.highest_field_id };
        old.kind = retype.kind(&name, &old.kind, wanted)?;
        Ok(())
    }

    fn set_nullable(&mut self, path: &[String], nullable: bool) -> Result<()> {
        if nullable && path.len() == 1 {
            let name = self.field(path)?.name.clone();
            if self.schema.primary_keys.contains(&name) {
                return plan_err!("cannot make {name} nullable: it is in the primary key");
            }
        }
        let data_type = type_at(&mut self.schema.fields, path)?;
        check_nullability(&path.join("."), data_type, nullable, self.rules)?;
        data_type.nullable = nullable;
        Ok(())
    }
}
