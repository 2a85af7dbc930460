//! The session of one client of the service, and what the service must know of a statement before
//! it runs.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::MemoryCatalogProviderList;
use datafusion::common::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::Statement as DataFusionStatement;
use datafusion::sql::sqlparser::ast;

use super::access::Access;
use super::bind::{bind, write_of};
use super::names::{AnyCatalog, exactly};
use super::oversize::RefuseOversize;
use super::script::StatementText;
use super::statement::Statement;
use super::{Engine, RowStream, SyncHandle, query, settings};
use crate::provider::catalog::PaimonCatalog;

const TABLE_FUNCTIONS: [&str; 2] = ["generate_series", "range"];

/// What a statement does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StatementEffect {
    /// It gives rows, and can be dropped before they are read.
    Reads,
    /// It changes only the session.
    Sets,
    /// It changes as many rows as it counts. This is its command tag in PostgreSQL.
    Counts(&'static str),
    Changes,
}

impl Engine {
    /// A client's session, which gets this one's Paimon catalogs and scalar functions, but none of
    /// its sources or temporary tables.
    pub fn for_client(&self, runtime: Arc<RuntimeEnv>, may_write: bool) -> Self {
        let state = self.context.state();
        let config = state.config().clone().with_information_schema(false);
        let mut builder = SessionStateBuilder::new_from_existing(state)
            .with_config(config.with_create_default_catalog_and_schema(false))
            .with_runtime_env(runtime)
            .with_catalog_list(Arc::new(MemoryCatalogProviderList::new()))
            .with_analyzer_rule(Arc::new(RefuseOversize));
        if let Some(functions) = builder.table_functions() {
            functions.retain(|name, _| TABLE_FUNCTIONS.contains(&name.as_str()));
        }
        let mut state = builder.build();
        // The builder registers functions in any order, so an alias may have hidden one of ours.
        crate::functions::register(&mut state);
        let mut client = Self::over(SessionContext::new_with_state(state));
        (client.access, client.board) = (Access::Tables { may_write }, self.board.clone());
        client.settings.get_mut().consistent_reads = self.settings.lock().consistent_reads;
        for name in self.catalog_names() {
            if let Ok((_, AnyCatalog::Paimon(catalog))) = self.catalog(Some(&exactly(&name))) {
                client.register(&name, PaimonCatalog::new(catalog.stored().clone()));
            }
        }
        client
    }

    pub fn for_dictionary(context: SessionContext) -> Self {
        context.add_analyzer_rule(Arc::new(RefuseOversize));
        Self { access: Access::Dictionary, ..Self::new(context) }
    }

    /// Gives each catalog connections of its own. A shared connection is driven by the threads of
    /// whoever opened it, so a sync could have to wait for a query.
    pub fn reconnect_catalogs(&self) -> Result<()> {
        for name in self.catalog_names() {
            if let (_, AnyCatalog::Paimon(catalog)) = self.catalog(Some(&exactly(&name)))? {
                self.register(&name, PaimonCatalog::new(catalog.stored().reopen()?));
            }
        }
        Ok(())
    }

    /// Runs text that is one statement.
    pub async fn run_text(self: &Arc<Self>, text: &str) -> Result<RowStream> {
        self.run(StatementText { text, offset: 0, terminated: false }, None, &SyncHandle::new())
            .await
    }

    /// Changes a setting, or resets it if `value` is `None`.
    pub async fn set(&self, key: &str, value: Option<String>) -> Result<()> {
        self.access
            .check_statement(&Statement::Set { key: key.to_owned(), value: value.clone() })?;
        settings::set(self, key.to_owned(), value).await
    }

    /// Fails for a statement that the session may not run.
    pub fn effect_of(&self, text: &str) -> Result<StatementEffect> {
        let (statement, _) = self.read(text)?.parse(&|_| false)?;
        self.access.check_statement(&statement)?;
        Ok(match &statement {
            Statement::Standard(standard) => match write_of(standard) {
                None => StatementEffect::Reads,
                Some(_) if query::is_only_explained(standard) => StatementEffect::Reads,
                Some(_) if matches!(**standard, DataFusionStatement::Explain(_)) => {
                    StatementEffect::Changes
                }
                Some(ast::Statement::Insert(_)) => StatementEffect::Counts("INSERT 0"),
                Some(ast::Statement::Update(_)) => StatementEffect::Counts("UPDATE"),
                Some(ast::Statement::Delete(_)) => StatementEffect::Counts("DELETE"),
                Some(_) => StatementEffect::Counts("MERGE"),
            },
            Statement::Show(_) => StatementEffect::Reads,
            Statement::Set { .. } | Statement::UseCatalog(_) | Statement::UseDatabase(_) => {
                StatementEffect::Sets
            }
            _ => StatementEffect::Changes,
        })
    }

    /// The types of the parameters `$1`, `$2` and so on, where the statement implies them.
    pub async fn parameter_types(&self, text: &str) -> Result<HashMap<String, Option<DataType>>> {
        let (statement, hints) = self.read(text)?.parse(&|_| false)?;
        self.access.check_statement(&statement)?;
        let Statement::Standard(mut statement) = statement else { return Ok(HashMap::new()) };
        let bound = bind(self, &mut statement, hints).await?;
        bound.state.statement_to_plan(*statement).await?.get_parameter_types()
    }

    /// `None` if the session has no such setting, or may not see it.
    pub fn setting(&self, key: &str) -> Option<String> {
        let ours = self.settings.lock().entries().map(|(key, value)| (key.to_owned(), Some(value)));
        let theirs = self.context.state_ref().read().config_options().entries();
        let mut all =
            ours.into_iter().chain(theirs.into_iter().map(|entry| (entry.key, entry.value)));
        let (_, value) =
            all.find(|(name, _)| name == key && super::access::is_client_setting(key))?;
        Some(value.unwrap_or_default())
    }
}
