//! Chooses how a statement stores its changes.

use std::fmt;

use datafusion::common::{Result, plan_err};
use serde::{Deserialize, Serialize};

use super::{Action, Modification, Verb};
use crate::format::options::{
    AggregateFunction, ChangelogProducer, MergeEngine, TableConfig, UpdateMode,
};
use crate::format::schema::TableSchema;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum UpdateStrategy {
    /// Whole rows at level 0.
    Upsert,
    /// New column files for the groups that hold a changed row.
    Patch,
    /// Each section that holds a changed row, merged and written again.
    Rewrite,
    /// Each file of an append table that holds a changed row, written again.
    CopyOnWrite,
}

impl fmt::Display for UpdateStrategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            UpdateStrategy::Upsert => "upsert",
            UpdateStrategy::Patch => "patch",
            UpdateStrategy::Rewrite => "rewrite",
            UpdateStrategy::CopyOnWrite => "copy-on-write",
        })
    }
}

/// Why a new version of a key would not give the row that the statement asks for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Obstacle {
    pub change: RowChange,
    pub reason: &'static str,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum RowChange {
    /// Of the column at this position.
    Update(usize),
    Delete,
    Insert,
}

impl Modification {
    pub(super) fn choose_strategy(&self) -> Result<UpdateStrategy> {
        let (schema, config) = (self.schema(), self.config());
        if !schema.is_keyed() {
            return Ok(UpdateStrategy::CopyOnWrite);
        }
        let assigned = self.assigned();
        let delete_obstacle =
            self.has(Action::Delete).then(|| delete_obstacle(schema, config)).flatten();
        let update_obstacle = assigned.first().and_then(|&column| update_obstacle(config, column));
        let changes_rows = self.shape.verb != Verb::Delete
            && (self.has(Action::Update) || self.has(Action::Delete));
        let patches =
            config.uses_column_files() && config.changelog_producer == ChangelogProducer::None;
        let assigns_sequence = assigned
            .iter()
            .any(|&column| config.sequence_fields.contains(&schema.fields[column].id));
        match config.update_mode {
            UpdateMode::Rewrite if changes_rows => Ok(UpdateStrategy::Rewrite),
            UpdateMode::Auto if patches && !assigned.is_empty() => {
                Ok(if assigns_sequence || delete_obstacle.is_some() {
                    UpdateStrategy::Rewrite
                } else {
                    UpdateStrategy::Patch
                })
            }
            _ => update_obstacle
                .or(delete_obstacle)
                .map_or(Ok(UpdateStrategy::Upsert), |obstacle| self.strategy_around(obstacle)),
        }
    }

    /// A rewrite, if the table's options allow one.
    pub(super) fn strategy_around(&self, obstacle: Obstacle) -> Result<UpdateStrategy> {
        let table = self.table().name();
        let what = match obstacle.change {
            RowChange::Update(column) => {
                format!("update {table}.{}", self.schema().fields[column].name)
            }
            RowChange::Delete => format!("delete from {table}"),
            RowChange::Insert => format!("insert into {table}"),
        };
        let reason = obstacle.reason;
        match (self.config().update_mode, producer_name(self.config())) {
            (UpdateMode::Upsert, _) => {
                plan_err!("cannot {what} by upsert ({reason}): set 'update.mode' = 'auto'")
            }
            (UpdateMode::Auto, Some(producer)) => plan_err!(
                "cannot {what} in place: 'changelog-producer' = '{producer}' would miss the change; \
                 set 'update.mode' = 'rewrite' to accept that (an upsert would be wrong: {reason})"
            ),
            _ => Ok(UpdateStrategy::Rewrite),
        }
    }
}

pub(super) fn producer_name(config: &TableConfig) -> Option<&'static str> {
    match config.changelog_producer {
        ChangelogProducer::None => None,
        ChangelogProducer::Input => Some("input"),
        ChangelogProducer::Lookup => Some("lookup"),
        ChangelogProducer::FullCompaction => Some("full-compaction"),
    }
}

/// Whether the column keeps its newest value that is not NULL, and depends on nothing else.
pub(super) fn overwrites(config: &TableConfig, id: i32) -> bool {
    let grouped = config
        .sequence_groups
        .iter()
        .any(|group| group.sequence.contains(&id) || group.fields.contains(&id));
    let function = config.aggregates.get(&id).map(|aggregate| aggregate.function);
    !grouped && function.is_none_or(|function| function == AggregateFunction::LastNonNullValue)
}

fn update_obstacle(config: &TableConfig, column: usize) -> Option<Obstacle> {
    let reason = match config.merge_engine {
        MergeEngine::Deduplicate => return None,
        MergeEngine::PartialUpdate if config.sequence_groups.is_empty() => return None,
        MergeEngine::PartialUpdate => "the table's sequence groups decide which values count",
        MergeEngine::Aggregation => "the new row would be aggregated with the old one",
        MergeEngine::FirstRow => "the first-row merge engine keeps the old row",
    };
    Some(Obstacle { change: RowChange::Update(column), reason })
}

fn delete_obstacle(schema: &TableSchema, config: &TableConfig) -> Option<Obstacle> {
    let removes = config.remove_record_on_delete
        || config.sequence_groups.iter().any(|group| group.removes_record);
    // A delete's own values seed the key's next row, and a NOT NULL column must have one.
    let mut kept = schema.fields.iter().filter(|field| !field.data_type.nullable);
    let value_returns = kept
        .any(|field| config.aggregates.contains_key(&field.id) && !overwrites(config, field.id));
    let reason = match config.merge_engine {
        _ if config.ignore_delete => "'ignore-delete' drops deletes",
        MergeEngine::Deduplicate => return None,
        _ if !removes => "the table's merge engine removes no row on a delete",
        _ if value_returns => "the value of a NOT NULL column would return with the next insert",
        _ => return None,
    };
    Some(Obstacle { change: RowChange::Delete, reason })
}
