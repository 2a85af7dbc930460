//! Whatever moves rows into a table, and the commit and upkeep that follow.

pub mod activity;
mod backlog;
mod commit;
mod compact;
mod cross_partition;
pub mod dml;
mod dynamic_buckets;
#[cfg_attr(not(feature = "ballista"), allow(dead_code))]
pub mod errand;
mod exec;
mod files;
mod flush;
mod join;
mod not_null;
mod ordered;
mod prepare;
mod route;
mod scrub;
mod stage;
pub mod tasks;
mod upgrade;
mod upkeep;
mod vectors;
mod writer;

pub use backlog::{Backlog, Compactor};
pub use commit::{CommitOptions, commit, commit_without_upkeep, publish};
pub use compact::{CompactRequest, compact, fold_first_versions};
pub use exec::{InsertMode, plan_insert, plan_insert_from_itself};
pub use files::{column_writer, file_writer};
pub use join::join_column_files;
pub use not_null::{alter_without_nulls, check_nulls_before_rollback};
pub use scrub::scrub;
pub use vectors::replace_vectors;
pub use writer::{TableWriter, Written};
