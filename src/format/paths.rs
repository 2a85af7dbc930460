//! The names of partition and bucket folders (`InternalRowPartitionComputer`,
//! `PartitionPathUtils`), and which names may become part of a path.
//!
//! Manifests hold bare file names, so a folder spelt differently from Java's loses its files.

use std::fmt::Write;

use chrono::{DateTime, Timelike};

use datafusion::common::{Result, ScalarValue, exec_datafusion_err, not_impl_err, plan_err};
use itertools::Itertools;
use object_store::path::{Path, PathPart};
use url::Url;

use super::binary_row::BinaryRow;
use super::cast::to_text;
use super::options::TableConfig;
use super::types::DataField;

/// The bucket of rows that wait for another engine's compaction to place them.
pub const POSTPONE_BUCKET: i32 = -2;
/// Leaves room for a prefix or suffix within the 255 bytes that file systems allow.
const MAX_NAME_BYTES: usize = 240;

/// The branch that every table has, in its own folder.
pub const MAIN_BRANCH: &str = "main";
/// Comes between the names of a table and of its branch.
pub const BRANCH_INFIX: &str = "$branch_";

/// `name` inside `folder`, taken literally: `Path::join` would encode a `%` again.
pub fn child(folder: &Path, name: &str) -> Result<Path> {
    match PathPart::parse(name) {
        Ok(part) if !name.is_empty() => Ok(folder.clone().join(part)),
        _ => plan_err!("'{}' cannot be the name of a file in {folder}", name.escape_debug()),
    }
}

/// Refuses the name of a database, table or tag that is not one plain file name.
pub fn check_name(kind: &str, name: &str) -> Result<()> {
    let reason = if name.trim().is_empty() {
        "it is blank".to_owned()
    } else if name.contains(['/', '\\']) {
        "it holds a slash".to_owned()
    } else if name.starts_with('.') {
        "it starts with a dot".to_owned()
    } else if name.contains(char::is_control) {
        "it holds a control character".to_owned()
    } else if name.len() > MAX_NAME_BYTES {
        format!("it is longer than {MAX_NAME_BYTES} bytes")
    } else {
        return Ok(());
    };
    plan_err!("'{name}' cannot be the name of a {kind}: {reason}")
}

/// Refuses a name that Java would not give a new branch, or that could not be spelt afterwards.
pub fn check_new_branch_name(name: &str) -> Result<()> {
    check_name("branch", name)?;
    let reason = if name == MAIN_BRANCH {
        "every table has it already"
    } else if name.chars().all(char::is_numeric) {
        "it is a number"
    } else if name.contains(['$', ',']) {
        "it holds a $ or a comma"
    } else if name.trim() != name {
        "it starts or ends with a space"
    } else {
        return Ok(());
    };
    plan_err!("'{name}' cannot be the name of a new branch: {reason}")
}

/// Splits `table[$branch_name][$system]` into its three parts (`Identifier`).
pub fn split_table_name(name: &str) -> (&str, Option<&str>, Option<&str>) {
    let (table, rest) = name.split_at(name.find('$').unwrap_or(name.len()));
    match rest.split_at_checked(BRANCH_INFIX.len()) {
        Some((infix, rest)) if infix.eq_ignore_ascii_case(BRANCH_INFIX) => {
            let (branch, system) = rest.split_once('$').unzip();
            (table, branch.or(Some(rest)), system)
        }
        _ => (table, None, rest.strip_prefix('$')),
    }
}

/// The URL of an HTTP service, unless it has a part that could hold a secret.
pub fn plain_url(text: &str, default_scheme: &str) -> Option<Url> {
    let lead = if text.contains("://") { String::new() } else { format!("{default_scheme}://") };
    Url::parse(&format!("{lead}{text}")).ok().filter(|url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && [url.password(), url.query(), url.fragment()] == [None; 3]
    })
}

pub fn bucket_folder(bucket: i32) -> String {
    match bucket {
        POSTPONE_BUCKET => "bucket-postpone".to_owned(),
        _ => format!("bucket-{bucket}"),
    }
}

/// Such as `dt=2024/region=eu`, and empty for a table without partitions.
pub fn partition_path(
    partition: &BinaryRow,
    fields: &[DataField],
    config: &TableConfig,
) -> Result<String> {
    let values = partition_values(partition, fields, config)?;
    let folder =
        |(field, text): (&DataField, String)| format!("{}={}", escape(&field.name), escape(&text));
    Ok(fields.iter().zip(values).map(folder).join("/"))
}

/// What follows each `=` in a partition's path, before it is escaped.
pub fn partition_values(
    partition: &BinaryRow,
    fields: &[DataField],
    config: &TableConfig,
) -> Result<Vec<String>> {
    let texts = partition_texts(partition, fields, config.partition_legacy_name)?.into_iter();
    let texts = texts.map(|text| text.filter(|text| !text.chars().all(is_java_whitespace)));
    Ok(texts.map(|text| text.unwrap_or_else(|| config.partition_default_name.clone())).collect())
}

/// Each value as Java spells it: by `toString` if `legacy`, else by a cast to a string.
pub fn partition_texts(
    partition: &BinaryRow,
    fields: &[DataField],
    legacy: bool,
) -> Result<Vec<Option<String>>> {
    let values = partition.values(fields)?.into_iter().zip(fields);
    values
        .map(|(value, field)| (!value.is_null()).then(|| text(&value, field, legacy)).transpose())
        .collect()
}

fn text(value: &ScalarValue, field: &DataField, legacy: bool) -> Result<String> {
    let java_time = |ticks: i64, per_second: i64| {
        let nanos = ticks.rem_euclid(per_second) * (1_000_000_000 / per_second);
        let time = DateTime::from_timestamp(ticks.div_euclid(per_second), nanos as u32)
            .ok_or_else(|| exec_datafusion_err!("the partition value {value} is out of range"))?;
        let whole_minute = time.second() == 0 && nanos == 0;
        let format = if whole_minute { "%Y-%m-%dT%H:%M" } else { "%Y-%m-%dT%H:%M:%S%.f" };
        Ok(time.format(format).to_string())
    };
    match (legacy, value) {
        (
            true,
            ScalarValue::Date32(Some(number)) | ScalarValue::Time32Millisecond(Some(number)),
        ) => Ok(number.to_string()),
        (true, ScalarValue::TimestampMillisecond(Some(ticks), _)) => java_time(*ticks, 1_000),
        (true, ScalarValue::TimestampMicrosecond(Some(ticks), _)) => java_time(*ticks, 1_000_000),
        (true, ScalarValue::TimestampNanosecond(Some(ticks), _)) => {
            java_time(*ticks, 1_000_000_000)
        }
        // Java's `toString` of an array is its address, so no two writers would agree.
        (true, ScalarValue::Binary(_)) => not_impl_err!(
            "the binary partition column {} needs 'partition.legacy-name' = 'false'",
            field.name
        ),
        _ => {
            let spelt = to_text(&value.to_array()?, &field.data_type.kind)?;
            Ok(ScalarValue::try_from_array(&spelt, 0)?.to_string())
        }
    }
}

/// As `Character.isWhitespace`, which leaves out the spaces that do not break.
fn is_java_whitespace(c: char) -> bool {
    matches!(c, '\x1c'..='\x1f')
        || c.is_whitespace() && !matches!(c, '\u{85}' | '\u{a0}' | '\u{2007}' | '\u{202f}')
}

fn escape(text: &str) -> String {
    text.chars().fold(String::new(), |mut escaped, c| {
        if c.is_ascii_control() || "\"#%'*/:=?\\{}[]^".contains(c) {
            let _ = write!(escaped, "%{:02X}", c as u32);
        } else {
            escaped.push(c);
        }
        escaped
    })
}

/// For `#[serde(with)]` on a path.
pub mod as_text {
    use object_store::path::Path;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(path.as_ref())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Path, D::Error> {
        Path::parse(String::deserialize(from)?).map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::types::TypeKind;

    fn spelt(kind: TypeKind, value: &str) -> [String; 2] {
        let fields = [DataField::new(0, "p", kind.nullable())];
        let row = BinaryRow::from_values(&[value.into()], &fields).unwrap();
        [true, false]
            .map(|legacy| partition_texts(&row, &fields, legacy).unwrap().remove(0).unwrap())
    }

    #[test]
    fn values_are_spelt_as_in_java() {
        assert_eq!(spelt(TypeKind::Date, "2024-01-02"), ["19724", "2024-01-02"]);
        assert_eq!(
            spelt(TypeKind::Timestamp(3), "2024-01-02 03:04:00"),
            ["2024-01-02T03:04", "2024-01-02 03:04:00.000"]
        );
        assert_eq!(
            spelt(TypeKind::Timestamp(6), "2024-01-02 03:04:05.12"),
            ["2024-01-02T03:04:05.120", "2024-01-02 03:04:05.120000"]
        );
        assert_eq!(spelt(TypeKind::Time(3), "00:00:01.5"), ["1500", "00:00:01.5"]);
        assert_eq!(spelt(TypeKind::Decimal { precision: 4, scale: 2 }, "1.5"), ["1.50", "1.50"]);
        assert_eq!(spelt(TypeKind::Double, "1e10"), ["1.0E10", "1.0E10"]);
        assert_eq!(spelt(TypeKind::Float, "0.1"), ["0.1", "0.1"]);
        assert_eq!(spelt(TypeKind::Double, "-inf"), ["-Infinity", "-Infinity"]);
    }

    #[test]
    fn only_javas_characters_are_escaped() {
        assert_eq!(escape("a/b c:é%+"), "a%2Fb c%3Aé%25+");
    }

    #[test]
    fn a_child_is_literal_and_stays_inside() {
        let folder = Path::from("t");
        assert_eq!(child(&folder, "p=x%2Fy").unwrap().as_ref(), "t/p=x%2Fy");
        assert!(["..", "a/b", ""].iter().all(|name| child(&folder, name).is_err()));
    }
}
