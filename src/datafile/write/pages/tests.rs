//! Holds the page encoder to the Parquet crate's reader, and to bounds found the plain way.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{
    AsArray, Decimal128Array, Float64Array, Int16Array, Int32Array, Int64Array, StringViewArray,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::Float64Type;
use datafusion::common::ScalarValue;
use datafusion::parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use datafusion::parquet::basic::Type as PhysicalType;
use datafusion::parquet::file::metadata::PageIndexPolicy;
use datafusion::parquet::file::writer::SerializedFileWriter;
use rand::prelude::*;

use super::*;
use crate::datafile::write::parquet_type::parquet_schema;
use crate::format::types::{DataField, DataType};

fn random_column(random: &mut StdRng, rows: usize, null_share: f64) -> ArrayRef {
    let (kind, distinct) =
        (random.random_range(0..7), *[1, 3, 300, 1 << 40].choose(random).unwrap());
    let numbers: Vec<_> = (0..rows)
        .map(|_| (!random.random_bool(null_share)).then(|| random.random_range(0..distinct) - 1i64))
        .collect();
    let numbers = numbers.into_iter();
    let float =
        |n: i64| [0.0, f64::NAN, -0.0].get((n + 1) as usize).copied().unwrap_or(n as f64 / 3.0);
    let text = |n: i64| {
        ["é", "", "shared prefix ", &"z".repeat(2000)][(n & 3) as usize].repeat(usize::from(n != 1))
            + &"0".repeat(n as usize % 5)
            + &n.to_string()
    };
    let decimals = |precision: u8| {
        let digits = |n: i64| i128::from(n) % 10_i128.pow(precision.into());
        let array: Decimal128Array = numbers.clone().map(|n| n.map(digits)).collect();
        Arc::new(array.with_precision_and_scale(precision, 2).unwrap())
    };
    match kind {
        0 => Arc::new(numbers.map(|n| n.map(|n| n as i32)).collect::<Int32Array>()),
        1 => Arc::new(numbers.collect::<Int64Array>()),
        2 => Arc::new(numbers.map(|n| n.map(float)).collect::<Float64Array>()),
        3 => Arc::new(numbers.map(|n| n.map(|n| n as i16)).collect::<Int16Array>()),
        4 => decimals(9),
        5 => decimals(10),
        _ => Arc::new(numbers.map(|n| n.map(text)).collect::<StringViewArray>()),
    }
}

fn encode(column: &ArrayRef, field: &DataField, random: &mut StdRng) -> Bytes {
    let options = PageOptions {
        nullable: field.data_type.nullable,
        dictionary: random.random(),
        page_rows: PAGE_ROWS,
        page_bytes: 8 * random.random_range(1..700),
        zstd_level: 1,
    };
    let (mut encoder, step) = (PageEncoder::new(options), random.random_range(1..900));
    for offset in (0..column.len()).step_by(step) {
        let values = column.slice(offset, step.min(column.len() - offset));
        match encoder.fork().filter(|_| random.random()) {
            Some(mut fork) => {
                fork.write(&values).unwrap();
                encoder.append(fork).unwrap();
            }
            None => encoder.write(&values).unwrap(),
        }
    }
    let mut file = SerializedFileWriter::new(
        Vec::new(),
        parquet_schema(std::slice::from_ref(field), PhysicalType::INT64).unwrap(),
        Default::default(),
    )
    .unwrap();
    let leaf = file.schema_descr().column(0);
    let mut row_group = file.next_row_group().unwrap();
    encoder.finish().unwrap().append_to(&mut row_group, leaf).unwrap();
    row_group.close().unwrap();
    file.into_inner().unwrap().into()
}

fn assert_bounded(values: &ArrayRef, (mins, maxes): (&ArrayRef, &ArrayRef), index: usize) {
    let scalar = |array: &ArrayRef, row| ScalarValue::try_from_array(array, row).unwrap();
    let is_nan = |row| {
        values.as_primitive_opt::<Float64Type>().is_some_and(|floats| floats.value(row).is_nan())
    };
    let (min, max) = (scalar(mins, index), scalar(maxes, index));
    for row in (0..values.len()).filter(|&row| values.is_valid(row) && !is_nan(row)) {
        assert!(min <= scalar(values, row) && scalar(values, row) <= max, "{min} to {max}");
    }
}

#[test]
fn pages_read_back_and_lie_within_their_bounds() {
    let (mut random, mut indexed) = (StdRng::seed_from_u64(7), 0);
    for round in 0..120 {
        let (rows, null_share) =
            ([1, 9, 700, 3000][round % 4], [0.0, 0.0, 0.3, 0.99, 1.0][round % 5]);
        let column = random_column(&mut random, rows, null_share);
        let field = DataField::new(
            0,
            "c",
            DataType::from_arrow(column.data_type(), round % 5 > 0).unwrap(),
        );
        let options = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Optional);
        let reader = ParquetRecordBatchReaderBuilder::try_new_with_options(
            encode(&column, &field, &mut random),
            options,
        )
        .unwrap();
        let footer = reader.metadata().clone();
        let read = reader.with_batch_size(rows).build().unwrap().next().unwrap().unwrap();
        assert_eq!(&cast(read.column(0), column.data_type()).unwrap(), &column);

        let (arrow, chunk) = (field.to_arrow(), footer.row_group(0).column(0));
        assert_eq!(chunk.statistics().unwrap().null_count_opt(), Some(column.null_count() as u64));
        if chunk.statistics().unwrap().min_bytes_opt().is_none() {
            continue;
        }
        indexed += 1;
        let stats = StatisticsConverter::from_column_index(
            0,
            &arrow,
            footer.file_metadata().schema_descr(),
        )
        .unwrap();
        let groups = footer.row_groups();
        assert_bounded(
            &column,
            (&stats.row_group_mins(groups).unwrap(), &stats.row_group_maxes(groups).unwrap()),
            0,
        );
        let (bounds, offsets) = (footer.column_index().unwrap(), footer.offset_index().unwrap());
        let (mins, maxes) = (
            stats.data_page_mins(bounds, offsets, &[0]).unwrap(),
            stats.data_page_maxes(bounds, offsets, &[0]).unwrap(),
        );
        let starts =
            offsets[0][0].page_locations().iter().map(|page| page.first_row_index as usize);
        for (page, (start, end)) in starts.chain([rows]).tuple_windows().enumerate() {
            assert_bounded(&column.slice(start, end - start), (&mins, &maxes), page);
        }
    }
    assert!(indexed > 60, "only {indexed} columns had bounds");
}
