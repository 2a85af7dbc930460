//! Lends a catalog to the `datafusion` package, which holds another copy of DataFusion and of Tokio.
//!
//! DataFusion's FFI polls a provider on that copy's threads, and gives it a session without our
//! stores or rules. So tables are opened, planned and read in our own session and runtime, and the
//! other side sees each scan as one leaf.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{CatalogProvider, SchemaProvider, Session, TableProvider};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DataFusionError, Result, Statistics, not_impl_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, displayable,
};
use datafusion_ffi::catalog_provider::FFI_CatalogProvider;
use datafusion_ffi::proto::logical_extension_codec::FFI_LogicalExtensionCodec;
use datafusion_paimon::{Failure, PaimonSession};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tokio::runtime::Handle;

use crate::capsule::Capsule;
use crate::runtime::runtime;

type Plan = Arc<dyn ExecutionPlan>;

/// The caller has checked that `codec` comes from our major version of DataFusion.
pub fn lend<'py>(
    session: &PaimonSession,
    name: &str,
    catalog: Arc<dyn CatalogProvider>,
    codec: &Capsule<'py>,
) -> PyResult<Capsule<'py>> {
    let pointer = codec.pointer_checked(Some(c"datafusion_logical_extension_codec"))?;
    // SAFETY: A capsule of this name holds a codec, whose layout is the same within a major version.
    let their_codec = unsafe { pointer.cast::<FFI_LogicalExtensionCodec>().as_ref() }.clone();
    let runtime = runtime()?.handle().clone();
    let home = Home { session: session.clone(), runtime: runtime.clone() };
    let lent = Arc::new(Lent { home, name: quoted(name), provider: catalog });
    let provider = FFI_CatalogProvider::new_with_ffi_codec(lent, Some(runtime), their_codec);
    PyCapsule::new_with_value(codec.py(), provider, c"datafusion_catalog_provider")
}

/// Where the work of a lent provider is done.
#[derive(Clone, Debug)]
struct Home {
    session: PaimonSession,
    runtime: Handle,
}

impl Home {
    async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let task = {
            let _entered = self.runtime.enter();
            SpawnedTask::spawn(work)
        };
        task.await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
    }

    /// The first column of a SHOW. DataFusion's listings can neither await nor fail.
    fn list(&self, show: String) -> Vec<String> {
        let session = self.session.clone();
        let batches =
            futures::executor::block_on(self.run(async move { session.sql(&show).await }));
        let batches = batches.inspect_err(|error| log::warn!("{}", Failure::from(error).message));
        let columns = batches.iter().flatten().filter_map(|it| it.column(0).as_string_opt::<i32>());
        columns.flatten().flatten().map(str::to_owned).collect()
    }
}

/// A catalog, a database or a table.
#[derive(Debug)]
struct Lent<T: ?Sized> {
    home: Home,
    /// The full name, as SQL spells it.
    name: String,
    provider: Arc<T>,
}

impl<T: ?Sized> Lent<T> {
    fn child<C: ?Sized>(&self, name: &str, provider: Arc<C>) -> Arc<Lent<C>> {
        let name = format!("{}.{}", self.name, quoted(name));
        Arc::new(Lent { home: self.home.clone(), name, provider })
    }
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn refuse_writes<T>() -> Result<T> {
    not_impl_err!(
        "a Paimon catalog is read-only in this context: use connection.sql(…), or give the DataFrame \
        to connection.table(…).upsert"
    )
}

impl CatalogProvider for Lent<dyn CatalogProvider> {
    fn schema_names(&self) -> Vec<String> {
        self.home.list(format!("SHOW DATABASES IN {}", self.name))
    }

    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        Some(self.child(name, self.provider.schema(name)?))
    }
}

#[async_trait]
impl SchemaProvider for Lent<dyn SchemaProvider> {
    fn table_names(&self) -> Vec<String> {
        self.home.list(format!("SHOW TABLES IN {}", self.name))
    }

    fn table_exist(&self, name: &str) -> bool {
        self.table_names().iter().any(|listed| listed == name)
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let (database, wanted) = (Arc::clone(&self.provider), name.to_owned());
        let table = self.home.run(async move { database.table(&wanted).await }).await?;
        Ok(table.map(|table| self.child(name, table) as _))
    }

    fn register_table(
        &self,
        _: String,
        _: Arc<dyn TableProvider>,
    ) -> Result<Option<Arc<dyn TableProvider>>> {
        refuse_writes()
    }

    fn deregister_table(&self, _: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        refuse_writes()
    }
}

#[async_trait]
impl TableProvider for Lent<dyn TableProvider> {
    fn schema(&self) -> SchemaRef {
        self.provider.schema()
    }

    fn table_type(&self) -> TableType {
        self.provider.table_type()
    }

    /// A function stays on the other side, since it may depend on that session's settings.
    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        let supports = filters.iter().zip(self.provider.supports_filters_pushdown(filters)?);
        let without_functions = |(filter, support): (&&Expr, _)| {
            let has_function = filter.exists(|it| Ok(matches!(it, Expr::ScalarFunction(_))))?;
            Ok(if has_function { TableProviderFilterPushDown::Unsupported } else { support })
        };
        supports.map(without_functions).collect()
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Plan> {
        let (table, state) = (Arc::clone(&self.provider), self.home.session.context().state());
        let (projection, filters) = (projection.cloned(), filters.to_vec());
        let scan = async move {
            let plan = table.scan(&state, projection.as_ref(), &filters, limit).await?;
            Ok(Arc::new(LentScanExec::new(plan, state.task_ctx())) as Plan)
        };
        self.home.run(scan).await
    }

    /// The FFI does not pass on which distribution and order a write needs of its input.
    async fn insert_into(&self, _: &dyn Session, _: Plan, _: InsertOp) -> Result<Plan> {
        refuse_writes()
    }
}

/// A finished plan, which runs in the context that it was made for.
#[derive(Debug)]
struct LentScanExec {
    plan: Plan,
    context: Arc<TaskContext>,
    properties: Arc<PlanProperties>,
}

impl LentScanExec {
    fn new(plan: Plan, context: Arc<TaskContext>) -> Self {
        let own = plan.properties();
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(plan.schema()),
            Partitioning::UnknownPartitioning(own.partitioning.partition_count()),
            own.emission_type,
            own.boundedness,
        ));
        Self { plan, context, properties }
    }
}

impl DisplayAs for LentScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", displayable(self.plan.as_ref()).one_line())
    }
}

impl ExecutionPlan for LentScanExec {
    fn name(&self) -> &str {
        self.plan.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        StatisticsContext::new().compute(self.plan.as_ref(), args)
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.plan.execute(partition, Arc::clone(&self.context))
    }
}
