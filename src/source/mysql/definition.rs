//! A table's columns at one place in the log. They are stored with the position, because the log
//! does not name them unless the server has `binlog_row_metadata=FULL`.

use std::sync::Arc;

use datafusion::arrow::array::timezone::Tz;
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use serde::{Deserialize, Serialize};

use super::cell::{Labels, MysqlCodec};
use super::charset::Charset;
use crate::format::types::{DataType, TypeKind};
use crate::source::mysql_types::MySqlType;
use crate::source::{SourceColumn, SourceName, SourceSchema, TypeMapping};

/// A table's columns and keys, in the form that is stored with the position.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MysqlDefinition {
    pub columns: Vec<MysqlColumn>,
    pub key: Vec<String>,
    /// The unique keys over NOT NULL columns. Empty if the table has a primary key.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unique_keys: Vec<Vec<String>>,
    /// Whether a foreign key of the table has been seen to cascade or set NULL.
    #[serde(skip_serializing_if = "is_default")]
    pub cascades: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
    /// How many hidden columns MariaDB logs after `columns`, to enforce unique keys on long values.
    #[serde(skip_serializing_if = "is_default")]
    pub hashes: usize,
    /// Set after a DDL whose outcome can no longer be looked up. It holds what the server showed
    /// later of the columns that the DDL may have changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outdated: Option<Vec<MysqlColumn>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MysqlColumn {
    pub name: String,
    /// As `information_schema` spells it, such as `decimal(8,3) unsigned`.
    #[serde(rename = "type")]
    pub declared: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub charset: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub not_null: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
    /// Whether the log gave the labels of this ENUM or SET, which are then exact.
    #[serde(skip_serializing_if = "is_default")]
    pub logged_labels: bool,
}

impl MysqlDefinition {
    pub fn column(&self, lower_case_name: &str) -> Option<&MysqlColumn> {
        self.columns.iter().find(|column| column.name.to_lowercase() == lower_case_name)
    }

    /// Whether the column is part of the primary key, or of an index that may stand for one.
    pub fn has_in_key(&self, lower_case_name: &str) -> bool {
        let mut names = self.key.iter().chain(self.unique_keys.iter().flatten());
        names.any(|name| name.to_lowercase() == lower_case_name)
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// How a statement wants values converted.
#[derive(Clone, Debug)]
pub struct Conversion {
    pub mapping: TypeMapping,
    pub zone: Tz,
}

/// A definition, with the schema and the codecs that its rows are read by.
#[derive(Clone, Debug)]
pub struct MysqlLayout {
    pub definition: MysqlDefinition,
    pub schema: Arc<SourceSchema>,
    pub codecs: Vec<MysqlCodec>,
}

impl MysqlLayout {
    pub fn new(
        name: &SourceName,
        definition: MysqlDefinition,
        conversion: &Conversion,
    ) -> Result<Self> {
        let mapped = definition.columns.iter().map(|column| column.map(name, conversion));
        let (columns, codecs) = mapped.collect::<Result<(Vec<_>, Vec<_>)>>()?;
        let schema = SourceSchema {
            comment: definition.comment.clone(),
            unique_keys: definition.unique_keys.clone(),
            is_described: true,
            definition: serde_json::json!(definition),
            ..SourceSchema::new(name.clone(), columns, definition.key.clone())
        };
        Ok(Self { definition, schema: Arc::new(schema), codecs })
    }
}

impl MysqlColumn {
    pub fn parsed(&self) -> Option<MySqlType> {
        MySqlType::parse(&self.declared)
    }

    fn map(
        &self,
        table: &SourceName,
        conversion: &Conversion,
    ) -> Result<(SourceColumn, MysqlCodec)> {
        let Self { name, declared, .. } = self;
        let unknown = || {
            plan_datafusion_err!(
                "cannot sync {table}.{name}, of the type {declared}: leave its table out with EXCLUDING TABLE"
            )
        };
        // MariaDB notes a compressed column, or an old format of time, in a closing comment.
        if declared.ends_with("*/") {
            return plan_err!(
                "cannot sync {table}.{name}, of the type {declared}: ALTER it to the plain type"
            );
        }
        let parsed = self.parsed().ok_or_else(unknown)?;
        let kind = parsed.to_paimon(&conversion.mapping).ok_or_else(unknown)?;
        let is_flag = kind == TypeKind::Boolean && parsed.name == "tinyint";
        let codec = self.codec(parsed, conversion.zone).ok_or_else(|| {
            plan_datafusion_err!(
                "cannot sync {table}.{name}, in the character set {}: convert it to utf8mb4",
                self.charset.as_deref().unwrap_or_default()
            )
        })?;
        let column = SourceColumn {
            comment: self.comment.clone(),
            is_flag,
            is_json: self.declared == "json",
            ..SourceColumn::new(name, DataType { kind, nullable: !self.not_null })
        };
        Ok((column, codec))
    }

    /// `None` if the character set is unknown.
    fn codec(&self, declared: MySqlType, zone: Tz) -> Option<MysqlCodec> {
        let length = declared.length.unwrap_or(0) as usize;
        Some(match declared.name.as_str() {
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" if !declared.unsigned => {
                MysqlCodec::Signed
            }
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "year" => {
                MysqlCodec::Unsigned
            }
            "float" | "double" => MysqlCodec::Float,
            "decimal" => MysqlCodec::Decimal,
            "bit" if length == 1 => MysqlCodec::Flag,
            "bit" => MysqlCodec::Bits,
            "date" => MysqlCodec::Date,
            "time" => MysqlCodec::Time,
            "datetime" => MysqlCodec::DateTime,
            "timestamp" => MysqlCodec::Timestamp(zone),
            "binary" => MysqlCodec::Bytes(length),
            "enum" => MysqlCodec::Enum(self.labels(declared.labels)?),
            "set" => MysqlCodec::Set(self.labels(declared.labels)?),
            "json" => MysqlCodec::Json,
            "uuid" => MysqlCodec::Uuid,
            "inet4" => MysqlCodec::Inet4,
            "inet6" => MysqlCodec::Inet6,
            _ if declared.is_geometry() => MysqlCodec::Geometry,
            _ => match self.charset.as_deref() {
                None | Some("binary") => MysqlCodec::Bytes(0),
                Some(charset) => MysqlCodec::Text(Charset::named(charset)?),
            },
        })
    }

    fn labels(&self, names: Vec<String>) -> Option<Labels> {
        let charset = Charset::of_labels(self.charset.as_deref())?;
        let may_be_lossy = charset.max_width == 4 && !self.logged_labels;
        let doubtful =
            (0..names.len()).filter(|at| may_be_lossy && names[*at].contains('?')).collect();
        Some(Labels { names, charset, doubtful })
    }
}
