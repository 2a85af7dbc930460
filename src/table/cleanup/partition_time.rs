//! The time that a partition's values stand for (`PartitionTimeExtractor`).

use std::cmp::Reverse;

use chrono::format::{Parsed, StrftimeItems, parse};
use chrono::{Months, NaiveDate, NaiveDateTime, NaiveTime};
use datafusion::common::{Result, exec_err};

use crate::format::binary_row::BinaryRow;
use crate::format::options::PartitionExpiry;
use crate::format::paths::{partition_path, partition_texts};
use crate::format::snapshot::CommitKind;
use crate::format::time_pattern::strftime_of;
use crate::table::Table;
use crate::table::commit::Commit;

const DEFAULT_FORMATS: [&str; 2] = ["%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d"];

/// Under `partition.timestamp-format.strict`, refuses new rows in a partition without a time.
pub fn check_partition_times(table: &Table, commit: &Commit) -> Result<()> {
    let expiry = &table.config().partition_expiry;
    if !expiry.is_strict || commit.kind == CommitKind::Compact {
        return Ok(());
    }
    for change in commit.changes.iter().filter(|change| !change.added.is_empty()) {
        let partition = &change.id.partition;
        if partition_time(table, partition, expiry)?.is_none() {
            return exec_err!(
                "the partition {} of {} does not match 'partition.timestamp-formatter' and 'partition.timestamp-pattern': correct the value, or reset 'partition.timestamp-format.strict'",
                partition_path(partition, &table.schema().partition_fields(), table.config())?,
                table.name()
            );
        }
    }
    Ok(())
}

pub(super) fn partition_time(
    table: &Table,
    partition: &BinaryRow,
    expiry: &PartitionExpiry,
) -> Result<Option<NaiveDateTime>> {
    let format = expiry.timestamp_formatter.as_deref().map(strftime_of).transpose()?;
    let formats = format.as_deref().map_or(DEFAULT_FORMATS.to_vec(), |format| vec![format]);
    let values = partition_texts(partition, &table.schema().partition_fields(), false)?;
    let text = fill(expiry.timestamp_pattern.as_deref(), &table.schema().partition_keys, &values);
    Ok(text.and_then(|text| formats.iter().find_map(|format| parse_time(&text, format))))
}

/// Puts values for the `$column`s of a pattern. `None` if one of them is NULL.
fn fill(pattern: Option<&str>, names: &[String], values: &[Option<String>]) -> Option<String> {
    let Some(pattern) = pattern else { return values.first()?.clone() };
    let mut pieces = pattern.split('$');
    let mut text = pieces.next()?.to_owned();
    for piece in pieces {
        let named = names.iter().zip(values).filter(|(name, _)| piece.starts_with(*name));
        let (name, value) = named.min_by_key(|(name, _)| Reverse(name.len()))?;
        text.extend([value.as_deref()?, &piece[name.len()..]]);
    }
    Some(text)
}

/// What is left out of the time is zero. A month or a year stands for its last day, so that it
/// expires no sooner than its rows would in daily partitions.
fn parse_time(text: &str, format: &str) -> Option<NaiveDateTime> {
    let mut parsed = Parsed::new();
    parse(&mut parsed, text, StrftimeItems::new(format)).ok()?;
    if parsed.minute().is_none() {
        parsed.set_minute(0).ok()?;
    }
    let time = parsed.to_naive_time().unwrap_or(NaiveTime::MIN);
    let last_day = || {
        let first = NaiveDate::from_ymd_opt(parsed.year()?, parsed.month().unwrap_or(12), 1)?;
        first
            .checked_add_months(Months::new(1))?
            .pred_opt()
            .filter(|_| parsed.day().or(parsed.ordinal()).is_none())
    };
    Some(parsed.to_naive_date().ok().or_else(last_day)?.and_time(time))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn java_patterns_give_the_time() {
        for (pattern, text, time) in [
            ("yyyyMMdd", "20240102", "2024-01-02T00:00:00"),
            ("yyyy-MM", "2024-02", "2024-02-29T00:00:00"),
            ("yyyy", "2024", "2024-12-31T00:00:00"),
            ("yyyyMMddHH", "2024010215", "2024-01-02T15:00:00"),
            ("yyyy-MM-dd'T'HH:mm", "2024-01-02T03:04", "2024-01-02T03:04:00"),
        ] {
            assert_eq!(parse_time(text, &strftime_of(pattern).unwrap()), time.parse().ok());
        }
    }

    #[test]
    fn the_longest_column_name_wins() {
        let names = ["dt".to_owned(), "dt1".to_owned()];
        let values = [Some("a".to_owned()), Some("b".to_owned())];
        assert_eq!(fill(Some("$dt1 $dt:00"), &names, &values).unwrap(), "b a:00");
    }
}
