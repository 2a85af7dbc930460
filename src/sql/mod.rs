//! Runs one SQL statement: parses it, and hands it to the module for its kind.
//!
//! Say the text is `SELECT Total + 1 FROM orders VERSION AS OF 3`, and the table's column is spelt
//! `total`.
//!
//! 1. [`script`] has cut the statement out of its script, and [`Engine::run`] gets the text.
//! 2. [`parse`] lifts `VERSION AS OF 3` out of the tokens as a hint, and has DataFusion parse the
//!    rest. [`access`] checks that the session may run such a [`statement`].
//! 3. [`query`] calls [`bind`], which opens `orders` at snapshot 3 and spells `Total` as `total`.
//!    On the way, [`compat`] rewrites any syntax that DataFusion would plan wrongly.
//! 4. DataFusion's planner makes a logical plan, in which `orders` is a `provider::table`. Among
//!    its analyzer and optimizer rules are those of [`compat`], which here make the `+` fail on
//!    overflow.
//! 5. For the physical plan, DataFusion asks the provider for a scan. The provider calls `read`,
//!    which picks the snapshot's files and returns the plan node of `exec`.
//! 6. The caller gets a stream, and `exec` reads the files as that stream is polled.
//!
//! A write leaves this path after step 3, for [`insert`] or [`dml`]. DDL, SHOW and CALL are parsed
//! by us, and go from step 2 to modules such as [`tables`], [`alter`], [`show`] and [`procedures`].

pub mod access;
mod alter;
mod ast;
pub mod batches;
mod bind;
mod catalogs;
#[cfg(feature = "service")]
pub mod client;
pub mod compat;
mod dml;
mod failure;
mod feed;
mod files;
mod insert;
mod jobs;
pub mod names;
#[cfg(feature = "service")]
mod oversize;
mod parse;
mod partitions;
mod procedures;
mod query;
pub mod script;
mod settings;
mod show;
pub mod stack;
mod statement;
mod sync;
mod syncs;
mod tables;
mod values;
mod variants;
mod views;
mod zone;

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::{DataFusionError, ParamValues, Result};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::parser::ParserError;
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::{Mutex, RwLock};

use crate::provider::list::CatalogList;
use crate::source::SourceCatalog;
use crate::sync::status::Board;
use crate::table::TableName;
use access::Access;
pub use failure::{Failure, FailureKind};
pub use jobs::Jobs;
use names::AnyCatalog;
#[cfg(feature = "service")]
pub use parse::Words;
pub use parse::parse_name;
use parse::{Hints, Tokens};
use script::StatementText;
use settings::SessionSettings;
use statement::Statement;
pub use sync::SyncHandle;

/// What the statements of one session share.
pub struct Engine {
    pub context: SessionContext,
    catalogs: Arc<CatalogList>,
    sources: RwLock<BTreeMap<String, SourceCatalog>>,
    settings: Mutex<SessionSettings>,
    pub board: Board,
    access: Access,
    /// The stored views whose queries are being planned, each with its catalog, outermost first.
    views: Vec<(String, TableName)>,
}

type RowStream = SendableRecordBatchStream;

impl Engine {
    pub fn new(context: SessionContext) -> Self {
        compat::install(&context);
        crate::functions::register(&mut context.state_ref().write());
        files::external::install(&mut context.state_ref().write());
        let engine = Self::over(context);
        engine.paimon_catalogs().iter().for_each(|catalog| engine.adopt(catalog));
        engine
    }

    /// Wraps a context in which our rules and functions are already installed.
    fn over(context: SessionContext) -> Self {
        let earlier = Arc::clone(context.state_ref().read().catalog_list());
        let catalogs = Arc::new(CatalogList::over(earlier));
        context.register_catalog_list(Arc::clone(&catalogs) as _);
        let (sources, settings, board, views) = Default::default();
        Self { context, catalogs, sources, settings, board, views, access: Access::Everything }
    }

    /// An engine that shares this one's catalogs, and has a copy of its settings.
    pub fn copy(&self) -> Self {
        Self {
            context: SessionContext::new_with_state(self.context.state()),
            catalogs: Arc::clone(&self.catalogs),
            sources: RwLock::new(self.sources.read().clone()),
            settings: Mutex::new(*self.settings.lock()),
            board: self.board.clone(),
            views: self.views.clone(),
            access: self.access,
        }
    }

    /// Runs one statement. Only a query's work is left for the stream to do.
    pub async fn run(
        self: &Arc<Self>,
        text: StatementText<'_>,
        parameters: Option<&ParamValues>,
        sync: &SyncHandle,
    ) -> Result<RowStream> {
        let outcome = match self.parse_and_run(text.text, parameters, sync).await {
            Err(error) if stack::is_too_small(&error) => {
                let (engine, text, sync) = (Arc::clone(self), text.text.to_owned(), sync.clone());
                let parameters = parameters.cloned();
                let again =
                    async move { engine.parse_and_run(&text, parameters.as_ref(), &sync).await };
                stack::on_large_stack(again).await
            }
            outcome => outcome,
        };
        outcome
            .map_err(compat::argument_errors::reworded)
            .map_err(|error| if text.may_hold_secret() { without_quotation(error) } else { error })
    }

    pub fn read<'a>(&self, text: &'a str) -> Result<Tokens<'a>> {
        let dialect = self.context.state_ref().read().config_options().sql_parser.dialect;
        Tokens::read(text, dialect)
    }

    async fn parse_and_run(
        &self,
        text: &str,
        parameters: Option<&ParamValues>,
        sync: &SyncHandle,
    ) -> Result<RowStream> {
        let mut tokens = self.read(text)?;
        if let Some(values) = parameters {
            tokens = tokens.with_parameters(values)?;
        }
        if tokens.depth.needs_large_stack() {
            stack::require_large()?;
        }
        let (statement, hints) = tokens
            .parse(&|catalog| matches!(self.catalog(catalog), Ok((_, AnyCatalog::Foreign(_)))))?;
        self.access.check_statement(&statement)?;
        self.dispatch(statement, hints, sync)?.await
    }

    /// Picks the statement's runner. Each future is boxed, so that the caller's future stays small.
    fn dispatch<'a>(
        &'a self,
        statement: Statement,
        hints: Hints,
        sync: &'a SyncHandle,
    ) -> Result<BoxFuture<'a, Result<RowStream>>> {
        let takes_hints = matches!(
            statement,
            Statement::Standard(_)
                | Statement::CreateTable(_)
                | Statement::CreateView(_)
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
            Statement::CreateView(create) => no_rows(views::create(self, *create)),
            Statement::DropViews { names, if_exists } => {
                no_rows(views::drop(self, names, if_exists))
            }
            Statement::AlterTable { name, if_exists, alteration } => {
                no_rows(alter::run(self, name, if_exists, alteration))
            }
            Statement::Truncate { name, partition } => {
                one_batch(partitions::truncate(self, name, partition))
            }
            Statement::SyncTable(statement) => sync::table(self, *statement, hints, sync).boxed(),
            Statement::SyncDatabase(statement) => {
                sync::database(self, *statement, hints, sync).boxed()
            }
            Statement::Show(show) => one_batch(show::run(self, show)),
            Statement::Set { key, value } => no_rows(settings::set(self, key, value)),
            Statement::Call(call) => one_batch(procedures::call(self, *call)),
        })
    }
}

fn stream_of(schema: SchemaRef, batches: Vec<RecordBatch>) -> RowStream {
    let batches = futures::stream::iter(batches.into_iter().map(Ok));
    Box::pin(RecordBatchStreamAdapter::new(schema, batches))
}

pub fn nothing() -> RowStream {
    stream_of(Arc::new(Schema::empty()), Vec::new())
}

fn no_rows<'a>(
    work: impl Future<Output = Result<()>> + Send + 'a,
) -> BoxFuture<'a, Result<RowStream>> {
    work.map(|done| done.map(|()| nothing())).boxed()
}

fn one_batch<'a>(
    work: impl Future<Output = Result<RecordBatch>> + Send + 'a,
) -> BoxFuture<'a, Result<RowStream>> {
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
