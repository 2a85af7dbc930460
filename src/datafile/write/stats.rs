//! Manifest statistics, taken from the footer of the file just written (`StatsCollectorFactories`).

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::Accumulator;
use datafusion::parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use datafusion::parquet::basic::Type;
use datafusion::parquet::file::metadata::ParquetMetaData;

use super::int96;
use crate::format::options::StatsMode;
use crate::format::stats::{ColumnStats, SimpleStats};
use crate::format::types::DataField;

pub fn file_stats(
    footer: &ParquetMetaData,
    fields: &[DataField],
    mode: impl Fn(&DataField) -> StatsMode,
) -> Result<SimpleStats> {
    let columns = fields.iter().map(|field| {
        Ok(match mode(field) {
            StatsMode::None => ColumnStats::UNKNOWN,
            StatsMode::Counts => ColumnStats {
                null_count: column_stats(footer, field)?.null_count,
                ..ColumnStats::UNKNOWN
            },
            StatsMode::Truncate(length) => truncate(column_stats(footer, field)?, length),
            StatsMode::Full => column_stats(footer, field)?,
        })
    });
    SimpleStats::new(columns.collect::<Result<_>>()?, fields)
}

pub fn column_stats(footer: &ParquetMetaData, field: &DataField) -> Result<ColumnStats> {
    let schema = footer.file_metadata().schema_descr();
    let Some(leaf) = schema
        .columns()
        .iter()
        .position(|leaf| leaf.path().parts() == std::slice::from_ref(&field.name))
    else {
        return Ok(ColumnStats::UNKNOWN);
    };
    let arrow = field.to_arrow();
    let converter = StatisticsConverter::from_column_index(leaf, &arrow, schema)?;
    let groups = footer.row_groups();
    let [mins, maxes] = match schema.column(leaf).physical_type() {
        Type::INT96 => {
            int96::bounds(groups.iter().map(|group| group.column(leaf)), arrow.data_type())
        }
        _ => [converter.row_group_mins(groups)?, converter.row_group_maxes(groups)?],
    };
    let nulls = converter.row_group_null_counts(groups)?;
    let null_count = Some(nulls.values().iter().sum::<u64>() as i64);
    let is_bounded = |index: usize| {
        mins.is_valid(index) && maxes.is_valid(index)
            || nulls.value(index) as i64 == groups[index].num_rows()
    };
    if !(0..groups.len()).all(is_bounded) {
        return Ok(ColumnStats { null_count, ..ColumnStats::UNKNOWN });
    }
    let min = reduce(MinAccumulator::try_new(arrow.data_type())?, mins)?;
    Ok(ColumnStats {
        min,
        max: reduce(MaxAccumulator::try_new(arrow.data_type())?, maxes)?,
        null_count,
    })
}

fn reduce(mut accumulator: impl Accumulator, bounds: ArrayRef) -> Result<ScalarValue> {
    accumulator.update_batch(&[bounds])?;
    accumulator.evaluate()
}

/// Cuts strings to `length` code points and binaries to `length` bytes, keeping them bounds.
fn truncate(stats: ColumnStats, length: usize) -> ColumnStats {
    let bounds = match (&stats.min, &stats.max) {
        (ScalarValue::Utf8View(Some(min)), ScalarValue::Utf8View(Some(max))) => {
            let text = |text| ScalarValue::Utf8View(Some(text));
            text_bounds(min, max, length).map(|(min, max)| (text(min), text(max)))
        }
        (ScalarValue::Binary(Some(min)), ScalarValue::Binary(Some(max))) => {
            let min = ScalarValue::Binary(Some(min.iter().copied().take(length).collect()));
            let max = upper_bound(max.clone(), length, |last| last.checked_add(1));
            max.map(|max| (min, ScalarValue::Binary(Some(max))))
        }
        _ => return stats,
    };
    let (min, max) = bounds.unwrap_or((ScalarValue::Null, ScalarValue::Null));
    ColumnStats { min, max, ..stats }
}

/// `None` if no string of `length` code points is above `max`.
pub fn text_bounds(min: &str, max: &str, length: usize) -> Option<(String, String)> {
    let max = max.chars().take(length.saturating_add(1)).collect();
    let max = upper_bound(max, length, |last| (last..=char::MAX).nth(1))?;
    Some((min.chars().take(length).collect(), max.into_iter().collect()))
}

fn upper_bound<T>(
    mut units: Vec<T>,
    length: usize,
    successor: impl Fn(T) -> Option<T>,
) -> Option<Vec<T>> {
    if units.len() <= length {
        return Some(units);
    }
    units.truncate(length);
    loop {
        if let Some(raised) = successor(units.pop()?) {
            units.push(raised);
            return Some(units);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn truncated(value: ScalarValue) -> (ScalarValue, ScalarValue) {
        let stats =
            truncate(ColumnStats { min: value.clone(), max: value, null_count: Some(0) }, 2);
        (stats.min, stats.max)
    }

    #[test]
    fn a_truncated_maximum_is_raised_with_carry() {
        let text = |text: &str| ScalarValue::Utf8View(Some(text.into()));
        let bytes = |bytes: &[u8]| ScalarValue::Binary(Some(bytes.into()));
        assert_eq!(truncated(text("é表")), (text("é表"), text("é表")));
        assert_eq!(truncated(text("éop")), (text("éo"), text("ép")));
        assert_eq!(truncated(text("a\u{d7ff}z")).1, text("a\u{e000}"));
        assert_eq!(truncated(bytes(&[1, 255, 0])), (bytes(&[1, 255]), bytes(&[2])));
        assert_eq!(truncated(bytes(&[255, 255, 0])), (ScalarValue::Null, ScalarValue::Null));
    }
}
