//! The plan node of an UPDATE, DELETE or MERGE.
//!
//! It enters the plan as the "insert" into a one-off table, so that a session needs no planner of
//! ours to build it.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, TableReference, internal_err};
use datafusion::datasource::provider_as_source;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableType};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use futures::future::BoxFuture;
use itertools::Itertools;

use super::every_row::RowMap;
use super::job::Job;
use super::route::Planned;
use super::select::Select;
use super::way::Way;
use super::{Action, Modification, remote};
use crate::write::errand::Delegation;
use crate::write::exec::count_schema;

pub(super) fn plan(modification: Modification, state: &SessionState) -> Result<LogicalPlan> {
    let way = modification.choose_way()?;
    let row_map =
        (way == Way::Patch).then(|| RowMap::new(&modification, state)).flatten().map(Arc::new);
    let input = match row_map {
        Some(_) => LogicalPlanBuilder::empty(false).build()?,
        None => Select::new(&modification, way).plan(&modification.pinned)?,
    };
    let name =
        TableReference::bare(format!("{} {}", modification.verb, modification.table().name()));
    let job =
        Arc::new(Job { modification: Arc::new(modification), way, row_map, state: state.clone() });
    let sink = Sink { job, schema: input.schema().inner().clone() };
    LogicalPlanBuilder::insert_into(
        input,
        name,
        provider_as_source(Arc::new(sink)),
        InsertOp::Append,
    )?
    .build()
}

impl Modification {
    /// The ids of the columns that the statement stores.
    pub(super) fn written_fields(&self, way: Way) -> Vec<i32> {
        match way {
            Way::Patch if !self.adds_rows() && !self.has(Action::Delete) => {
                self.patched_files().concat()
            }
            _ => self.schema().fields.iter().map(|field| field.id).collect(),
        }
    }
}

#[derive(Debug)]
struct Sink {
    job: Arc<Job>,
    schema: SchemaRef,
}

impl Sink {
    fn plan_write<'a>(
        &'a self,
        select: Arc<dyn ExecutionPlan>,
    ) -> BoxFuture<'a, Result<Arc<dyn ExecutionPlan>>> {
        Box::pin(async move {
            let job = self.job.clone();
            let scanned = std::mem::take(&mut job.modification.pinned.reads.lock().splits);
            let planned =
                job.row_map.is_none().then_some(Planned { way: job.way, select, scanned });
            let properties = PlanProperties::new(
                EquivalenceProperties::new(count_schema()),
                Partitioning::UnknownPartitioning(1),
                EmissionType::Final,
                Boundedness::Bounded,
            );
            Ok(Arc::new(ModifyExec { job, planned, properties: Arc::new(properties) }) as _)
        })
    }
}

#[async_trait]
impl TableProvider for Sink {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    boxed_method! {
        fn scan<'a, 'b, 'c, 'd>(
            &'a self,
            _: &'b dyn Session,
            _: Option<&'c Vec<usize>>,
            _: &'d [Expr],
            _: Option<usize>,
        ) -> Result<Arc<dyn ExecutionPlan>> {
            Box::pin(std::future::ready(internal_err!("a statement cannot be scanned")))
        }
    }

    boxed_method! {
        fn insert_into<'a, 'b>(
            &'a self,
            _: &'b dyn Session,
            select: Arc<dyn ExecutionPlan>,
            _: InsertOp,
        ) -> Result<Arc<dyn ExecutionPlan>> {
            self.plan_write(select)
        }
    }
}

#[derive(Clone, Debug)]
struct ModifyExec {
    job: Arc<Job>,
    /// `None` where the merge is skipped.
    planned: Option<Planned>,
    properties: Arc<PlanProperties>,
}

pub fn delegation(node: &Arc<dyn ExecutionPlan>, tasks: usize) -> Result<Option<Delegation>> {
    let Some(ModifyExec { job, planned, .. }) = node.downcast_ref() else { return Ok(None) };
    let statement = &job.modification;
    Ok(Some(match planned {
        Some(planned) => remote::RowChanges::plan(statement, &statement.pinned, planned, tasks)?,
        None => Delegation::Later(statement.table().clone()),
    }))
}

impl DisplayAs for ModifyExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Job { modification, way, row_map, .. } = self.job.as_ref();
        let ids = match way {
            Way::Patch => modification.patched_files().concat(),
            _ => modification.written_fields(*way),
        };
        let columns = ids
            .iter()
            .filter_map(|&id| modification.schema().field_by_id(id))
            .map(|field| &field.name);
        let mut facts = vec![
            format!("statement={}", modification.verb),
            format!("table={}", modification.table().name()),
            format!("way={way}"),
            format!("columns=[{}]", columns.format(", ")),
        ];
        facts.extend(row_map.as_ref().map(|_| "merge=skipped".to_owned()));
        match format {
            DisplayFormatType::TreeRender => f.write_str(&facts.join("\n")),
            DisplayFormatType::Default | DisplayFormatType::Verbose => {
                write!(f, "ModifyExec: {}", facts.join(", "))
            }
        }
    }
}

impl ExecutionPlan for ModifyExec {
    fn name(&self) -> &str {
        "ModifyExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.planned.iter().map(|planned| &planned.select).collect()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.children().len()]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut node = Arc::unwrap_or_clone(self);
        node.planned =
            node.planned.zip(children.pop()).map(|(planned, select)| Planned { select, ..planned });
        Ok(Arc::new(node))
    }

    fn execute(
        &self,
        _partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (job, planned, schema) = (self.job.clone(), self.planned.clone(), self.schema());
        let count = async move {
            let rows = job.run(planned, context).await?;
            Ok(RecordBatch::try_new(schema, vec![Arc::new(UInt64Array::from(vec![rows]))])?)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), futures::stream::once(count))))
    }
}
