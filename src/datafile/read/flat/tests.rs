use std::panic::{AssertUnwindSafe, catch_unwind};

use bytes::Bytes;
use datafusion::arrow::array::*;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{filter, nullif};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use datafusion::parquet::basic::Encoding;
use datafusion::parquet::file::metadata::PageIndexPolicy;
use datafusion::parquet::file::properties::{WriterProperties, WriterVersion};
use rand::prelude::*;

use super::unpack::{unpack, unpack_one, unpack_portable};
use super::*;

/// A column of each type, with few values or many, and with NULLs in stretches or scattered.
fn any_rows(random: &mut StdRng) -> RecordBatch {
    let (rows, shift) = (random.random_range(1..1200), random.random_range(0..64));
    let mut number = 0;
    let next = |_| {
        number = if random.random_bool(0.7) { random.random::<i64>() >> shift } else { number };
        number
    };
    let numbers = (0..rows).map(next).collect_vec();
    let n = || numbers.iter().copied();
    let letter = ["a", "é"].choose(random).unwrap();
    let text =
        |n: i64| letter.repeat(n.rem_euclid(15) as usize * [1, 20][usize::from(n % 31 == 1)]);
    let decimals = |precision: u8| {
        let values = n().map(|n| i128::from(n % 10i64.pow(precision.into())));
        Decimal128Array::from_iter_values(values).with_precision_and_scale(precision, 2).unwrap()
    };
    let columns: [ArrayRef; 11] = [
        Arc::new(Int8Array::from_iter_values(n().map(|n| n as i8))),
        Arc::new(Int16Array::from_iter_values(n().map(|n| n as i16))),
        Arc::new(Int32Array::from_iter_values(n().map(|n| n as i32))),
        Arc::new(Int64Array::from_iter_values(n())),
        Arc::new(Date32Array::from_iter_values(n().map(|n| n as i16 as i32))),
        Arc::new(TimestampMicrosecondArray::from_iter_values(n().map(|n| n >> 16))),
        Arc::new(Float32Array::from_iter_values(n().map(|n| n as f32))),
        Arc::new(Float64Array::from_iter_values(n().map(|n| n as f64))),
        Arc::new(decimals(9)),
        Arc::new(decimals(18)),
        Arc::new(StringViewArray::from_iter_values(n().map(text))),
    ];
    let columns = columns.into_iter().enumerate().map(|(index, column)| {
        let column = nullif(&column, &BooleanArray::new(!&any_mask(random, rows), None)).unwrap();
        let is_nullable = column.null_count() > 0 || random.random();
        (index.to_string(), column, is_nullable)
    });
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}

fn any_mask(random: &mut StdRng, rows: usize) -> BooleanBuffer {
    let density = *[0.0, 0.01, 0.5, 0.9, 1.0, 1.0].choose(random).unwrap();
    let stretch = *[1, 1, 100].choose(random).unwrap();
    let flags = (0..rows).map(|_| random.random_bool(density)).collect_vec();
    (0..rows).map(|row| flags[row / stretch]).collect()
}

/// The parquet crate's file, in which columns end their pages at different rows.
fn written(rows: &RecordBatch, random: &mut StdRng) -> (Bytes, ArrowReaderMetadata) {
    let versions = [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0];
    let properties = WriterProperties::builder()
        .set_writer_version(*versions.choose(random).unwrap())
        .set_write_batch_size(random.random_range(1..200))
        .set_data_page_size_limit(random.random_range(50..3000))
        .set_dictionary_page_size_limit(random.random_range(50..5000))
        .set_dictionary_enabled(random.random_bool(0.7))
        .set_encoding(Encoding::PLAIN)
        .set_column_encoding("2".into(), Encoding::DELTA_BINARY_PACKED)
        .set_column_encoding("3".into(), Encoding::DELTA_BINARY_PACKED);
    let mut writer =
        ArrowWriter::try_new(Vec::new(), rows.schema(), Some(properties.build())).unwrap();
    writer.write(rows).unwrap();
    let bytes = Bytes::from(writer.into_inner().unwrap());
    let options = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Required);
    let file = ArrowReaderMetadata::load(&bytes, options).unwrap();
    (bytes, file)
}

/// The batches of the selected rows.
fn read(
    bytes: Bytes,
    file: &ArrowReaderMetadata,
    mut selection: Selection,
    batch_rows: usize,
) -> Result<Vec<Vec<ArrayRef>>> {
    let rows = 0..file.metadata().row_group(0).num_rows() as usize;
    let leaves = (0..file.schema().fields().len()).collect_vec();
    let chunks = Chunks { group: &IndexedRowGroup(file.clone()), rows, leaves: &leaves };
    let mut decoder = FlatDecoder::new(&chunks, bytes, batch_rows, usize::MAX)?.unwrap();
    let mut batches = Vec::new();
    while let Some(first) = selection.first() {
        let end = decoder.batch_end(first);
        batches.push(decoder.decode(&selection, end)?);
        selection = selection.within(end..usize::MAX);
    }
    Ok(batches)
}

#[test]
fn selected_rows_read_as_they_were_written() {
    for seed in 0..150 {
        let random = &mut StdRng::seed_from_u64(seed);
        let rows = any_rows(random);
        let (bytes, file) = written(&rows, random);
        let start = random.random_range(0..rows.num_rows());
        let length = random.random_range(1..=rows.num_rows() - start);
        let mask = any_mask(random, length);
        let selection = Selection::all(start..start + length).refine(mask.clone());
        let batches = read(bytes, &file, selection, random.random_range(1..500)).unwrap();
        for (index, column) in rows.slice(start, length).columns().iter().enumerate() {
            let expected = filter(column, &BooleanArray::new(mask.clone(), None)).unwrap();
            let none = expected.slice(0, 0);
            let parts = batches.iter().map(|batch| &batch[index]).chain([&none]);
            let found = concat(&parts.map(AsRef::as_ref).collect_vec()).unwrap();
            assert_eq!(&found, &expected, "seed {seed}");
        }
    }
}

#[test]
fn a_damaged_page_gives_an_error_or_sound_arrays() {
    let mut errors = 0;
    for seed in 0..30 {
        let random = &mut StdRng::seed_from_u64(seed);
        let rows = any_rows(random);
        let (bytes, file) = written(&rows, random);
        for chunk in file.metadata().row_group(0).columns() {
            let (mut bytes, (start, length)) = (bytes.to_vec(), chunk.byte_range());
            bytes[random.random_range(start..start + length) as usize] = random.random();
            let read = || read(bytes.into(), &file, Selection::all(0..rows.num_rows()), 500);
            match catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| panic!("seed {seed}")) {
                Err(_) => errors += 1,
                Ok(batches) => {
                    let strings = batches.iter().filter_map(|batch| batch.last());
                    strings.for_each(|strings| strings.to_data().validate_full().unwrap());
                }
            }
        }
    }
    assert!(errors > 0);
}

#[test]
fn every_kernel_unpacks_bit_for_bit() {
    let random = &mut StdRng::seed_from_u64(0);
    for (width, groups) in (0..=64).cartesian_product([1, 2, 70]) {
        let bytes = (0..width * groups).map(|_| random.random::<u8>()).collect_vec();
        let bit = |at: usize| u64::from(bytes[at / 8] >> (at % 8) & 1);
        let number = |index| (0..width).map(|at| bit(index * width + at) << at).sum::<u64>();
        let expected = (0..groups * 8).map(number).collect_vec();
        assert_eq!((0..groups * 8).map(|at| unpack_one(&bytes, width, at)).collect_vec(), expected);
        for kernel in [unpack, unpack_portable].into_iter().filter(|_| width <= 32) {
            let mut found = vec![[0; 8]; groups];
            kernel(&bytes, width, &mut found);
            assert_eq!(
                found.concat().into_iter().map(u64::from).collect_vec(),
                expected,
                "{width}"
            );
        }
    }
}
