//! Chooses the unit in which INT96 timestamps are read.
//!
//! They hold any day and its nanoseconds, which is more than 64 bits do. Read as nanoseconds, a
//! year outside 1677 to 2262 wraps around; read as microseconds, the last three digits are lost.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::{Result, plan_err};
use datafusion::datasource::physical_plan::parquet::metadata::DFParquetMetadata;
use datafusion::execution::SessionState;
use datafusion::parquet::basic::Type;
use datafusion::parquet::column::reader::ColumnReaderImpl;
use datafusion::parquet::data_type::{Int96, Int96Type};
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use datafusion::parquet::file::serialized_reader::SerializedPageReader;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use object_store::{ObjectStore, ObjectStoreExt};

use crate::sql::files::listing::File;
use crate::task::blocking;

const UNIT: &str = "format.coerce_int96";
const ROWS_AT_ONCE: usize = 8192;

/// Whether a file's INT96 values need the range of microseconds, or the precision of nanoseconds.
#[derive(Default)]
struct Int96Usage {
    far_years: bool,
    nanoseconds: bool,
}

pub async fn choose_unit(
    state: &SessionState,
    store: &Arc<dyn ObjectStore>,
    files: &[File],
    options: &mut HashMap<String, String>,
) -> Result<()> {
    let execution = &state.config_options().execution;
    if options.contains_key(UNIT) || execution.parquet.coerce_int96.is_some() {
        return Ok(());
    }
    let reads = files.iter().map(|file| usage_of(state, store, file)).collect_vec();
    let at_once = execution.meta_fetch_concurrency.get();
    let usage: Vec<_> = stream::iter(reads).buffered(at_once).try_collect().await?;
    if !usage.iter().any(|usage| usage.far_years) {
        return Ok(());
    }
    if let Some(file) = usage.iter().position(|usage| usage.nanoseconds) {
        return plan_err!(
            "'{}' has nanoseconds, which no timestamp holds beside years outside 1677 to 2262: \
             /*+ OPTIONS('coerce_int96' = 'us') */ keeps the years and cuts to microseconds",
            files[file].name
        );
    }
    options.insert(UNIT.to_owned(), "us".to_owned());
    Ok(())
}

async fn usage_of(
    state: &SessionState,
    store: &Arc<dyn ObjectStore>,
    file: &File,
) -> Result<Int96Usage> {
    let reader = DFParquetMetadata::new(store.as_ref(), &file.meta)
        .with_metadata_size_hint(state.config_options().execution.parquet.metadata_size_hint)
        .with_file_metadata_cache(Some(
            state.runtime_env().cache_manager.get_file_metadata_cache(),
        ));
    let mut usage = Int96Usage::default();
    // A footer that cannot be read is left to schema inference, which reports damage and can
    // decrypt.
    let Ok(footer) = reader.fetch_metadata().await else { return Ok(usage) };
    let mut notes = footer.file_metadata().key_value_metadata().into_iter().flatten();
    let is_from_spark = notes.any(|note| note.key.starts_with("org.apache.spark."));
    for group in footer.row_groups() {
        for chunk in group.columns() {
            if chunk.column_type() != Type::INT96 {
                continue;
            }
            if is_from_spark {
                // Spark's timestamps are microseconds, so its files need no reading.
                return Ok(Int96Usage { far_years: true, nanoseconds: false });
            }
            let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
            let range = start as u64..start.saturating_add(chunk.compressed_size()) as u64;
            let bytes = store.get_range(&file.meta.location, range).await?;
            let (chunk, rows) = (chunk.clone(), group.num_rows() as usize);
            usage = blocking(move || read_chunk(bytes, chunk, rows, usage))
                .await
                .map_err(|error| error.context(format!("cannot read '{}'", file.name)))?;
        }
    }
    Ok(usage)
}

fn read_chunk(
    bytes: Bytes,
    chunk: ColumnChunkMetaData,
    rows: usize,
    mut usage: Int96Usage,
) -> Result<Int96Usage> {
    let chunk =
        chunk.into_builder().set_dictionary_page_offset(None).set_data_page_offset(0).build()?;
    let pages = SerializedPageReader::new(Arc::new(bytes), &chunk, rows, None)?;
    let mut reader = ColumnReaderImpl::<Int96Type>::new(chunk.column_descr_ptr(), Box::new(pages));
    loop {
        let (mut defined, mut repeated, mut times) = (Vec::new(), Vec::new(), Vec::<Int96>::new());
        let (_, _, levels) = reader.read_records(
            ROWS_AT_ONCE,
            Some(&mut defined),
            Some(&mut repeated),
            &mut times,
        )?;
        if levels == 0 {
            return Ok(usage);
        }
        for time in times {
            let micros = time.to_micros();
            usage.far_years |= micros.checked_mul(1000).is_none();
            usage.nanoseconds |= time.to_nanos() != micros.wrapping_mul(1000);
        }
    }
}
