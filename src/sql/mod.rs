//! Our statements: their parser, and a runner for each family of them.

mod alter;
mod bind;
mod catalogs;
pub mod compat;
mod dml;
mod feed;
mod files;
mod insert;
mod names;
mod parse;
mod partitions;
mod procedures;
mod query;
pub mod script;
mod settings;
mod show;
mod stack;
mod statement;
mod sync;
mod tables;
mod values;
mod zone;

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::parser::ParserError;
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::{Mutex, RwLock};

use crate::provider::list::CatalogList;
use crate::source::SourceCatalog;
use names::AnyCatalog;
pub use parse::parse_name;
use parse::{Hints, Tokens};
use script::StatementText;
use settings::Settings;
use statement::Statement;
pub use sync::SyncHandle;

/// What the statements of one session share.
pub struct Engine {
    pub context: SessionContext,
    catalogs: Arc<CatalogList>,
    sources: RwLock<BTreeMap<String, SourceCatalog>>,
    settings: Mutex<Settings>,
}

type Rows = SendableRecordBatchStream;

impl Engine {
    pub fn new(context: SessionContext) -> Self {
        compat::install(&context);
        crate::functions::register(&mut context.state_ref().write());
        files::external::install(&mut context.state_ref().write());
        let earlier = Arc::clone(context.state_ref().read().catalog_list());
        let catalogs = Arc::new(CatalogList::over(earlier));
        context.register_catalog_list(Arc::clone(&catalogs) as _);
        let engine =
            Self { context, catalogs, sources: RwLock::default(), settings: Mutex::default() };
        engine.paimon_catalogs().iter().for_each(|catalog| catalog.take_memory_tables());
        engine
    }

    /// Runs one statement. Only a query's work is left for the stream to do.
    pub async fn run(self: &Arc<Self>, text: StatementText<'_>, sync: &SyncHandle) -> Result<Rows> {
        let outcome = async {
            let dialect = self.context.state_ref().read().config_options().sql_parser.dialect;
            let tokens = Tokens::read(text.text, dialect)?;
            let is_deep = tokens.depth.needs_large_stack();
            let (engine, sync) = (Arc::clone(self), sync.clone());
            let work = async move { engine.parse_and_run(tokens, &sync).await };
            if is_deep { stack::on_large_stack(work).await } else { work.await }
        };
        outcome
            .await
            .map_err(compat::argument_errors::reworded)
            .map_err(|error| if text.may_hold_secret() { without_quotation(error) } else { error })
    }

    async fn parse_and_run(&self, tokens: Tokens, sync: &SyncHandle) -> Result<Rows> {
        let (statement, hints) = tokens
            .parse(&|catalog| matches!(self.catalog(catalog), Ok((_, AnyCatalog::Foreign(_)))))?;
        self.dispatch(statement, hints, sync)?.await
    }

    /// Each future is boxed, so that a caller's own stays small.
    fn dispatch<'a>(
        &'a self,
        statement: Statement,
        hints: Hints,
        sync: &'a SyncHandle,
    ) -> Result<BoxFuture<'a, Result<Rows>>> {
        let takes_hints = matches!(
            statement,
            Statement::Standard(_)
                | Statement::CreateTable(_)
                | Statement::SyncTable(_)
                | Statement::SyncDatabase(_)
        );
        if !takes_hints {
            hints.check_all_taken()?;
        }
        Ok(match statement {
            Statement::Standard(statement) => query::run(self, *statement, hints).boxed(),
            Statement::CreateCatalog { name, if_not_exists, options } => {
                no_rows(async move { catalogs::create(self, &name, if_not_exists, options) })
            }
            Statement::DropCatalog { name, if_exists } => {
                no_rows(async move { catalogs::drop(self, &name, if_exists) })
            }
            Statement::UseCatalog(name) => {
                no_rows(async move { catalogs::use_catalog(self, &name) })
            }
            Statement::UseDatabase(name) => no_rows(catalogs::use_database(self, name)),
            Statement::CreateDatabase { name, if_not_exists } => {
                no_rows(catalogs::create_database(self, name, if_not_exists))
            }
            Statement::DropDatabase { name, if_exists, cascade } => {
                no_rows(catalogs::drop_database(self, name, if_exists, cascade))
            }
            Statement::CreateTable(create) => no_rows(tables::create(self, *create, hints)),
            Statement::DropTables { names, if_exists } => {
                no_rows(tables::drop(self, names, if_exists))
            }
            Statement::AlterTable { name, if_exists, alteration } => {
                no_rows(alter::run(self, name, if_exists, alteration))
            }
            Statement::Truncate { name, partition } => {
                one_batch(partitions::truncate(self, name, partition))
            }
            Statement::SyncTable(statement) => {
                one_batch(sync::table(self, *statement, hints, sync))
            }
            Statement::SyncDatabase(statement) => {
                one_batch(sync::database(self, *statement, hints, sync))
            }
            Statement::Show(show) => one_batch(show::run(self, show)),
            Statement::Set { key, value } => no_rows(settings::set(self, key, value)),
            Statement::Call(call) => one_batch(procedures::call(self, *call)),
        })
    }
}

fn stream_of(schema: SchemaRef, batches: Vec<RecordBatch>) -> Rows {
    Box::pin(RecordBatchStreamAdapter::new(
        schema,
        futures::stream::iter(batches.into_iter().map(Ok)),
    ))
}

pub fn nothing() -> Rows {
    stream_of(Arc::new(Schema::empty()), Vec::new())
}

fn no_rows<'a>(work: impl Future<Output = Result<()>> + Send + 'a) -> BoxFuture<'a, Result<Rows>> {
    work.map(|done| done.map(|()| nothing())).boxed()
}

fn one_batch<'a>(
    work: impl Future<Output = Result<RecordBatch>> + Send + 'a,
) -> BoxFuture<'a, Result<Rows>> {
    work.map(|batch| batch.map(|batch| stream_of(batch.schema(), vec![batch]))).boxed()
}

/// A syntax error quotes the token that it found, which may be part of a password.
fn without_quotation(error: DataFusionError) -> DataFusionError {
    let DataFusionError::SQL(cause, _) = error.find_root() else { return error };
    let ParserError::ParserError(message) = &**cause else { return error };
    let Some((expected, found)) = message.split_once(", found: ") else { return error };
    let place = found.rfind(" at Line: ").map_or("", |start| &found[start..]);
    ParserError::ParserError(format!("{expected}{place}")).into()
}
