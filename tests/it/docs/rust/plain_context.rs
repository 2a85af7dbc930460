use std::sync::Arc;

use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use datafusion_paimon::{PaimonCatalog, PaimonTableFactory};

async fn report(context: &SessionContext, warehouse: &str) -> Result<()> {
    context.register_catalog("lake", Arc::new(PaimonCatalog::open(warehouse)?));
    context.sql("INSERT INTO lake.shop.orders VALUES (1, 'nut')").await?.collect().await?;

    PaimonTableFactory::register(context);
    let folder = format!("{warehouse}/shop.db/orders");
    context.sql(&format!("CREATE EXTERNAL TABLE o STORED AS PAIMON LOCATION '{folder}'")).await?;
    context.sql("SELECT count(*) FROM o").await?.show().await
}
