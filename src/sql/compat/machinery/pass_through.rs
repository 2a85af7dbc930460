//! A plan node that passes its input's rows on, and keeps something from the optimizer.

use std::collections::HashSet;
use std::fmt::{self, Formatter};
use std::sync::Arc;

use datafusion::common::{Result, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::filter_pushdown::{
    ChildFilterDescription, FilterDescription, FilterPushdownPhase,
};
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties, StatisticsArgs,
};

use crate::exec::Plan;

/// What a [`PassThroughExec`] keeps from the optimizer.
#[derive(Clone, Debug, PartialEq)]
pub enum Withheld {
    /// All that is known of the rows: constants, equal columns, order and partitioning.
    Properties,
    /// The filters from above that read a column of one of these names.
    Filters(Vec<String>),
}

#[derive(Debug)]
pub struct PassThroughExec {
    pub input: Plan,
    pub withheld: Withheld,
    properties: Arc<PlanProperties>,
}

impl PassThroughExec {
    pub fn over(input: Plan, withheld: Withheld) -> Plan {
        let properties = match withheld {
            Withheld::Filters(_) => Arc::clone(input.properties()),
            Withheld::Properties => {
                let partitions = input.output_partitioning().partition_count();
                let properties = PlanProperties::new(
                    EquivalenceProperties::new(input.schema()),
                    Partitioning::UnknownPartitioning(partitions),
                    input.pipeline_behavior(),
                    input.boundedness(),
                );
                Arc::new(properties)
            }
        };
        Arc::new(Self { input, withheld, properties })
    }
}

impl DisplayAs for PassThroughExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut Formatter) -> fmt::Result {
        match format {
            DisplayFormatType::TreeRender => Ok(()),
            _ => f.write_str(self.name()),
        }
    }
}

impl ExecutionPlan for PassThroughExec {
    fn name(&self) -> &str {
        "PassThroughExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Self::over(children.swap_remove(0), self.withheld.clone()))
    }

    holds_no_expressions!();

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        Ok(Arc::clone(&inputs[0]))
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        CardinalityEffect::Equal
    }

    fn gather_filters_for_pushdown(
        &self,
        _: FilterPushdownPhase,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        _: &ConfigOptions,
    ) -> Result<FilterDescription> {
        let is_withheld = |name: &str| matches!(&self.withheld, Withheld::Filters(names) if names.iter().any(|it| it == name));
        let columns = filters.iter().flat_map(collect_columns).collect::<Vec<_>>();
        let withheld = columns.iter().filter(|column| is_withheld(column.name()));
        let mut allowed: HashSet<_> = columns.iter().map(|column| column.index()).collect();
        withheld.for_each(|column| _ = allowed.remove(&column.index()));
        let child = ChildFilterDescription::from_child_with_allowed_indices(
            &filters,
            allowed,
            &self.input,
        )?;
        Ok(FilterDescription::new().with_child(child))
    }
}
