//! Keeps the scheduler's count of each executor's free cores true.
//!
//! Ballista frees a core when its task reports back, and only if it still knows that task. It
//! forgets those of a stage that starts over, so the loss of one executor would cost the others
//! their cores for good. Here a core is free unless a task has it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use ballista_core::JobId;
use ballista_core::error::Result;
use ballista_core::serde::protobuf::ExecutorHeartbeat;
use ballista_core::serde::scheduler::{ExecutorData, ExecutorMetadata};
use ballista_scheduler::cluster::{
    BallistaCluster, BoundTask, ClusterState, ClusterStateEventStream, ExecutorSlot,
};
use ballista_scheduler::config::TaskDistributionPolicy;
use ballista_scheduler::state::task_manager::JobInfoCache;
use tokio::sync::Mutex;

pub fn recounted(cluster: &BallistaCluster) -> BallistaCluster {
    let state = Recounted { inner: cluster.cluster_state(), taken: Mutex::default() };
    BallistaCluster::new(Arc::new(state), cluster.job_state())
}

struct Recounted {
    inner: Arc<dyn ClusterState>,
    /// By executor, the cores that `inner` takes to be busy.
    taken: Mutex<HashMap<String, u32>>,
}

/// Each of our tasks has one partition, and so one core.
async fn busy_cores(jobs: &HashMap<JobId, JobInfoCache>) -> HashMap<String, u32> {
    let mut busy = HashMap::new();
    for job in jobs.values() {
        for task in job.execution_graph.read().await.running_tasks() {
            *busy.entry(task.executor_id).or_default() += 1;
        }
    }
    busy
}

#[async_trait]
impl ClusterState for Recounted {
    async fn bind_schedulable_tasks(
        &self,
        distribution: TaskDistributionPolicy,
        jobs: Arc<HashMap<JobId, JobInfoCache>>,
        executors: Option<HashSet<String>>,
    ) -> Result<Vec<BoundTask>> {
        let mut taken = self.taken.lock().await;
        let busy = busy_cores(&jobs).await;
        let freed = taken.iter_mut().map(|(executor, taken)| {
            let freed = taken.saturating_sub(busy.get(executor).copied().unwrap_or(0));
            *taken -= freed;
            (executor.clone(), freed)
        });
        self.inner.unbind_tasks(freed.collect()).await?;
        let bound = self.inner.bind_schedulable_tasks(distribution, jobs, executors).await?;
        for (executor, task) in &bound {
            *taken.entry(executor.clone()).or_default() += task.vcores_consumed;
        }
        Ok(bound)
    }

    /// Nothing to do: the next `bind` counts the free cores anew.
    async fn unbind_tasks(&self, _: Vec<ExecutorSlot>) -> Result<()> {
        Ok(())
    }

    async fn remove_executor(&self, executor: &str) -> Result<()> {
        let mut taken = self.taken.lock().await;
        taken.remove(executor);
        self.inner.remove_executor(executor).await
    }

    async fn init(&self) -> Result<()> {
        self.inner.init().await
    }

    async fn register_executor(&self, executor: ExecutorMetadata, has: ExecutorData) -> Result<()> {
        self.inner.register_executor(executor, has).await
    }

    async fn save_executor_metadata(&self, executor: ExecutorMetadata) -> Result<()> {
        self.inner.save_executor_metadata(executor).await
    }

    async fn get_executor_metadata(&self, executor: &str) -> Result<ExecutorMetadata> {
        self.inner.get_executor_metadata(executor).await
    }

    async fn registered_executor_metadata(&self) -> Vec<ExecutorMetadata> {
        self.inner.registered_executor_metadata().await
    }

    async fn save_executor_heartbeat(&self, heartbeat: ExecutorHeartbeat) -> Result<()> {
        self.inner.save_executor_heartbeat(heartbeat).await
    }

    fn executor_heartbeats(&self) -> HashMap<String, ExecutorHeartbeat> {
        self.inner.executor_heartbeats()
    }

    fn get_executor_heartbeat(&self, executor: &str) -> Option<ExecutorHeartbeat> {
        self.inner.get_executor_heartbeat(executor)
    }

    async fn cluster_state_events(&self) -> Result<ClusterStateEventStream> {
        self.inner.cluster_state_events().await
    }
}
