//! Keeps projections above a sort-merge join that has a filter.
//!
//! DataFusion would push them below it and leave the filter with the old column numbers, so that it
//! reads other columns or panics.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::projection_pushdown::ProjectionPushdown;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::SortMergeJoinExec;

/// The state in which one statement is planned.
pub fn guarded(state: SessionState) -> SessionState {
    if state.config_options().optimizer.prefer_hash_join {
        return state;
    }
    let mut rules = state.physical_optimizers().to_vec();
    for rule in rules.iter_mut().filter(|rule| rule.name() == ProjectionPushdown::new().name()) {
        *rule = Arc::new(GuardedPushdown);
    }
    let id = state.session_id().to_owned();
    let builder = SessionStateBuilder::new_from_existing(state).with_session_id(id);
    builder.with_physical_optimizer_rules(rules).build()
}

#[derive(Debug)]
struct GuardedPushdown;

impl PhysicalOptimizerRule for GuardedPushdown {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        options: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let has_filter = |join: &SortMergeJoinExec| join.filter().is_some();
        if plan.exists(|node| Ok(node.downcast_ref().is_some_and(has_filter)))? {
            return Ok(plan);
        }
        ProjectionPushdown::new().optimize(plan, options)
    }

    fn name(&self) -> &str {
        "paimon_guarded_projection_pushdown"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
