//! Makes the tags of `tag.automatic-creation` (`TagAutoCreation`, `TagBatchCreation`).
//!
//! Nothing is remembered between commits: the name of the newest automatic tag tells which period
//! is next. So we and Java can take turns.

use std::sync::Arc;

use chrono::format::{Parsed, StrftimeItems, parse};
use chrono::{DateTime, Local, NaiveDateTime, TimeDelta};
use datafusion::common::Result;
use itertools::Itertools;

use super::tags::{remove_tag, replace_tag};
use crate::format::options::{AutoTags, TagPeriods, TagSchedule};
use crate::format::snapshot::{Snapshot, Tag};
use crate::table::Table;
use crate::table::tags::create_tag;

const BATCH_PREFIX: &str = "batch-write-";

/// Returns the names of the new tags.
pub async fn create_due_tags(table: &Table) -> Result<Vec<String>> {
    let Some(options) = &table.config().auto_tags else { return Ok(Vec::new()) };
    let Some(latest) = table.latest_snapshot().await? else { return Ok(Vec::new()) };
    let made = match &options.schedule {
        TagSchedule::Batch(name) => {
            Vec::from_iter(move_batch_tag(table, options, name.clone(), &latest).await?)
        }
        TagSchedule::Periodic(periods) => tag_periods(table, options, periods, &latest).await?,
    };
    if let Some(most) = options.most.filter(|_| !made.is_empty()) {
        let is_automatic = |tag: &Tag| match &options.schedule {
            TagSchedule::Batch(_) => tag.name.starts_with(BATCH_PREFIX),
            TagSchedule::Periodic(periods) => start_of(&tag.name, periods).is_some(),
        };
        for tag in
            table.tags().await?.into_iter().filter(is_automatic).rev().skip(most).collect_vec()
        {
            remove_tag(table, tag).await?;
        }
    }
    Ok(made)
}

async fn move_batch_tag(
    table: &Table,
    options: &AutoTags,
    name: Option<String>,
    latest: &Snapshot,
) -> Result<Option<String>> {
    let day = || Some(format!("{BATCH_PREFIX}{}", wall_time(latest.time_millis, options)?.date()));
    let Some(name) = name.or_else(day) else { return Ok(None) };
    match table.history().find_tag(table, &name).await? {
        Some(tag) if tag.snapshot.id >= latest.id => return Ok(None),
        Some(_) => replace_tag(table, &name, Some(latest.id), None).await?,
        None => create_tag(table, &name, Some(latest.id), None).await?,
    };
    Ok(Some(name))
}

async fn tag_periods(
    table: &Table,
    options: &AutoTags,
    periods: &TagPeriods,
    latest: &Arc<Snapshot>,
) -> Result<Vec<String>> {
    let time_of = |snapshot: &Snapshot| match periods.by_watermark {
        true => wall_time(snapshot.watermark?, options),
        false => wall_time(snapshot.time_millis, options),
    };
    let [length, delay] = [periods.length, periods.delay]
        .map(|time| TimeDelta::milliseconds(time.as_millis() as i64));
    let tags = table.tags().await?;
    let mut newest =
        tags.iter().filter_map(|tag| Some((start_of(&tag.name, periods)?, tag.snapshot.id))).max();
    let mut made = Vec::new();
    loop {
        let is_due = |snapshot: &Snapshot| {
            time_of(snapshot).is_some_and(|time| {
                newest.is_none_or(|(start, id)| {
                    snapshot.id > id && time - start >= length * 2 + delay
                })
            })
        };
        let due = if is_due(latest) { table.first_snapshot_that(is_due).await? } else { None };
        let Some((time, id)) = due.and_then(|due| Some((time_of(&due)?, due.id))) else {
            return Ok(made);
        };
        let into_period = time.and_utc().timestamp_millis().rem_euclid(length.num_milliseconds());
        let start = match newest {
            Some((previous, _)) if periods.fills_gaps => previous.checked_add_signed(length),
            _ => time.checked_sub_signed(TimeDelta::milliseconds(into_period) + length),
        };
        let Some(start) = start else { return Ok(made) };
        let name = start.format(periods.name_format).to_string();
        match create_tag(table, &name, Some(id), None).await {
            Ok(_) => made.push(name),
            // Another writer was first.
            Err(_) if table.has_tag(&name).await? => {}
            Err(error) => return Err(error),
        }
        newest = Some((start, id));
    }
}

fn wall_time(millis: i64, options: &AutoTags) -> Option<NaiveDateTime> {
    let instant = DateTime::from_timestamp_millis(millis)?;
    Some(match options.zone {
        Some(zone) => instant.with_timezone(&zone).naive_local(),
        None => instant.with_timezone(&Local).naive_local(),
    })
}

/// The start of the period that an automatic tag is named after. `None` for any other tag.
fn start_of(name: &str, periods: &TagPeriods) -> Option<NaiveDateTime> {
    let mut parsed = Parsed::new();
    parse(&mut parsed, name, StrftimeItems::new(periods.name_format)).ok()?;
    let hour = parsed.hour_div_12().unwrap_or(0) * 12 + parsed.hour_mod_12().unwrap_or(0);
    let start = parsed.to_naive_date().ok()?.and_hms_opt(hour, parsed.minute().unwrap_or(0), 0)?;
    Some(start).filter(|start| start.format(periods.name_format).to_string() == name)
}
