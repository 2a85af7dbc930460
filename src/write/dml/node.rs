//! The plan nodes of an UPDATE, DELETE or MERGE: a logical one, and the physical one that it
//! becomes.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::{DFSchema, DFSchemaRef, Result};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{
    Expr, Extension, LogicalPlan, UserDefinedLogicalNode, UserDefinedLogicalNodeCore,
};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};
use futures::future::BoxFuture;
use itertools::Itertools;

use super::driver::Pass;
use super::select::Select;
use super::{DmlStatement, EveryRowTask, UpdateStrategy};
use crate::exec::{Plan, describe_node};
use crate::write::count::{count_properties, count_schema, count_stream};
use crate::write::task::WriteTask;

#[derive(Clone, Debug)]
pub(super) struct ModifyNode {
    statement: Arc<DmlStatement>,
    strategy: UpdateStrategy,
    /// Exactly one of these two is there.
    every_row: Option<Arc<EveryRowTask>>,
    select: Option<LogicalPlan>,
    schema: DFSchemaRef,
}

impl ModifyNode {
    pub fn plan(
        statement: DmlStatement,
        strategy: UpdateStrategy,
        every_row: Option<EveryRowTask>,
    ) -> Result<LogicalPlan> {
        let select = || Select::new(&statement.modification(), strategy).plan(&statement);
        let select = every_row.is_none().then(select).transpose()?;
        let (statement, every_row) = (Arc::new(statement), every_row.map(Arc::new));
        let schema = Arc::new(DFSchema::try_from(count_schema())?);
        let node = Arc::new(Self { statement, strategy, every_row, select, schema });
        Ok(LogicalPlan::Extension(Extension { node }))
    }
}

/// The optimizer compares plans to see whether it has changed them, and changes only the SELECT.
impl PartialEq for ModifyNode {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.statement, &other.statement) && self.select == other.select
    }
}

impl Eq for ModifyNode {}

impl PartialOrd for ModifyNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl Hash for ModifyNode {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.select.hash(state);
    }
}

impl UserDefinedLogicalNodeCore for ModifyNode {
    fn name(&self) -> &str {
        "Modify"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        self.select.iter().collect()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    /// Without an answer, the optimizer would prune no column anywhere in the SELECT.
    fn necessary_children_exprs(&self, _: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(self.select.iter().map(|it| (0..it.schema().fields().len()).collect()).collect())
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Modify: {} {}", self.statement.verb, self.statement.target.table().name())
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self { select: inputs.pop(), ..self.clone() })
    }
}

/// Plans a statement, explained or not. The session's own planner does not know [`ModifyNode`].
pub async fn create_physical_plan(plan: &LogicalPlan, state: &SessionState) -> Result<Plan> {
    let extensions = vec![Arc::new(ModifyPlanner(Arc::new(state.clone()))) as _];
    let planner = DefaultPhysicalPlanner::with_extension_planners(extensions);
    planner.create_physical_plan(&state.optimize(plan)?, state).await
}

struct ModifyPlanner(Arc<SessionState>);

impl ModifyPlanner {
    fn plan<'a>(
        &'a self,
        node: &'a dyn UserDefinedLogicalNode,
        input: Option<Plan>,
    ) -> BoxFuture<'a, Result<Option<Plan>>> {
        Box::pin(async move {
            let state = &self.0;
            let Some(node) = node.as_any().downcast_ref::<ModifyNode>() else {
                // Only the application's planner knows a node that its rules have added.
                let inputs = node.inputs().into_iter().cloned().collect();
                let node = node.with_exprs_and_inputs(node.expressions(), inputs)?;
                let plan = LogicalPlan::Extension(Extension { node });
                return state.query_planner().create_physical_plan(&plan, &**state).await.map(Some);
            };
            let statement = Arc::clone(&node.statement);
            let pass = match (&node.every_row, node.select.as_ref().zip(input)) {
                (_, Some((select, rows))) => {
                    Pass::over(statement, node.strategy, select, rows, state).await?
                }
                (Some(every_row), None) => {
                    Pass::of_every_row(statement, EveryRowTask::clone(every_row))
                }
                (None, None) => return Ok(None),
            };
            Ok(Some(Arc::new(ModifyExec {
                pass,
                state: Arc::clone(state),
                properties: count_properties(),
            }) as _))
        })
    }
}

impl ExtensionPlanner for ModifyPlanner {
    boxed_method! {
        fn plan_extension<'a, 'b, 'c, 'd, 'e, 'f, 'g, 'h>(
            &'a self,
            _: &'b dyn PhysicalPlanner,
            node: &'c dyn UserDefinedLogicalNode,
            _: &'d [&'e LogicalPlan],
            inputs: &'f [Plan],
            _: &'g dyn Session,
            _: &'h PhysicalPlanningContext,
        ) -> Result<Option<Plan>> {
            self.plan(node, inputs.first().cloned())
        }
    }
}

/// Yields one `count` row, once the changes are committed.
#[derive(Clone, Debug)]
pub struct ModifyExec {
    pass: Pass,
    /// Plans any further pass.
    state: Arc<SessionState>,
    properties: Arc<PlanProperties>,
}

#[cfg(feature = "ballista")]
impl ModifyExec {
    pub fn job(&self) -> &crate::write::task::WriteJob {
        &self.pass.job
    }
}

impl DisplayAs for ModifyExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (modification, strategy) = (self.pass.statement.modification(), self.pass.strategy);
        let ids = match strategy {
            UpdateStrategy::Patch => modification.patched_files().concat(),
            _ => modification.written_fields(strategy),
        };
        let columns =
            ids.iter().filter_map(|&id| Some(&modification.schema().field_by_id(id)?.name));
        let mut details = vec![
            ("statement", modification.shape.verb.to_string()),
            ("table", modification.table().name().to_string()),
            ("strategy", strategy.to_string()),
            ("columns", format!("[{}]", columns.format(", "))),
        ];
        if let WriteTask::EveryRow(_) = *self.pass.job.task {
            details.push(("merge", "skipped".to_owned()));
        }
        describe_node(self.name(), details, format, f)
    }
}

impl ExecutionPlan for ModifyExec {
    fn name(&self) -> &str {
        "ModifyExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.pass.job.input.iter().collect()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.children().len()]
    }

    holds_no_expressions!();

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let mut node = Arc::unwrap_or_clone(self);
        node.pass.job.input = children.pop();
        Ok(Arc::new(node))
    }

    fn execute(
        &self,
        _partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        Ok(count_stream(self.pass.clone().run_to_commit(Arc::clone(&self.state), context)))
    }
}
