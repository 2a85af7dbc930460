//! What a session may do. A client of the service may do only what is listed here.
//!
//! A client's session has no source catalog, temporary table or function that opens files. On top
//! of that, each statement is checked by its kind, each table before it is opened, and each query
//! by its plan.

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::{ViewTable, source_as_provider};
use datafusion::functions_table::generate_series::GenerateSeriesTable;
use datafusion::logical_expr::LogicalPlan;

use super::statement::{Statement, WithOptions};
use crate::provider::system::is_system_table;
use crate::provider::table::PaimonTable;

/// The rights of a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Everything,
    /// The tables and views of the Paimon catalogs.
    #[cfg_attr(not(feature = "service"), allow(dead_code))]
    Tables {
        may_write: bool,
    },
    /// Queries of a context that has nothing but `pg_catalog` and its like.
    #[cfg_attr(not(feature = "service"), allow(dead_code))]
    Dictionary,
}

/// The error for whatever a session's rights do not allow.
#[derive(Debug)]
pub struct Denied(String);

impl std::fmt::Display for Denied {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "permission denied: {}", self.0)
    }
}

impl std::error::Error for Denied {}

fn denied<T>(reason: impl Into<String>) -> Result<T> {
    Err(DataFusionError::External(Box::new(Denied(reason.into()))))
}

const ONLY_TABLES: &str = "a client can use only the served tables and views";
/// The starts of the hints that choose a version or a branch.
const HINTS: [&str; 3] = ["scan.", "incremental-between", "branch"];
/// The starts of the settings that concern only the connection, and that cannot take much memory.
const SETTINGS: [&str; 5] = [
    "table.local-time-zone",
    "sync.consistent-reads",
    "datafusion.execution.time_zone",
    "datafusion.explain.",
    "datafusion.optimizer.",
];
const BOUNDED_SETTINGS: [(&str, usize); 2] =
    [("datafusion.execution.batch_size", 1 << 16), ("datafusion.execution.target_partitions", 64)];

impl Access {
    pub fn check_statement(self, statement: &Statement) -> Result<()> {
        use Statement::*;
        match statement {
            _ if self == Self::Everything => Ok(()),
            Show(_) | UseCatalog(_) | UseDatabase(_) => Ok(()),
            Standard(statement) if super::bind::write_of(statement).is_some() => self.check_write(),
            Standard(statement) if super::query::is_explained_query(statement) => Ok(()),
            Set { key, value } => check_setting(&key.to_lowercase(), value.as_deref()),
            CreateDatabase { .. }
            | DropDatabase { .. }
            | CreateTable(_)
            | DropTables { .. }
            | CreateView(_)
            | DropViews { .. }
            | AlterTable { .. }
            | Truncate { .. }
            | Call(_) => self.check_write(),
            _ => denied(ONLY_TABLES),
        }
    }

    fn check_write(self) -> Result<()> {
        match self {
            Self::Everything | Self::Tables { may_write: true } => Ok(()),
            _ => denied("this service was started without --allow-writes"),
        }
    }

    pub fn check_files(self) -> Result<()> {
        if self == Self::Everything {
            Ok(())
        } else {
            denied(format!("{ONLY_TABLES}, and no file"))
        }
    }

    pub fn check_hints(self, hints: &WithOptions) -> Result<()> {
        let is_allowed = |key: &&String| HINTS.iter().any(|start| key.starts_with(start));
        match hints.keys().find(|key| self != Self::Everything && !is_allowed(key)) {
            Some(key) => denied(format!("a client cannot give the hint '{key}'")),
            None => Ok(()),
        }
    }

    /// Allows only a plan that reads tables and computes.
    pub fn check_plan(self, plan: &LogicalPlan) -> Result<()> {
        use LogicalPlan::*;
        if self == Self::Everything {
            return Ok(());
        }
        let checked = plan.apply_with_subqueries(|node| {
            match node {
                TableScan(scan) => self.check_table(source_as_provider(&scan.source)?.as_ref())?,
                Explain(explain) => self.check_plan(&explain.plan)?,
                Projection(_) | Filter(_) | Window(_) | Aggregate(_) | Sort(_) | Join(_)
                | Repartition(_) | Union(_) | EmptyRelation(_) | Subquery(_) | SubqueryAlias(_)
                | Limit(_) | Values(_) | Analyze(_) | Distinct(_) | Unnest(_)
                | RecursiveQuery(_) => {}
                _ => return denied(ONLY_TABLES),
            }
            Ok(TreeNodeRecursion::Continue)
        });
        checked.map(drop)
    }

    fn check_table(self, table: &dyn TableProvider) -> Result<()> {
        match table.downcast_ref::<ViewTable>() {
            Some(view) => self.check_plan(view.logical_plan()),
            None if self == Self::Dictionary => Ok(()),
            None if table.is::<PaimonTable>() || is_system_table(table) => Ok(()),
            None if table.is::<GenerateSeriesTable>() || table.is::<CteWorkTable>() => Ok(()),
            None => denied(ONLY_TABLES),
        }
    }
}

/// Whether a client may see a setting. It sees exactly those that it may change.
#[cfg(feature = "service")]
pub fn is_client_setting(key: &str) -> bool {
    check_setting(key, None).is_ok()
}

fn check_setting(key: &str, value: Option<&str>) -> Result<()> {
    match BOUNDED_SETTINGS.iter().find(|(name, _)| *name == key) {
        Some((_, most))
            if value.is_some_and(|it| !it.parse().is_ok_and(|it| (1..=*most).contains(&it))) =>
        {
            denied(format!("a client can set {key} only from 1 to {most}"))
        }
        None if !SETTINGS.iter().any(|start| key.starts_with(start)) => {
            denied(format!("a client cannot change '{key}'"))
        }
        _ => Ok(()),
    }
}
