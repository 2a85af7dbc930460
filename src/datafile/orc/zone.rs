//! The time zone of the process that wrote an ORC file.
//!
//! Java Paimon takes the digits of a TIMESTAMP_LTZ in UTC for a local time, and stores that
//! instant (`orc.timestamp-ltz.legacy.type`). Undoing this needs the writer's zone, which ORC
//! records only if the file has a plain TIMESTAMP too. Otherwise the manifest gives a clue: its
//! bounds are the true values, and the file's own bounds the shifted ones. A value is then read if
//! every zone that explains both pairs gives it the same offset.

use std::collections::HashMap;

use chrono::{DateTime, Datelike, FixedOffset, NaiveDate, NaiveDateTime, Offset, TimeZone};
use chrono_tz::{TZ_VARIANTS, Tz};
use itertools::Itertools;

const START_OF_1900: i64 = -2_208_988_800;
/// chrono-tz lists changes of the clocks only up to 2099. These years include every layout of the
/// calendar, so a later year can borrow the offsets of one of them.
const LAST_LISTED_YEARS: std::ops::RangeInclusive<i32> = 2070..=2099;
/// Clocks change only at multiples of this many seconds.
const QUARTER_HOUR: i64 = 900;

#[derive(Clone, Copy)]
pub enum Zone {
    Fixed(i32),
    Named(Tz),
}

impl Zone {
    /// Takes a name as Java's `TimeZone` gives it, such as `Asia/Shanghai` or `GMT+08:00`.
    pub fn parse(name: &str) -> Option<Self> {
        if ["UTC", "GMT", "Etc/UTC"].contains(&name) {
            return Some(Self::Fixed(0));
        }
        let offset = name.strip_prefix("GMT").unwrap_or(name).parse::<FixedOffset>();
        let fixed = offset.ok().map(|offset| Self::Fixed(offset.local_minus_utc()));
        fixed.or_else(|| name.parse().ok().map(Self::Named))
    }

    /// The seconds by which its clocks are ahead of UTC at an instant, as Java's `TimeZone` has
    /// them: today's standard time before 1900, and today's rules for ever.
    pub fn offset_at(self, seconds: i64) -> Option<i32> {
        let zone = match self {
            Self::Fixed(offset) => return Some(offset),
            Self::Named(zone) => zone,
        };
        let offset =
            |time: NaiveDateTime| zone.offset_from_utc_datetime(&time).fix().local_minus_utc();
        if seconds < START_OF_1900 {
            let in_month = |month| NaiveDate::from_ymd_opt(*LAST_LISTED_YEARS.end(), month, 1);
            return Some(offset(in_month(1)?.into()).min(offset(in_month(7)?.into())));
        }
        let time = DateTime::from_timestamp(seconds, 0)?.naive_utc();
        if time.year() <= *LAST_LISTED_YEARS.end() {
            return Some(offset(time));
        }
        let mut same_dates = LAST_LISTED_YEARS.filter_map(|year| time.with_year(year));
        let is_leap = |time: &NaiveDateTime| time.date().leap_year();
        same_dates
            .find(|other| other.weekday() == time.weekday() && is_leap(other) == is_leap(&time))
            .map(offset)
    }
}

/// The zones that a writer may have been in.
pub struct ZoneCandidates {
    zones: Vec<Zone>,
    /// The offset on which all the zones agree, cached for each quarter of an hour that was asked
    /// for.
    shared: HashMap<i64, Option<i32>>,
}

impl ZoneCandidates {
    pub fn only(zone: Zone) -> Self {
        Self { zones: vec![zone], shared: HashMap::new() }
    }

    /// The zones that explain each pair of a stored instant and its true value, in milliseconds.
    /// The `declared` zone is taken alone if it explains them. It may not, since a table can have
    /// had writers in several zones.
    pub fn explaining(pairs: &[(i64, i64)], declared: Option<Zone>) -> Self {
        // Java's bounds of older times are in another calendar than its values.
        let pairs = pairs.iter().filter(|(stored, _)| stored / 1000 >= START_OF_1900);
        let explains = |zone: &Zone| {
            pairs.clone().all(|&(stored, meant)| {
                let shift = meant.saturating_sub(stored).saturating_add(500).div_euclid(1000);
                zone.offset_at(stored.div_euclid(1000)).map(i64::from) == Some(shift)
            })
        };
        if let Some(zone) = declared.filter(explains) {
            return Self::only(zone);
        }
        let zones = TZ_VARIANTS.iter().copied().map(Zone::Named).filter(explains).collect();
        Self { zones, shared: HashMap::new() }
    }

    /// The offset at an instant, or `None` unless all the zones agree on it.
    pub fn offset_at(&mut self, seconds: i64) -> Option<i32> {
        if let [zone] = self.zones[..] {
            return zone.offset_at(seconds);
        }
        let offsets = self.zones.iter().map(|zone| zone.offset_at(seconds));
        let shared = || offsets.into_iter().all_equal_value().ok().flatten();
        *self.shared.entry(seconds.div_euclid(QUARTER_HOUR)).or_insert_with(shared)
    }
}
