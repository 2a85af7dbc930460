//! Makes exact times of the whole seconds that orc-rust decodes, as Java Paimon would read them in
//! the zone of their writer.

use std::collections::HashMap;
use std::sync::Arc;
use std::vec;

use datafusion::arrow::array::{ArrayRef, AsArray, Decimal128Array};
use datafusion::arrow::datatypes::TimestampMicrosecondType;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use orc_rust::reader::metadata::FileMetadata;
use orc_rust::schema::DataType as OrcType;
use orc_rust::statistics::TypeStatistics;

use super::zone::{Zone, ZoneCandidates};
use crate::datafile::read::DataFile;
use crate::format::cast::{EXACT_TIME, nested, with_exact_times};

/// ORC counts seconds from the start of 2015.
const ORC_EPOCH: i64 = 1_420_070_400;
const LEGACY_KEY: &str = "orc.timestamp-ltz.legacy.type";

/// The indexes of the timestamps in a column, at any depth.
pub fn columns(kind: &OrcType) -> Vec<usize> {
    match kind {
        OrcType::Timestamp { .. } | OrcType::TimestampWithLocalTimezone { .. } => {
            vec![kind.column_index()]
        }
        OrcType::List { child, .. } => columns(child),
        OrcType::Map { key, value, .. } => [columns(key), columns(value)].concat(),
        OrcType::Struct { children, .. } => {
            children.iter().flat_map(|child| columns(child.data_type())).collect()
        }
        _ => Vec::new(),
    }
}

/// The timestamps of one stripe.
pub struct Times {
    fractions: HashMap<usize, vec::IntoIter<i32>>,
    /// The zone from whose start of 2015 a TIMESTAMP is counted, if it is known.
    wall_zone: Option<Zone>,
    /// The zones by which a TIMESTAMP_LTZ may have been shifted.
    shifts: ZoneCandidates,
}

impl Times {
    pub fn new(
        file: &DataFile,
        metadata: &FileMetadata,
        recorded_zone: Option<&str>,
        fractions: HashMap<usize, Vec<i32>>,
    ) -> Self {
        let declared = file.zone_clues.declared.as_deref().and_then(Zone::parse);
        let recorded = recorded_zone.and_then(Zone::parse);
        let legacy = file.schema.options.get(LEGACY_KEY);
        let is_shifted = !file.is_migrated()
            && legacy.is_none_or(|legacy| !legacy.eq_ignore_ascii_case("false"));
        let shifts = match recorded {
            _ if !is_shifted || fractions.is_empty() => ZoneCandidates::only(Zone::Fixed(0)),
            Some(zone) => ZoneCandidates::only(zone),
            None => ZoneCandidates::explaining(&bound_pairs(file, metadata), declared),
        };
        Self {
            fractions: fractions.into_iter().map(|(at, nanos)| (at, nanos.into_iter())).collect(),
            wall_zone: if recorded_zone.is_some() {
                recorded.or(declared)
            } else {
                Some(Zone::Fixed(0))
            },
            shifts,
        }
    }

    /// `array` holds the next rows of a column of the type `kind`, with times in microseconds.
    pub fn restore(&mut self, array: &ArrayRef, kind: &OrcType) -> Result<ArrayRef> {
        if columns(kind).is_empty() {
            return Ok(Arc::clone(array));
        }
        let target = with_exact_times(array.data_type(), |_| true);
        match kind {
            OrcType::List { child, .. } => {
                nested::map_list(array, &target, |values, _| self.restore(values, child))
            }
            OrcType::Map { key, value, .. } => {
                let map = array.as_map();
                let (keys, values) =
                    (self.restore(map.keys(), key)?, self.restore(map.values(), value)?);
                nested::map_entries(array, &target, |_, _| Ok(keys), |_, _| Ok(values))
            }
            OrcType::Struct { children, .. } => {
                let row = array.as_struct();
                nested::build_row(row, &target, |at, _| {
                    self.restore(row.column(at), children[at].data_type())
                })
            }
            _ => self.restore_leaf(array, kind),
        }
    }

    fn restore_leaf(&mut self, array: &ArrayRef, kind: &OrcType) -> Result<ArrayRef> {
        let is_wall_time = matches!(kind, OrcType::Timestamp { .. });
        let epoch_offset = match is_wall_time {
            true => self.wall_zone.and_then(|zone| zone.offset_at(ORC_EPOCH)),
            false => Some(0),
        };
        let fractions = self.fractions.entry(kind.column_index()).or_default();
        let mut exact = |micros: i64| -> Result<i128> {
            let nanos = fractions.next().ok_or_else(|| exec_datafusion_err!("it is damaged"))?;
            let mut seconds = micros / 1_000_000 - i64::from(epoch_offset.ok_or_else(no_zone)?);
            // Before 1970, writers round the seconds towards zero if there is a whole millisecond.
            seconds -= i64::from(seconds < 0 && nanos >= 1_000_000);
            let offset = match is_wall_time {
                true => self.wall_zone.and_then(|zone| zone.offset_at(seconds)),
                false => self.shifts.offset_at(seconds),
            };
            seconds += i64::from(offset.ok_or_else(no_zone)?);
            Ok(i128::from(seconds) * 1_000_000_000 + i128::from(nanos))
        };
        let times = array.as_primitive::<TimestampMicrosecondType>().iter();
        let times: Decimal128Array =
            times.map(|micros| micros.map(&mut exact).transpose()).collect::<Result<_>>()?;
        Ok(Arc::new(times.with_data_type(EXACT_TIME)))
    }
}

/// Each bound of a TIMESTAMP_LTZ column as the file has it, and as the manifest has it.
fn bound_pairs(file: &DataFile, metadata: &FileMetadata) -> Vec<(i64, i64)> {
    let pairs = |(name, [min, max]): &(String, [i64; 2])| {
        let mut columns = metadata.root_data_type().children().iter();
        let index = columns.find(|column| column.name() == name)?.data_type().column_index();
        match metadata.column_file_statistics().get(index)?.type_statistics()? {
            TypeStatistics::Timestamp { min_utc, max_utc, .. } => {
                Some([(*min_utc, *min), (*max_utc, *max)])
            }
            _ => None,
        }
    };
    file.zone_clues.bounds.iter().filter_map(pairs).flatten().collect()
}

fn no_zone() -> DataFusionError {
    exec_datafusion_err!(
        "its times depend on the time zone of the Java process that wrote it, which it does not \
         tell: name that zone, as in 'orc.timestamp-ltz.legacy.zone' = 'UTC', by ALTER TABLE or, to \
         read the past, in a hint. A zone that the file's bounds rule out is not used"
    )
}
