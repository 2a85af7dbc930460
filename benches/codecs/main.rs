//! Times our own Parquet and Avro code against the libraries that it replaces, on one thread.
//!
//! That code is private, so its modules are compiled into this program.

#![allow(dead_code, unused_imports, reason = "only the codecs of these modules are called")]

#[path = "../../src/cache.rs"]
mod cache;
#[path = "../../src/datafile/mod.rs"]
mod datafile;
#[path = "../../src/environment.rs"]
mod environment;
#[path = "../../src/format/mod.rs"]
mod format;
#[path = "../../src/merge/mod.rs"]
mod merge;
#[path = "../../src/task.rs"]
mod task;

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use datafusion::arrow::array::{
    ArrayRef, BooleanArray, Float64Array, Int32Array, Int64Array, RecordBatch, StringViewArray,
};
use datafusion::execution::memory_pool::UnboundedMemoryPool;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection,
};
use datafusion::parquet::arrow::{ArrowWriter, ProjectionMask};
use datafusion::parquet::basic::{Compression, ZstdLevel};
use datafusion::parquet::file::metadata::PageIndexPolicy;
use datafusion::parquet::file::properties::WriterProperties;
use itertools::iproduct;
use object_store::memory::InMemory;
use object_store::{ObjectStore, ObjectStoreExt};
use rand::prelude::*;

use crate::datafile::read::{Budget, DataFile, FileAccess, Selection};
use crate::datafile::write::{FileRole, FileSpec, GroupWriter, NewFiles};
use crate::format::binary_row::BinaryRow;
use crate::format::manifest::{BucketId, DataFileMeta, FileKind, FileSource, ManifestEntry};
use crate::format::manifest_file::{decode_manifest, encode_manifest};
use crate::format::options::TableConfig;
use crate::format::schema::TableSchema;
use crate::format::schema_change::{NewTable, new_table};
use crate::format::types::{DataField, DataType};

#[cfg(feature = "cli")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const ROWS: usize = 1_000_000;
const BATCH_ROWS: usize = 8192;
const MANIFEST_ENTRIES: usize = 10_000;
const RUNS: usize = 5;

/// Prints the median of each side. A side returns how much it made, so that its work is not
/// optimised away.
fn compare(work: &str, mut ours: impl FnMut() -> usize, mut library: impl FnMut() -> usize) {
    let time = |run: &mut dyn FnMut() -> usize| {
        let start = Instant::now();
        assert!(run() > 0, "{work}");
        start.elapsed().as_secs_f64() * 1e3
    };
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..RUNS {
        times[0].push(time(&mut ours));
        times[1].push(time(&mut library));
    }
    let [ours, library] =
        times.map(|mut times| *times.select_nth_unstable_by(RUNS / 2, f64::total_cmp).1);
    println!("| {work} | {ours:.1} | {library:.1} | {:.1} |", library / ours);
}

/// A rising id, scattered numbers, a few codes, and strings of few values and of many.
fn rows() -> RecordBatch {
    let random = &mut StdRng::seed_from_u64(0);
    let mut numbers =
        |end: i64| (0..ROWS).map(|_| random.random_range(0..end)).collect::<Vec<_>>().into_iter();
    let columns: [(&str, ArrayRef); 6] = [
        ("id", Arc::new(Int64Array::from_iter_values(0..ROWS as i64))),
        ("amount", Arc::new(Int64Array::from_iter_values(numbers(1 << 30)))),
        (
            "code",
            Arc::new(
                numbers(1000).map(|n| (n % 10 > 0).then_some(n as i32)).collect::<Int32Array>(),
            ),
        ),
        (
            "price",
            Arc::new(Float64Array::from_iter_values(numbers(10_000).map(|n| n as f64 / 100.0))),
        ),
        (
            "city",
            Arc::new(StringViewArray::from_iter_values(numbers(500).map(|n| format!("city {n}")))),
        ),
        (
            "email",
            Arc::new(StringViewArray::from_iter_values(
                numbers(1 << 40).map(|n| format!("{n:x}@example.com")),
            )),
        ),
    ];
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, values)| (name, values, true)))
        .unwrap()
}

fn schema_of(rows: &RecordBatch) -> Arc<TableSchema> {
    let fields = rows.schema_ref().fields().iter().zip(0..);
    let fields = fields.map(|(it, id)| {
        DataField::new(id, it.name(), DataType::from_arrow(it.data_type(), true).unwrap())
    });
    let (primary_keys, partition_keys, options, comment) = Default::default();
    Arc::new(
        new_table(NewTable {
            fields: fields.collect(),
            primary_keys,
            partition_keys,
            options,
            comment,
        })
        .unwrap(),
    )
}

fn batches(rows: &RecordBatch) -> impl Iterator<Item = RecordBatch> {
    (0..ROWS).step_by(BATCH_ROWS).map(|start| rows.slice(start, BATCH_ROWS.min(ROWS - start)))
}

async fn write(rows: &RecordBatch, store: &Arc<dyn ObjectStore>) -> Arc<DataFileMeta> {
    let (schema, files) =
        (schema_of(rows), NewFiles::new(store.clone(), tokio::sync::watch::channel(()).1));
    let mut writer = GroupWriter::new(FileSpec {
        config: Arc::new(TableConfig::parse(&schema).unwrap()),
        schema,
        directory: Default::default(),
        environment: Arc::new(environment::SystemEnvironment),
        is_on_disk: false,
        role: FileRole::Data { level: 0, source: FileSource::Append },
        files: files.clone(),
        pool: Arc::new(UnboundedMemoryPool::default()),
        memory_budget: usize::MAX,
    });
    for batch in batches(rows) {
        writer.write(batch).await.unwrap();
    }
    let written = writer.finish().await.unwrap().remove(0);
    files.keep();
    written
}

fn write_by_library(rows: &RecordBatch) -> Vec<u8> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(1).unwrap()));
    let mut writer =
        ArrowWriter::try_new(Vec::new(), rows.schema(), Some(properties.build())).unwrap();
    batches(rows).for_each(|batch| writer.write(&batch).unwrap());
    writer.into_inner().unwrap()
}

async fn read(
    file: &DataFile,
    store: &Arc<dyn ObjectStore>,
    columns: Range<usize>,
    mask: &BooleanArray,
) -> usize {
    let (url, cache, bytes_read) =
        (ObjectStoreUrl::local_filesystem(), Arc::default(), Default::default());
    let access = FileAccess { store: store.clone(), url, cache, bytes_read, is_remote: false };
    let selection = Selection::all(0..ROWS).refine(mask.values().clone());
    let budget = Budget { batch_rows: BATCH_ROWS, bytes: 512 << 20, may_stop_early: false };
    let open = file.open(&access, false).await.unwrap();
    let (mut reader, mut rows) =
        (open.read(file.schema.fields[columns].to_vec(), selection, budget).await.unwrap(), 0);
    while let Some(columns) = reader.next().await.unwrap() {
        rows += columns[0].len();
    }
    rows
}

fn read_by_library(
    file: &DataFile,
    bytes: &Bytes,
    columns: Range<usize>,
    mask: &BooleanArray,
) -> usize {
    let options = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Optional);
    let options = options.with_schema(file.schema.arrow_schema());
    let mut reader =
        ParquetRecordBatchReaderBuilder::try_new_with_options(bytes.clone(), options).unwrap();
    let columns = ProjectionMask::roots(reader.parquet_schema(), columns);
    reader = reader.with_projection(columns);
    if mask.true_count() < ROWS {
        reader = reader.with_row_selection(RowSelection::from_filters(std::slice::from_ref(mask)));
    }
    reader.with_batch_size(BATCH_ROWS).build().unwrap().map(|batch| batch.unwrap().num_rows()).sum()
}

fn parquet() -> Arc<DataFileMeta> {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let (rows, store) = (rows(), Arc::new(InMemory::new()) as Arc<dyn ObjectStore>);
    let ours = || runtime.block_on(write(&rows, &store));
    compare("Write a Parquet file", || ours().row_count as usize, || write_by_library(&rows).len());

    let meta = ours();
    let (path, size) = (meta.file_name.as_str().into(), meta.file_size as u64);
    let file = DataFile {
        place: Default::default(),
        path,
        size,
        rows: ROWS,
        schema: schema_of(&rows),
        zone_clues: Default::default(),
    };
    let bytes = runtime.block_on(async { store.get(&file.path).await?.bytes().await }).unwrap();
    let random = &mut StdRng::seed_from_u64(1);
    let groups = [
        ("all columns", 0..6),
        ("numbers of many values", 0..2),
        ("numbers of few values", 2..4),
        ("text of few values", 4..5),
        ("text of many values", 5..6),
    ];
    for ((name, columns), percent) in iproduct!(groups, [100, 60, 2]) {
        let mask: BooleanArray =
            (0..ROWS).map(|_| Some(random.random_ratio(percent, 100))).collect();
        compare(
            &format!("Read {name}, {percent}% of the rows"),
            || runtime.block_on(read(&file, &store, columns.clone(), &mask)),
            || read_by_library(&file, &bytes, columns.clone(), &mask),
        );
    }
    println!(
        "| Size of that file, in kB | {} | {} | |",
        size / 1000,
        write_by_library(&rows).len() / 1000
    );
    meta
}

/// The library's side stops at its generic values, and so leaves out building our structs.
fn avro(file: &DataFileMeta) {
    let entry = |number| ManifestEntry {
        kind: FileKind::Add,
        id: BucketId { partition: BinaryRow::empty(), bucket: number as i32 % 16 },
        total_buckets: 16,
        file: Arc::new(DataFileMeta {
            file_name: format!("data-{}-0.parquet", uuid::Uuid::new_v4()),
            ..file.clone()
        }),
    };
    let entries: Vec<_> = (0..MANIFEST_ENTRIES).map(entry).collect();
    let bytes = encode_manifest(&entries).unwrap();
    let reader = || apache_avro::Reader::new(&bytes[..]).unwrap();
    let read = || reader().map(Result::unwrap).collect::<Vec<_>>();
    compare("Read a manifest", || decode_manifest(&bytes).unwrap().len(), || read().len());

    let (schema, values) = (reader().writer_schema().clone(), read());
    let write_by_library = || {
        let codec = apache_avro::Codec::Zstandard(apache_avro::ZstandardSettings::new(1));
        let mut writer = apache_avro::Writer::with_codec(&schema, Vec::new(), codec).unwrap();
        values.iter().for_each(|value| _ = writer.append_value_ref(value).unwrap());
        writer.into_inner().unwrap().len()
    };
    compare("Write a manifest", || encode_manifest(&entries).unwrap().len(), write_by_library);
}

fn main() {
    println!("| Milliseconds | Ours | The library | Library / ours |\n|---|--:|--:|--:|");
    avro(&parquet());
}
