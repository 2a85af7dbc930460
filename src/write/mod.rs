//! Whatever moves rows into a table, and the commit and upkeep that follow.
//!
//! Every write has the same three steps: it describes its work as a [`task`], a runner turns that
//! into a [`draft`] of new files, and one [`commit`] publishes them. [`insert`], [`dml`] and
//! [`compact`] each describe one kind of work. New rows reach their files through a [`writer`].

pub mod activity;
mod backlog;
mod commit;
mod compact;
mod count;
mod cross_partition;
pub mod dml;
pub mod draft;
mod dynamic_buckets;
mod files;
mod flush;
pub mod growth;
pub mod iceberg;
mod insert;
mod join;
mod masks;
mod not_null;
mod ordered;
pub mod parallel;
pub mod postponed;
mod prepare;
mod rescale;
mod route;
mod scrub;
pub mod sort;
pub mod spill;
pub mod task;
mod upgrade;
mod upkeep;
mod vectors;
mod writer;

pub use backlog::{Backlog, Compactor};
pub use commit::{CommitOptions, commit, commit_without_upkeep, publish};
pub use compact::{Clustering, CompactRequest, Curve, compact, fold_first_versions};
pub use files::{column_writer, file_writer};
pub use insert::{InsertExec, InsertMode};
pub use join::join_column_files;
pub use not_null::{alter_without_nulls, check_nulls_before_rollback};
pub use rescale::rescale;
pub use scrub::scrub;
pub use vectors::replace_vectors;
pub use writer::{TableWriter, Written};
