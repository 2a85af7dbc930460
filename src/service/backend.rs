//! Runs one client's statements, in a session of its own.
//!
//! Each statement reads the newest snapshots and commits by itself. A transaction is therefore only
//! what PostgreSQL calls read committed and read only, which is what drivers open unasked.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, UInt64Type};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::memory::MemoryStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt};
use pgwire::messages::response::TransactionStatus::{self, Error, Idle, Transaction};

use super::command::Command;
use super::dictionary::{self, ListingCache};
use super::failure::{ClientResult, NOT_SUPPORTED, refuse};
use super::server::ServerState;
use super::settings::ClientSettings;
use crate::sql::Engine;
use crate::sql::client::StatementEffect;

/// One client's session, settings and transaction status.
pub struct Backend {
    shared: Arc<ServerState>,
    engine: Arc<Engine>,
    pub settings: ClientSettings,
    pub status: TransactionStatus,
    listings: ListingCache,
}

/// The command tag of a statement that changes something, and its rows if it returns any.
pub struct Answer {
    pub tag: String,
    pub rows: Option<SendableRecordBatchStream>,
}

impl Backend {
    pub async fn start(
        shared: Arc<ServerState>,
        mut parameters: BTreeMap<String, String>,
    ) -> ClientResult<Self> {
        let engine = Arc::new(
            shared.engine.for_client(Arc::clone(&shared.runtime), shared.options.allow_writes),
        );
        let catalog = parameters.remove("database").unwrap_or_else(|| super::USER.to_owned());
        if !engine.catalog_names().contains(&catalog) {
            let served = engine.catalog_names().join(", ");
            return refuse(
                "3D000",
                format!(
                    "database \"{catalog}\" does not exist: connect to a catalog, which is one of {served}"
                ),
            );
        }
        if catalog != engine.current_catalog() {
            engine.enter(&catalog, None);
        }
        let settings = ClientSettings::start(&engine, &shared.options, parameters).await?;
        Ok(Self { shared, engine, settings, status: Idle, listings: ListingCache::default() })
    }

    pub fn fail(&mut self) {
        if self.status == Transaction {
            self.status = Error;
        }
    }

    pub fn check_usable(&self, command: Option<&Command>) -> ClientResult<()> {
        match (self.status, command) {
            (Error, Some(Command::End { .. } | Command::RollBackToSavepoint))
            | (Idle | Transaction, _) => Ok(()),
            _ => refuse(
                "25P02",
                "current transaction is aborted, commands ignored until end of transaction block",
            ),
        }
    }

    /// The rows of a statement that only reads, which are not yet computed. `None` for any other.
    pub async fn query(&mut self, text: &str) -> ClientResult<Option<SendableRecordBatchStream>> {
        let command = Command::parse(text)?;
        self.check_usable(command.as_ref())?;
        let rows = match command {
            Some(Command::Show(name)) => self.show(&name)?,
            Some(_) => return Ok(None),
            None => match dictionary::recognize(&self.engine, text)? {
                Some(query) => {
                    let context =
                        self.listings.context(&self.engine, &self.settings, &query).await?;
                    self.shared.dictionary.query(query, text, context).await?
                }
                None if self.engine.effect_of(text)? == StatementEffect::Reads => {
                    self.engine.run_text(text).await?
                }
                None => return Ok(None),
            },
        };
        Ok(Some(Box::pin(RecordBatchStreamAdapter::new(rows.schema(), rows.fuse()))))
    }

    /// The type of each parameter, by its name. Empty if the statement cannot be planned without
    /// their values.
    pub async fn parameter_types(&mut self, text: &str) -> HashMap<String, Option<DataType>> {
        let Ok(Some(query)) = dictionary::recognize(&self.engine, text) else {
            return self.engine.parameter_types(text).await.unwrap_or_default();
        };
        match self.listings.context(&self.engine, &self.settings, &query).await {
            Ok(context) => {
                self.shared.dictionary.parameter_types(query, context).await.unwrap_or_default()
            }
            Err(_) => HashMap::new(),
        }
    }

    /// Runs a statement that has an effect.
    pub async fn execute(&mut self, text: &str) -> ClientResult<Answer> {
        if let Some(command) = Command::parse(text)? {
            return Ok(Answer { tag: self.run_command(command).await?.to_owned(), rows: None });
        }
        let effect = self.engine.effect_of(text)?;
        if effect != StatementEffect::Sets && self.status != Idle {
            return refuse(
                "25006",
                "cannot write inside a transaction, since each statement commits by itself: turn on autocommit",
            );
        }
        if effect != StatementEffect::Sets && self.settings.is_read_only() {
            return refuse("25006", "cannot write while default_transaction_read_only is on");
        }
        let rows = self.engine.run_text(text).await?;
        self.listings = ListingCache::default();
        self.settings.follow(&self.engine);
        let StatementEffect::Counts(tag) = effect else {
            let words = text
                .split_whitespace()
                .map(str::to_uppercase)
                .filter(|it| it != "OR" && it != "REPLACE");
            let words: Vec<_> = words.take(2).collect();
            let has_object =
                words.first().is_some_and(|it| ["CREATE", "DROP", "ALTER"].contains(&it.as_str()));
            let tag = words[..words.len().min(1 + usize::from(has_object))].join(" ");
            return Ok(Answer {
                tag,
                rows: Some(rows).filter(|rows| !rows.schema().fields().is_empty()),
            });
        };
        let counts: Vec<_> = rows.try_collect().await?;
        let counts = counts
            .iter()
            .filter_map(|batch| batch.columns().first()?.as_primitive_opt::<UInt64Type>());
        Ok(Answer { tag: format!("{tag} {}", counts.flatten().flatten().sum::<u64>()), rows: None })
    }

    async fn run_command(&mut self, command: Command) -> ClientResult<&'static str> {
        Ok(match command {
            Command::Begin => {
                if self.status == Idle {
                    self.settings.begin();
                }
                self.status = Transaction;
                "BEGIN"
            }
            Command::End { commits } => {
                let commits = commits && self.status != Error;
                self.status = Idle;
                self.settings.end(&self.engine, commits).await?;
                if commits { "COMMIT" } else { "ROLLBACK" }
            }
            Command::RollBackToSavepoint if self.status == Idle => {
                return refuse(
                    "25P01",
                    "ROLLBACK TO SAVEPOINT can only be used in transaction blocks",
                );
            }
            Command::RollBackToSavepoint => {
                self.status = Transaction;
                "ROLLBACK"
            }
            Command::Set { name, value, is_local } => {
                self.settings.set(&self.engine, &name, value, is_local).await?;
                "SET"
            }
            Command::Discard => {
                self.settings.reset_all(&self.engine).await.map(|()| "DISCARD ALL")?
            }
            Command::ResetAll => self.settings.reset_all(&self.engine).await.map(|()| "RESET")?,
            Command::Nothing(tag) => tag,
            _ => return refuse(NOT_SUPPORTED, "this statement cannot stand here"),
        })
    }

    fn show(&self, name: &str) -> ClientResult<SendableRecordBatchStream> {
        let texts = |texts: Vec<String>| -> ArrayRef { Arc::new(StringArray::from(texts)) };
        let batch = match name {
            "all" => {
                let (names, values) = self.settings.all().into_iter().unzip();
                RecordBatch::try_from_iter([("name", texts(names)), ("setting", texts(values))])?
            }
            name => RecordBatch::try_from_iter([(
                name,
                texts(vec![self.settings.get(&self.engine, name)?]),
            )])?,
        };
        Ok(Box::pin(MemoryStream::try_new(vec![batch.clone()], batch.schema(), None)?))
    }
}
