//! The table as a statement reads it: at one snapshot, and with the place of each row.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Column, Result, TableReference, plan_err};
use datafusion::datasource::DefaultTableSource;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableScan, TableType};
use datafusion::physical_expr::{PhysicalExpr, expressions};
use datafusion::physical_plan::projection::ProjectionExec;
use futures::future::BoxFuture;

use crate::exec::Plan;
use crate::format::manifest::BucketId;
use crate::format::options::Fallback;
use crate::format::snapshot::Snapshot;
use crate::read::{self, ReadRequest};
use crate::table::Table;
use crate::table::split::Split;

/// Every mention of the target in one statement is one of these, so that all read the same
/// snapshot.
#[derive(Clone, Debug)]
pub struct PinnedTable {
    table: Table,
    pub(super) snapshot: Option<Arc<Snapshot>>,
    /// Narrows the scan when some buckets are redone.
    only_buckets: Option<BTreeSet<BucketId>>,
    /// The target has two more columns than its table: each row's group, and its position there.
    is_target: bool,
    schema: SchemaRef,
}

impl PinnedTable {
    /// The table at its latest snapshot, as the target of a statement.
    pub async fn target(table: &Table) -> Result<PinnedTable> {
        table.config().check_readable()?;
        table.config().check_writable()?;
        if reads_the_past(table) {
            return plan_err!(
                "cannot change {} as of an earlier snapshot: name it without a version",
                table.name()
            );
        }
        if let Some(option) = table.fallback().map(Fallback::option) {
            return plan_err!(
                "cannot change rows of {} that may come from its '{option}': \
                 add the hint '{option}' = '' to change its own rows only",
                table.name()
            );
        }
        let snapshot = table.latest_snapshot().await?;
        let columns = &table.schema().fields;
        let unused = |mut name: String| {
            while columns.iter().any(|column| column.name == name) {
                name.push('_');
            }
            name
        };
        let positions = [("_GROUP", DataType::UInt32), ("_ROW_INDEX", DataType::UInt64)];
        let positions =
            positions.map(|(name, data_type)| Field::new(unused(name.into()), data_type, false));
        let fields: Vec<_> =
            columns.iter().map(|column| column.to_arrow()).chain(positions).collect();
        let schema = Arc::new(Schema::new(fields));
        Ok(PinnedTable {
            table: table.clone(),
            snapshot,
            only_buckets: None,
            is_target: true,
            schema,
        })
    }

    /// What a scan reads, if that is a pinned table.
    pub fn of(scan: &TableScan) -> Option<&PinnedTable> {
        scan.source.downcast_ref::<DefaultTableSource>()?.table_provider.downcast_ref()
    }

    /// `other` at the same snapshot, if it is the present state of the same table.
    pub fn also_for(&self, other: &Table) -> Option<PinnedTable> {
        let same = other.is_same_branch(&self.table) && other.fallback().is_none();
        (same && !reads_the_past(other)).then(|| PinnedTable {
            table: other.clone(),
            is_target: false,
            schema: other.schema().arrow_schema(),
            ..self.clone()
        })
    }

    /// The same rows and columns, for a scan whose rows the statement does not change.
    pub fn as_other_mention(&self) -> PinnedTable {
        PinnedTable { is_target: false, ..self.clone() }
    }

    /// Some buckets of the target at a later snapshot.
    pub(super) fn narrowed(
        &self,
        snapshot: Arc<Snapshot>,
        buckets: BTreeSet<BucketId>,
    ) -> PinnedTable {
        PinnedTable { snapshot: Some(snapshot), only_buckets: Some(buckets), ..self.clone() }
    }

    pub fn table(&self) -> &Table {
        &self.table
    }

    pub fn is_target(&self) -> bool {
        self.is_target
    }

    pub fn column(&self, qualifier: &TableReference, position: usize) -> Expr {
        Expr::Column(Column::new(Some(qualifier.clone()), self.schema.field(position).name()))
    }

    /// Never NULL in a row of the target.
    pub fn group_column(&self, qualifier: &TableReference) -> Expr {
        self.column(qualifier, self.table.schema().fields.len())
    }

    pub(super) fn row_column(&self, qualifier: &TableReference) -> Expr {
        self.column(qualifier, self.table.schema().fields.len() + 1)
    }

    /// What a scan with these filters covers. The group column counts through the groups of these.
    pub(super) async fn splits(
        &self,
        filters: &[Expr],
        session: &dyn Session,
    ) -> Result<Vec<Split>> {
        let mut splits =
            read::splits(&self.table, self.snapshot.as_deref(), filters, session).await?;
        splits
            .retain(|split| self.only_buckets.as_ref().is_none_or(|only| only.contains(&split.id)));
        Ok(splits)
    }

    fn stored_column(&self, position: usize) -> read::ScanColumn {
        let fields = &self.table.schema().fields;
        match fields.get(position) {
            Some(field) => read::ScanColumn::Field(field.id),
            None if position == fields.len() => read::ScanColumn::Group,
            None => read::ScanColumn::RowIndex,
        }
    }

    fn plan_scan<'a>(
        &'a self,
        session: &'a dyn Session,
        projection: Option<&'a Vec<usize>>,
        filters: &'a [Expr],
    ) -> BoxFuture<'a, Result<Plan>> {
        Box::pin(async move {
            let positions =
                projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
            let splits = self.splits(filters, session).await?;
            let columns = positions.iter().map(|&position| self.stored_column(position)).collect();
            let request = ReadRequest { filters: filters.to_vec(), ..ReadRequest::new(columns) };
            let scan = read::plan(&self.table, splits, request, session).await?;
            if !self.is_target {
                return Ok(scan);
            }
            let read = scan.schema();
            let renamed = positions.iter().enumerate().map(|(index, &position)| {
                let column: Arc<dyn PhysicalExpr> =
                    Arc::new(expressions::Column::new(read.field(index).name(), index));
                (column, self.schema.field(position).name().clone())
            });
            Ok(Arc::new(ProjectionExec::try_new(renamed, scan)?))
        })
    }
}

fn reads_the_past(table: &Table) -> bool {
    table.config().scan.travel.is_some() || table.config().scan.incremental.is_some()
}

#[async_trait]
impl TableProvider for PinnedTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        let is_stored = |column: &&Column| self.table.schema().field(&column.name).is_some();
        let support = |filter: &&Expr| match read::can_filter_by(filter)
            && filter.column_refs().iter().all(is_stored)
        {
            true => TableProviderFilterPushDown::Exact,
            false => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    scan_method!(
        |self, session, projection, filters, _| self.plan_scan(session, projection, filters)
    );
}
