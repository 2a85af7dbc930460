//! Writes timestamps finer than microseconds as INT96, the only form that Java Paimon 0.9 reads.
//!
//! The Arrow writer has no INT96. But its plain pages of 12-byte binaries are the same to the byte,
//! so a column is encoded as those, and its chunk is then relabelled.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, FixedSizeBinaryArray, TimestampNanosecondArray,
};
use datafusion::arrow::compute::{max, min};
use datafusion::arrow::datatypes::{DataType, FieldRef, TimeUnit, TimestampNanosecondType};
use datafusion::common::Result;
use datafusion::parquet::column::writer::ColumnCloseResult;
use datafusion::parquet::data_type::Int96;
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use datafusion::parquet::file::statistics::Statistics;
use datafusion::parquet::schema::types::ColumnDescPtr;

use crate::format::arrow::map_leaves;
use crate::format::cast::{INT96_BYTES, JULIAN_DAY_OF_1970, nested};

const NANOS_PER_DAY: i64 = 86_400_000_000_000;

/// The least and the greatest value of a column that is not nested.
#[derive(Clone, Copy, Default)]
pub struct Range(Option<(i64, i64)>);

impl Range {
    pub fn include(&mut self, values: &ArrayRef) {
        let times = values.as_primitive_opt::<TimestampNanosecondType>();
        if let Some((low, high)) = times.and_then(|times| min(times).zip(max(times))) {
            let (least, most) = self.0.unwrap_or((low, high));
            self.0 = Some((least.min(low), most.max(high)));
        }
    }
}

/// The field as the Arrow writer sees it.
pub fn stand_in(field: &FieldRef) -> FieldRef {
    let data_type = map_leaves(field.data_type(), &|leaf| match leaf {
        DataType::Timestamp(TimeUnit::Nanosecond, _) => DataType::FixedSizeBinary(INT96_BYTES),
        other => other.clone(),
    });
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

/// `target` is the type of the column's [`stand_in`].
pub fn encode(values: &ArrayRef, target: &DataType) -> Result<ArrayRef> {
    match target {
        _ if values.data_type() == target => Ok(Arc::clone(values)),
        DataType::List(_) => nested::map_list(values, target, encode),
        DataType::Map(..) => nested::map_entries(values, target, encode, encode),
        DataType::Struct(_) => {
            let row = values.as_struct();
            nested::build_row(row, target, |index, target| encode(row.column(index), target))
        }
        _ => {
            let times = values.as_primitive::<TimestampNanosecondType>().values().iter();
            let bytes: Vec<u8> =
                times.flat_map(|nanos| words(*nanos)).flat_map(u32::to_le_bytes).collect();
            Ok(Arc::new(FixedSizeBinaryArray::try_new(
                INT96_BYTES,
                bytes.into(),
                values.nulls().cloned(),
            )?))
        }
    }
}

/// The nanoseconds of the day, in two words, and then the Julian day.
fn words(nanos: i64) -> [u32; 3] {
    let (day, within) = (nanos.div_euclid(NANOS_PER_DAY), nanos.rem_euclid(NANOS_PER_DAY));
    [within as u32, (within >> 32) as u32, (day + JULIAN_DAY_OF_1970) as u32]
}

/// Relabels a chunk of 12-byte binaries as the INT96 column `leaf`. Its page bounds are dropped,
/// since the order of the bytes says nothing of the times. The chunk's own bounds are set for the
/// manifest's sake, and readers ignore them.
pub fn relabel(chunk: &mut ColumnCloseResult, leaf: ColumnDescPtr, range: Range) -> Result<()> {
    let old = &chunk.metadata;
    let (least, most) = range.0.unzip();
    let bound = |nanos: Option<i64>| nanos.map(|nanos| Int96::from(words(nanos).to_vec()));
    let nulls = old.statistics().and_then(Statistics::null_count_opt);
    chunk.metadata = ColumnChunkMetaData::builder(leaf)
        .set_compression(old.compression())
        .set_encodings(old.encodings().collect())
        .set_num_values(old.num_values())
        .set_total_compressed_size(old.compressed_size())
        .set_total_uncompressed_size(old.uncompressed_size())
        .set_data_page_offset(old.data_page_offset())
        .set_statistics(Statistics::int96(bound(least), bound(most), None, nulls, false))
        .build()?;
    chunk.column_index = None;
    Ok(())
}

/// The least and the greatest value of each chunk that [`relabel`] made, in the column's own type.
pub fn bounds<'a>(
    chunks: impl Iterator<Item = &'a ColumnChunkMetaData>,
    data_type: &DataType,
) -> [ArrayRef; 2] {
    let bounds = chunks.map(|chunk| match chunk.statistics() {
        Some(Statistics::Int96(stats)) => {
            (stats.min_opt().map(Int96::to_nanos), stats.max_opt().map(Int96::to_nanos))
        }
        _ => (None, None),
    });
    let (mins, maxes): (Vec<_>, Vec<_>) = bounds.unzip();
    [mins, maxes].map(|nanos| {
        Arc::new(TimestampNanosecondArray::from(nanos).with_data_type(data_type.clone()))
            as ArrayRef
    })
}
