//! A catalog of source tables, as `CREATE CATALOG` declares it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use datafusion::common::{Result, plan_err};

use super::{Connector, SourceName, SourceOptions, SourceSchema};

const METADATA_OPTION: &str = "catalog.table.metadata-columns";

/// A column that tells where or when a row was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetadataColumn {
    DatabaseName,
    SchemaName,
    TableName,
    OperationTime,
    Topic,
    Partition,
    Offset,
    Timestamp,
}

impl MetadataColumn {
    const OF_ANY_SOURCE: &[Self] =
        &[Self::DatabaseName, Self::SchemaName, Self::TableName, Self::OperationTime];
    const OF_KAFKA: &[Self] = &[Self::Topic, Self::Partition, Self::Offset, Self::Timestamp];

    pub fn name(self) -> &'static str {
        match self {
            Self::DatabaseName => "database_name",
            Self::SchemaName => "schema_name",
            Self::TableName => "table_name",
            Self::OperationTime => "op_ts",
            Self::Topic => "topic",
            Self::Partition => "partition",
            Self::Offset => "offset",
            Self::Timestamp => "timestamp",
        }
    }

    fn parse_list(list: &str, kind: &str) -> Result<Vec<Self>> {
        let known =
            [Self::OF_ANY_SOURCE, if kind == "kafka" { Self::OF_KAFKA } else { &[] }].concat();
        let find = |name: &str| match known.iter().find(|column| column.name() == name) {
            Some(column) => Ok(*column),
            None => {
                let names = itertools::join(known.iter().map(|column| column.name()), ";");
                plan_err!(
                    "'{METADATA_OPTION}' has no column '{name}': a {kind} catalog has '{names}'"
                )
            }
        };
        list.split(';').map(str::trim).filter(|name| !name.is_empty()).map(find).collect()
    }
}

/// A named source with checked options, whose tables a sync statement can read.
#[derive(Clone)]
pub struct SourceCatalog {
    name: String,
    kind: String,
    options: BTreeMap<String, String>,
    metadata: Vec<MetadataColumn>,
    connector: Arc<dyn Connector>,
}

impl SourceCatalog {
    /// The values of `type` that make a source catalog.
    pub const TYPES: [&str; 5] = ["files", "kafka", "mongodb", "mysql", "postgres"];

    /// Checks the options, which include `type`. Connects to nothing.
    pub fn open(name: &str, options: BTreeMap<String, String>) -> Result<Self> {
        let kind = options.get("type").map(|kind| kind.to_ascii_lowercase()).unwrap_or_default();
        let mut left = SourceOptions::new(&kind, options.clone());
        left.require("type")?;
        let metadata =
            MetadataColumn::parse_list(&left.take(METADATA_OPTION).unwrap_or_default(), &kind)?;
        let connector = connector(&kind, &mut left)?;
        left.refuse_the_rest()?;
        Ok(Self { name: name.to_owned(), kind, options, metadata, connector })
    }

    /// This catalog with a statement's hints laid over its options.
    pub fn with_hints(&self, hints: BTreeMap<String, String>) -> Result<Self> {
        if hints.contains_key("type") {
            return plan_err!("a hint cannot change the 'type' of the catalog {}", self.name);
        }
        let mut options = self.options.clone();
        for rivals in [["password", "password-env"], ["topic", "topic-pattern"]] {
            if rivals.iter().any(|key| hints.contains_key(*key)) {
                options.retain(|key, _| !rivals.contains(&key.as_str()));
            }
        }
        options.extend(hints);
        Self::open(&self.name, options)
    }

    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// Whether tables are known only from their rows, and have no first copy.
    pub fn carries_messages(&self) -> bool {
        matches!(self.kind(), "files" | "kafka")
    }

    pub fn metadata(&self) -> &[MetadataColumn] {
        &self.metadata
    }

    pub fn connector(&self) -> &Arc<dyn Connector> {
        &self.connector
    }

    pub fn default_database(&self) -> Option<&str> {
        self.connector.default_database()
    }

    pub async fn list_databases(&self) -> Result<Vec<String>> {
        self.connector.list_databases().await
    }

    pub async fn list_tables(&self, database: &str) -> Result<Vec<String>> {
        self.connector.list_tables(database).await
    }

    pub async fn describe(&self, database: &str, table: &str) -> Result<Option<Arc<SourceSchema>>> {
        self.connector.describe(&SourceName::new(database, table)).await
    }
}

/// Leaves out the options, which may hold secrets.
impl fmt::Debug for SourceCatalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SourceCatalog")
            .field("name", &self.name)
            .field("type", &self.kind)
            .finish_non_exhaustive()
    }
}

fn connector(kind: &str, options: &mut SourceOptions) -> Result<Arc<dyn Connector>> {
    match kind {
        "files" => super::files::connector(options),
        #[cfg(feature = "kafka")]
        "kafka" => super::kafka::connector(options),
        #[cfg(feature = "mongodb")]
        "mongodb" => super::mongodb::connector(options),
        #[cfg(feature = "mysql")]
        "mysql" => super::mysql::connector(options),
        #[cfg(feature = "postgres")]
        "postgres" => super::postgres::connector(options),
        _ if SourceCatalog::TYPES.contains(&kind) => {
            plan_err!("this build lacks the Cargo feature `{kind}`")
        }
        _ => plan_err!(
            "'{kind}' is not a source: 'type' must be one of {}",
            SourceCatalog::TYPES.join(", ")
        ),
    }
}
