use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use datafusion_paimon::{PaimonCatalog, PaimonSession, SyncHandle};

async fn mirror(context: SessionContext, warehouse: &str, handle: &SyncHandle) -> Result<()> {
    let session = PaimonSession::new(context);
    session.register_catalog("lake", PaimonCatalog::open(warehouse)?);
    let script = "
        CREATE CATALOG events WITH ('type' = 'files', 'format' = 'canal-json', 'path' = 'examples/tour');
        SET 'execution.runtime-mode' = 'streaming';
        SET 'execution.checkpointing.interval' = '1 s';
        CREATE TABLE IF NOT EXISTS lake.default.orders AS TABLE events.shop.orders";
    // Returns once another task calls `handle.stop()`. `handle.progress()` watches it.
    session.stream_with(script, handle).await?;
    Ok(())
}
