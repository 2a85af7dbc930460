//! A whole Parquet file, read as a scan reads it.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use datafusion::arrow::array::{Int64Array, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::common::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_writer::ArrowWriterOptions;
use datafusion::parquet::basic::Encoding;
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties, WriterVersion};
use itertools::iproduct;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use tokio::runtime::{Builder, Runtime};

use crate::datafile::read::{Budget, DataFile, FileAccess, Selection};
use crate::format::schema::TableSchema;
use crate::format::schema_change::{NewTable, new_table};
use crate::format::types::{DataField, MAX_LENGTH, TypeKind};

const ROWS: usize = 200;

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().build().unwrap());

/// Tables of one column each, so that most changes to a file fall on a page.
static SCHEMAS: LazyLock<Vec<Arc<TableSchema>>> = LazyLock::new(|| {
    use TypeKind::*;
    let kinds =
        [SmallInt, Int, BigInt, Double, Decimal { precision: 9, scale: 2 }, VarChar(MAX_LENGTH)];
    let table = |kind: TypeKind| {
        let (primary_keys, partition_keys, options, comment) = Default::default();
        let fields = vec![DataField::new(0, "c", kind.nullable())];
        Arc::new(
            new_table(NewTable { fields, primary_keys, partition_keys, options, comment }).unwrap(),
        )
    };
    kinds.map(table).into()
});

/// The first byte chooses the column's type and the rows to read. The file follows.
pub fn parse(input: &[u8]) {
    if let [choice, file @ ..] = input {
        _ = RUNTIME.block_on(read(usize::from(*choice), file));
    }
}

async fn read(choice: usize, bytes: &[u8]) -> Result<()> {
    let (schema, stride) = (&SCHEMAS[choice % SCHEMAS.len()], choice / SCHEMAS.len() + 1);
    let (path, size, zone_clues) = ("file.parquet".into(), bytes.len() as u64, Default::default());
    let file = DataFile {
        place: Default::default(),
        path,
        size,
        rows: ROWS,
        schema: Arc::clone(schema),
        zone_clues,
    };
    let (url, cache, bytes_read) =
        (ObjectStoreUrl::local_filesystem(), Arc::default(), Default::default());
    let access =
        FileAccess { store: Arc::new(InMemory::new()), url, cache, bytes_read, is_remote: true };
    access.store.put(&file.path, Bytes::copy_from_slice(bytes).into()).await?;
    let open = file.open(&access, true).await?;
    open.zones(&schema.fields[0], &(0..ROWS));
    open.row_bytes(&schema.fields);
    let selection =
        Selection::all(0..ROWS).refine((0..ROWS).map(|row| row % stride == 0).collect());
    let budget = Budget { batch_rows: 128, bytes: 64 << 20, may_stop_early: false };
    let mut reader = open.read(schema.fields.clone(), selection, budget).await?;
    while let Some(columns) = reader.next().await? {
        columns[0].to_data().validate_full().unwrap();
    }
    Ok(())
}

/// Returns files of every encoding that we decode, with no compression and no checksums.
pub fn start() -> Vec<Vec<u8>> {
    let versions = [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0];
    let mut seeds = Vec::new();
    for ((choice, schema), version, encoding) in
        iproduct!(SCHEMAS.iter().enumerate(), versions, 0..3)
    {
        let is_delta = encoding == 2 && schema.fields[0].data_type.kind.is_integer();
        let properties = WriterProperties::builder()
            .set_writer_version(version)
            .set_write_batch_size(70)
            .set_data_page_row_count_limit(70)
            .set_statistics_enabled(EnabledStatistics::Page)
            .set_dictionary_enabled(encoding == 1)
            .set_encoding(if is_delta { Encoding::DELTA_BINARY_PACKED } else { Encoding::PLAIN });
        let numbers: Int64Array =
            (0..ROWS as i64).map(|n| (n % 90 != 7).then_some((n * n % 23).min(n))).collect();
        let column = cast(&numbers, &schema.fields[0].data_type.to_arrow()).unwrap();
        let rows = RecordBatch::try_new(schema.arrow_schema(), vec![column]).unwrap();
        let options = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_skip_arrow_metadata(true);
        let mut writer =
            ArrowWriter::try_new_with_options(Vec::new(), rows.schema(), options).unwrap();
        writer.write(&rows).unwrap();
        let file = writer.into_inner().unwrap();
        RUNTIME.block_on(read(choice, &file)).unwrap();
        seeds.push([&[choice as u8], &file[..]].concat());
    }
    // The reader turns the parquet crate's panics into errors. One of our own is a finding.
    std::panic::set_hook(Box::new(|panic| {
        if panic.location().is_some_and(|place| place.file().starts_with("tests/fuzz")) {
            eprintln!("{panic}");
            std::process::abort();
        }
    }));
    seeds
}
