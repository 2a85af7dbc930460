//! A system table whose rows are already in memory, built a column at a time.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{
    ArrayRef, Int32Array, Int64Array, RecordBatch, StringArray, TimestampMillisecondArray,
};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::logical_expr::{Expr, TableType};

use crate::exec::Plan;
use crate::format::arrow::UTC;

/// Builds a system table from a list of items, with a closure for each column.
pub struct SystemRows<'a, Row> {
    rows: &'a [Row],
    columns: Vec<(&'static str, ArrayRef, bool)>,
}

impl<'a, Row> SystemRows<'a, Row> {
    pub fn of(rows: &'a [Row]) -> Self {
        Self { rows, columns: vec![] }
    }

    pub fn array(mut self, name: &'static str, values: ArrayRef) -> Self {
        self.columns.push((name, values, true));
        self
    }

    pub fn text<T: AsRef<str>>(
        self,
        name: &'static str,
        get: impl Fn(&'a Row) -> Option<T>,
    ) -> Self {
        let values: StringArray = self.rows.iter().map(get).collect();
        self.array(name, Arc::new(values))
    }

    pub fn int(self, name: &'static str, get: impl Fn(&Row) -> i32) -> Self {
        let values = Int32Array::from_iter_values(self.rows.iter().map(get));
        self.array(name, Arc::new(values))
    }

    pub fn long<T: Into<Option<i64>>>(self, name: &'static str, get: impl Fn(&Row) -> T) -> Self {
        let values: Int64Array = self.rows.iter().map(|row| get(row).into()).collect();
        self.array(name, Arc::new(values))
    }

    /// From epoch milliseconds.
    pub fn time<T: Into<Option<i64>>>(self, name: &'static str, get: impl Fn(&Row) -> T) -> Self {
        let values: TimestampMillisecondArray =
            self.rows.iter().map(|row| get(row).into()).collect();
        self.array(name, Arc::new(values))
    }

    /// From epoch milliseconds, as a TIMESTAMP_LTZ.
    pub fn instant(self, name: &'static str, get: impl Fn(&Row) -> Option<i64>) -> Self {
        let values: TimestampMillisecondArray = self.rows.iter().map(get).collect();
        self.array(name, Arc::new(values.with_timezone(UTC)))
    }

    /// A text column that we have nothing to put in.
    pub fn blank(self, name: &'static str) -> Self {
        self.text(name, |_| None::<&str>)
    }

    pub fn finish(self) -> Result<Arc<dyn TableProvider>> {
        Ok(Arc::new(SystemTable(RecordBatch::try_from_iter_with_nullable(self.columns)?)))
    }
}

/// The rows of a system table. Unlike a `MemTable`, it refuses writes.
#[derive(Debug)]
pub(super) struct SystemTable(RecordBatch);

#[async_trait]
impl TableProvider for SystemTable {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        Ok(MemorySourceConfig::try_new_exec(
            &[vec![self.0.clone()]],
            self.schema(),
            projection.cloned(),
        )?)
    }
}
