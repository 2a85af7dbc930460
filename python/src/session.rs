//! A session, and the handle of a sync that runs in it.

use std::collections::{BTreeMap, HashMap};
use std::time::SystemTime;

use datafusion::common::{ParamValues, Result, ScalarValue, plan_datafusion_err};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_paimon::{PaimonCatalog, PaimonSession, cli, split_statements};
use pyo3::prelude::*;

use crate::capsule::{self, Capsule};
use crate::catalog;
use crate::errors::exception;
use crate::rows::{Batches, Stream, for_python};
use crate::runtime::{wait, wait_or_stop};
use crate::table::Table;

#[pyclass(frozen, module = "datafusion_paimon._native")]
pub struct Session(PaimonSession);

#[pymethods]
impl Session {
    #[new]
    fn new(py: Python, options: BTreeMap<String, String>) -> PyResult<Self> {
        wait(py, async move {
            let config = SessionConfig::from_env()?
                .with_information_schema(true)
                .with_create_default_catalog_and_schema(false);
            let (context, catalog) =
                (SessionContext::new_with_config(config), PaimonCatalog::with_options(options)?);
            Ok(Self(PaimonSession::with_catalog(context, catalog)))
        })
    }

    #[staticmethod]
    fn split(script: &str) -> Vec<&str> {
        split_statements(script).iter().map(|statement| statement.text).collect()
    }

    /// Runs one statement to its end. Ctrl-C lets a sync commit what it has.
    fn collect(
        &self,
        py: Python,
        statement: String,
        parameters: Option<Capsule>,
        sync: &SyncHandle,
    ) -> PyResult<Batches> {
        let rows = self.start(statement, parameters, sync)?;
        wait_or_stop(py, async { Batches::collect(rows.await?).await }, || sync.stop())
    }

    fn stream(
        &self,
        py: Python,
        statement: String,
        parameters: Option<Capsule>,
        sync: &SyncHandle,
    ) -> PyResult<Stream> {
        wait_or_stop(py, self.start(statement, parameters, sync)?, || sync.stop()).map(Stream::new)
    }

    fn register(&self, py: Python, name: String, rows: Capsule) -> PyResult<()> {
        let (session, (schema, batches)) = (self.0.clone(), capsule::read(&rows)?);
        wait(py, async move { session.register_batches(&name, schema, batches).await })
    }

    fn table(&self, py: Python, name: String) -> PyResult<Table> {
        let session = self.0.clone();
        wait(py, async move { session.table(&name).await }).map(Table)
    }

    fn catalog_capsule<'py>(&self, name: &str, codec: Capsule<'py>) -> PyResult<Capsule<'py>> {
        let missing = || exception(plan_datafusion_err!("there is no Paimon catalog {name}"));
        let found = self.0.context().catalog(name).filter(|it| it.is::<PaimonCatalog>());
        catalog::lend(&self.0, name, found.ok_or_else(missing)?, &codec)
    }
}

impl Session {
    fn start(
        &self,
        statement: String,
        parameters: Option<Capsule>,
        sync: &SyncHandle,
    ) -> PyResult<impl Future<Output = Result<SendableRecordBatchStream>> + use<>> {
        let (session, sync) = (self.0.clone(), sync.0.clone());
        let parameters = parameters.as_ref().map(values_of).transpose()?;
        Ok(async move {
            cli::register_stores(session.context(), &statement).await?;
            for_python(match parameters {
                Some(values) => session.stream_with_parameters(&statement, &values, &sync).await?,
                None => session.stream_with(&statement, &sync).await?,
            })
        })
    }
}

/// The values come as one row, whose columns have the parameters' names or numbers.
fn values_of(row: &Capsule) -> PyResult<ParamValues> {
    let (schema, batches) = capsule::read(row)?;
    let columns = schema.fields().iter().zip(batches.iter().flat_map(|batch| batch.columns()));
    let values = columns
        .map(|(field, column)| Ok((field.name().clone(), ScalarValue::try_from_array(column, 0)?)));
    Ok(values.collect::<Result<HashMap<_, _>>>().map_err(exception)?.into())
}

#[pyclass(frozen, module = "datafusion_paimon._native")]
pub struct SyncHandle(datafusion_paimon::SyncHandle);

type TargetState = (String, String, Option<String>, u64, Option<SystemTime>);

#[pymethods]
impl SyncHandle {
    #[new]
    fn new(streaming: bool) -> Self {
        Self(if streaming {
            datafusion_paimon::SyncHandle::streaming()
        } else {
            Default::default()
        })
    }

    /// Returns whether a sync was running.
    fn stop(&self) -> bool {
        self.0.stop();
        self.0.progress().is_some()
    }

    fn has_started(&self) -> bool {
        self.0.has_started()
    }

    fn progress(&self) -> Option<(u64, u64, Option<f64>, Option<String>)> {
        let now = self.0.progress()?;
        Some((now.changes, now.committed, now.lag.map(|lag| lag.as_secs_f64()), now.copying))
    }

    fn states(&self) -> Vec<TargetState> {
        let states = self.0.states().into_iter();
        states.map(|it| (it.target, it.state, it.reason, it.changes, it.current_at)).collect()
    }
}
