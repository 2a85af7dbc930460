//! Tells a MODIFY that keeps every stored value from one that may cut or convert some.

use super::definition::MysqlColumn;
use crate::source::mysql_types::MySqlType;

const INTEGERS: [&str; 5] = ["tinyint", "smallint", "mediumint", "int", "bigint"];
const TEXTS: [&str; 4] = ["tinytext", "text", "mediumtext", "longtext"];
const BLOBS: [&str; 4] = ["tinyblob", "blob", "mediumblob", "longblob"];

pub fn keeps_values(old: &MysqlColumn, new: &MysqlColumn) -> bool {
    let types = old.parsed().zip(new.parsed());
    old.name == new.name
        && old.charset == new.charset
        && (old.not_null || !new.not_null)
        && types.is_some_and(|(old, new)| holds(&new, &old))
}

fn holds(new: &MySqlType, old: &MySqlType) -> bool {
    let ranks = |family: &[&str]| {
        let rank = |kind: &MySqlType| family.iter().position(|name| *name == kind.name);
        rank(old).zip(rank(new))
    };
    if let Some((from, to)) = ranks(&INTEGERS) {
        return if old.unsigned == new.unsigned { from <= to } else { old.unsigned && from < to };
    }
    if let Some((from, to)) = ranks(&TEXTS).or(ranks(&BLOBS)) {
        return from <= to;
    }
    let digits = |kind: &MySqlType| {
        let scale = kind.scale.unwrap_or(0);
        (kind.length.unwrap_or(0).saturating_sub(scale), scale)
    };
    let ((whole, scale), (new_whole, new_scale)) = (digits(old), digits(new));
    let is_as_long = whole <= new_whole && scale <= new_scale && (old.unsigned || !new.unsigned);
    match (old.name.as_str(), new.name.as_str()) {
        ("char" | "varchar", "mediumtext" | "longtext") => true,
        ("char" | "varchar", "text") => whole <= u32::from(u16::MAX) / 4,
        ("char" | "varchar", "varchar") => is_as_long,
        (from, to) if from != to => false,
        ("enum" | "set", _) => new.labels.starts_with(&old.labels),
        // Such a decimal is stored as text, which shows its scale.
        ("decimal", _) if new_whole + new_scale > 38 => is_as_long && scale == new_scale,
        ("char" | "varbinary" | "decimal" | "time" | "datetime" | "timestamp", _) => is_as_long,
        _ => (old.length, old.scale, old.unsigned) == (new.length, new.scale, new.unsigned),
    }
}
