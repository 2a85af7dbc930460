//! The optimizer rules of a session that has a cluster.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, not_impl_err};
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::physical_plan::analyze::AnalyzeExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{
    Distribution, ExecutionPlanProperties, Partitioning, replace_children_if_necessary,
};
use datafusion::prelude::SessionContext;
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
};
use itertools::Itertools;

use super::address::SchedulerAddress;
use super::client::ClusterJob;
use super::nodes::{PlaceExec, RunsAt};
use super::secret::ClusterSecret;
use super::stage::StageCodec;
use super::{MAX_MESSAGE_BYTES, Plan, functions, partitions, portable, runner, stages};
use crate::write::InsertExec;
use crate::write::dml::ModifyExec;
use crate::write::task::{Runner, WriteJob};

/// Leaves room in a message for the places of shuffled rows.
const MAX_PLAN_BYTES: usize = MAX_MESSAGE_BYTES / 2;
/// DataFusion's reason for not encoding a node may go on to dump the plan.
const MAX_REASON_CHARS: usize = 160;

pub async fn connect(context: &SessionContext, scheduler: &str) -> Result<()> {
    install(context, SchedulerAddress::find(scheduler, ClusterSecret::of(context)?).await?)
}

fn install(context: &SessionContext, scheduler: SchedulerAddress) -> Result<()> {
    let placement = Arc::new(Placement { scheduler, runtime: context.runtime_env() });
    let shared = context.state_ref();
    let mut state = shared.write();
    for (key, value) in portable::SETTINGS {
        state.config_mut().options_mut().set(key, &value.to_string())?;
    }
    state.config_mut().set_extension(Arc::new(placement.clone() as Arc<dyn Runner>));
    let mut rules = state.physical_optimizers().to_vec();
    rules.retain(|rule| ![placement.name(), SoundBroadcasts.name()].contains(&rule.name()));
    if let Some(joins) = rules.iter().position(|rule| rule.name() == JoinSelection::new().name()) {
        rules.insert(joins + 1, Arc::new(SoundBroadcasts));
    }
    rules.push(placement);
    *state = SessionStateBuilder::new_from_existing(state.clone())
        .with_session_id(state.session_id().to_owned())
        .with_physical_optimizer_rules(rules)
        .build();
    Ok(())
}

/// Shuffles both sides of a join that would otherwise have to run in one process.
#[derive(Debug)]
struct SoundBroadcasts;

impl PhysicalOptimizerRule for SoundBroadcasts {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let shuffled = plan.transform_up(|node| match node.downcast_ref::<HashJoinExec>() {
            Some(join)
                if *join.partition_mode() == PartitionMode::CollectLeft
                    && !portable::can_broadcast(*join.join_type())
                    && !join.null_aware =>
            {
                let join = join.builder().with_partition_mode(PartitionMode::Partitioned);
                join.build_exec().map(Transformed::yes)
            }
            _ => Ok(Transformed::no(node)),
        });
        Ok(shuffled?.data)
    }

    fn name(&self) -> &str {
        "paimon_sound_broadcasts"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Sends the largest portable parts of a finished plan to the cluster.
#[derive(Debug)]
pub struct Placement {
    scheduler: SchedulerAddress,
    runtime: Arc<RuntimeEnv>,
}

impl PhysicalOptimizerRule for Placement {
    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        if let (true, [explained]) = (plan.is::<AnalyzeExec>(), &plan.children()[..]) {
            let explained = self.optimize(Arc::clone(explained), options)?;
            return replace_children_if_necessary(Arc::clone(&plan), vec![explained]);
        }
        let plan = unplaced(plan)?;
        if let Some(reason) = portable::obstacle_in_settings(options) {
            return Ok(PlaceExec::over(plan, RunsAt::Local(reason)));
        }
        let mut search = Search { rule: self, options, reason: None, has_sent: false };
        let plan = search.place(plan, false)?;
        let idle = (!search.has_sent).then(|| "it reads no data file of a table".to_owned());
        Ok(match search.reason.or(idle) {
            Some(reason) => PlaceExec::over(plan, RunsAt::Local(reason)),
            None => plan,
        })
    }

    fn name(&self) -> &str {
        "paimon_cluster"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

impl Placement {
    /// A plan that has executors do the job, and yields their reports. `None` if they cannot.
    pub fn send_job(&self, job: &WriteJob, options: &ConfigOptions) -> Result<Option<Plan>> {
        if portable::obstacle_in_settings(options).is_some() {
            return Ok(None);
        }
        let job = WriteJob { input: job.input.clone().map(unplaced).transpose()?, ..job.clone() };
        Search { rule: self, options, reason: None, has_sent: false }.send_job(&job)
    }
}

/// A plan may be built on one that is placed already, as a write is on its SELECT.
fn unplaced(plan: Plan) -> Result<Plan> {
    let plan = plan.transform_up(|node| match node.downcast_ref::<PlaceExec>() {
        Some(placed) => Ok(Transformed::yes(Arc::clone(&placed.input))),
        None => Ok(Transformed::no(node)),
    });
    Ok(plan?.data)
}

struct Search<'a> {
    rule: &'a Placement,
    options: &'a ConfigOptions,
    /// The first reason for which something stays here.
    reason: Option<String>,
    has_sent: bool,
}

impl Search<'_> {
    /// With `by_hash`, a node above counts on rows being where this process would hash them.
    fn place(&mut self, node: Plan, by_hash: bool) -> Result<Plan> {
        let insert = node.downcast_ref().map(InsertExec::job);
        match insert.or_else(|| node.downcast_ref().map(ModifyExec::job)) {
            Some(job) if job.input.is_some() => {
                if let Some(reports) = self.send_job(job)? {
                    return replace_children_if_necessary(node, vec![reports]);
                }
            }
            Some(job) => {
                let here = portable::obstacle_in_table(&job.table).map(RunsAt::Local);
                self.has_sent = true;
                let there = RunsAt::ClusterLater(self.rule.scheduler.clone());
                return Ok(PlaceExec::over(node, here.unwrap_or(there)));
            }
            None if is_worth_sending(&node, by_hash) => {
                if let Some(sent) = self.send(&node) {
                    return Ok(sent);
                }
            }
            None => {}
        }
        // Each round of a recursion would be a job.
        if node.is::<RecursiveQueryExec>() {
            return Ok(node);
        }
        let requirements = node.input_distribution_requirements();
        let is_free = |needed: &Distribution| {
            matches!(needed, Distribution::UnspecifiedDistribution | Distribution::SinglePartition)
        };
        let by_hash = by_hash || !requirements.per_child_distributions().all(is_free);
        let children =
            node.children().into_iter().map(|child| self.place(Arc::clone(child), by_hash));
        let children = children.try_collect()?;
        replace_children_if_necessary(node, children)
    }

    fn send_job(&mut self, job: &WriteJob) -> Result<Option<Plan>> {
        Ok(match runner::in_parts(job, self.options.execution.target_partitions)? {
            Ok(parts) => self.send(&parts),
            Err(reason) => {
                self.reason.get_or_insert(reason);
                None
            }
        })
    }

    fn send(&mut self, plan: &Plan) -> Option<Plan> {
        let job = match portable::obstacle(plan) {
            Some(reason) => Err(reason),
            None => self.job(plan).map_err(|error| {
                error.message().chars().take_while(|&c| c != '\n').take(MAX_REASON_CHARS).collect()
            }),
        };
        match job {
            Ok(job) => {
                self.has_sent = true;
                Some(PlaceExec::over(Arc::clone(plan), RunsAt::Cluster(job)))
            }
            Err(reason) => {
                self.reason.get_or_insert(reason);
                None
            }
        }
    }

    fn job(&self, plan: &Plan) -> Result<ClusterJob> {
        let context =
            functions::context(self.options.clone().into(), Arc::clone(&self.rule.runtime));
        let codec = StageCodec::default();
        let encoded =
            physical_plan_to_bytes_with_extension_codec(stages::cut(plan, &context)?, &codec)?;
        if encoded.len() > MAX_PLAN_BYTES {
            return not_impl_err!("its plan takes more than {} MB", MAX_PLAN_BYTES >> 20);
        }
        if physical_plan_from_bytes_with_extension_codec(&encoded, &context, &codec).is_err() {
            return not_impl_err!("it has more stages than one job can have");
        }
        Ok(ClusterJob {
            scheduler: self.rule.scheduler.clone(),
            plan: encoded,
            partitions: partitions(plan),
        })
    }
}

fn is_worth_sending(node: &Plan, by_hash: bool) -> bool {
    // The session reads all partitions anyway, so it can merge them itself.
    let only_merges = node.is::<CoalescePartitionsExec>() || node.is::<SortPreservingMergeExec>();
    let is_pinned = by_hash && matches!(node.output_partitioning(), Partitioning::Hash(..));
    !only_merges && !is_pinned && !portable::tables(node).is_empty()
}
