//! Some of a table's rows as a plan: its columns, then `_VALUE_KIND`.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, plan_err};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, TableProviderFilterPushDown, TableType};
use futures::future::BoxFuture;

use crate::exec::Plan;
use crate::format::arrow::arrow_schema;
use crate::format::schema::{
    ROW_ID, SEQUENCE_NUMBER, VALUE_KIND, row_tracking_fields, value_kind_field,
};
use crate::format::snapshot::Snapshot;
use crate::format::types::DataField;
use crate::read::{self, ReadRequest, ScanColumn};
use crate::table::Table;
use crate::table::split::Split;

/// Which of a table's stored rows a scan yields.
#[derive(Debug)]
pub enum RowView {
    /// The newest version of each key, even if that is a retraction.
    Merged(Option<Arc<Snapshot>>),
    /// What the last full compaction of each bucket left.
    TopLevel(Option<Arc<Snapshot>>),
    /// Every row of these files.
    Unmerged(Vec<Split>),
}

/// A scan of these rows under the alias `name`. That of an append table has no `_VALUE_KIND`.
pub fn plan(table: &Table, name: &str, rows: RowView) -> Result<LogicalPlanBuilder> {
    let mut fields = table.schema().fields.clone();
    fields.extend(table.schema().is_keyed().then(value_kind_field));
    let provider = StoredRows { table: table.clone(), fields, rows };
    LogicalPlanBuilder::scan(name, provider_as_source(Arc::new(provider)), None)
}

/// `$row_tracking`
pub async fn with_row_ids(table: Table) -> Result<Arc<dyn TableProvider>> {
    if !table.config().row_tracking {
        return plan_err!(
            "{} has no row ids: they need 'row-tracking.enabled' at CREATE",
            table.name()
        );
    }
    let fields = table.schema().fields.iter().cloned().chain(row_tracking_fields()).collect();
    Ok(Arc::new(StoredRows { rows: RowView::Merged(table.snapshot().await?), fields, table }))
}

#[derive(Debug)]
pub(super) struct StoredRows {
    table: Table,
    fields: Vec<DataField>,
    rows: RowView,
}

impl StoredRows {
    async fn splits(&self, filters: &[Expr], session: &dyn Session) -> Result<Vec<Split>> {
        let top = self.table.config().compaction.num_levels - 1;
        let snapshot = match &self.rows {
            RowView::Unmerged(splits) => return Ok(splits.clone()),
            RowView::Merged(snapshot) | RowView::TopLevel(snapshot) => snapshot.as_deref(),
        };
        let mut splits = read::splits(&self.table, snapshot, filters, session).await?;
        if matches!(self.rows, RowView::TopLevel(_)) {
            splits.iter_mut().for_each(|split| split.groups.retain(|group| group.level() >= top));
            splits.retain(|split| !split.groups.is_empty());
        }
        Ok(splits)
    }

    fn plan_scan<'a>(
        &'a self,
        session: &'a dyn Session,
        projection: Option<&'a Vec<usize>>,
        filters: &'a [Expr],
    ) -> BoxFuture<'a, Result<Plan>> {
        Box::pin(async move {
            let column = |index: usize| match &self.fields[index] {
                field if field.name == VALUE_KIND => ScanColumn::ValueKind,
                field if field.name == ROW_ID => ScanColumn::RowId,
                field if field.name == SEQUENCE_NUMBER => ScanColumn::RowVersion,
                field => ScanColumn::Field(field.id),
            };
            let indices = projection.cloned().unwrap_or_else(|| (0..self.fields.len()).collect());
            let request = ReadRequest {
                filters: filters.to_vec(),
                keep_retractions: true,
                merge: !matches!(self.rows, RowView::Unmerged(_)),
                ..ReadRequest::new(indices.into_iter().map(column).collect())
            };
            read::plan(&self.table, self.splits(filters, session).await?, request, session).await
        })
    }
}

#[async_trait]
impl TableProvider for StoredRows {
    fn schema(&self) -> SchemaRef {
        arrow_schema(&self.fields)
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    /// Only filters on the primary key, which hold for every version of a row or for none.
    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        let schema = self.table.schema();
        let is_safe = |name: &String| {
            !schema.is_keyed() && schema.field(name).is_some() || schema.primary_keys.contains(name)
        };
        let can_push = |filter: &Expr| {
            read::can_filter_by(filter)
                && filter.column_refs().iter().all(|column| is_safe(&column.name))
        };
        let support = |filter: &&Expr| match can_push(filter) {
            true => TableProviderFilterPushDown::Inexact,
            false => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    scan_method!(
        |self, session, projection, filters, _| self.plan_scan(session, projection, filters)
    );
}
