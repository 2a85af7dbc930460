//! ALTER through the service, which applies the changes to whatever schema is the latest by then.

use datafusion::common::{Result, exec_err};
use serde_json::json;

use super::changes::translate;
use super::entry::check_no_column_files;
use super::{Repeat, RestCall, RestTable};
use crate::format::schema::TableSchema;
use crate::format::schema_change::SchemaChange;
use crate::format::types::DataField;
use crate::table::Table;

impl RestTable {
    /// `wanted` is what `changes` make of `latest` here. Returns `None` if the service refused
    /// them because another ALTER came first.
    pub(super) async fn post_changes(
        &self,
        latest: &Table,
        wanted: &Table,
        changes: &[SchemaChange],
        has_snapshots: bool,
    ) -> Result<Option<Table>> {
        let (name, old) = (latest.name(), latest.schema());
        check_no_column_files(name, wanted.config())?;
        let actions = translate(old, changes, has_snapshots)?;
        if actions.is_empty() {
            return Ok(Some(latest.clone()));
        }
        let call = RestCall::to_table(name, &[]).post(json!({"changes": actions}));
        let took_effect = || async {
            let now = latest.reload().await?;
            match difference(old, wanted.schema(), now.schema()) {
                _ if now.schema().id == old.id => Ok(false),
                None => Ok(true),
                Some(_) => exec_err!("{name} was altered meanwhile"),
            }
        };
        let sent = self.client.change(call, Repeat::Harmful, took_effect).await?;
        let now = latest.reload().await?;
        let raced = now.schema().id > old.id + i64::from(sent.is_ok());
        match (sent, difference(old, wanted.schema(), now.schema())) {
            (Err(_), _) if raced => Ok(None),
            (Err(failure), _) => Err(failure.into()),
            (Ok(()), Some(what)) if !raced => exec_err!(
                "the REST catalog at {} altered {name}, but left {what} other than was asked: look at SHOW CREATE TABLE",
                self.client.uri()
            ),
            (Ok(()), _) => Ok(Some(now)),
        }
    }
}

/// A service may add options of its own, and numbers new fields in its own way.
fn difference(old: &TableSchema, wanted: &TableSchema, found: &TableSchema) -> Option<String> {
    let text = |comment: &Option<String>| comment.clone().unwrap_or_default();
    let unnumbered = |schema: &TableSchema| -> Vec<_> {
        let column = |f: &DataField| {
            (f.name.clone(), f.data_type.to_string(), f.default_value.clone(), text(&f.description))
        };
        schema.fields.iter().map(column).collect()
    };
    let parts = [
        ("its columns", unnumbered(wanted) != unnumbered(found)),
        ("its primary key", wanted.primary_keys != found.primary_keys),
        ("its comment", text(&wanted.comment) != text(&found.comment)),
    ];
    if let Some((part, _)) = parts.into_iter().find(|(_, differs)| *differs) {
        return Some(part.to_owned());
    }
    let mut keys = old.options.keys().chain(wanted.options.keys());
    keys.find(|key| wanted.options.get(*key) != found.options.get(*key))
        .map(|key| format!("the option '{key}'"))
}
