//! The public entry: SQL in, Arrow out.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{ParamValues, Result, plan_err};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::TryStreamExt;

use crate::embed::TableHandle;
use crate::provider::catalog::PaimonCatalog;
use crate::provider::external::PaimonTableFactory;
use crate::sql::script::split_statements;
use crate::sql::{self, Engine, SyncHandle};
use crate::write::activity::{self, Activity};

const DEFAULT_CATALOG: &str = "paimon";

/// Runs DataFusion's SQL and Paimon's: DDL, UPDATE, DELETE, MERGE, CALL, time travel and syncs.
///
/// Clones are cheap, and share their catalogs, settings and current database.
///
/// ```
/// use datafusion_paimon::PaimonSession;
///
/// # #[tokio::main] async fn main() -> datafusion::error::Result<()> {
/// # let folder = tempfile::tempdir()?;
/// # let warehouse = folder.path().to_str().unwrap();
/// let session = PaimonSession::open(warehouse)?;
/// session.sql("CREATE TABLE stock (item STRING PRIMARY KEY, units INT)").await?;
/// session.sql("INSERT INTO stock VALUES ('nut', 1), ('nut', 2)").await?;
/// let batches = session.sql("SELECT * FROM stock").await?;
/// assert_eq!(batches[0].num_rows(), 1);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct PaimonSession {
    pub(crate) engine: Arc<Engine>,
}

impl PaimonSession {
    /// A session on one warehouse, a folder or a URL, which becomes the catalog `paimon`.
    pub fn open(warehouse: &str) -> Result<Self> {
        let config = SessionConfig::new()
            .with_information_schema(true)
            .with_create_default_catalog_and_schema(false);
        Ok(Self::with_catalog(
            SessionContext::new_with_config(config),
            PaimonCatalog::open(warehouse)?,
        ))
    }

    /// Adds our statements to an application's context. Its functions, catalogs, memory pool and
    /// current database stay as they are, and it sees the catalogs that the session creates.
    pub fn new(context: SessionContext) -> Self {
        PaimonTableFactory::register(&context);
        activity::start_counting(context.state_ref().write().config_mut());
        Self { engine: Arc::new(Engine::new(context)) }
    }

    /// Like [`new`](Self::new), and makes `catalog` the current one, under the name `paimon`.
    pub fn with_catalog(context: SessionContext, catalog: PaimonCatalog) -> Self {
        let session = Self::new(context);
        session.register_catalog(DEFAULT_CATALOG, catalog);
        session.engine.enter(DEFAULT_CATALOG, None);
        session
    }

    /// Adds a catalog, in place of any other of that name.
    pub fn register_catalog(&self, name: &str, catalog: PaimonCatalog) {
        self.engine.register(name, catalog);
    }

    /// The context underneath, for DataFrames and for registering functions and batches.
    pub fn context(&self) -> &SessionContext {
        &self.engine.context
    }

    /// How many rows the session has written so far. Another task can show it as progress.
    pub fn activity(&self) -> Activity {
        activity::so_far(self.context().state_ref().read().config())
    }

    /// Opens a table to write or follow without SQL. `name` is spelt as in SQL.
    pub async fn table(&self, name: &str) -> Result<TableHandle> {
        let table = self.engine.table(&sql::parse_name(name)?).await?;
        Ok(TableHandle::new(table, self.context().clone()))
    }

    /// Lets SQL read batches as the temporary view `name`, in place of any other of that name.
    /// It refuses the name of a stored table. `DROP VIEW` lets the batches go.
    pub async fn register_batches(
        &self,
        name: &str,
        schema: SchemaRef,
        batches: Vec<RecordBatch>,
    ) -> Result<()> {
        sql::batches::register(&self.engine, &sql::parse_name(name)?, schema, batches).await
    }

    /// Runs statements separated by `;`, up to the first that fails, and returns the last one's
    /// rows.
    pub async fn sql(&self, sql: &str) -> Result<Vec<RecordBatch>> {
        self.stream(sql).await?.try_collect().await
    }

    /// Like [`sql`](Self::sql), but a final query's rows are computed as the stream is read.
    /// Every other statement has taken effect by the time that the stream is returned.
    pub async fn stream(&self, sql: &str) -> Result<SendableRecordBatchStream> {
        self.stream_with(sql, &SyncHandle::new()).await
    }

    /// Like [`stream`](Self::stream), with a handle through which another task can watch and stop
    /// a sync.
    pub async fn stream_with(
        &self,
        sql: &str,
        sync: &SyncHandle,
    ) -> Result<SendableRecordBatchStream> {
        let mut rows = sql::nothing();
        for statement in split_statements(sql) {
            while rows.try_next().await?.is_some() {}
            rows = self.engine.run(statement, None, sync).await?;
        }
        Ok(rows)
    }

    /// Like [`stream_with`](Self::stream_with), for one statement with parameters. A list of values
    /// fills `?` or `$1`, and a map fills `$name`. A parameter can stand wherever a literal can.
    pub async fn stream_with_parameters(
        &self,
        sql: &str,
        parameters: &ParamValues,
        sync: &SyncHandle,
    ) -> Result<SendableRecordBatchStream> {
        match split_statements(sql)[..] {
            [statement] => self.engine.run(statement, Some(parameters), sync).await,
            _ => plan_err!("parameters belong to one statement: run each statement on its own"),
        }
    }
}

#[cfg(feature = "ballista")]
impl PaimonSession {
    /// The secret of the cluster that the session is to join, in place of `PAIMON_CLUSTER_SECRET`.
    pub fn set_cluster_secret(&self, secret: &str) -> Result<()> {
        crate::cluster::ClusterSecret::new(secret).map(|secret| secret.set_for(self.context()))
    }

    /// From now on, runs scans, writes and compactions on the executors of the
    /// [`Scheduler`](crate::Scheduler) at `host:port`. Fails if it does not answer, or has
    /// another [secret](Self::set_cluster_secret).
    ///
    /// This holds for the [context](Self::context) too, whose `target_partitions` becomes the most
    /// tasks in a stage. What executors cannot run stays in this process, as EXPLAIN shows.
    pub async fn connect(&self, scheduler: &str) -> Result<()> {
        crate::cluster::connect(self.context(), scheduler).await
    }

    /// Runs tasks for the scheduler at `host:port`, until the process gets Ctrl-C or SIGTERM.
    ///
    /// Tasks get their credentials from this session's catalogs, and their memory from its pool.
    /// As many run at once as its `target_partitions`. It takes the port of `listen`, or any if
    /// that is 0.
    pub async fn serve_as_executor(
        &self,
        scheduler: &str,
        listen: std::net::SocketAddr,
    ) -> Result<()> {
        crate::cluster::serve_as_executor(Arc::clone(&self.engine), scheduler, listen).await
    }
}

impl fmt::Debug for PaimonSession {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PaimonSession")
            .field("catalogs", &self.engine.catalog_names())
            .finish_non_exhaustive()
    }
}
