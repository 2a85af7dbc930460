//! Reads the CSV and JSON files of a `CREATE EXTERNAL TABLE` as `FROM 'path'` does.
//!
//! DataFusion's own table still holds the definition and takes the inserts. Its scan would match
//! columns by position, and its guess of their types would see only the first rows.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Field, SchemaRef};
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::common::{Constraints, DFSchema, Result, ScalarValue, plan_err};
use datafusion::datasource::listing::ListingTable;
use datafusion::execution::SessionState;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{CreateExternalTable, Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{CastExpr, col, lit};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::projection::ProjectionExec;
use itertools::Itertools;

use super::load::places_by_name;
use super::{FileRequest, FileTable, Purpose, state_of, text};
use crate::exec::Plan;

pub fn install(state: &mut SessionState) {
    for (file_type, format) in [("CSV", "csv"), ("JSON", "json"), ("NDJSON", "json")] {
        if let Some(stock) = state.table_factories_mut().get_mut(file_type) {
            *stock = Arc::new(TextTableFactory { stock: Arc::clone(stock), format });
        }
    }
}

/// Wraps DataFusion's factory for CSV or JSON tables, so that it makes an [`ExternalTable`].
#[derive(Debug)]
struct TextTableFactory {
    stock: Arc<dyn TableProviderFactory>,
    format: &'static str,
}

#[async_trait]
impl TableProviderFactory for TextTableFactory {
    async fn create(
        &self,
        state: &dyn Session,
        command: &CreateExternalTable,
    ) -> Result<Arc<dyn TableProvider>> {
        let mut stock = self.stock.create(state, command).await?;
        // The application may have its own kind of table for these files.
        if !stock.is::<ListingTable>() {
            return Ok(stock);
        }
        let options = command.options.clone().into_iter();
        let mut request = FileRequest {
            paths: command.locations.clone(),
            format: Some(self.format),
            options: options.filter(|(key, _)| key.starts_with("format.")).collect(),
            purpose: Purpose::NewTable,
        };
        if command.schema.fields().is_empty()
            && let Some(files) = FileTable::open(state_of(state)?, request.clone()).await?
        {
            let schema = Arc::new(DFSchema::try_from(files.schema())?);
            let table_partition_cols = files.files.layout.folder_names().cloned().collect();
            let declared = CreateExternalTable { schema, table_partition_cols, ..command.clone() };
            stock = self.stock.create(state, &declared).await?;
        }
        request.purpose = Purpose::Declared;
        Ok(Arc::new(ExternalTable { stock, request }))
    }
}

/// DataFusion's table of text files, with our scan in place of its own.
#[derive(Debug)]
struct ExternalTable {
    stock: Arc<dyn TableProvider>,
    request: FileRequest,
}

impl ExternalTable {
    /// For each of the table's columns, the index of the files' column that fills it.
    fn places(&self, files: &FileTable) -> Result<Vec<Option<usize>>> {
        let schema = self.schema();
        let wanted = schema.fields().iter().map(|field| field.name().as_str()).collect_vec();
        let given = files.columns.iter().map(|column| column.field.name().as_str()).collect_vec();
        let places = places_by_name(&wanted, &given);
        let is_in_order =
            places.iter().enumerate().all(|(at, place)| place.is_none_or(|it| it == at));
        if self.request.format == Some("json") || places.iter().all(Option::is_some) {
            Ok(places)
        } else if given.len() == wanted.len() && is_in_order {
            Ok((0..given.len()).map(Some).collect())
        } else {
            plan_err!(
                "'{}' has the columns ({}), which do not match the table's ({}): \
                 declare those, or declare none",
                self.request.path(),
                given.join(", "),
                wanted.join(", ")
            )
        }
    }
}

#[async_trait]
impl TableProvider for ExternalTable {
    fn schema(&self) -> SchemaRef {
        self.stock.schema()
    }

    fn table_type(&self) -> TableType {
        self.stock.table_type()
    }

    fn constraints(&self) -> Option<&Constraints> {
        self.stock.constraints()
    }

    fn get_table_definition(&self) -> Option<&str> {
        self.stock.get_table_definition()
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.stock.get_column_default(column)
    }

    /// Every filter is taken, since one on a `key=value` folder can rule out files.
    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Plan> {
        let schema = self.schema();
        let wanted = projection.cloned().unwrap_or_else(|| (0..schema.fields().len()).collect());
        let files = FileTable::open(state_of(state)?, self.request.clone()).await?;
        let Some(mut files) = files.filter(|files| !files.columns.is_empty()) else {
            return Ok(Arc::new(EmptyExec::new(Arc::new(schema.project(&wanted)?))));
        };
        let places = self.places(&files)?;
        let read =
            |&at: &usize| Some(text::for_cast(files.columns[places[at]?].place, schema.field(at)));
        files.columns = wanted.iter().filter_map(read).collect();
        // The values of folders are text, so only filters on string columns can prune them.
        let is_text =
            |name: &str| schema.field_with_name(name).is_ok_and(|it| it.data_type().is_string());
        let mut filters = filters.to_vec();
        filters.retain(|filter| filter.column_refs().iter().all(|column| is_text(&column.name)));
        let texts = files.scan(state, None, &filters, limit).await?;
        let value = |&at: &usize| {
            let field: &Field = schema.field(at);
            let text = match places[at] {
                Some(_) => col(field.name(), &texts.schema())?,
                None => lit(ScalarValue::Null),
            };
            let value = CastExpr::new_with_target_field(text, Arc::new(field.clone()), None);
            Ok((Arc::new(value) as Arc<dyn PhysicalExpr>, field.name().clone()))
        };
        let values = wanted.iter().map(value).collect::<Result<Vec<_>>>()?;
        Ok(Arc::new(ProjectionExec::try_new(values, texts)?))
    }

    async fn insert_into(
        &self,
        state: &dyn Session,
        input: Plan,
        operation: InsertOp,
    ) -> Result<Plan> {
        self.stock.insert_into(state, input, operation).await
    }
}
