//! Paimon's data types, with their spelling in SQL and in schema files (`DataTypeJsonParser`).

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The length of STRING and BYTES.
pub const MAX_LENGTH: u32 = i32::MAX as u32;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "TypeJson", into = "TypeJson")]
pub struct DataType {
    pub kind: TypeKind,
    pub nullable: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TypeKind {
    Boolean,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Char(u32),
    VarChar(u32),
    Binary(u32),
    VarBinary(u32),
    Date,
    Time(u8),
    Timestamp(u8),
    TimestampLtz(u8),
    Array(Box<DataType>),
    Multiset(Box<DataType>),
    Map(Box<DataType>, Box<DataType>),
    Row(Vec<DataField>),
    Variant,
    /// Bytes that lie in files of their own. Only other engines write them.
    Blob,
    /// A type of another engine's that we cannot read, with the rest of its JSON if it has any.
    Lacking {
        name: String,
        children: String,
    },
}

/// A column, or a field of a ROW. Its id outlives renames and is never reused.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DataField {
    pub id: i32,
    pub name: String,
    #[serde(rename = "type")]
    pub data_type: DataType,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_value: Option<String>,
}

impl DataField {
    /// The same column, but taking NULLs.
    pub fn to_nullable(&self) -> Self {
        Self { data_type: self.data_type.kind.clone().nullable(), ..self.clone() }
    }

    pub fn new(id: i32, name: impl Into<String>, data_type: DataType) -> Self {
        Self { id, name: name.into(), data_type, description: None, default_value: None }
    }
}

impl TypeKind {
    pub const STRING: Self = Self::VarChar(MAX_LENGTH);
    pub const BYTES: Self = Self::VarBinary(MAX_LENGTH);

    pub fn nullable(self) -> DataType {
        DataType { kind: self, nullable: true }
    }

    pub fn not_null(self) -> DataType {
        DataType { kind: self, nullable: false }
    }

    /// Whether a value has parts or is opaque, and so has no order and no statistics.
    pub fn is_nested(&self) -> bool {
        use TypeKind::*;
        matches!(self, Array(_) | Multiset(_) | Map(..) | Row(_) | Variant | Blob | Lacking { .. })
    }

    /// The name of a type that we lack, if this is one or holds one.
    pub fn lacking(&self) -> Option<&str> {
        match self {
            Self::Lacking { name, .. } => Some(name),
            Self::Array(inner) | Self::Multiset(inner) => inner.kind.lacking(),
            Self::Map(key, value) => key.kind.lacking().or(value.kind.lacking()),
            Self::Row(fields) => fields.iter().find_map(|field| field.data_type.kind.lacking()),
            _ => None,
        }
    }

    pub fn is_integer(&self) -> bool {
        matches!(self, Self::TinyInt | Self::SmallInt | Self::Int | Self::BigInt)
    }

    pub fn is_float(&self) -> bool {
        matches!(self, Self::Float | Self::Double)
    }

    pub fn is_string(&self) -> bool {
        matches!(self, Self::Char(_) | Self::VarChar(_))
    }

    pub fn is_binary(&self) -> bool {
        matches!(self, Self::Binary(_) | Self::VarBinary(_))
    }

    /// Refuses a length, precision or scale that Paimon does not have. Children are not visited.
    pub fn check_bounds(&self) -> Result<(), String> {
        let limit = match *self {
            Self::Decimal { precision, scale }
                if !(1..=38).contains(&precision) || scale > precision =>
            {
                "the precision must be from 1 to 38, and the scale at most the precision"
            }
            Self::Char(n) | Self::VarChar(n) | Self::Binary(n) | Self::VarBinary(n)
                if !(1..=MAX_LENGTH).contains(&n) =>
            {
                "the length must be from 1 to 2147483647"
            }
            Self::Time(p) | Self::Timestamp(p) | Self::TimestampLtz(p) if p > 9 => {
                "the precision must be from 0 to 9"
            }
            _ => return Ok(()),
        };
        Err(format!("{self} is not a valid type: {limit}"))
    }
}

impl fmt::Display for TypeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Boolean => f.write_str("BOOLEAN"),
            Self::TinyInt => f.write_str("TINYINT"),
            Self::SmallInt => f.write_str("SMALLINT"),
            Self::Int => f.write_str("INT"),
            Self::BigInt => f.write_str("BIGINT"),
            Self::Float => f.write_str("FLOAT"),
            Self::Double => f.write_str("DOUBLE"),
            Self::Decimal { precision, scale } => write!(f, "DECIMAL({precision}, {scale})"),
            Self::Char(length) => write!(f, "CHAR({length})"),
            Self::VarChar(MAX_LENGTH) => f.write_str("STRING"),
            Self::VarChar(length) => write!(f, "VARCHAR({length})"),
            Self::Binary(length) => write!(f, "BINARY({length})"),
            Self::VarBinary(MAX_LENGTH) => f.write_str("BYTES"),
            Self::VarBinary(length) => write!(f, "VARBINARY({length})"),
            Self::Date => f.write_str("DATE"),
            Self::Time(precision) => write!(f, "TIME({precision})"),
            Self::Timestamp(precision) => write!(f, "TIMESTAMP({precision})"),
            Self::TimestampLtz(precision) => {
                write!(f, "TIMESTAMP({precision}) WITH LOCAL TIME ZONE")
            }
            Self::Array(element) => write!(f, "ARRAY<{element}>"),
            Self::Multiset(element) => write!(f, "MULTISET<{element}>"),
            Self::Map(key, value) => write!(f, "MAP<{key}, {value}>"),
            Self::Row(fields) => write!(f, "ROW<{}>", itertools::join(fields, ", ")),
            Self::Variant => f.write_str("VARIANT"),
            Self::Blob => f.write_str("BLOB"),
            Self::Lacking { name, .. } => f.write_str(name),
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.kind, null_suffix(self.nullable))
    }
}

/// The field as SQL declares it, without its default.
impl fmt::Display for DataField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` {}", self.name.replace('`', "``"), self.data_type)?;
        match &self.description {
            Some(comment) => write!(f, " COMMENT '{}'", comment.replace('\'', "''")),
            None => Ok(()),
        }
    }
}

/// Parses a type that is not nested, as schema files spell it.
impl FromStr for DataType {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let upper = text.trim().to_ascii_uppercase();
        let (spelling, nullable) = split_nullability(&upper);
        let kind =
            parse_atomic(spelling).ok_or_else(|| format!("the type {text} is not supported"))?;
        kind.check_bounds()?;
        Ok(Self { kind, nullable })
    }
}

fn null_suffix(nullable: bool) -> &'static str {
    if nullable { "" } else { " NOT NULL" }
}

fn split_nullability(text: &str) -> (&str, bool) {
    match text.strip_suffix(" NOT NULL") {
        Some(rest) => (rest, false),
        None => (text.strip_suffix(" NULL").unwrap_or(text), true),
    }
}

fn parse_atomic(text: &str) -> Option<TypeKind> {
    let (name, arguments) = match text.split_once('(') {
        Some((head, rest)) => {
            let (inside, tail) = rest.split_once(')')?;
            let numbers = inside.split(',').map(|number| number.trim().parse::<u32>().ok());
            (format!("{}{tail}", head.trim_end()), numbers.collect::<Option<Vec<_>>>()?)
        }
        None => (text.to_owned(), Vec::new()),
    };
    let length = arguments.first().copied().unwrap_or(1);
    let digits = |index: usize, default: u8| {
        arguments.get(index).map_or(Some(default), |&n| u8::try_from(n).ok())
    };
    Some(match name.as_str() {
        "BOOLEAN" => TypeKind::Boolean,
        "TINYINT" => TypeKind::TinyInt,
        "SMALLINT" => TypeKind::SmallInt,
        "INT" | "INTEGER" => TypeKind::Int,
        "BIGINT" => TypeKind::BigInt,
        "FLOAT" => TypeKind::Float,
        "DOUBLE" => TypeKind::Double,
        "DECIMAL" | "NUMERIC" => {
            TypeKind::Decimal { precision: digits(0, 10)?, scale: digits(1, 0)? }
        }
        "CHAR" => TypeKind::Char(length),
        "VARCHAR" => TypeKind::VarChar(length),
        "STRING" => TypeKind::STRING,
        "BINARY" => TypeKind::Binary(length),
        "VARBINARY" => TypeKind::VarBinary(length),
        "BYTES" => TypeKind::BYTES,
        "DATE" => TypeKind::Date,
        "VARIANT" => TypeKind::Variant,
        "BLOB" => TypeKind::Blob,
        "TIME" | "TIME WITHOUT TIME ZONE" => TypeKind::Time(digits(0, 0)?),
        "TIMESTAMP" | "TIMESTAMP WITHOUT TIME ZONE" => TypeKind::Timestamp(digits(0, 6)?),
        "TIMESTAMP_LTZ" | "TIMESTAMP WITH LOCAL TIME ZONE" => TypeKind::TimestampLtz(digits(0, 6)?),
        _ => return None,
    })
}

/// Children stay raw JSON, so that an error in one keeps its message through the untagged enum.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum TypeJson {
    Atomic(String),
    Nested {
        #[serde(rename = "type")]
        tag: String,
        #[serde(flatten)]
        children: serde_json::Map<String, serde_json::Value>,
    },
}

impl From<DataType> for TypeJson {
    fn from(data_type: DataType) -> Self {
        use serde_json::json;
        let (tag, children) = match &data_type.kind {
            TypeKind::Array(element) => ("ARRAY", vec![("element", json!(element))]),
            TypeKind::Multiset(element) => ("MULTISET", vec![("element", json!(element))]),
            TypeKind::Map(key, value) => {
                ("MAP", vec![("key", json!(key)), ("value", json!(value))])
            }
            TypeKind::Row(fields) => ("ROW", vec![("fields", json!(fields))]),
            TypeKind::Lacking { name, children }
                if let Ok(children) = serde_json::from_str(children) =>
            {
                return Self::Nested {
                    tag: format!("{name}{}", null_suffix(data_type.nullable)),
                    children,
                };
            }
            _ => return Self::Atomic(data_type.to_string()),
        };
        Self::Nested {
            tag: format!("{tag}{}", null_suffix(data_type.nullable)),
            children: children.into_iter().map(|(name, child)| (name.to_owned(), child)).collect(),
        }
    }
}

impl TryFrom<TypeJson> for DataType {
    type Error = String;

    fn try_from(json: TypeJson) -> Result<Self, String> {
        let (tag, children) = match json {
            TypeJson::Atomic(text)
                if parse_atomic(split_nullability(&text.trim().to_ascii_uppercase()).0)
                    .is_some() =>
            {
                return text.parse();
            }
            TypeJson::Atomic(text) => {
                let (name, nullable) = split_nullability(&text);
                return Ok(Self {
                    kind: TypeKind::Lacking { name: name.to_owned(), children: String::new() },
                    nullable,
                });
            }
            TypeJson::Nested { tag, children } => (tag, children),
        };
        let raw = |name: &str| {
            children.get(name).ok_or_else(|| format!("the type {tag} lacks its {name}"))
        };
        let child =
            |name: &str| Box::<Self>::deserialize(raw(name)?).map_err(|error| error.to_string());
        let (name, nullable) = split_nullability(&tag);
        // pypaimon spells out the children here too, as in `MAP<STRING, INT>`.
        let kind = match name.split_once('<').map_or(name, |(name, _)| name) {
            "ARRAY" => TypeKind::Array(child("element")?),
            "MULTISET" => TypeKind::Multiset(child("element")?),
            "MAP" => TypeKind::Map(child("key")?, child("value")?),
            "ROW" => {
                TypeKind::Row(Vec::deserialize(raw("fields")?).map_err(|error| error.to_string())?)
            }
            _ => TypeKind::Lacking {
                name: name.to_owned(),
                children: serde_json::json!(children).to_string(),
            },
        };
        Ok(Self { kind, nullable })
    }
}

/// Elements, keys and values have no id of their own, so in a file theirs derive from their field's
/// (`SpecialFields`). The outermost have the depth 1.
pub fn derived_field_id(field_id: i32, depth: i32, is_key: bool) -> i32 {
    let offset = field_id.wrapping_mul(1024).wrapping_add(depth);
    (i32::MAX / 4).wrapping_add(if is_key { -offset } else { offset })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn types_keep_javas_spelling() {
        for json in [
            r#""DECIMAL(10, 2) NOT NULL""#,
            r#""TIMESTAMP(6) WITH LOCAL TIME ZONE""#,
            r#""STRING""#,
            r#"{"type":"MAP NOT NULL","key":"VARCHAR(3)","value":{"type":"MULTISET","element":"BYTES"}}"#,
            r#"{"type":"ROW","fields":[{"id":4,"name":"x","type":"TIME(0)","description":"when"}]}"#,
        ] {
            let parsed: DataType = serde_json::from_str(json).unwrap();
            assert_eq!(serde_json::to_string(&parsed).unwrap(), json);
        }
    }

    #[test]
    fn a_tag_may_spell_out_its_children() {
        let parse = |tag| {
            let json = format!(r#"{{"type":"{tag}","key":"STRING","value":"INT NOT NULL"}}"#);
            serde_json::from_str::<DataType>(&json).unwrap()
        };
        assert_eq!(parse("MAP<STRING, INT NOT NULL>"), parse("MAP"));
        assert_eq!(parse("MAP<STRING, INT NOT NULL> NOT NULL"), parse("MAP NOT NULL"));
    }

    #[test]
    fn a_type_that_we_lack_is_kept_and_named_at_any_depth() {
        for (json, name) in [
            (r#"{"type":"ARRAY","element":"GEOMETRY(srid:4326) NOT NULL"}"#, "GEOMETRY(srid:4326)"),
            (r#"{"type":"VECTOR NOT NULL","element":"FLOAT","length":3}"#, "VECTOR"),
        ] {
            let parsed: DataType = serde_json::from_str(json).unwrap();
            assert_eq!(
                (serde_json::to_string(&parsed).unwrap().as_str(), parsed.kind.lacking()),
                (json, Some(name))
            );
        }
    }
}
