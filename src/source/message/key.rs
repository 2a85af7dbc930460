//! The key of a Kafka record, which names the table's key where the message does not.

use crate::source::json::{Json, Object, Pairs, Text};

/// Debezium adds it where several tables share a topic.
pub const TABLE_FIELD: &str = "__dbz__physicalTableIdentifier";

/// The key of a Debezium record.
pub struct DebeziumKey<'a> {
    pub fields: Object<'a>,
    pub schema: Option<Json<'a>>,
    /// Ends with the database and the name of the table.
    pub table: Option<Text<'a>>,
}

pub fn of_debezium(key: &[u8]) -> Option<DebeziumKey<'_>> {
    let mut fields: Object = serde_json::from_slice(key).ok()?;
    let mut schema = None;
    if let (Some(described), Some(payload)) = (fields.get("schema"), fields.get("payload")) {
        (schema, fields) = (Some(described).filter(|it| !it.is_null()), payload.read()?);
    }
    let table = fields.get(TABLE_FIELD).and_then(Json::read);
    fields.0.retain(|(name, _)| **name != *TABLE_FIELD);
    Some(DebeziumKey { fields, schema, table })
}

/// Maxwell spells the names in lower case, so they are looked up in `row`.
pub fn of_maxwell<'a>(key: &[u8], row: &Object<'a>) -> Option<Vec<Text<'a>>> {
    let column = |name: &str| {
        let mut columns = row.0.iter().map(|(column, _)| column);
        columns.find(|column| ***column == *name || column.to_lowercase() == name).cloned()
    };
    if let Ok(Pairs::<Text, Json>(members)) = serde_json::from_slice(key) {
        return members
            .iter()
            .filter_map(|(name, _)| name.strip_prefix("pk."))
            .map(column)
            .collect();
    }
    let (_, _, members): (Json, Json, Vec<Object>) = serde_json::from_slice(key).ok()?;
    members.iter().flat_map(|member| &member.0).map(|(name, _)| column(name)).collect()
}
