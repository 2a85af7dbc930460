//! Puts a repair around one of DataFusion's rules, under the same name.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::optimizer::ApplyOrder;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;

use crate::exec::Plan;

pub type Rewritten = Result<Transformed<LogicalPlan>>;
/// DataFusion's own rule, which the repair that wraps it may run or leave out.
pub type StockRule<'a> = &'a dyn Fn(LogicalPlan) -> Rewritten;
pub type PlanRepair = fn(LogicalPlan, StockRule) -> Rewritten;

/// What a repair does with one of DataFusion's physical rules.
#[derive(Clone, Copy, Debug)]
pub enum PhysicalRepair {
    /// Rewrites each node, from the leaves up, before the rule runs.
    Before(fn(Plan) -> Result<Transformed<Plan>>),
    /// Skips the rule if any node of the plan passes this test.
    SkipIf(fn(&Plan) -> bool),
    /// Is called in place of the rule, and runs the rule itself.
    Around(fn(Plan, &ConfigOptions, &dyn PhysicalOptimizerRule) -> Result<Plan>),
}

#[derive(Debug)]
pub struct RepairedRule {
    pub rule: Arc<dyn OptimizerRule + Send + Sync>,
    pub repair: PlanRepair,
}

impl OptimizerRule for RepairedRule {
    fn name(&self) -> &str {
        self.rule.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.rule.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
        (self.repair)(plan, &|plan| self.rule.rewrite(plan, config))
    }
}

#[derive(Debug)]
pub struct RepairedPhysicalRule {
    pub rule: Arc<dyn PhysicalOptimizerRule + Send + Sync>,
    pub repair: PhysicalRepair,
}

impl PhysicalOptimizerRule for RepairedPhysicalRule {
    fn name(&self) -> &str {
        self.rule.name()
    }

    fn schema_check(&self) -> bool {
        self.rule.schema_check()
    }

    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        match self.repair {
            PhysicalRepair::Before(mend) => {
                self.rule.optimize(plan.transform_up(mend)?.data, options)
            }
            PhysicalRepair::SkipIf(test) if plan.exists(|node| Ok(test(node)))? => Ok(plan),
            PhysicalRepair::SkipIf(_) => self.rule.optimize(plan, options),
            PhysicalRepair::Around(mend) => mend(plan, options, self.rule.as_ref()),
        }
    }
}
