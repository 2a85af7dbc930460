//! Our changes to a schema, in the words of the service (`SchemaChange`).
//!
//! Ours find a name in any case, retype a whole ROW at once and keep options in step with their
//! columns. Java's do less. So each of ours is applied here, and its effect is what is sent.

use std::collections::BTreeMap;

use datafusion::common::{Result, not_impl_err};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::format::schema::TableSchema;
use crate::format::schema_change::{self, SchemaChange};
use crate::format::types::{DataField, DataType, TypeKind};

/// The options that Java rewrites by itself when a column is renamed.
const FOLLOW_RENAMES: [&str; 2] = ["bucket-key", "sequence.field"];
const SETTINGS_THAT_FOLLOW_RENAMES: [&str; 6] = [
    "aggregate-function",
    "ignore-retract",
    "distinct",
    "list-agg-delimiter",
    "sequence-group",
    "nested-key",
];

pub(super) fn translate(
    old: &TableSchema,
    changes: &[SchemaChange],
    has_snapshots: bool,
) -> Result<Vec<Value>> {
    let drafts = schema_change::drafts(old, changes, has_snapshots)?;
    let mut actions = Actions(Vec::new());
    for ((old, new), change) in [old].into_iter().chain(&drafts).tuple_windows().zip(changes) {
        if !old.is_keyed() && new.is_keyed() {
            // The service makes its columns NOT NULL by itself, and would refuse to be told so.
            let columns = new.primary_keys.join(",");
            actions.0.push(json!({"action": "setOption", "key": "primary-key", "value": columns}));
            continue;
        }
        actions.fields(&[], &old.fields, &new.fields)?;
        let renames = matches!(change, SchemaChange::RenameColumn { path, .. } if path.len() == 1);
        actions.options(&old.options, &new.options, renames);
        if old.comment != new.comment {
            actions.0.push(json!({"action": "updateComment", "comment": new.comment}));
        }
    }
    Ok(actions.0)
}

struct Actions(Vec<Value>);

impl Actions {
    fn on_field(&mut self, action: &str, path: &[&str], mut details: Value) {
        details["action"] = json!(action);
        details["fieldNames"] = json!(path);
        self.0.push(details);
    }

    fn options(
        &mut self,
        old: &BTreeMap<String, String>,
        new: &BTreeMap<String, String>,
        renames: bool,
    ) {
        for key in old.keys().chain(new.keys()).unique() {
            if old.get(key) == new.get(key) || renames && follows_renames(key) {
                continue;
            }
            self.0.push(match new.get(key) {
                Some(value) => json!({"action": "setOption", "key": key, "value": value}),
                None => json!({"action": "removeOption", "key": key}),
            });
        }
    }

    fn fields(&mut self, parent: &[&str], old: &[DataField], new: &[DataField]) -> Result<()> {
        let has = |fields: &[DataField], id| fields.iter().any(|field| field.id == id);
        for gone in old.iter().filter(|field| !has(new, field.id)) {
            self.on_field("dropColumn", &below(parent, &gone.name), json!({}));
        }
        let kept = |fields: &[DataField]| {
            fields
                .iter()
                .map(|field| field.id)
                .filter(|&id| has(old, id) && has(new, id))
                .collect_vec()
        };
        self.reorder(parent, kept(old), &kept(new), new)?;
        for (index, field) in new.iter().enumerate() {
            match old.iter().find(|before| before.id == field.id) {
                Some(before) => self.field(parent, before, field)?,
                None => self.add(parent, field, place_of(new, index)),
            }
        }
        Ok(())
    }

    fn reorder(
        &mut self,
        parent: &[&str],
        mut order: Vec<i32>,
        wanted: &[i32],
        new: &[DataField],
    ) -> Result<()> {
        if order != wanted && !parent.is_empty() {
            return not_impl_err!(
                "cannot reorder the fields of {}: a REST catalog moves only top-level columns",
                parent.join(".")
            );
        }
        for (index, id) in wanted.iter().enumerate() {
            if let Some(from) =
                order.iter().position(|other| other == id).filter(|&from| from > index)
            {
                order[index..=from].rotate_right(1);
                self.0
                    .push(json!({"action": "updateColumnPosition", "move": place_of(new, index)}));
            }
        }
        Ok(())
    }

    fn add(&mut self, parent: &[&str], field: &DataField, place: Value) {
        let details =
            json!({"dataType": field.data_type, "comment": field.description, "move": place});
        self.on_field("addColumn", &below(parent, &field.name), details);
        if let Some(value) = &field.default_value {
            let details = json!({"newDefaultValue": value});
            self.on_field("updateColumnDefaultValue", &below(parent, &field.name), details);
        }
    }

    fn field(&mut self, parent: &[&str], old: &DataField, new: &DataField) -> Result<()> {
        if old.name != new.name {
            self.on_field("renameColumn", &below(parent, &old.name), json!({"newName": new.name}));
        }
        let path = below(parent, &new.name);
        self.data_type(&path, &old.data_type, &new.data_type)?;
        if old.description != new.description {
            self.on_field("updateColumnComment", &path, json!({"newComment": new.description}));
        }
        if old.default_value != new.default_value {
            let details = json!({"newDefaultValue": new.default_value});
            self.on_field("updateColumnDefaultValue", &path, details);
        }
        Ok(())
    }

    fn data_type(&mut self, path: &[&str], old: &DataType, new: &DataType) -> Result<()> {
        match (&old.kind, &new.kind) {
            (TypeKind::Row(old), TypeKind::Row(new)) => self.fields(path, old, new)?,
            (TypeKind::Array(old), TypeKind::Array(new)) => {
                self.data_type(&below(path, "element"), old, new)?
            }
            (TypeKind::Map(_, old), TypeKind::Map(_, new)) => {
                self.data_type(&below(path, "value"), old, new)?
            }
            (from, to) if from == to => {}
            _ => {
                let details = json!({"newDataType": new, "keepNullability": true});
                self.on_field("updateColumnType", path, details);
            }
        }
        if old.nullable != new.nullable {
            self.on_field("updateColumnNullability", path, json!({"newNullability": new.nullable}));
        }
        Ok(())
    }
}

fn below<'a>(parent: &[&'a str], name: &'a str) -> Vec<&'a str> {
    [parent, &[name]].concat()
}

fn place_of(fields: &[DataField], index: usize) -> Value {
    let (name, previous) = (&fields[index].name, fields[..index].last().map(|field| &field.name));
    let kind = if previous.is_some() { "AFTER" } else { "FIRST" };
    json!({"fieldName": name, "referenceFieldName": previous, "type": kind})
}

fn follows_renames(key: &str) -> bool {
    let setting = key.strip_prefix("fields.").and_then(|rest| rest.rsplit_once('.'));
    FOLLOW_RENAMES.contains(&key)
        || setting.is_some_and(|(_, setting)| SETTINGS_THAT_FOLLOW_RENAMES.contains(&setting))
}
