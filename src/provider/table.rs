//! A Paimon table as DataFusion's `TableProvider`.
//!
//! Its `delete_from` and `update` only refuse. DataFusion gives those hooks just the filters that
//! it can push down, so a subquery or `WHERE false` would reach every row.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, not_impl_err, plan_err};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::empty::EmptyExec;
use futures::future::BoxFuture;

use super::fallback;
use crate::exec::Plan;
use crate::read::{self, ReadRequest, ScanColumn};
use crate::table::Table;
use crate::write::postponed::as_if_assigned;
use crate::write::{InsertExec, InsertMode};

/// One Paimon table. Each query reads the snapshot that is the latest when it is planned.
#[derive(Clone, Debug)]
pub struct PaimonTable {
    table: Table,
    schema: SchemaRef,
}

impl PaimonTable {
    pub(crate) fn new(table: Table) -> Self {
        Self { schema: table.schema().arrow_schema(), table }
    }

    pub(crate) fn table(&self) -> &Table {
        &self.table
    }

    fn plan_scan<'a>(
        &'a self,
        session: &'a dyn Session,
        projection: Option<&'a Vec<usize>>,
        filters: &'a [Expr],
        limit: Option<usize>,
    ) -> BoxFuture<'a, Result<Plan>> {
        Box::pin(async move {
            let table = &self.table;
            table.config().check_readable()?;
            if table.config().scan.incremental.is_some() {
                return plan_err!(
                    "'incremental-between' applies only as a hint on {} in a query",
                    table.name()
                );
            }
            let request = |table: &Table| {
                let all = ReadRequest::all_fields(table.schema());
                let projected = |indices: &Vec<usize>| {
                    let fields = indices.iter().map(|&index| &table.schema().fields[index]);
                    fields.map(|field| ScanColumn::Field(field.id)).collect()
                };
                let columns = projection.map_or(all.columns, projected);
                ReadRequest { filters: filters.to_vec(), limit, ..ReadRequest::new(columns) }
            };
            let (snapshot, ()) = futures::try_join!(table.snapshot(), table.check_schema_stands())?;
            match table.fallback() {
                None if table.config().postpone.merges_on_read => {
                    let filter = read::bucket_filter(table, filters, session)?;
                    let (table, splits) = Box::pin(as_if_assigned(
                        table,
                        snapshot,
                        filter.as_ref(),
                        &session.task_ctx(),
                    ))
                    .await?;
                    read::plan(&table, splits, request(&table), session).await
                }
                Some(other) if table.config().postpone.merges_on_read => {
                    not_impl_err!(
                        "'postpone.merge-on-read' cannot be combined with '{}': turn one of them off in a hint",
                        other.option()
                    )
                }
                None => read::query(table, snapshot.as_deref(), request(table), session).await,
                Some(other) => fallback::query(table, other, request, session).await,
            }
        })
    }
}

#[async_trait]
impl TableProvider for PaimonTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match read::can_filter_by(filter) {
            true => TableProviderFilterPushDown::Exact,
            false => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    scan_method!(|self, session, projection, filters, limit| self
        .plan_scan(session, projection, filters, limit));

    async fn insert_into(
        &self,
        _session: &dyn Session,
        input: Plan,
        operation: InsertOp,
    ) -> Result<Plan> {
        let mode = match operation {
            InsertOp::Append => InsertMode::Append,
            InsertOp::Overwrite => InsertMode::Overwrite { static_partition: Vec::new() },
            InsertOp::Replace => {
                return not_impl_err!(
                    "REPLACE INTO is not supported: INSERT INTO merges rows by primary key"
                );
            }
        };
        Ok(Arc::new(InsertExec::new(&self.table, input, mode)?))
    }

    boxed_method! {
        fn delete_from<'a, 'b>(&'a self, _: &'b dyn Session, _: Vec<Expr>) -> Result<Plan> {
            needs_our_session("DELETE")
        }
    }

    boxed_method! {
        fn update<'a, 'b>(
            &'a self,
            _: &'b dyn Session,
            _: Vec<(String, Expr)>,
            _: Vec<Expr>,
        ) -> Result<Plan> {
            needs_our_session("UPDATE")
        }
    }

    async fn truncate(&self, _session: &dyn Session) -> Result<Plan> {
        let nothing = Arc::new(EmptyExec::new(self.schema()));
        Ok(Arc::new(InsertExec::new(&self.table, nothing, InsertMode::ReplaceAll)?))
    }
}

fn needs_our_session(statement: &str) -> BoxFuture<'static, Result<Plan>> {
    Box::pin(std::future::ready(not_impl_err!(
        "{statement} on a Paimon table must go through PaimonSession::new(context).sql(…)"
    )))
}
