use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion_paimon::{Change, TableHandle};
use futures::TryStreamExt;

/// Collects the changes up to a snapshot.
async fn watch(orders: &TableHandle, until: i64) -> Result<Vec<RecordBatch>> {
    let (mut changes, mut seen) = (orders.follow(None, Duration::from_secs(1)), Vec::new());
    while let Some(change) = changes.try_next().await? {
        match change {
            Change::Reset => seen.clear(),
            Change::Rows(batch) => seen.push(batch),
            Change::Snapshot(id) if id >= until => break, // `follow(Some(id), …)` goes on from here
            _ => {}
        }
    }
    Ok(seen)
}
