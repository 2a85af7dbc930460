//! The columns that say where a row came from: its shard, and the catalog's metadata columns.

use std::iter::repeat_n;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, Int32Array, Int64Array, StringViewArray, TimestampMillisecondArray,
};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::utils::disjunction;
use datafusion::logical_expr::{Expr, ident, lit};
use itertools::Itertools;

use super::plan::{SyncPlan, TargetPlan};
use crate::format::arrow::UTC;
use crate::format::types::TypeKind;
use crate::source::catalog::MetadataColumn;
use crate::source::change::{Changes, Chunk};
use crate::source::{Op, SourceColumn, SourceName, SourceSchema};

pub const SHARD_DATABASE: &str = "_db_name";
pub const SHARD_TABLE: &str = "_table_name";
pub const DELETED_AT: &str = "_deleted_at";

/// A filter for the rows of these shards. `None` if the target merges no shards, or none is given.
pub fn shard_filter<'a>(
    plan: &SyncPlan,
    shards: impl IntoIterator<Item = &'a SourceName>,
) -> Option<Expr> {
    let text = |text: &String| lit(ScalarValue::Utf8View(Some(text.clone())));
    let databases = shards
        .into_iter()
        .filter(|_| plan.merges_shards())
        .into_group_map_by(|shard| &shard.database);
    disjunction(databases.into_iter().map(|(database, shards)| {
        let tables = shards.iter().map(|shard| text(&shard.table)).collect();
        ident(SHARD_DATABASE).eq(text(database)).and(ident(SHARD_TABLE).in_list(tables, false))
    }))
}

/// `key`, preceded by the columns that name a row's shard if the target merges shards.
pub fn with_shard_columns(plan: &SyncPlan, key: &[String]) -> Vec<String> {
    let shard = Origin::of_shard(plan).map(|origin| origin.name().to_owned());
    shard.chain(key.iter().cloned()).collect()
}

/// A column that the sync adds to the source's own.
#[derive(Clone, Copy)]
pub enum Origin {
    ShardDatabase,
    ShardTable,
    Metadata(MetadataColumn),
    /// When the source deleted a row that the target keeps.
    DeletedAt,
}

impl Origin {
    pub fn all(plan: &TargetPlan, source: &SourceSchema) -> Vec<Self> {
        // A plain Kafka record has its partition and offset already, as its key.
        let is_record =
            source.primary_key == [MetadataColumn::Partition.name(), MetadataColumn::Offset.name()];
        let is_new = |metadata: &&MetadataColumn| {
            !is_record || !matches!(metadata, MetadataColumn::Partition | MetadataColumn::Offset)
        };
        Self::of_shard(plan)
            .chain(plan.source.metadata().iter().filter(is_new).copied().map(Self::Metadata))
            .chain(plan.marks_deletes.then_some(Self::DeletedAt))
            .collect()
    }

    fn of_shard(plan: &SyncPlan) -> impl Iterator<Item = Self> {
        [Self::ShardDatabase, Self::ShardTable].into_iter().filter(|_| plan.merges_shards())
    }

    pub fn names_shard(&self) -> bool {
        matches!(self, Self::ShardDatabase | Self::ShardTable)
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::ShardDatabase => SHARD_DATABASE,
            Self::ShardTable => SHARD_TABLE,
            Self::Metadata(metadata) => metadata.name(),
            Self::DeletedAt => DELETED_AT,
        }
    }

    pub fn column(&self) -> SourceColumn {
        let kind = match self {
            Self::Metadata(MetadataColumn::OperationTime | MetadataColumn::Timestamp)
            | Self::DeletedAt => TypeKind::TimestampLtz(3),
            Self::Metadata(MetadataColumn::Partition) => TypeKind::Int,
            Self::Metadata(MetadataColumn::Offset) => TypeKind::BigInt,
            _ => TypeKind::STRING,
        };
        SourceColumn::new(self.name(), kind.nullable())
    }

    pub fn values(&self, changes: &Changes, chunk: &Chunk) -> ArrayRef {
        let (rows, name, parent) =
            (changes.ops.len(), &changes.schema.name, &changes.schema.sender.database);
        let text = |text: Option<&str>| -> ArrayRef {
            Arc::new(StringViewArray::from_iter(repeat_n(text, rows)))
        };
        let times =
            |times: TimestampMillisecondArray| -> ArrayRef { Arc::new(times.with_timezone(UTC)) };
        let transactions = changes.transactions.iter().map(|transaction| *transaction as usize);
        let streams = transactions.clone().map(|index| chunk.stream_of(index).rsplit_once('/'));
        match self {
            Self::ShardDatabase => text(Some(&name.database)),
            Self::ShardTable | Self::Metadata(MetadataColumn::TableName) => text(Some(&name.table)),
            Self::Metadata(MetadataColumn::DatabaseName) => {
                text(Some(parent.as_ref().unwrap_or(&name.database)))
            }
            Self::Metadata(MetadataColumn::SchemaName) => {
                text(parent.as_ref().map(|_| name.database.as_str()))
            }
            Self::Metadata(MetadataColumn::OperationTime) => times(changes.times.clone().into()),
            Self::DeletedAt => {
                let rows = changes.ops.iter().zip(&changes.times);
                times(rows.map(|(op, time)| (*op == Op::Mark).then_some(*time)).collect())
            }
            Self::Metadata(MetadataColumn::Topic) => {
                Arc::new(StringViewArray::from_iter(streams.map(|stream| Some(stream?.0))))
            }
            Self::Metadata(MetadataColumn::Partition) => {
                Arc::new(Int32Array::from_iter(streams.map(|stream| stream?.1.parse::<i32>().ok())))
            }
            Self::Metadata(MetadataColumn::Offset) => Arc::new(Int64Array::from_iter(
                transactions.map(|index| Some(chunk.ends.get(index)?.1 as i64 - 1)),
            )),
            Self::Metadata(MetadataColumn::Timestamp) => {
                times(transactions.map(|index| chunk.arrivals.get(index)?.time).collect())
            }
        }
    }
}
