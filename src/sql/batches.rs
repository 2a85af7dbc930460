//! Gives an application's batches a name that SQL can read.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::MemTable;
use datafusion::common::{Result, TableReference, plan_err};
use datafusion::sql::sqlparser::ast::Ident;
use itertools::Itertools;

use super::names::exactly;
use super::{Engine, query};

pub async fn register(
    engine: &Engine,
    name: &[Ident],
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
) -> Result<()> {
    if let Some(twice) = schema.fields().iter().map(|field| field.name()).duplicates().next() {
        return plan_err!("the rows have two columns named {twice}");
    }
    let (place, table) = engine.place_of(name)?;
    let name = place.table_name(table).await?;
    let parts = [place.catalog_name.as_str(), &name.database, &name.table];
    query::check_not_stored(engine, &parts.map(exactly)).await?;
    // One partition keeps the rows in order. A view refuses writes, which only this copy would get.
    let rows = Arc::new(MemTable::try_new(schema, vec![batches])?);
    let view = engine.context.read_table(rows)?.into_view();
    let reference = TableReference::full(parts[0], parts[1], parts[2]);
    let database = engine.context.state_ref().read().schema_for_ref(reference)?;
    database.register_table(name.table, view).map(drop)
}
