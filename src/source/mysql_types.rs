//! MySQL's type names, as Canal messages and `information_schema` spell them, and the Paimon type
//! of each.

use super::{ColumnBuilder, TypeMapping};
use crate::format::types::TypeKind;

/// A type such as `decimal(8, 3) unsigned` or `ENUM('a','b')`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MySqlType {
    /// The first word, in lower case.
    pub name: String,
    /// The length, precision or display width.
    pub length: Option<u32>,
    pub scale: Option<u32>,
    pub unsigned: bool,
    /// The labels of an ENUM or a SET.
    pub labels: Vec<String>,
}

impl MySqlType {
    pub fn parse(text: &str) -> Option<Self> {
        let (before, arguments, after) = match text.split_once('(') {
            Some((before, rest)) => {
                rest.rsplit_once(')').map(|(arguments, after)| (before, arguments, after))?
            }
            None => (text, "", ""),
        };
        let words = format!("{before} {after}").to_ascii_lowercase();
        let name = words.split_whitespace().next()?.to_owned();
        let unsigned = name == "serial"
            || words.split_whitespace().any(|word| matches!(word, "unsigned" | "zerofill"));
        let (labels, numbers) = match name.as_str() {
            "enum" | "set" => (labels(arguments)?, ""),
            _ => (Vec::new(), arguments),
        };
        let mut numbers = numbers.split_terminator(',').map(|number| number.trim().parse());
        let (length, scale) = (numbers.next().transpose().ok()?, numbers.next().transpose().ok()?);
        Some(Self { name, length, scale, unsigned, labels })
    }

    pub fn is_geometry(&self) -> bool {
        let single = self.name.strip_prefix("multi").unwrap_or(&self.name);
        matches!(
            single,
            "point"
                | "linestring"
                | "polygon"
                | "geometry"
                | "geometrycollection"
                | "geomcollection"
        )
    }

    /// `None` for a type that we do not know.
    pub fn to_paimon(&self, mapping: &TypeMapping) -> Option<TypeKind> {
        use TypeKind::*;
        let length = self.length.filter(|length| *length > 0);
        let fraction = self.length.unwrap_or(0).min(6) as u8;
        let kind = match (self.name.as_str(), self.unsigned) {
            ("bool" | "boolean", _) if !mapping.tinyint1_not_bool => Boolean,
            ("tinyint", false) if self.length == Some(1) && !mapping.tinyint1_not_bool => Boolean,
            ("bool" | "boolean", _) | ("tinyint", false) => TinyInt,
            ("tinyint", true) | ("smallint", false) => SmallInt,
            ("smallint", true) | ("mediumint" | "int" | "integer", false) | ("year", _) => Int,
            ("mediumint" | "int" | "integer", true) | ("bigint", false) => BigInt,
            ("bigint" | "serial", _) if mapping.bigint_unsigned_to_bigint => BigInt,
            ("bigint" | "serial", _) => Decimal { precision: 20, scale: 0 },
            ("bit", _) => {
                length.filter(|bits| *bits > 1).map_or(Boolean, |bits| Binary(bits.div_ceil(8)))
            }
            ("float", _) if self.scale.is_none() && length.is_some_and(|bits| bits > 24) => Double,
            ("float", _) => Float,
            ("double" | "real", _) => Double,
            ("decimal" | "numeric" | "fixed" | "dec", _) => decimal(length, self.scale),
            ("date", _) => Date,
            ("time", _) => Time(fraction.min(3)),
            ("datetime" | "timestamp", _) => Timestamp(fraction),
            ("char" | "varchar", _) if mapping.char_to_string => TypeKind::STRING,
            ("char", _) => length.map_or(TypeKind::STRING, Char),
            ("varchar", _) => length.map_or(TypeKind::STRING, VarChar),
            ("longtext", _) if mapping.longtext_to_bytes => TypeKind::BYTES,
            (
                "tinytext" | "text" | "mediumtext" | "longtext" | "json" | "enum" | "uuid"
                | "inet4" | "inet6",
                _,
            ) => TypeKind::STRING,
            ("set", _) => Array(Box::new(TypeKind::STRING.nullable())),
            ("binary" | "varbinary", _) => length.map_or(TypeKind::BYTES, VarBinary),
            ("tinyblob" | "blob" | "mediumblob" | "longblob", _) => TypeKind::BYTES,
            _ if self.is_geometry() => TypeKind::STRING,
            _ => return None,
        };
        Some(if mapping.to_string { TypeKind::STRING } else { kind })
    }
}

/// DECIMAL(p, s) if Paimon has it, else STRING. Without a precision it is DECIMAL(38, 18).
pub fn decimal(precision: Option<u32>, scale: Option<u32>) -> TypeKind {
    match (precision, scale.unwrap_or(0)) {
        (None, _) => TypeKind::Decimal { precision: 38, scale: 18 },
        (Some(precision @ 1..=38), scale) if scale <= precision => {
            TypeKind::Decimal { precision: precision as u8, scale: scale as u8 }
        }
        _ => TypeKind::STRING,
    }
}

/// Pushes an ENUM's label. Indexes start at 1, and 0 is the empty string.
pub fn push_enum(column: &mut ColumnBuilder, labels: &[String], index: u64) {
    match index.checked_sub(1).map(|index| labels.get(index as usize)) {
        None => column.text(""),
        Some(Some(label)) => column.text(label),
        Some(None) => column.unfit(index),
    }
}

/// Pushes the labels of a SET's mask.
pub fn push_set(column: &mut ColumnBuilder, labels: &[String], mask: u64) {
    if mask.checked_shr(labels.len() as u32).is_some_and(|beyond| beyond != 0) {
        return column.unfit(mask);
    }
    let chosen = labels.iter().zip(0..64).filter(|(_, bit)| mask >> bit & 1 == 1);
    push_members(column, chosen.map(|(label, _)| label.as_str()));
}

/// Pushes a SET's labels: as an ARRAY, or into a string column as the server prints them.
pub fn push_members<'a>(column: &mut ColumnBuilder, members: impl Iterator<Item = &'a str>) {
    if column.is_text() {
        column.text(&itertools::join(members, ","));
    } else {
        column.nested(|elements| members.for_each(|member| elements[0].text(member)));
    }
}

/// Reads `'a','it''s'`.
fn labels(list: &str) -> Option<Vec<String>> {
    let mut labels = Vec::new();
    let mut chars = list.chars().peekable();
    while let Some(quote) = chars.find(|char| !matches!(char, ',' | ' ')) {
        if !matches!(quote, '\'' | '"') {
            return None;
        }
        let mut label = String::new();
        loop {
            label.push(match chars.next()? {
                char if char == quote && chars.next_if_eq(&quote).is_none() => break,
                '\\' => match chars.next()? {
                    '0' => '\0',
                    'n' => '\n',
                    'r' => '\r',
                    other => other,
                },
                char => char,
            });
        }
        labels.push(label);
    }
    Some(labels)
}
