//! The plan node that reads the rows of text files.

use std::collections::HashMap;
use std::future::ready;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileGroup, FileOpenFuture, FileOpener, FileScanConfig, FileScanConfigBuilder, FileSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::SessionState;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::{FutureExt, StreamExt, TryStreamExt};
use itertools::Itertools;
use object_store::ObjectStore;
use object_store::path::Path;

use super::{Block, TextSettings, each_block, threads_for_each};
use crate::exec::Plan;
use crate::sql::files::layout::ColumnOrigin;
use crate::sql::files::{InputColumn, MatchedFiles, schema_of};

pub(in crate::sql::files) fn scan(
    state: &SessionState,
    files: &Arc<MatchedFiles>,
    settings: &Arc<TextSettings>,
    chosen: &[usize],
    columns: Vec<InputColumn>,
) -> Plan {
    let meta = |file: usize| &files.listing.files[file].meta;
    let parts = chosen.iter().map(|&file| PartitionedFile::new_from_meta(meta(file).clone()));
    // A load into a keyed table switches this off, so that a key's last row in the last file wins.
    let may_reorder = state.config_options().optimizer.repartition_file_scans;
    let partitions = if may_reorder { state.config().target_partitions() } else { 1 };
    let groups = FileGroup::new(parts.collect()).split_files(partitions);
    let scan = TextScan {
        files: Arc::clone(files),
        settings: Arc::clone(settings),
        indices: chosen.iter().map(|&file| (meta(file).location.clone(), file)).collect(),
        schema: schema_of(&columns).into(),
        columns,
        threads: threads_for_each(state, groups.len()),
        metrics: ExecutionPlanMetricsSet::new(),
    };
    let source = Arc::new(TextSource(Arc::new(scan)));
    let config = FileScanConfigBuilder::new(files.listing.store.clone(), source);
    DataSourceExec::from_data_source(config.with_file_groups(groups).build())
}

/// What the partitions of one scan of text files share.
struct TextScan {
    files: Arc<MatchedFiles>,
    settings: Arc<TextSettings>,
    /// The index of each file in the listing.
    indices: HashMap<Path, usize>,
    schema: TableSchema,
    columns: Vec<InputColumn>,
    threads: usize,
    metrics: ExecutionPlanMetricsSet,
}

impl TextScan {
    fn batch(&self, file: usize, block: &dyn Block) -> Result<(usize, RecordBatch)> {
        let origins = &self.files.layout.origins[file];
        let own = self.columns.iter().filter_map(|column| match &origins[column.place] {
            ColumnOrigin::Own(name) => Some((column, name.as_str())),
            _ => None,
        });
        let (rows, own) = block.arrays(&own.collect_vec())?;
        let (mut own, mut arrays) = (own.into_iter(), Vec::new());
        for column in &self.columns {
            let value = match &origins[column.place] {
                ColumnOrigin::Own(_) => {
                    arrays.extend(own.next());
                    continue;
                }
                ColumnOrigin::Folder(value) => ScalarValue::Utf8(value.clone()),
                ColumnOrigin::Missing => ScalarValue::try_new_null(column.field.data_type())?,
            };
            arrays.push(value.cast_to(column.field.data_type())?.to_array_of_size(rows)?);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let schema = Arc::clone(self.schema.table_schema());
        Ok((rows, RecordBatch::try_new_with_options(schema, arrays, &options)?))
    }
}

struct TextSource(Arc<TextScan>);

impl FileSource for TextSource {
    fn create_file_opener(
        &self,
        store: Arc<dyn ObjectStore>,
        _: &FileScanConfig,
        _: usize,
    ) -> Result<Arc<dyn FileOpener>> {
        Ok(Arc::new(TextOpener { scan: Arc::clone(&self.0), store }))
    }

    fn table_schema(&self) -> &TableSchema {
        &self.0.schema
    }

    fn with_batch_size(&self, _: usize) -> Arc<dyn FileSource> {
        Arc::new(Self(Arc::clone(&self.0)))
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        &self.0.metrics
    }

    fn file_type(&self) -> &str {
        &self.0.files.listing.format
    }

    /// Only from its start can one tell where the rows of a file begin.
    fn supports_repartitioning(&self) -> bool {
        false
    }

    holds_no_expressions!();
}

struct TextOpener {
    scan: Arc<TextScan>,
    store: Arc<dyn ObjectStore>,
}

impl FileOpener for TextOpener {
    fn open(&self, part: PartitionedFile) -> Result<FileOpenFuture> {
        let TextScan { files, settings, indices, threads, .. } = &*self.scan;
        let Some(&file) = indices.get(part.path()) else {
            return internal_err!("{} was not listed", part.path());
        };
        let scan = Arc::clone(&self.scan);
        let batch = move |block: &dyn Block| scan.batch(file, block);
        let batches =
            each_block(&self.store, &files.listing.files[file], settings, *threads, batch);
        Ok(ready(Ok(batches.try_filter(|batch| ready(batch.num_rows() > 0)).boxed())).boxed())
    }
}
