//! One version of a table's schema, and its JSON file (`SchemaSerializer`, `SpecialFields`).

use std::collections::BTreeMap;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::arrow::arrow_schema;
use super::types::{DataField, TypeKind};

pub const KEY_PREFIX: &str = "_KEY_";
/// Leads the name of our own copy of a key column.
pub const PACKED_KEY_PREFIX: &str = "_PACKED_KEY_";
pub const SEQUENCE_NUMBER: &str = "_SEQUENCE_NUMBER";
pub const ROW_ID: &str = "_ROW_ID";
pub const VALUE_KIND: &str = "_VALUE_KIND";
/// `_KEY_x` has this id plus the id of `x`.
pub const KEY_FIELD_ID_START: i32 = i32::MAX / 2;

/// Makes other engines refuse a table with column files, and tells their users why.
pub const FENCE_MARKER: &str = "NEEDS_COLUMN_FILE_SUPPORT__OR_CALL_SYS_JOIN_COLUMN_FILES";
const FENCE_FIELD_ID: i32 = KEY_FIELD_ID_START - 1;
const FENCE_FIELD_NAME: &str = "_COLUMN_FILES";

const VERSION: i64 = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TableSchema {
    pub id: i64,
    pub fields: Vec<DataField>,
    pub highest_field_id: i32,
    pub partition_keys: Vec<String>,
    pub primary_keys: Vec<String>,
    pub options: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
    #[serde(default)]
    pub time_millis: i64,
    /// Whether the file ends its fields with one of the type [`FENCE_MARKER`].
    #[serde(skip)]
    pub fenced: bool,
}

impl TableSchema {
    /// The error does not name the file: the caller adds that.
    pub fn from_json(bytes: &[u8]) -> Result<Self> {
        let invalid = |error: serde_json::Error| exec_datafusion_err!("{error}");
        let mut json: Value = serde_json::from_slice(bytes).map_err(invalid)?;
        let version = json["version"].as_i64().unwrap_or(1);
        if version > VERSION {
            return exec_err!(
                "schema version {version} is newer than {VERSION}, the last that this release reads"
            );
        }
        let fields = json.get_mut("fields").and_then(Value::as_array_mut);
        let fenced =
            fields.and_then(|fields| fields.pop_if(|last| last["type"] == FENCE_MARKER)).is_some();
        let mut schema = Self { fenced, ..serde_json::from_value(json).map_err(invalid)? };
        schema.record_defaults_of(version);
        let mut keys = schema.primary_keys.iter().chain(&schema.partition_keys);
        match keys.find(|name| schema.field(name).is_none()) {
            Some(name) => exec_err!("the key column {name} is not among the columns"),
            None => Ok(schema),
        }
    }

    /// Older versions had other defaults, which their files do not record.
    fn record_defaults_of(&mut self, version: i64) {
        for (last_version, key, value) in [(1, "bucket", "1"), (2, "file.format", "orc")] {
            if version <= last_version {
                self.options.entry(key.to_owned()).or_insert_with(|| value.to_owned());
            }
        }
    }

    pub fn to_json(&self) -> Vec<u8> {
        #[derive(Serialize)]
        struct Versioned<'a> {
            version: i64,
            #[serde(flatten)]
            schema: &'a TableSchema,
        }
        // Only in version 1 does Java allow an append table's one bucket to have no bucket key.
        let is_first_version = !self.is_keyed()
            && self.options.get("bucket").is_some_and(|count| count == "1")
            && self.options.contains_key("file.format")
            && !self.options.contains_key("bucket-key");
        let version = if is_first_version { 1 } else { VERSION };
        let mut json = json!(Versioned { version, schema: self });
        if let Some(fields) = json["fields"].as_array_mut().filter(|_| self.fenced) {
            fields.push(
                json!({"id": FENCE_FIELD_ID, "name": FENCE_FIELD_NAME, "type": FENCE_MARKER}),
            );
        }
        format!("{json:#}").into_bytes()
    }

    pub fn is_keyed(&self) -> bool {
        !self.primary_keys.is_empty()
    }

    /// Whether both schemas have the same primary key, so that files written under one are sorted
    /// and placed as the other expects.
    pub fn has_same_key(&self, other: &Self) -> bool {
        let key = |schema: &Self| -> Vec<_> {
            let fields = schema.primary_key_fields().into_iter();
            fields.map(|field| (field.id, field.data_type.kind)).collect()
        };
        key(self) == key(other)
    }

    /// Whether a column's name has a space at either end. Spaces in an option's list of columns
    /// must then not be trimmed.
    pub fn has_padded_name(&self) -> bool {
        self.fields.iter().any(|field| field.name.trim() != field.name)
    }

    pub fn field(&self, name: &str) -> Option<&DataField> {
        self.fields.iter().find(|field| field.name == name)
    }

    pub fn field_by_id(&self, id: i32) -> Option<&DataField> {
        self.fields.iter().find(|field| field.id == id)
    }

    /// The column's place in `fields`.
    pub fn position_of(&self, id: i32) -> Option<usize> {
        self.fields.iter().position(|field| field.id == id)
    }

    pub fn partition_fields(&self) -> Vec<DataField> {
        self.fields_named(self.partition_keys.iter())
    }

    pub fn primary_key_fields(&self) -> Vec<DataField> {
        self.fields_named(self.primary_keys.iter())
    }

    /// Whether the column is in the primary or the partition key, so that all versions of a row
    /// agree on it.
    pub fn places_rows(&self, column: &str) -> bool {
        self.primary_keys.iter().chain(&self.partition_keys).any(|name| name == column)
    }

    /// The primary key without its partition columns: what a bucket's files are sorted by.
    pub fn key_fields(&self) -> Vec<DataField> {
        self.fields_named(
            self.primary_keys.iter().filter(|name| !self.partition_keys.contains(name)),
        )
    }

    pub fn arrow_schema(&self) -> SchemaRef {
        arrow_schema(&self.fields)
    }

    fn fields_named<'a>(&self, names: impl Iterator<Item = &'a String>) -> Vec<DataField> {
        names.filter_map(|name| self.field(name).cloned()).collect()
    }
}

pub fn sequence_number_field() -> DataField {
    DataField::new(i32::MAX - 1, SEQUENCE_NUMBER, TypeKind::BigInt.not_null())
}

/// What a rewritten file of a table with row tracking stores beside its rows: the id of each, and
/// the snapshot that last changed it. NULL there stands for the snapshot that added the file.
pub fn row_tracking_fields() -> [DataField; 2] {
    [
        DataField::new(i32::MAX - 5, ROW_ID, TypeKind::BigInt.nullable()),
        sequence_number_field().to_nullable(),
    ]
}

pub fn value_kind_field() -> DataField {
    DataField::new(i32::MAX - 2, VALUE_KIND, TypeKind::TinyInt.not_null())
}

/// The copy of a key column that leads a data file.
pub fn stored_key_field(key: &DataField) -> DataField {
    DataField::new(
        KEY_FIELD_ID_START + key.id,
        format!("{KEY_PREFIX}{}", key.name),
        key.data_type.clone(),
    )
}

/// Whether Paimon keeps the name for a column of its own.
pub fn is_reserved_name(name: &str) -> bool {
    name.starts_with(KEY_PREFIX)
        || name.starts_with(PACKED_KEY_PREFIX)
        || [SEQUENCE_NUMBER, VALUE_KIND, "_LEVEL", "rowkind", ROW_ID, FENCE_FIELD_NAME]
            .contains(&name)
}
