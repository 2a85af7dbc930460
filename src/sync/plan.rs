//! A request once it is checked: which source tables go to which targets, and under what options.

use std::collections::BTreeMap;

use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;
use itertools::Itertools;

use super::{SyncRequest, SyncScope, TableSync};
use crate::catalog::Catalog;
use crate::format::options::{SyncOptions, check_new, respelt};
use crate::format::paths::split_table_name;
use crate::source::schema::Pattern;
use crate::source::{Selector, SourceCatalog, SourceName, Subscription};
use crate::table::{Table, TableName};

pub const SOURCE_OPTION: &str = "sync.source";
pub const SINCE_OPTION: &str = "sync.since-snapshot";
const RESET_HINT: &str = "sync.reset";
/// The table options that decide how the source is read, which all targets must share.
const SOURCE_SETTINGS: [&str; 2] = ["type-mapping", "cdc.skip-corrupt-record"];

pub struct Plan {
    pub catalog: Catalog,
    pub source: SourceCatalog,
    pub state: SessionState,
    pub selector: Selector,
    pub database: String,
    pub is_whole_database: bool,
    /// For a whole database, its names are empty.
    pub table: TableSync,
    pub comment: Option<String>,
    pub options: BTreeMap<String, String>,
    pub reset: bool,
}

impl Plan {
    pub fn new(
        request: SyncRequest,
        catalog: Catalog,
        source: &SourceCatalog,
        state: SessionState,
    ) -> Result<Self> {
        let SyncRequest {
            target_database,
            source_database,
            scope,
            comment,
            mut options,
            mut hints,
            ..
        } = request;
        let reset = match hints.remove(RESET_HINT).map(|value| value.to_ascii_lowercase().parse()) {
            Some(Err(_)) => return plan_err!("'{RESET_HINT}' must be true or false"),
            reset => reset == Some(Ok(true)),
        };
        let database = Pattern::of_name(&source_database)?;
        let is_whole_database = matches!(scope, SyncScope::Database { .. });
        let (selector, mut table) = match scope {
            SyncScope::Table(table) => (
                Selector {
                    database,
                    table: Pattern::of_name(&table.source_table)?,
                    excluding: None,
                },
                table,
            ),
            SyncScope::Database { including, excluding } => {
                let table = including.as_deref().map_or_else(Pattern::any, Pattern::regex)?;
                let excluding = excluding.as_deref().map(Pattern::regex).transpose()?;
                (Selector { database, table, excluding }, TableSync::default())
            }
        };
        lift_key(&mut options, "primary-key", &mut table.primary_key)?;
        lift_key(&mut options, "partition", &mut table.partition_keys)?;
        drop_passwords(&mut options);
        check_options(&options, &table)?;
        let source = source.with_hints(hints)?;
        Ok(Self {
            catalog,
            source,
            state,
            selector,
            database: target_database,
            is_whole_database,
            table,
            comment,
            options,
            reset,
        })
    }

    pub fn reads_messages(&self) -> bool {
        self.source.carries_messages()
    }

    /// Whether several source tables may share a target.
    pub fn merges_shards(&self) -> bool {
        self.selector.database.exact().is_none()
            || !self.is_whole_database && self.selector.table.exact().is_none()
    }

    pub fn target_of<'a>(&'a self, source: &'a SourceName) -> &'a str {
        if self.is_whole_database { &source.table } else { &self.table.target_table }
    }

    pub fn name_of(&self, target: &str) -> TableName {
        TableName { database: self.database.clone(), table: target.to_owned() }
    }

    /// The table or branch that a query of this name would read.
    pub async fn find_target(&self, target: &str) -> Result<Option<Table>> {
        let (table, branch) = match split_table_name(target) {
            (table, branch, None) if !self.is_whole_database => (table, branch),
            _ => (target, None),
        };
        let Some(table) = self.catalog.table(&self.name_of(table)).await? else { return Ok(None) };
        table.on_chosen_branch(branch).await.map(Some)
    }

    /// The value of `sync.source` for a target.
    pub fn source_of(&self, target: &str) -> String {
        let table = if self.is_whole_database {
            target.to_owned()
        } else {
            self.selector.table.to_string()
        };
        format!("{}:{}.{table}", self.source.kind(), self.selector.database)
    }

    /// The targets that an earlier run made or adopted.
    pub async fn synced_tables(&self) -> Result<Vec<Table>> {
        if !self.is_whole_database {
            let table = self.find_target(&self.table.target_table).await?;
            return Ok(table
                .into_iter()
                .filter(|table| table.config().sync.source.is_some())
                .collect());
        }
        let mut tables = Vec::new();
        if self.catalog.database_exists(&self.database).await? {
            for name in self.catalog.list_tables(&self.database).await? {
                if self.selector.matches_table(&name) {
                    let table = self.find_target(&name).await?;
                    tables.extend(
                        table.filter(|table| {
                            table.config().sync.source == Some(self.source_of(&name))
                        }),
                    );
                }
            }
        }
        Ok(tables)
    }

    /// A run that leaves out a setting of the source keeps the one that its targets store.
    pub async fn inherit_settings(&mut self) -> Result<()> {
        let tables = match self.is_whole_database {
            true => self.synced_tables().await?,
            false => Vec::from_iter(self.find_target(&self.table.target_table).await?),
        };
        for key in SOURCE_SETTINGS {
            let stored = |table: &Table| respelt(&table.schema().options).remove(key);
            match tables.iter().map(stored).all_equal_value() {
                _ if self.options.contains_key(key) => {}
                Ok(Some(value)) => _ = self.options.insert(key.to_owned(), value),
                _ if tables.iter().all(|table| !table.schema().options.contains_key(key)) => {}
                _ => {
                    return plan_err!(
                        "the tables of {} differ in '{key}': set it in the WITH clause",
                        self.database
                    );
                }
            }
        }
        Ok(())
    }

    pub fn subscription(&self, streaming: bool) -> Result<Subscription> {
        let settings = SyncOptions::parse(&self.options)?;
        Ok(Subscription {
            selector: self.selector.clone(),
            mapping: settings.type_mapping,
            target: format!(
                "{}/{}",
                self.catalog.location(),
                self.name_of(&self.table.target_table)
            ),
            streaming,
            skip_corrupt: settings.skip_corrupt_records,
        })
    }
}

fn lift_key(
    options: &mut BTreeMap<String, String>,
    option: &str,
    declared: &mut Vec<String>,
) -> Result<()> {
    match options.remove(option) {
        Some(_) if !declared.is_empty() => {
            return plan_err!("a key is given twice: remove the option '{option}'");
        }
        Some(list) => declared.extend(list.split(',').map(|name| name.trim().to_owned())),
        None => {}
    }
    Ok(())
}

/// `WITH` is stored in each table, where a password that was meant for the source would be a label.
fn drop_passwords(options: &mut BTreeMap<String, String>) {
    let is_secret = |key: &str| key.ends_with("password") || key.ends_with("jaas.config");
    for (key, _) in options.extract_if(.., |key, _| is_secret(&key.to_ascii_lowercase())) {
        log::warn!("'{key}' in WITH is neither used nor stored: give it to CREATE CATALOG");
    }
}

fn check_options(options: &BTreeMap<String, String>, table: &TableSync) -> Result<()> {
    if options.get("bucket").is_some_and(|count| count.trim().starts_with('-'))
        && !table.crosses_partitions()
    {
        return plan_err!(
            "a sync cannot create a table with 'bucket' = '{}': set a count, or leave it out",
            options["bucket"]
        );
    }
    if options.contains_key(RESET_HINT) {
        return plan_err!(
            "'{RESET_HINT}' is for one run: put it in /*+ OPTIONS(…) */ after the source"
        );
    }
    match [SOURCE_OPTION, SINCE_OPTION].into_iter().find(|key| options.contains_key(*key)) {
        Some(key) => plan_err!("the sync sets '{key}' itself"),
        None => check_new(options),
    }
}
