//! Schema changes on JSON, doing no more than Java does: names match exactly, only top-level
//! columns move, a ROW is not retyped, and only some options follow a renamed column.

use itertools::Itertools;
use serde_json::{Value, json};

use super::{Answer, Refusal, missing, taken, text};

const NOT_NULL: &str = " NOT NULL";

pub fn first(mut schema: Value) -> Value {
    let mut highest = -1;
    for_each_id(&mut schema["fields"], &mut |id| highest = highest.max(id.as_i64().unwrap()));
    schema["highestFieldId"] = json!(highest);
    numbered(schema, 0)
}

pub fn apply(mut schema: Value, changes: &Value) -> Answer {
    let changes = changes.as_array().unwrap();
    for change in changes {
        match text(&change["action"]) {
            "setOption" => schema["options"][text(&change["key"])] = change["value"].clone(),
            "removeOption" => {
                drop(schema["options"].as_object_mut().unwrap().remove(text(&change["key"])))
            }
            "updateComment" => schema["comment"] = change["comment"].clone(),
            "updateColumnPosition" => {
                let fields = list(&mut schema["fields"]);
                let field = fields.remove(place_of(fields, text(&change["move"]["fieldName"]))?);
                insert(fields, field, &change["move"])?;
            }
            _ => change_column(&mut schema, change)?,
        }
    }
    for rename in changes.iter().filter(|change| change["action"] == "renameColumn") {
        if let [old] = &rename["fieldNames"].as_array().unwrap()[..] {
            follow_rename(&mut schema, text(old), text(&rename["newName"]));
        }
    }
    let id = schema["id"].as_i64().unwrap() + 1;
    Ok(numbered(schema, id))
}

fn numbered(mut schema: Value, id: i64) -> Value {
    if let Some(columns) = schema["options"].as_object_mut().unwrap().remove("primary-key") {
        schema["primaryKeys"] = text(&columns).split(',').collect();
    }
    for key in schema["primaryKeys"].as_array().cloned().unwrap_or_default() {
        set_nullable(type_at(&mut schema, &[text(&key)]).ok().unwrap(), false);
    }
    (schema["version"], schema["id"]) = (json!(3), json!(id));
    schema["timeMillis"] = json!(chrono::Utc::now().timestamp_millis());
    schema
}

fn change_column(schema: &mut Value, change: &Value) -> Answer<()> {
    let path = change["fieldNames"].as_array().unwrap().iter().map(text).collect_vec();
    let (name, parent) = path.split_last().unwrap();
    match text(&change["action"]) {
        "addColumn" => {
            let mut field = json!({"id": 0, "name": name, "type": change["dataType"], "description": change["comment"]});
            let mut highest = schema["highestFieldId"].as_i64().unwrap();
            for_each_id(&mut field, &mut |id| {
                highest += 1;
                *id = json!(highest);
            });
            schema["highestFieldId"] = json!(highest);
            let fields = fields_at(schema, parent)?;
            check_free(fields, name)?;
            insert(fields, field, &change["move"])?;
        }
        "dropColumn" => {
            let fields = fields_at(schema, parent)?;
            fields.remove(place_of(fields, name)?);
        }
        "renameColumn" => {
            check_free(fields_at(schema, parent)?, text(&change["newName"]))?;
            field_in(schema, parent, name)?["name"] = change["newName"].clone();
        }
        "updateColumnComment" => {
            field_in(schema, parent, name)?["description"] = change["newComment"].clone()
        }
        "updateColumnDefaultValue" => {
            field_in(schema, parent, name)?["defaultValue"] = change["newDefaultValue"].clone()
        }
        "updateColumnNullability" => {
            set_nullable(type_at(schema, &path)?, change["newNullability"] == true)
        }
        "updateColumnType" if change["newDataType"].is_string() => {
            let old = std::mem::replace(type_at(schema, &path)?, change["newDataType"].clone());
            if change["keepNullability"] == true {
                set_nullable(type_at(schema, &path)?, !text(&old).ends_with(NOT_NULL));
            }
        }
        _ => return Err(Refusal(400, "", format!("cannot apply {change}"))),
    }
    Ok(())
}

fn follow_rename(schema: &mut Value, old: &str, new: &str) {
    let renamed =
        |names: &str| names.split(',').map(|name| if name == old { new } else { name }).join(",");
    list(&mut schema["primaryKeys"]).iter_mut().for_each(|key| *key = json!(renamed(text(key))));
    let options = schema["options"].as_object().unwrap().iter().map(|(key, value)| {
        let (key, value) = (key.clone(), text(value).to_owned());
        match key.strip_prefix("fields.").and_then(|rest| rest.rsplit_once('.')) {
            Some((columns, setting @ ("sequence-group" | "nested-key"))) => {
                (format!("fields.{}.{setting}", renamed(columns)), renamed(&value))
            }
            Some((
                column,
                setting @ ("aggregate-function" | "ignore-retract" | "distinct"
                | "list-agg-delimiter"),
            )) => (format!("fields.{}.{setting}", renamed(column)), value),
            None if key == "bucket-key" || key == "sequence.field" => (key, renamed(&value)),
            _ => (key, value),
        }
    });
    schema["options"] = options.collect();
}

fn list(value: &mut Value) -> &mut Vec<Value> {
    value.as_array_mut().unwrap()
}

fn place_of(fields: &[Value], name: &str) -> Answer<usize> {
    fields.iter().position(|field| field["name"] == name).ok_or_else(|| missing("COLUMN", name))
}

fn check_free(fields: &[Value], name: &str) -> Answer<()> {
    place_of(fields, name).map_or(Ok(()), |_| Err(taken("COLUMN", name)))
}

fn insert(fields: &mut Vec<Value>, field: Value, position: &Value) -> Answer<()> {
    let reference = || place_of(fields, text(&position["referenceFieldName"]));
    let place = match text(&position["type"]) {
        "FIRST" => 0,
        "BEFORE" => reference()?,
        "AFTER" => reference()? + 1,
        _ => fields.len(),
    };
    fields.insert(place, field);
    Ok(())
}

/// A schema holds its fields as a ROW does.
fn type_at<'a>(row: &'a mut Value, path: &[&str]) -> Answer<&'a mut Value> {
    path.iter().try_fold(row, |outer, name| match outer.get("fields") {
        Some(_) => Ok(&mut field_in(outer, &[], name)?["type"]),
        None => outer.get_mut(*name).ok_or_else(|| missing("COLUMN", name)),
    })
}

fn fields_at<'a>(row: &'a mut Value, path: &[&str]) -> Answer<&'a mut Vec<Value>> {
    Ok(list(&mut type_at(row, path)?["fields"]))
}

fn field_in<'a>(row: &'a mut Value, parent: &[&str], name: &str) -> Answer<&'a mut Value> {
    let fields = fields_at(row, parent)?;
    let place = place_of(fields, name)?;
    Ok(&mut fields[place])
}

fn set_nullable(data_type: &mut Value, nullable: bool) {
    let name = if data_type.is_object() { &mut data_type["type"] } else { data_type };
    *name = json!(format!(
        "{}{}",
        text(name).trim_end_matches(NOT_NULL),
        if nullable { "" } else { NOT_NULL }
    ));
}

fn for_each_id(json: &mut Value, visit: &mut dyn FnMut(&mut Value)) {
    match json {
        Value::Array(items) => items.iter_mut().for_each(|item| for_each_id(item, visit)),
        Value::Object(members) => {
            for (name, value) in members {
                if name == "id" { visit(value) } else { for_each_id(value, visit) }
            }
        }
        _ => {}
    }
}
