//! The nodes that say in a session's plan where its parts run.

use std::fmt;
use std::sync::Arc;

use datafusion::common::{DataFusionError, Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, TryFutureExt, TryStreamExt};
use parking_lot::Mutex;

use super::Plan;
use super::address::SchedulerAddress;
use super::client::{ClusterJob, settings};
use super::packet::item;
use super::stage_input::conformed;

#[derive(Clone)]
pub enum RunsAt {
    /// The input is only shown. This job yields its rows.
    Cluster(ClusterJob),
    /// The input sends jobs of its own as it runs.
    ClusterLater(SchedulerAddress),
    /// With the reason.
    Local(String),
}

type Results = Arc<Mutex<Vec<Option<SendableRecordBatchStream>>>>;
type JobRun = Shared<BoxFuture<'static, Result<Results, Arc<DataFusionError>>>>;

/// `ClusterExec` or `LocalExec`.
pub struct PlaceExec {
    place: RunsAt,
    pub input: Plan,
    /// A handle on the current run for each partition that has not yet asked for it. The job is
    /// cancelled once all are dropped.
    unclaimed: Mutex<Vec<Option<JobRun>>>,
    metrics: ExecutionPlanMetricsSet,
}

impl PlaceExec {
    pub fn over(input: Plan, place: RunsAt) -> Plan {
        Arc::new(Self { place, input, unclaimed: Mutex::default(), metrics: Default::default() })
    }

    /// A partition that is executed a second time starts the job again.
    fn claim(&self, job: &ClusterJob, partition: usize, context: &TaskContext) -> JobRun {
        let mut unclaimed = self.unclaimed.lock();
        if let Some(run) = unclaimed.get_mut(partition).and_then(Option::take) {
            return run;
        }
        let run = job.clone().run(settings(context.session_config().options()));
        let run =
            run.map_ok(|streams| Arc::new(Mutex::new(streams.into_iter().map(Some).collect())));
        let run = run.map_err(Arc::new).boxed().shared();
        *unclaimed =
            (0..job.partitions).map(|other| (other != partition).then(|| run.clone())).collect();
        run
    }
}

impl fmt::Debug for PlaceExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple(self.name()).field(&self.input).finish()
    }
}

impl DisplayAs for PlaceExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        if format != DisplayFormatType::TreeRender {
            write!(f, "{}: ", self.name())?;
        }
        match &self.place {
            RunsAt::Cluster(ClusterJob { scheduler, .. }) | RunsAt::ClusterLater(scheduler) => {
                write!(f, "scheduler={scheduler}")
            }
            RunsAt::Local(reason) => write!(f, "reason={reason}"),
        }
    }
}

impl ExecutionPlan for PlaceExec {
    fn name(&self) -> &'static str {
        if matches!(self.place, RunsAt::Local(_)) { "LocalExec" } else { "ClusterExec" }
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Self::over(Arc::clone(item(&children, 0)?), self.place.clone()))
    }

    holds_no_expressions!();

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let RunsAt::Cluster(job) = &self.place else {
            return self.input.execute(partition, context);
        };
        let (run, schema) = (self.claim(job, partition, &context), self.schema());
        let rows = async move {
            let results = run.await.map_err(|error| DataFusionError::from(&error))?;
            let rows = results.lock().get_mut(partition).and_then(Option::take);
            let rows = rows.ok_or_else(|| internal_datafusion_err!("no partition {partition}"))?;
            Ok::<_, DataFusionError>(conformed(rows, schema))
        };
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let rows = rows
            .try_flatten_stream()
            .inspect_ok(move |batch| metrics.record_output(batch.num_rows()));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        matches!(self.place, RunsAt::Cluster(_)).then(|| self.metrics.clone_inner())
    }
}
