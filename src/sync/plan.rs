//! A request once it is checked: which source tables go to which targets, and under what options.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;
use itertools::Itertools;
use twox_hash::XxHash64;

use super::hints::{self, RunHints};
use super::origin::DELETED_AT;
use super::run::run_concurrently;
use super::screen::Screen;
use super::{Clauses, ComputedColumn, SyncControl, SyncRequest, SyncScope, TableSync};
use crate::catalog::Catalog;
use crate::format::options::{SyncOptions, check_new, respelt};
use crate::format::paths::{check_name, split_table_name};
use crate::source::schema::NamePattern;
use crate::source::{Selector, SourceCatalog, SourceName, Subscription};
use crate::table::{Table, TableName};

pub const SOURCE_OPTION: &str = "sync.source";
pub const SINCE_OPTION: &str = "sync.since-snapshot";
/// The table options that decide how the source is read, which all targets must share.
const SOURCE_SETTINGS: [&str; 3] = ["type-mapping", "cdc.skip-corrupt-record", "sync.deletes"];

/// A checked statement, with the catalogs that it reads and writes.
pub struct SyncPlan {
    pub catalog: Catalog,
    pub source: SourceCatalog,
    pub state: SessionState,
    pub selector: Selector,
    pub database: String,
    pub is_whole_database: bool,
    /// What `AS TABLE` declares. Empty for a whole database.
    pub table: TableSync,
    pub comment: Option<String>,
    pub options: BTreeMap<String, String>,
    pub hints: RunHints,
    /// The statement's clauses, each with a pattern of the targets that it applies to.
    clauses: Vec<(NamePattern, Clauses)>,
}

/// The plan, and what its clauses say of one target.
pub struct TargetPlan {
    plan: Arc<SyncPlan>,
    pub name: String,
    pub screen: Screen,
    /// The columns that are computed from the target's own. Those that read an excluded column are
    /// in `screen`.
    pub computed: Vec<ComputedColumn>,
    /// `'sync.deletes' = 'mark'`.
    pub marks_deletes: bool,
}

impl Deref for TargetPlan {
    type Target = SyncPlan;

    fn deref(&self) -> &SyncPlan {
        &self.plan
    }
}

impl TargetPlan {
    /// The options of `WITH`. In a whole database, a table without a key omits those that need one.
    pub fn options_for(&self, is_keyed: bool) -> BTreeMap<String, String> {
        let mut options = self.options.clone();
        if self.is_whole_database && !is_keyed {
            drop_keyed_options(&mut options);
        }
        options
    }

    pub fn computed_names(&self) -> impl Iterator<Item = &String> {
        self.computed.iter().map(|computed| &computed.name)
    }

    /// Whether `ADD COLUMN` computes this column from the target's other columns.
    pub fn computes(&self, column: &str) -> bool {
        self.computed_names().any(|name| name == column)
    }

    /// A hash of the clauses that decide what the source's rows become. A change calls for a
    /// repair.
    pub fn digest(&self) -> String {
        let all = self.screen.filters.iter().chain(&self.screen.masks).chain(&self.computed);
        digest(all, self.marks_deletes)
    }

    /// A hash of the `WHERE` clauses alone, if there are any.
    pub fn filter_digest(&self) -> Option<String> {
        (!self.screen.filters.is_empty()).then(|| digest(self.screen.filters.iter(), false))
    }
}

fn digest<'a>(clauses: impl Iterator<Item = &'a ComputedColumn>, marks_deletes: bool) -> String {
    let text = clauses
        .map(|computed| format!("{} AS {}", computed.name, computed.expression))
        .chain(marks_deletes.then(|| DELETED_AT.to_owned()))
        .sorted()
        .join("\n");
    format!("{:016x}", XxHash64::oneshot(0, text.as_bytes()))
}

impl SyncPlan {
    pub fn new(
        request: SyncRequest,
        catalog: Catalog,
        source: &SourceCatalog,
        state: SessionState,
    ) -> Result<Self> {
        let SyncRequest { source_database, scope, mut options, mut hints, .. } = request;
        let run_hints = RunHints::take(&mut hints)?;
        let database = NamePattern::of_name(&source_database)?;
        let is_whole_database = matches!(scope, SyncScope::Database { .. });
        let (selector, mut table, clauses) = match scope {
            SyncScope::Table(mut table) => {
                let pattern = NamePattern::of_name(&table.source_table)?;
                let selector = Selector { database, table: pattern, excluding: None };
                let clauses = vec![(None, std::mem::take(&mut table.clauses))];
                (selector, *table, clauses)
            }
            SyncScope::Database { including, excluding, clauses } => {
                let table =
                    including.as_deref().map_or_else(NamePattern::any, NamePattern::regex)?;
                let excluding = excluding.as_deref().map(NamePattern::regex).transpose()?;
                (Selector { database, table, excluding }, TableSync::default(), clauses)
            }
        };
        lift_key(&mut options, "primary-key", &mut table.primary_key)?;
        lift_key(&mut options, "partition", &mut table.partition_keys)?;
        drop_passwords(&mut options);
        check_options(&options, &table)?;
        let source = source.with_hints(hints)?;
        let for_tables = |(tables, clauses): (Option<String>, _)| {
            Ok((tables.as_deref().map_or_else(NamePattern::any, NamePattern::regex)?, clauses))
        };
        let plan = Self {
            catalog,
            source,
            state,
            selector,
            database: request.target_database,
            is_whole_database,
            table,
            comment: request.comment,
            options,
            hints: run_hints,
            clauses: clauses.into_iter().map(for_tables).collect::<Result<_>>()?,
        };
        plan.check_source_can().map(|()| plan)
    }

    /// Refuses what only another kind of source can do.
    fn check_source_can(&self) -> Result<()> {
        if self.hints.complete.is_some() && self.source.kind() != "kafka" {
            return plan_err!("'sync.complete' is only for Kafka, whose tables can be partial");
        }
        let asked = [
            (self.hints.verify.is_some(), "'sync.verify'"),
            (self.hints.ends, "'sync.end'"),
            (SyncOptions::parse(&self.options)?.marks_deletes, "'sync.deletes' = 'mark'"),
        ];
        match asked.iter().find(|(is_asked, _)| *is_asked && self.source.carries_messages()) {
            Some((_, what)) => plan_err!("{what} needs a database as the source, and not messages"),
            None => Ok(()),
        }
    }

    pub fn for_target(self: &Arc<Self>, name: &str) -> Result<Arc<TargetPlan>> {
        let (mut screen, mut computed) =
            (Screen { target: name.to_owned(), ..Screen::default() }, Vec::new());
        for (_, clauses) in self.clauses.iter().filter(|(tables, _)| tables.matches(name)) {
            screen.names.extend(clauses.excluded.clone());
            if let Some(pattern) = &clauses.excluded_pattern {
                screen.patterns.push(NamePattern::regex(&format!("(?i){pattern}"))?);
            }
            screen.filters.extend(clauses.filter.clone());
            computed.extend(clauses.computed.clone());
        }
        (screen.masks, computed) =
            computed.into_iter().partition(|computed| screen.hides_input_of(computed));
        let marks_deletes = SyncOptions::parse(&self.options)?.marks_deletes;
        let (plan, name) = (Arc::clone(self), name.to_owned());
        Ok(Arc::new(TargetPlan { plan, name, screen, computed, marks_deletes }))
    }

    /// Refuses a `FOR TABLE` that matches no target, since a typo would let excluded data in.
    pub fn check_clauses_match<'a>(
        &self,
        targets: impl Iterator<Item = &'a String> + Clone,
    ) -> Result<()> {
        let is_unused = |tables: &NamePattern| {
            !tables.matches("\0") && !targets.clone().any(|name| tables.matches(name))
        };
        match self.clauses.iter().find(|(tables, _)| is_unused(tables)) {
            Some((tables, _)) => {
                plan_err!("FOR TABLE '{tables}' matches no table that the statement syncs")
            }
            None => Ok(()),
        }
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
        if self.is_whole_database
            && let Err(error) = check_name("table", table)
        {
            return plan_err!(
                "{}. Leave it out with EXCLUDING TABLE, and give it another name with CREATE TABLE … AS TABLE",
                error.message()
            );
        }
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
            return Ok(Vec::from_iter(table.filter(|table| table.config().sync.source.is_some())));
        }
        if !self.catalog.database_exists(&self.database).await? {
            return Ok(Vec::new());
        }
        let mut names = self.catalog.list_tables(&self.database).await?;
        names.retain(|name| self.selector.matches_table(name));
        let synced = |name: String| async move {
            let table = self.find_target(&name).await?;
            Ok(table.filter(|table| table.config().sync.source == Some(self.source_of(&name))))
        };
        run_concurrently(names.into_iter().map(synced)).await.into_iter().flatten_ok().collect()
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

    pub fn subscription(&self, control: &SyncControl) -> Result<Subscription> {
        let settings = SyncOptions::parse(&self.options)?;
        Ok(Subscription {
            selector: self.selector.clone(),
            mapping: settings.type_mapping,
            target: format!(
                "{}/{}",
                self.catalog.location(),
                self.name_of(&self.table.target_table)
            ),
            has_one_target: !self.is_whole_database,
            streaming: control.streaming,
            interval: control.interval,
            skip_corrupt: settings.skip_corrupt_records,
        })
    }
}

/// Takes out the options that need a key, and that say nothing of which rows a table holds.
pub fn drop_keyed_options(options: &mut BTreeMap<String, String>) {
    let has_bucket_key = options.contains_key("bucket-key");
    options.retain(|name, _| match name.as_str() {
        "bucket" => has_bucket_key,
        "bucket.growth-size" => false,
        name => !name.starts_with("changelog-producer") && name != "force-lookup",
    });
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

/// Removes passwords that were meant for the source, since `WITH` is stored in each table.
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
    if let Some(hint) = hints::NAMES.iter().find(|hint| options.contains_key(**hint)) {
        return plan_err!("'{hint}' is for one run: put it in /*+ OPTIONS(…) */ after the source");
    }
    match [SOURCE_OPTION, SINCE_OPTION].into_iter().find(|key| options.contains_key(*key)) {
        Some(key) => plan_err!("the sync sets '{key}' itself"),
        None => check_new(options),
    }
}
