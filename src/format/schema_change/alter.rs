//! Applies changes to a schema (`SchemaManager.generateTableSchema`).

use datafusion::common::{Result, plan_err};

use super::create::{assign_ids, take_primary_key};
use super::retype::{Retype, check_addable, check_nullability};
use super::validate::{check_columns, check_defaults, find};
use super::{Position, SchemaChange, option_edits};
use crate::format::cast::keeps_order;
use crate::format::options::{self, AggregateFunction, AlterOptions, TableConfig};
use crate::format::schema::TableSchema;
use crate::format::types::{DataField, DataType, TypeKind};

/// The schema that follows `old`. Either every change applies or none does.
pub fn apply(
    old: &TableSchema,
    changes: &[SchemaChange],
    has_snapshots: bool,
) -> Result<TableSchema> {
    let old_config = TableConfig::parse(old)?;
    let mut draft = Draft { schema: old.clone(), rules: old_config.alter, has_snapshots };
    changes.iter().try_for_each(|change| draft.apply(change))?;
    let mut schema = draft.schema;
    check_columns(&schema.fields)?;
    check_defaults(schema.fields.iter().filter(|field| old.field_by_id(field.id) != Some(field)))?;
    let config = TableConfig::parse(&schema)?;
    if has_snapshots {
        option_edits::check_direction(&schema, &old_config, &config)?;
    }
    check_retyped_columns(old, &schema, &old_config)?;
    config.check_no_worse_than(Some(&old_config))?;
    if has_snapshots && option_edits::merges_differently(&schema, &old_config, &config) {
        log::warn!(
            "the new options also apply to stored versions and deletes that no full compaction has merged yet"
        );
    }
    schema.id += 1;
    schema.time_millis = chrono::Utc::now().timestamp_millis();
    schema.fenced |= config.is_split();
    Ok(schema)
}

/// The schema after each change. Only the last need be valid, and [`apply`] checks that.
pub fn drafts(
    old: &TableSchema,
    changes: &[SchemaChange],
    has_snapshots: bool,
) -> Result<Vec<TableSchema>> {
    let mut draft =
        Draft { schema: old.clone(), rules: TableConfig::parse(old)?.alter, has_snapshots };
    changes.iter().map(|change| draft.apply(change).map(|()| draft.schema.clone())).collect()
}

/// Stored rows were placed by the hash of some columns, and merged by the order of others.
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

struct Draft {
    schema: TableSchema,
    rules: AlterOptions,
    has_snapshots: bool,
}

impl Draft {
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
            SchemaChange::SetNullable { path, nullable } => self.set_nullable(path, *nullable)?,
            SchemaChange::SetComment { path, comment } => {
                self.field(path)?.description = comment.clone()
            }
            SchemaChange::SetDefault { path, value } => {
                self.field(path)?.default_value = value.clone()
            }
            SchemaChange::MoveColumn { path, position } => {
                let (siblings, index) = locate(&mut self.schema.fields, path)?;
                if let Position::After(name) | Position::Before(name) = position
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
        // This is how an empty branch of an append table gets a key.
        let may_get_key = key == "primary-key" && !self.schema.is_keyed() && !self.has_snapshots;
        if let Some(columns) = value.filter(|_| may_get_key) {
            self.schema.options.insert(key.to_owned(), columns.clone());
            return take_primary_key(&mut self.schema);
        }
        option_edits::check_changeable(
            &self.schema,
            key,
            value.map(String::as_str),
            self.has_snapshots,
        )?;
        // Another spelling that stayed behind could outrank this one.
        for spelling in options::spellings(key) {
            self.schema.options.remove(spelling);
        }
        self.schema.options.extend(value.map(|value| (key.to_string(), value.clone())));
        Ok(())
    }

    fn add(
        &mut self,
        parent: &[String],
        field: &DataField,
        position: Option<&Position>,
    ) -> Result<()> {
        let path = itertools::join(parent.iter().chain([&field.name]), ".");
        check_addable(&path, field)?;
        let mut field = field.clone();
        assign_ids(&mut field, &mut self.schema.highest_field_id);
        let first_partition_column = self
            .schema
            .fields
            .iter()
            .find(|field| self.schema.partition_keys.contains(&field.name));
        let default_position = first_partition_column
            .filter(|_| parent.is_empty() && self.rules.adds_before_partition)
            .map_or(Position::Last, |field| Position::Before(field.name.clone()));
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
            option_edits::drop_column(&mut self.schema.options, &dropped.name);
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
                option_edits::rename_column(&mut self.schema.options, &old_name, new_name);
            }
            [column, _, _] => {
                let column = self.field(std::slice::from_ref(column))?.name.clone();
                option_edits::rename_inner_field(
                    &mut self.schema.options,
                    &column,
                    &old_name,
                    new_name,
                );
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

fn no_such_column<T>(path: &[String]) -> Result<T> {
    plan_err!("there is no column {}", path.join("."))
}

fn type_at<'a>(fields: &'a mut [DataField], path: &[String]) -> Result<&'a mut DataType> {
    let Some(index) = path.first().and_then(|name| find(fields, name)) else {
        return no_such_column(path);
    };
    let mut data_type = &mut fields[index].data_type;
    for name in &path[1..] {
        data_type = match &mut data_type.kind {
            TypeKind::Array(element) if name.eq_ignore_ascii_case("element") => element,
            TypeKind::Map(_, value) if name.eq_ignore_ascii_case("value") => value,
            TypeKind::Map(..) if name.eq_ignore_ascii_case("key") => {
                return plan_err!(
                    "cannot change {}: the key of a map stays as it is",
                    path.join(".")
                );
            }
            TypeKind::Row(fields) => match find(fields, name) {
                Some(index) => &mut fields[index].data_type,
                None => return no_such_column(path),
            },
            _ => return no_such_column(path),
        };
    }
    Ok(data_type)
}

/// The fields of the ROW at `path`, or the table's columns if it is empty.
fn fields_at<'a>(
    fields: &'a mut Vec<DataField>,
    path: &[String],
) -> Result<&'a mut Vec<DataField>> {
    if path.is_empty() {
        return Ok(fields);
    }
    match &mut type_at(fields, path)?.kind {
        TypeKind::Row(fields) => Ok(fields),
        other => plan_err!(
            "{} is {other}, not a ROW: step into an ARRAY with .element and into a MAP with .value",
            path.join(".")
        ),
    }
}

/// The field at `path`, as a place among its siblings.
fn locate<'a>(
    fields: &'a mut Vec<DataField>,
    path: &[String],
) -> Result<(&'a mut Vec<DataField>, usize)> {
    let Some((name, parent)) = path.split_last() else { return no_such_column(path) };
    let siblings = fields_at(fields, parent)?;
    match find(siblings, name) {
        Some(index) => Ok((siblings, index)),
        None => no_such_column(path),
    }
}

fn insert(siblings: &mut Vec<DataField>, field: DataField, position: &Position) -> Result<()> {
    let place_of = |name: &String| {
        find(siblings, name).map_or_else(|| no_such_column(std::slice::from_ref(name)), Ok)
    };
    let index = match position {
        Position::First => 0,
        Position::Before(name) => place_of(name)?,
        Position::After(name) => place_of(name)? + 1,
        Position::Last => siblings.len(),
    };
    siblings.insert(index, field);
    Ok(())
}
