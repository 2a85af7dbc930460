//! Runs plans on a Ballista cluster.
//!
//! The session plans a statement as it would for one machine. `placement` then finds the largest
//! parts of the physical plan that executors can run, and `stages` cuts each at its exchanges.
//! Ballista schedules the stages and shuffles between them, but sees a stage only as bytes, so a
//! scheduler needs neither tables nor credentials. A write's tasks go the same way, through
//! `runner`, and its commit stays with the session. Every call between these processes carries
//! their shared `secret`.

mod address;
mod attempts;
mod client;
mod codec;
mod connections;
mod cores;
mod executor;
mod failure;
mod functions;
mod gate;
mod nodes;
mod packet;
mod placement;
mod portable;
mod remote_task;
mod routing;
mod runner;
mod scan;
mod scheduler;
mod secret;
mod stage;
mod stage_input;
mod stages;

use datafusion::physical_plan::ExecutionPlanProperties;

pub use executor::serve_as_executor;
pub use placement::connect;
pub use scheduler::Scheduler;
pub use secret::ClusterSecret;

use crate::exec::Plan;

/// The largest message between two processes.
const MAX_MESSAGE_BYTES: usize = 256 << 20;

fn partitions(plan: &Plan) -> usize {
    plan.output_partitioning().partition_count()
}
