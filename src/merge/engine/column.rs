//! How one column folds.

use std::cmp::Ordering;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::compute::interleave;
use datafusion::arrow::error::ArrowError;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err};

use super::arithmetic::Arithmetic;
use super::choose::Choice;
use super::early::Reliance;
use super::reduce::{self, FoldInput};
use super::steps::{FoldScript, FoldSteps};
use super::{At, nested};
use crate::format::options::{Aggregate, AggregateFunction, MergeEngine, TableConfig};
use crate::format::types::{DataField, TypeKind};

#[derive(Clone, Debug)]
pub(super) struct ColumnFold {
    name: String,
    rule: Rule,
    /// An index into the table's sequence groups.
    pub group: Option<usize>,
    pub reliance: Reliance,
}

#[derive(Clone, Debug)]
enum Rule {
    /// A key or partition column, which is the same in every version.
    Key,
    Choose(Choice),
    Aggregate(Aggregate),
}

impl Rule {
    fn reliance(&self, field: &DataField, is_grouped: bool, config: &TableConfig) -> Reliance {
        use AggregateFunction::*;
        let folds =
            matches!(config.merge_engine, MergeEngine::Aggregation | MergeEngine::PartialUpdate);
        let function = match self {
            Rule::Aggregate(aggregate) if aggregate.count_limit.is_some() => {
                return Reliance::EachAlways;
            }
            Rule::Aggregate(aggregate) => aggregate.function,
            // The sequence column is never NULL after a version in which it is not.
            _ if config.sequence_fields.first() == Some(&field.id) => return Reliance::None,
            Rule::Choose(Choice::LastNonNull) if folds => LastNonNullValue,
            _ => return Reliance::None,
        };
        let commutes = matches!(function, Sum | Product | Min | Max | BoolAnd | BoolOr | Rbm32);
        let is_decimal = matches!(field.data_type.kind, TypeKind::Decimal { .. });
        match function {
            // A decimal product rounds at each step, and a folded `merge_map_with_keytime` forgets
            // the keys that it was to remove.
            Product if is_decimal => Reliance::EachAlways,
            MergeMapWithKeyTime => Reliance::EachAlways,
            LastValue => Reliance::None,
            // A version that is late for its group goes before all others, stored ones included.
            _ if is_grouped && !commutes && function != Collect => Reliance::EachAlways,
            _ if config.sequence_fields.is_empty() => Reliance::None,
            LastNonNullValue if !field.data_type.nullable => Reliance::None,
            LastNonNullValue => Reliance::LastNonNull,
            FirstValue => Reliance::First,
            FirstNonNullValue => Reliance::FirstNonNull,
            // A delete in between would remove only the earlier versions.
            _ if commutes && !config.remove_record_on_delete => Reliance::None,
            _ => Reliance::Each,
        }
    }
}

impl ColumnFold {
    pub fn new(field: &DataField, is_key: bool, config: &TableConfig) -> ColumnFold {
        let groups = &config.sequence_groups;
        let ordered = groups.iter().position(|group| group.sequence.contains(&field.id));
        let group =
            ordered.or_else(|| groups.iter().position(|group| group.fields.contains(&field.id)));
        let is_sequence_field = config.sequence_fields.contains(&field.id);
        let rule = match config.aggregates.get(&field.id) {
            _ if is_key => Rule::Key,
            _ if ordered.is_some() => Rule::Choose(Choice::GroupSequence),
            _ if is_sequence_field && config.merge_engine == MergeEngine::Aggregation => {
                Rule::Choose(Choice::Last)
            }
            Some(aggregate) => Rule::Aggregate(aggregate.clone()),
            None if group.is_some() => Rule::Choose(Choice::Grouped),
            None => Rule::Choose(Choice::LastNonNull),
        };
        let reliance = rule.reliance(field, group.is_some(), config);
        ColumnFold { name: field.name.clone(), rule, group, reliance }
    }

    /// Why a retraction cannot be applied to this column, if it cannot.
    pub fn retraction_refusal(&self) -> Option<String> {
        use AggregateFunction::*;
        let Rule::Aggregate(aggregate) = &self.rule else { return None };
        let retracts = matches!(
            aggregate.function,
            Sum | Product | LastValue | LastNonNullValue | Collect | MergeMap | NestedUpdate
        );
        (!retracts && !aggregate.ignore_retract).then(|| {
            format!(
                "the aggregate function of column {name} cannot take a delete or a retraction: \
                 set 'fields.{name}.ignore-retract' = 'true' to leave the column as it is",
                name = self.name
            )
        })
    }

    /// Whether retractions may be folded before the older versions are known.
    pub fn retracts_in_any_order(&self) -> bool {
        match &self.rule {
            Rule::Key => true,
            Rule::Choose(_) => false,
            Rule::Aggregate(aggregate) => {
                aggregate.function == AggregateFunction::Sum && !aggregate.ignore_retract
            }
        }
    }

    /// `last` is the last version of each key.
    pub fn fold(
        &self,
        sources: &[&dyn Array],
        script: &FoldScript,
        last: &[At],
    ) -> Result<ArrayRef> {
        let steps = self.group.map_or(&script.ungrouped, |group| &script.groups[group]);
        let has_nulls = || sources.iter().any(|source| source.null_count() > 0);
        let last_wins = script.only_adds && self.takes_last_non_null() && !has_nulls();
        match &self.rule {
            Rule::Key => Ok(interleave(sources, last)?),
            _ if last_wins => Ok(interleave(sources, last)?),
            Rule::Choose(choice) => choice.fold(sources, steps, false),
            Rule::Aggregate(aggregate) => match self.retraction_refusal() {
                Some(refusal) if steps.has_retraction() => exec_err!("{refusal}"),
                _ => aggregate_column(aggregate, sources, steps).map_err(|error| {
                    let (name, cause) = (&self.name, error.message());
                    let way_out = match (aggregate.function, &error) {
                        (
                            AggregateFunction::Sum | AggregateFunction::Product,
                            DataFusionError::ArrowError(cause, _),
                        ) if !matches!(**cause, ArrowError::DivideByZero) => {
                            ". Give it a wider type with ALTER TABLE … MODIFY"
                        }
                        _ => "",
                    };
                    exec_datafusion_err!("cannot aggregate column {name}: {cause}{way_out}")
                }),
            },
        }
    }

    fn takes_last_non_null(&self) -> bool {
        match &self.rule {
            Rule::Aggregate(aggregate) => aggregate.function == AggregateFunction::LastNonNullValue,
            rule => matches!(rule, Rule::Choose(Choice::LastNonNull)),
        }
    }
}

fn aggregate_column(
    aggregate: &Aggregate,
    sources: &[&dyn Array],
    steps: &FoldSteps,
) -> Result<ArrayRef> {
    use AggregateFunction::*;
    let ignore_retract = aggregate.ignore_retract;
    let choose = |choice: Choice| choice.fold(sources, steps, ignore_retract);
    let input = || {
        interleave(sources, &steps.rows).map(|values| FoldInput { values, steps, ignore_retract })
    };
    match aggregate.function {
        LastValue => choose(Choice::Last),
        LastNonNullValue => choose(Choice::LastNonNull),
        FirstValue => choose(Choice::First),
        FirstNonNullValue => choose(Choice::FirstNonNull),
        Sum => Arithmetic::Sum.fold(&input()?),
        Product => Arithmetic::Product.fold(&input()?),
        Min | BoolAnd => reduce::extreme(&input()?, Ordering::Less),
        Max | BoolOr => reduce::extreme(&input()?, Ordering::Greater),
        ListAgg => reduce::listagg(&input()?, &aggregate.delimiter, aggregate.distinct),
        Rbm32 => reduce::rbm32(&input()?),
        Collect => nested::collect(&input()?, aggregate.distinct),
        MergeMap => nested::merge_map(&input()?),
        MergeMapWithKeyTime => nested::merge_map_with_keytime(&input()?, aggregate.ts_field),
        NestedUpdate => nested::nested_update(&input()?, aggregate),
        NestedPartialUpdate => nested::nested_partial_update(&input()?, aggregate),
    }
}
