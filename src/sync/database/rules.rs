//! How a target's rows follow from its source's, which decides what a repair can do for it.

use std::sync::Arc;

use crate::format::options::{Aggregate, AggregateFunction, MergeEngine, TableConfig};
use crate::format::schema::TableSchema;
use crate::source::SourceSchema;
use crate::sync::plan::TargetPlan;
use crate::sync::shape::time_columns;

/// What a target's rows are, in terms of its source's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TargetContent {
    /// One row for each of the source's, so the two can be compared.
    Rows,
    /// Aggregates that can retract their rows, and so can be computed again.
    Totals,
    /// Rows that depend on past changes, which the source no longer shows.
    History,
}

/// How a target's rows follow from its source's.
#[derive(Clone, Debug)]
pub struct MirrorRules {
    pub content: TargetContent,
    /// Whether the target keeps rows that the source has lost, other than by marking them.
    pub keeps_extras: bool,
    /// The columns that identify a source row: the target's primary key without `versions`.
    pub key: Vec<String>,
    /// The key columns that derive from `op_ts`, by which the target keeps every version of a row.
    pub versions: Vec<String>,
}

impl MirrorRules {
    pub fn of(
        plan: &TargetPlan,
        schema: &TableSchema,
        config: &TableConfig,
        source: Option<&Arc<SourceSchema>>,
    ) -> Self {
        let times = time_columns(plan, schema).unwrap_or_default();
        let (versions, key): (Vec<_>, Vec<_>) =
            schema.primary_keys.iter().cloned().partition(|name| times.contains(name));
        let keeps_extras =
            config.ignore_delete || config.sync.ignore_truncate || !versions.is_empty();
        let has_source_key = plan.table.primary_key.is_empty()
            || source.is_some_and(|source| {
                !source.key().is_empty() && source.key().iter().all(|name| key.contains(name))
            });
        let is_plain = config.aggregates.is_empty() && config.sequence_groups.is_empty();
        let retracts =
            !keeps_extras && !config.ignore_update_before && !config.remove_record_on_delete;
        let content = match config.merge_engine {
            _ if !schema.is_keyed() => TargetContent::Rows,
            _ if config.rowkind_field.is_some() || key.is_empty() => TargetContent::History,
            MergeEngine::Deduplicate => TargetContent::Rows,
            MergeEngine::PartialUpdate | MergeEngine::FirstRow if has_source_key && is_plain => {
                TargetContent::Rows
            }
            MergeEngine::Aggregation
                if retracts
                    && config.sequence_fields.is_empty()
                    && config.aggregates.values().all(can_be_recomputed) =>
            {
                TargetContent::Totals
            }
            _ => TargetContent::History,
        };
        Self { content, keeps_extras, key, versions }
    }
}

/// Whether taking all rows out and putting them in again gives what their changes would have.
fn can_be_recomputed(aggregate: &Aggregate) -> bool {
    is_idempotent(aggregate)
        || aggregate.function == AggregateFunction::Sum && !aggregate.ignore_retract
}

/// Whether it does no harm to fold the same value twice.
pub fn is_idempotent(aggregate: &Aggregate) -> bool {
    use AggregateFunction::*;
    matches!(
        aggregate.function,
        Min | Max
            | BoolAnd
            | BoolOr
            | LastValue
            | LastNonNullValue
            | FirstValue
            | FirstNonNullValue
    )
}
