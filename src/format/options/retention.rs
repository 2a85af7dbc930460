//! The options that say how long snapshots, changes, rows and automatic tags stay.

use std::time::Duration;

use super::config::{AutoTags, Retention, RowExpiry, TagPeriods, TagSchedule};
use super::honoured::*;
use super::objection::Blocks;
use super::reader::OptionReader;
use super::value::{Positive, TagPeriod, TagSpelling, TagTrigger};
use crate::format::schema::TableSchema;
use crate::format::types::TypeKind;

pub(super) fn snapshots(reader: &mut OptionReader) -> Retention {
    let retain_min = reader.get(&RETAIN_MIN).0 as u64;
    let retain_max = reader.given(&RETAIN_MAX).map(|max| max.0 as u64);
    if retain_max.is_some_and(|max| max < retain_min) {
        let problem = format!("cannot be below '{}', which is {retain_min}", RETAIN_MIN.0.key);
        reader.object_to(&RETAIN_MAX, problem);
    }
    let limit = reader.get(&EXPIRE_LIMIT).0 as u64;
    Retention { retain_min, retain_max, time_retained: reader.get(&TIME_RETAINED), limit }
}

/// `None` unless changes outlive their snapshots.
pub(super) fn changelogs(reader: &mut OptionReader, snapshots: Retention) -> Option<Retention> {
    let count = |option| reader.unless_blank(option).map(|count: Positive<i32>| count.0 as u64);
    let own = Retention {
        retain_min: count(&CHANGELOG_MIN).unwrap_or(snapshots.retain_min),
        retain_max: count(&CHANGELOG_MAX).or(snapshots.retain_max),
        time_retained: reader.unless_blank(&CHANGELOG_TIME).unwrap_or(snapshots.time_retained),
        ..snapshots
    };
    let most = |retention: Retention| retention.retain_max.unwrap_or(u64::MAX);
    if most(own) < own.retain_min && most(snapshots) >= snapshots.retain_min {
        let problem =
            "cannot be above 'changelog.num-retained.max': both default to those of snapshots";
        reader.object(Blocks::Nothing, CHANGELOG_MIN.0.key, problem);
    }
    let outlives = own.retain_min > snapshots.retain_min
        || most(own) > most(snapshots)
        || own.time_retained > snapshots.time_retained;
    outlives.then_some(own)
}

pub(super) fn rows(reader: &mut OptionReader, schema: &TableSchema) -> Option<RowExpiry> {
    use TypeKind::{BigInt, Int, Timestamp, TimestampLtz};
    let (lifetime, key) = (reader.unless_blank(&ROW_LIFETIME), ROW_TIME.0.key);
    let blocks = if lifetime.is_some() { Blocks::Writes } else { Blocks::Nothing };
    let name = Vec::from_iter(reader.given(&ROW_TIME));
    if lifetime.is_some() && !schema.is_keyed() {
        reader.object(Blocks::Nothing, ROW_LIFETIME.0.key, "needs a table with a primary key");
        return None;
    } else if lifetime.is_some() && name.is_empty() {
        reader.object_to(&ROW_LIFETIME, format!("needs '{key}'"));
    }
    let column = reader.resolve(blocks, key, &name, &schema.fields).pop()?;
    let kind = &column.data_type.kind;
    if !matches!(kind, Int | BigInt | Timestamp(_) | TimestampLtz(_)) {
        reader.object(blocks, key, format!("needs an INT, a BIGINT or a TIMESTAMP, not {kind}"));
        return None;
    }
    Some(RowExpiry { lifetime: lifetime?, time_field: column.id })
}

pub(super) fn auto_tags(reader: &mut OptionReader) -> Option<AutoTags> {
    let (schedule, zone) = match reader.get(&AUTO_TAGS) {
        TagTrigger::Never => return None,
        TagTrigger::Batch => (
            TagSchedule::Batch(reader.given(&BATCH_TAG).map(|name| name.0)),
            reader.given(&PROCESS_ZONE),
        ),
        TagTrigger::ProcessTime => (periods(reader, false)?, reader.given(&PROCESS_ZONE)),
        TagTrigger::Watermark => (periods(reader, true)?, Some(reader.get(&WATERMARK_ZONE))),
    };
    let most = reader.given(&TAGS_KEPT).map(|most| most.0 as usize);
    Some(AutoTags { schedule, zone: zone.and_then(|name| name.zone()), most })
}

fn periods(reader: &mut OptionReader, by_watermark: bool) -> Option<TagSchedule> {
    let hours = Duration::from_hours;
    let given =
        (reader.given(&TAG_PERIOD_LENGTH), reader.get(&TAG_PERIOD), reader.get(&TAG_SPELLING));
    let (length, name_format) = match given {
        (Some(length), ..) => (length, "%Y%m%d%H%M"),
        (_, TagPeriod::Daily, TagSpelling::Dashes) => (hours(24), "%Y-%m-%d"),
        (_, TagPeriod::Daily, _) => (hours(24), "%Y%m%d"),
        (_, TagPeriod::Hourly, TagSpelling::Dashes) => (hours(1), "%Y-%m-%d %H"),
        (_, TagPeriod::Hourly, TagSpelling::NoDashes) => (hours(1), "%Y%m%d %H"),
        (_, TagPeriod::Hourly, TagSpelling::Digits) => (hours(1), "%Y%m%d%H"),
        (_, TagPeriod::TwoHours, _) => (hours(2), "%Y-%m-%d %H"),
    };
    let delay = reader.get(&TAG_DELAY);
    if length.is_zero() || !length.as_nanos().is_multiple_of(Duration::from_mins(1).as_nanos()) {
        reader.object_to(
            &TAG_PERIOD_LENGTH,
            "must be whole minutes, as a tag's name shows no seconds",
        );
        return None;
    } else if delay >= length {
        reader.object_to(&TAG_DELAY, "must be shorter than a period");
    }
    let fills_gaps = reader.get(&TAG_COMPLETION);
    Some(TagSchedule::Periodic(TagPeriods { by_watermark, length, delay, name_format, fills_gaps }))
}
