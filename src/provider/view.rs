//! A stored view, for a caller that reaches the catalog without our SQL, as a DataFrame does.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::{DataFusionError, Result};
use datafusion::logical_expr::TableType;
use futures::future::BoxFuture;

use crate::format::arrow::arrow_schema;
use crate::format::view::ViewSchema;
use crate::table::TableName;

/// Plans a view of one catalog. Only a session has the parser for that.
pub type ViewPlanner = Arc<
    dyn Fn(TableName, ViewSchema) -> BoxFuture<'static, Result<Arc<dyn TableProvider>>>
        + Send
        + Sync,
>;

/// A view that cannot be planned. It still shows its columns, so that listing a database does not
/// fail.
#[derive(Debug)]
pub struct BrokenView {
    view: ViewSchema,
    cause: Arc<DataFusionError>,
}

impl BrokenView {
    pub fn new(view: ViewSchema, cause: DataFusionError) -> Self {
        Self { view, cause: Arc::new(cause) }
    }
}

#[async_trait]
impl TableProvider for BrokenView {
    fn schema(&self) -> SchemaRef {
        arrow_schema(&self.view.fields)
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    scan_method!(|self, _, _, _, _| Box::pin(std::future::ready(Err(DataFusionError::Shared(
        Arc::clone(&self.cause)
    )))));
}
