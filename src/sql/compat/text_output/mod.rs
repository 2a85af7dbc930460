//! DataFusion's CSV and JSON files lose values: an empty text, a NaN and an infinity are written as
//! NULL is, and a map's key is left out if its value is NULL. So its sinks are replaced by one with
//! the serializers of [`csv`] and [`json`].

mod csv;
mod json;

use std::fmt::{self, Formatter};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::csv::QuoteStyle;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::common::parsers::CompressionTypeVariant;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::Transformed;
use datafusion::datasource::file_format::csv::CsvSink;
use datafusion::datasource::file_format::json::JsonSink;
use datafusion::datasource::file_format::write::BatchSerializer;
use datafusion::datasource::file_format::write::demux::DemuxedStreamReceiver;
use datafusion::datasource::file_format::write::orchestration::spawn_writer_tasks_and_join;
use datafusion::datasource::physical_plan::{FileSink, FileSinkConfig};
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use object_store::ObjectStore;

use crate::exec::Plan;

pub fn mend(node: Plan) -> Result<Transformed<Plan>> {
    let Some(stock) = node.downcast_ref::<DataSinkExec>() else { return Ok(Transformed::no(node)) };
    let Some(sink) = TextSink::instead_of(stock.sink()) else { return Ok(Transformed::no(node)) };
    let (input, order) = (Arc::clone(stock.input()), stock.sort_order().clone());
    Ok(Transformed::yes(Arc::new(DataSinkExec::new(input, Arc::new(sink), order)) as Plan))
}

struct TextSink {
    config: FileSinkConfig,
    serializer: Arc<dyn BatchSerializer>,
    compression: CompressionTypeVariant,
    level: Option<u32>,
}

impl TextSink {
    fn instead_of(stock: &dyn DataSink) -> Option<Self> {
        if let Some(stock) = stock.downcast_ref::<JsonSink>() {
            return Some(Self {
                config: stock.config().clone(),
                serializer: Arc::new(json::JsonOutput),
                compression: stock.writer_options().compression,
                level: stock.writer_options().compression_level,
            });
        }
        let stock = stock.downcast_ref::<CsvSink>()?;
        let options = stock.writer_options();
        // Any other way of quoting is the user's own choice.
        matches!(options.writer_options.quote_style(), QuoteStyle::Necessary).then(|| Self {
            config: stock.config().clone(),
            serializer: Arc::new(csv::CsvOutput(options.writer_options.clone())),
            compression: options.compression,
            level: options.compression_level,
        })
    }
}

impl fmt::Debug for TextSink {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "TextSink(file={})", self.config.original_url)
    }
}

impl DisplayAs for TextSink {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut Formatter) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

#[async_trait]
impl FileSink for TextSink {
    fn config(&self) -> &FileSinkConfig {
        &self.config
    }

    async fn spawn_writer_tasks_and_join(
        &self,
        context: &Arc<TaskContext>,
        splitter: SpawnedTask<Result<()>>,
        files: DemuxedStreamReceiver,
        store: Arc<dyn ObjectStore>,
    ) -> Result<u64> {
        let (serializer, codec) = (Arc::clone(&self.serializer), self.compression.into());
        spawn_writer_tasks_and_join(context, serializer, codec, self.level, store, splitter, files)
            .await
    }
}

#[async_trait]
impl DataSink for TextSink {
    fn schema(&self) -> &SchemaRef {
        self.config.output_schema()
    }

    async fn write_all(
        &self,
        rows: SendableRecordBatchStream,
        context: &Arc<TaskContext>,
    ) -> Result<u64> {
        FileSink::write_all(self, rows, context).await
    }
}
