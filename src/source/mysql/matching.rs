//! Finds out which column each value of a row image belongs to.
//!
//! A table map under `binlog_row_metadata=FULL` names the columns. Any other is read by the stored
//! definition, but only if no DDL has outdated that definition and every column's type agrees with
//! the map.

use datafusion::common::{Result, exec_datafusion_err, exec_err};
use itertools::Itertools;

use super::charset::Charset;
use super::definition::{MysqlColumn, MysqlDefinition};
use super::server::MysqlServer;
use super::table_map::{MappedColumn, StoredType, TableMap};
use crate::source::SourceName;

const INTEGERS: [(&str, usize); 5] =
    [("tinyint", 1), ("smallint", 2), ("mediumint", 3), ("int", 4), ("bigint", 8)];
/// What BLOB and TEXT are called, by the width of their length.
const SIZES: [&str; 5] = ["", "tiny", "", "medium", "long"];

/// The definition under which rows with this table map were written.
pub fn definition_of(
    name: &SourceName,
    map: &TableMap,
    stored: &MysqlDefinition,
    server: &MysqlServer,
) -> Result<MysqlDefinition> {
    if let Some(MappedColumn { wire: StoredType::Unknown(code), .. }) = map.columns.last() {
        return exec_err!(
            "cannot sync column {} of {name}, which the log stores as the type {code}: ALTER it to \
             a plain type",
            map.columns.len()
        );
    }
    if map.is_full {
        return from_full_map(name, map, stored, server);
    }
    let agree = |(column, mapped): (&MysqlColumn, &MappedColumn)| agrees(column, mapped.wire);
    let cause = if stored.outdated.is_some() {
        "it was altered again, or dropped, before these rows were read"
    } else if map.columns.len() != stored.columns.len() + stored.hashes
        || !stored.columns.iter().zip(&map.columns).all(agree)
    {
        "it was altered in a way that the log does not show"
    } else {
        return Ok(stored.clone());
    };
    exec_err!("the log names its columns only under binlog_row_metadata=FULL, and {cause}")
}

fn from_full_map(
    name: &SourceName,
    map: &TableMap,
    stored: &MysqlDefinition,
    server: &MysqlServer,
) -> Result<MysqlDefinition> {
    let known = |name: &str| {
        let all = stored.outdated.iter().flatten().chain(&stored.columns);
        all.filter(|column| column.name == name).collect::<Vec<_>>()
    };
    let is_hash = |mapped: &&MappedColumn| {
        server.is_mariadb
            && mapped.name.starts_with("DB_ROW_HASH_")
            && known(mapped.name).is_empty()
    };
    let hashes = map.columns.iter().rev().take_while(is_hash).count();
    let columns = map.columns[..map.columns.len() - hashes].iter().map(|mapped| {
        column_of(mapped, &known(mapped.name), server).ok_or_else(|| {
            exec_datafusion_err!(
                "cannot sync {name}.{}, whose character set is unknown: convert it to utf8mb4",
                mapped.name
            )
        })
    });
    // If a table has no primary key, the map may list a unique key as the primary one.
    let key = match stored.key.is_empty() {
        true => Vec::new(),
        false => {
            map.key.iter().filter_map(|at| Some(map.columns.get(*at)?.name.to_owned())).collect()
        }
    };
    Ok(MysqlDefinition {
        columns: columns.collect::<Result<_>>()?,
        key,
        hashes,
        outdated: None,
        ..stored.clone()
    })
}

/// `known` has the stored definitions of the columns with this name, the likeliest first.
fn column_of(
    mapped: &MappedColumn,
    known: &[&MysqlColumn],
    server: &MysqlServer,
) -> Option<MysqlColumn> {
    let charset = match mapped.collation {
        Some(collation) => Some(server.charset_of(collation)?).filter(|name| *name != "binary"),
        None => None,
    };
    // The map shows no display width, and shows MariaDB's own types as BINARY.
    let alike = known.iter().find(|column| agrees(column, mapped.wire));
    let hidden_type = alike.filter(|column| match column.declared.as_str() {
        "tinyint(1)" => !mapped.unsigned,
        "uuid" | "inet4" | "inet6" => charset.is_none(),
        _ => false,
    });
    Some(MysqlColumn {
        name: mapped.name.into(),
        declared: hidden_type
            .map(|column| column.declared.clone())
            .or_else(|| declare(mapped, charset))?,
        charset: charset.map(String::from),
        not_null: !mapped.nullable,
        comment: known.first().and_then(|column| column.comment.clone()),
        logged_labels: !mapped.labels.is_empty(),
    })
}

/// The column's type as `information_schema` would spell it.
fn declare(mapped: &MappedColumn, charset: Option<&str>) -> Option<String> {
    let characters = |bytes: usize| Some(bytes / Charset::named(charset?)?.max_width);
    let labels = || {
        let charset = Charset::of_labels(charset)?;
        let quoted = mapped.labels.iter().map(|label| {
            Some(format!("'{}'", charset.decode(label)?.replace('\\', "\\\\").replace('\'', "''")))
        });
        Some(quoted.collect::<Option<Vec<_>>>()?.iter().join(","))
    };
    Some(match (mapped.wire, charset) {
        (StoredType::Integer(width), _) => {
            let (name, _) = INTEGERS.iter().find(|(_, known)| *known == width)?;
            format!("{name}{}", if mapped.unsigned { " unsigned" } else { "" })
        }
        (StoredType::Float, _) => "float".into(),
        (StoredType::Double, _) => "double".into(),
        (StoredType::Decimal { precision, scale }, _) => format!("decimal({precision},{scale})"),
        (StoredType::Bit(bits), _) => format!("bit({bits})"),
        (StoredType::Year, _) => "year".into(),
        (StoredType::Date, _) => "date".into(),
        (StoredType::Time(digits), _) => format!("time({digits})"),
        (StoredType::DateTime(digits), _) => format!("datetime({digits})"),
        (StoredType::Timestamp(digits), _) => format!("timestamp({digits})"),
        (StoredType::Char(bytes), None) => format!("binary({bytes})"),
        (StoredType::Char(bytes), _) => format!("char({})", characters(bytes)?),
        (StoredType::VarChar(bytes), None) => format!("varbinary({bytes})"),
        (StoredType::VarChar(bytes), _) => format!("varchar({})", characters(bytes)?),
        (StoredType::Blob(width), None) => format!("{}blob", SIZES.get(width)?),
        (StoredType::Blob(width), _) => format!("{}text", SIZES.get(width)?),
        (StoredType::Json(_), _) => "json".into(),
        (StoredType::Geometry(_), _) => "geometry".into(),
        (StoredType::Enum(_), _) => format!("enum({})", labels()?),
        (StoredType::Set(_), _) => format!("set({})", labels()?),
        (StoredType::Unknown(_), _) => return None,
    })
}

/// Whether the log would store a column of this type in this way.
fn agrees(column: &MysqlColumn, wire: StoredType) -> bool {
    let Some(declared) = column.parsed() else { return false };
    let (name, length) = (declared.name.as_str(), declared.length.unwrap_or(0) as usize);
    let width =
        column.charset.as_deref().and_then(Charset::named).map_or(1, |charset| charset.max_width);
    match wire {
        StoredType::Integer(width) => INTEGERS.contains(&(name, width)),
        StoredType::Float => name == "float",
        StoredType::Double => name == "double",
        StoredType::Decimal { precision, scale } => {
            (name, length, declared.scale) == ("decimal", precision.into(), Some(scale.into()))
        }
        StoredType::Bit(bits) => (name, length) == ("bit", bits),
        StoredType::Year => name == "year",
        StoredType::Date => name == "date",
        StoredType::Time(digits) => (name, length) == ("time", digits.into()),
        StoredType::DateTime(digits) => (name, length) == ("datetime", digits.into()),
        StoredType::Timestamp(digits) => (name, length) == ("timestamp", digits.into()),
        StoredType::Char(bytes) => match name {
            "uuid" | "inet6" => bytes == 16,
            "inet4" => bytes == 4,
            _ => matches!(name, "char" | "binary") && bytes == length * width,
        },
        StoredType::VarChar(bytes) => {
            matches!(name, "varchar" | "varbinary") && bytes == length * width
        }
        StoredType::Blob(width) => {
            name.strip_suffix("blob").or(name.strip_suffix("text")) == SIZES.get(width).copied()
        }
        StoredType::Json(_) => name == "json",
        StoredType::Geometry(_) => declared.is_geometry(),
        StoredType::Enum(_) => name == "enum",
        StoredType::Set(_) => name == "set",
        StoredType::Unknown(_) => false,
    }
}
