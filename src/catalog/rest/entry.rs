//! What the service says a table is (`GetTableResponse`).

use std::sync::Arc;

use datafusion::common::{Result, not_impl_err};
use serde_json::{Value, json};

use super::failure::garbled;
use super::{RestCall, RestClient, RestTable};
use crate::format::options::TableConfig;
use crate::format::schema::TableSchema;
use crate::format::types::{DataField, TypeKind};
use crate::table::TableName;
use crate::table::history::{InFolder, TableHome};
use crate::table::storage::Storage;

pub struct TableEntry {
    pub id: Option<String>,
    /// The table's folder, as a URL in which nothing is escaped.
    pub path: String,
    pub is_external: bool,
    pub schema: TableSchema,
}

impl TableEntry {
    pub async fn load(client: &RestClient, name: &TableName) -> Result<Option<Self>> {
        let Some(reply) = client.find(&RestCall::to_table(name, &[])).await? else {
            return Ok(None);
        };
        let garbled =
            |reason: &str| garbled(client.uri(), format!("the table {name}, but {reason}"));
        let id = reply["schemaId"].as_i64().filter(|id| (0..i64::MAX / 2).contains(id));
        let id = id.ok_or_else(|| garbled("no id of its schema"))?;
        let schema = parse_schema(id, &reply["schema"]);
        Ok(Some(Self {
            id: reply["id"].as_str().map(str::to_owned),
            path: reply["path"].as_str().ok_or_else(|| garbled("no path"))?.to_owned(),
            is_external: reply["isExternal"] == true,
            schema: schema.map_err(|error| {
                garbled(&format!("its schema cannot be read: {}", error.message()))
            })?,
        }))
    }

    /// `storage` is that of the table's path.
    pub fn home(&self, client: &Arc<RestClient>, storage: Storage) -> TableHome {
        let (client, id, path) = (Arc::clone(client), self.id.clone(), self.path.clone());
        let table = Arc::new(RestTable { client, id, path, is_external: self.is_external });
        let history = if self.is_external { Arc::new(InFolder) as _ } else { table.clone() as _ };
        TableHome { storage, history, schemas: table }
    }

    /// The `Schema` of a request to create a table.
    pub fn definition(name: &TableName, schema: &TableSchema) -> Result<Value> {
        check_no_column_files(name, &TableConfig::parse(schema)?)?;
        Ok(json!({
            "fields": schema.fields,
            "partitionKeys": schema.partition_keys,
            "primaryKeys": schema.primary_keys,
            "options": schema.options,
            "comment": schema.comment,
        }))
    }
}

/// The reply does not say which ids dropped columns had. Only the service gives out new ones.
fn parse_schema(id: i64, schema: &Value) -> Result<TableSchema> {
    let list = |name: &str| schema[name].as_array().cloned().unwrap_or_default();
    let file = json!({
        "version": 3,
        "id": id,
        "fields": schema["fields"],
        "highestFieldId": 0,
        "partitionKeys": list("partitionKeys"),
        "primaryKeys": list("primaryKeys"),
        "options": RestClient::texts(&schema["options"]),
        "comment": schema["comment"],
    });
    let schema = TableSchema::from_json(file.to_string().as_bytes())?;
    Ok(TableSchema { highest_field_id: highest_id(&schema.fields), ..schema })
}

fn highest_id(fields: &[DataField]) -> i32 {
    let ids = fields.iter().map(|field| field.id.max(highest_id_within(&field.data_type.kind)));
    ids.max().unwrap_or(-1)
}

fn highest_id_within(kind: &TypeKind) -> i32 {
    match kind {
        TypeKind::Array(inner) | TypeKind::Multiset(inner) => highest_id_within(&inner.kind),
        TypeKind::Map(key, value) => {
            highest_id_within(&key.kind).max(highest_id_within(&value.kind))
        }
        TypeKind::Row(fields) => highest_id(fields),
        _ => -1,
    }
}

/// The fence is a column of a type that no other engine knows, and the service is such an engine.
pub(super) fn check_no_column_files(name: &TableName, config: &TableConfig) -> Result<()> {
    if config.uses_column_files() {
        return not_impl_err!(
            "{name} cannot have column families or 'data-evolution.enabled' in a REST catalog, whose schemas cannot keep other engines from misreading column files: use a filesystem catalog"
        );
    }
    Ok(())
}
