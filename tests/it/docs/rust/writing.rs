use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion_paimon::{CommitId, Rows, TableHandle};

async fn apply(orders: &TableHandle, offset: u64, new: RecordBatch, gone: RecordBatch) -> Result<bool> {
    let rows = [Rows::Upsert(new), Rows::Delete(gone)];
    orders.write_once(&CommitId::new("loader", offset), rows).await
}
