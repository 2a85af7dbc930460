//! DataFusion moves a filter down a physical plan by the names of its columns. Where two columns
//! share a name, a join's filter on one table's `id` lands on another's, and drops its rows.
//!
//! While filters move, each node at which a name could mislead is closed to filters on that name.
//! Only then do our scans take a filter that has come through other nodes.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, Result};
use datafusion::config::ConfigOptions;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::union::UnionExec;
use itertools::Itertools;

use super::machinery::pass_through::{PassThroughExec, Withheld};
use crate::exec::{FiltersAreTraced, Plan};

pub fn mend(plan: Plan, options: &ConfigOptions, rule: &dyn PhysicalOptimizerRule) -> Result<Plan> {
    if plan.children().is_empty() {
        return rule.optimize(plan, options);
    }
    let mut options = options.clone();
    options.extensions.insert(FiltersAreTraced);
    let closed = plan.transform_up(|node| match misleading_names(&node) {
        names if names.is_empty() => Ok(Transformed::no(node)),
        names => Ok(Transformed::yes(PassThroughExec::over(node, Withheld::Filters(names)))),
    })?;
    let pushed = rule.optimize(closed.data, &options)?;
    if !closed.transformed {
        return Ok(pushed);
    }
    let opened = pushed.transform_up(|node| match node.downcast_ref::<PassThroughExec>() {
        Some(gate) if gate.withheld != Withheld::Properties => {
            Ok(Transformed::yes(gate.input.clone()))
        }
        _ => Ok(Transformed::no(node)),
    });
    Ok(opened?.data)
}

fn names_of(node: &Plan) -> Vec<String> {
    node.schema().fields().iter().map(|field| field.name().clone()).collect()
}

/// The names by which a filter above the node may find another column below it than its own.
fn misleading_names(node: &Plan) -> Vec<String> {
    let inputs = node.children().into_iter().map(names_of).collect_vec();
    if inputs.is_empty() {
        return Vec::new();
    }
    let own = names_of(node);
    let mut names = inputs.iter().chain([&own]).flat_map(|it| it.iter().duplicates()).collect_vec();
    if let Some(join) = node.downcast_ref::<HashJoinExec>()
        && matches!(join.join_type(), JoinType::LeftSemi | JoinType::RightSemi)
    {
        // A filter on a key goes to the other side too, and is right there only for the other key.
        let are_keys = |name: &str| {
            let is_it = |key: &Column| key.name() == name;
            join.on().iter().any(|(left, right)| {
                left.downcast_ref().is_some_and(is_it) && right.downcast_ref().is_some_and(is_it)
            })
        };
        names.extend(inputs[0].iter().filter(|name| inputs[1].contains(name) && !are_keys(name)));
    } else if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
        let renamed = aggregate.group_expr().expr().iter().filter(|(key, name)| {
            key.downcast_ref::<Column>().is_none_or(|column| column.name() != name)
        });
        names.extend(renamed.map(|(_, name)| name));
    } else if node.is::<UnionExec>() {
        let pairs = inputs.iter().flat_map(|input| own.iter().zip(input));
        names.extend(pairs.filter(|(ours, theirs)| ours != theirs).map(|(ours, _)| ours));
    }
    names.into_iter().unique().cloned().collect()
}
