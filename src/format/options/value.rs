//! The kinds of value that an option takes, spelled as Java's `OptionsUtils` reads them.

use std::collections::BTreeMap;
use std::time::Duration;

use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::compute::kernels::cast_utils::string_to_datetime;
use itertools::Itertools;

use super::config::*;

pub(super) trait Value: Sized {
    /// Whether a blank stands for no value, and so is not stored.
    const MAY_BE_BLANK: bool = false;

    fn parse(text: &str) -> Option<Self>;
    /// Completes "expected …".
    fn expected() -> String;
    /// Text that parses, as Java would have it.
    fn spell(text: &str) -> String {
        single_spaced(text)
    }
}

/// A size in bytes, above zero.
pub(super) struct ByteSize(pub u64);
/// A whole number from 1 to `i32::MAX`, or to `i64::MAX` for a count of rows.
pub(super) struct Positive<T>(pub T);
/// A number in (0, 1].
pub(super) struct Ratio(pub f64);
/// Names separated by commas.
pub(super) struct NameList(pub Vec<String>);
/// Text that is safe at the start of a file's name.
pub(super) struct FileName(pub String);
/// A path that stays within the table's folder.
pub(super) struct Subfolder(pub String);
/// A time zone as Java names it.
pub(super) struct ZoneName(pub String);
/// A time as text, in epoch milliseconds.
pub(super) struct Instant(pub i64);
/// A size in bytes that may be zero.
pub(super) struct Threshold(pub u64);
/// Two values separated by a comma.
pub(super) struct Between(pub String, pub String);

/// A value, or a blank that asks for nothing.
pub(super) struct OrBlank<T>(pub Option<T>);

impl<T: Value> Value for OrBlank<T> {
    const MAY_BE_BLANK: bool = true;

    fn parse(text: &str) -> Option<Self> {
        if text.trim().is_empty() {
            Some(Self(None))
        } else {
            T::parse(text).map(|value| Self(Some(value)))
        }
    }

    fn expected() -> String {
        T::expected()
    }

    fn spell(text: &str) -> String {
        T::spell(text)
    }
}

/// Reads `256 MB`, `64kb` or a bare count of bytes.
pub(super) fn parse_size(text: &str) -> Option<u64> {
    let (number, unit) = number_and_unit(text)?;
    let shift = match unit.as_str() {
        "" | "b" | "bytes" => 0,
        "k" | "kb" | "kibibytes" => 10,
        "m" | "mb" | "mebibytes" => 20,
        "g" | "gb" | "gibibytes" => 30,
        "t" | "tb" | "tebibytes" => 40,
        _ => return None,
    };
    number.checked_mul(1 << shift).filter(|size| i64::try_from(*size).is_ok())
}

/// Reads `10 s`, `1h`, `7 days` or a bare count of milliseconds.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let (number, unit) = number_and_unit(text)?;
    let millis = match unit.as_str() {
        "ns" | "nano" | "nanos" | "nanosecond" | "nanoseconds" => {
            return Some(Duration::from_nanos(number));
        }
        "µs" | "micro" | "micros" | "microsecond" | "microseconds" => {
            return Some(Duration::from_micros(number));
        }
        "" | "ms" | "milli" | "millis" | "millisecond" | "milliseconds" => 1,
        "s" | "sec" | "secs" | "second" | "seconds" => 1000,
        "m" | "min" | "minute" | "minutes" => 60_000,
        "h" | "hour" | "hours" => 3_600_000,
        "d" | "day" | "days" => 86_400_000,
        _ => return None,
    };
    // The bound lets callers add a duration to the clock, or subtract it, without overflow.
    number.checked_mul(millis).filter(|total| *total < 1 << 52).map(Duration::from_millis)
}

/// Reads a time as epoch milliseconds. It is in UTC unless it has an offset.
pub fn parse_time(text: &str) -> Option<i64> {
    string_to_datetime(&chrono::Utc, text.trim()).ok().map(|time| time.timestamp_millis())
}

pub(super) fn single_spaced(text: &str) -> String {
    text.split_whitespace().join(" ")
}

fn number_and_unit(text: &str) -> Option<(u64, String)> {
    let text = text.trim();
    let digits = text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len());
    let (number, unit) = text.split_at(digits);
    Some((number.parse().ok()?, unit.trim().to_lowercase()))
}

fn is_file_name(text: &str) -> bool {
    !text.contains(|c: char| c.is_control() || "/\\#".contains(c))
}

fn parse_subfolder(text: &str) -> Option<Subfolder> {
    let path = text.trim_end_matches('/');
    let stays_inside = |part| is_file_name(part) && !matches!(part, "" | "." | "..");
    let metadata = ["schema", "snapshot", "manifest", "index", "tag", "branch", "consumer"];
    let is_metadata = path.split('/').next().is_some_and(|first| metadata.contains(&first));
    (path.split('/').all(stays_inside) && !is_metadata).then(|| Subfolder(path.to_string()))
}

fn parse_names(text: &str) -> Option<NameList> {
    let names = text.split(',').map(|name| name.trim().to_string()).collect_vec();
    names.iter().all(|name| !name.is_empty()).then_some(NameList(names))
}

fn parse_stats_mode(text: &str) -> Option<StatsMode> {
    match text.trim().to_lowercase().as_str() {
        "none" => Some(StatsMode::None),
        "counts" => Some(StatsMode::Counts),
        "full" => Some(StatsMode::Full),
        other => {
            let length = other.strip_prefix("truncate(")?.strip_suffix(')')?;
            length.parse().ok().filter(|length| *length > 0).map(StatsMode::Truncate)
        }
    }
}

fn parse_levels<T: Value>(text: &str) -> Option<BTreeMap<i32, T>> {
    let entry = |entry: &str| {
        let (level, value) = entry.split_once(':')?;
        Some((level.trim().parse().ok()?, T::parse(value)?))
    };
    text.split(',').map(entry).collect()
}

/// Rows of `type, "what is expected", how to parse`, and then how to spell if that is special.
macro_rules! values {
    ($($type:ty, $expected:literal, $parse:expr $(, $spell:expr)?;)*) => {$(
        impl Value for $type {
            fn parse(text: &str) -> Option<Self> {
                let parse: fn(&str) -> Option<Self> = $parse;
                parse(text)
            }

            fn expected() -> String {
                $expected.to_string()
            }

            $(fn spell(text: &str) -> String {
                let spell: fn(&str) -> String = $spell;
                spell(text)
            })?
        }
    )*};
}

values! {
    String, "text", |text| Some(text.to_string()), str::to_owned;
    bool, "true or false", |text| text.trim().to_lowercase().parse().ok(), |text| text.trim().to_lowercase();
    i32, "a whole number", |text| text.trim().parse().ok();
    i64, "a whole number", |text| text.trim().parse().ok();
    u32, "a whole number, 0 or more", |text| text.trim().parse().ok(),
        |text| i32::parse(text).unwrap_or(i32::MAX).to_string();
    f64, "a number", |text| text.trim().parse().ok().filter(|number: &f64| number.is_finite());
    Positive<i32>, "a whole number, 1 or more", |text| i32::parse(text).filter(|n| *n > 0).map(Positive);
    Positive<i64>, "a whole number, 1 or more", |text| i64::parse(text).filter(|n| *n > 0).map(Positive);
    Ratio, "a number above 0, up to 1", |text| f64::parse(text).filter(|n| *n > 0.0 && *n <= 1.0).map(Ratio);
    ByteSize, "a size such as 256 mb", |text| parse_size(text).filter(|size| *size > 0).map(ByteSize);
    Threshold, "a size such as 256 mb", |text| parse_size(text).map(Threshold);
    Duration, "a duration such as 30 s, 1 h or 7 d", parse_duration;
    NameList, "names separated by commas", parse_names, |text| text.split(',').map(str::trim).join(",");
    FileName, "text without a slash or #", |text| is_file_name(text).then(|| FileName(text.to_string())), str::to_owned;
    Subfolder, "a folder of its own inside the table's", parse_subfolder, str::to_owned;
    ZoneName, "a time zone such as UTC, Asia/Shanghai or GMT+08:00", parse_zone;
    StatsMode, "none, counts, full or truncate(n)", parse_stats_mode, |text| text.trim().to_lowercase();
    BTreeMap<i32, Compression>, "pairs such as 0:lz4,1:zstd", parse_levels;
    BTreeMap<i32, StatsMode>, "pairs such as 0:none,1:counts", parse_levels;
    Instant, "a time such as 2024-01-08 10:20:30, in UTC unless it has an offset", |text| parse_time(text).map(Instant);
    Between, "a start and an end, separated by a comma",
        |text| parse_names(text)?.0.into_iter().collect_tuple().map(|(start, end)| Between(start, end));
}

fn parse_zone(text: &str) -> Option<ZoneName> {
    Some(ZoneName(text.into())).filter(|name| name.zone().is_some())
}

impl ZoneName {
    pub fn zone(&self) -> Option<Tz> {
        self.0.parse().ok().or_else(|| self.0.strip_prefix("GMT")?.parse().ok())
    }
}

/// Gives an enum its words. The first word of a variant is its name; the rest are other spellings.
macro_rules! words {
    ($($type:ident { $($word:literal $(| $other:literal)* => $value:expr,)* })*) => {$(
        impl Value for $type {
            fn parse(text: &str) -> Option<Self> {
                match text.trim().to_lowercase().as_str() {
                    $($word $(| $other)* => Some($value),)*
                    _ => None,
                }
            }

            fn expected() -> String {
                format!("one of {}", [$($word),*].join(", "))
            }

            fn spell(text: &str) -> String {
                Self::parse(text).map_or_else(|| text.to_owned(), |value| value.to_string())
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let is_self = |(_, value): &(&str, Self)| {
                    std::mem::discriminant(value) == std::mem::discriminant(self)
                };
                f.write_str([$(($word, $value)),*].into_iter().find(is_self).map_or("", |found| found.0))
            }
        }
    )*};
}

/// Defines enums that only the parsing of options sees, each together with its words.
macro_rules! word_enums {
    ($($type:ident { $($word:literal $(| $other:literal)* => $variant:ident,)* })*) => {$(
        #[derive(PartialEq)]
        pub(super) enum $type { $($variant),* }
        words! { $type { $($word $(| $other)* => $type::$variant,)* } }
    )*};
}

word_enums! {
    SortOrder { "ascending" => Ascending, "descending" => Descending, }
    ParquetVersion { "v1" | "parquet_1_0" => V1, "v2" | "parquet_2_0" => V2, }
    OnUnfitValue { "fail" => Fail, "coerce" => Coerce, }
    OnTruncate { "apply" => Apply, "ignore" => Ignore, }
    OnDelete { "apply" => Apply, "mark" => Mark, }
    TagTrigger { "none" | "disabled" => Never, "process-time" => ProcessTime, "watermark" => Watermark, "batch" => Batch, }
    IcebergStorage { "disabled" | "none" => Disabled, "table-location" => InTable, }
    TagPeriod { "daily" => Daily, "hourly" => Hourly, "two-hours" => TwoHours, }
    TagSpelling { "with_dashes" => Dashes, "without_dashes" => NoDashes, "without_dashes_and_spaces" => Digits, }
}

words! {
    BucketFunction { "default" => Self::Default, "mod" => Self::Mod, "hive" => Self::Hive, }
    MergeEngine {
        "deduplicate" => Self::Deduplicate,
        "partial-update" => Self::PartialUpdate,
        "aggregation" => Self::Aggregation,
        "first-row" => Self::FirstRow,
    }
    AggregateFunction {
        "sum" => Self::Sum,
        "product" => Self::Product,
        "min" => Self::Min,
        "max" => Self::Max,
        "bool_and" => Self::BoolAnd,
        "bool_or" => Self::BoolOr,
        "last_value" => Self::LastValue,
        "last_non_null_value" => Self::LastNonNullValue,
        "first_value" => Self::FirstValue,
        "first_non_null_value" | "first_not_null_value" => Self::FirstNonNullValue,
        "listagg" => Self::ListAgg,
        "collect" => Self::Collect,
        "merge_map" => Self::MergeMap,
        "merge_map_with_keytime" => Self::MergeMapWithKeyTime,
        "nested_update" => Self::NestedUpdate,
        "nested_partial_update" => Self::NestedPartialUpdate,
        "rbm32" => Self::Rbm32,
    }
    NestedNullKeys { "merge" => Self::Merge, "ignore" => Self::Ignore, "error" => Self::Error, }
    ChangelogProducer {
        "none" => Self::None,
        "input" => Self::Input,
        "lookup" => Self::Lookup,
        "full-compaction" => Self::FullCompaction,
    }
    Compression {
        "zstd" => Self::Zstd(1),
        "snappy" => Self::Snappy,
        "gzip" | "zlib" | "deflate" => Self::Gzip,
        "lz4" => Self::Lz4,
        "none" | "uncompressed" | "null" => Self::None,
    }
    PartitionExpiryStrategy { "values-time" => Self::ValuesTime, "update-time" => Self::UpdateTime, }
    UpdateMode { "auto" => Self::Auto, "upsert" => Self::Upsert, "rewrite" => Self::Rewrite, }
    IncrementalMode { "auto" => Self::Auto, "delta" => Self::Delta, "changelog" => Self::Changelog, }
}

impl TypeMapping {
    fn words(&mut self) -> [(&'static str, &mut bool); 9] {
        [
            ("tinyint1-not-bool", &mut self.tinyint1_not_bool),
            ("char-to-string", &mut self.char_to_string),
            ("longtext-to-bytes", &mut self.longtext_to_bytes),
            ("bigint-unsigned-to-bigint", &mut self.bigint_unsigned_to_bigint),
            ("to-nullable", &mut self.to_nullable),
            ("to-string", &mut self.to_string),
            ("decimal-no-change", &mut self.decimal_no_change),
            ("allow-non-string-to-string", &mut self.allow_non_string_to_string),
            ("json-to-variant", &mut self.json_to_variant),
        ]
    }
}

impl Value for TypeMapping {
    fn parse(text: &str) -> Option<Self> {
        let mut mapping = Self::default();
        for name in parse_names(text)?.0 {
            let mut words = mapping.words().into_iter();
            *words.find(|(word, _)| word.eq_ignore_ascii_case(&name))?.1 = true;
        }
        Some(mapping)
    }

    fn expected() -> String {
        format!("any of {}", Self::default().words().iter().map(|(word, _)| word).join(", "))
    }
}
