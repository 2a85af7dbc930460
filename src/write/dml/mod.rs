//! Stores what an UPDATE, DELETE or MERGE changes.
//!
//! Say `people` has the key `id` and the column family `(email, phone)`, and the statement is
//! `UPDATE people SET email = NULL WHERE age = 31`.
//!
//! 1. `sql::dml` resolves the names into a [`statement`], whose target is [`pinned`] to the latest
//!    snapshot. Its [`modification`] says "one clause updates `email`".
//! 2. [`strategy`] sees a table with families, and chooses to patch column files.
//! 3. [`select`] builds `SELECT group, row, id, NULL FROM people WHERE age = 31`: where each
//!    changed row lies, and its new value. A [`node`] goes on top, and DataFusion optimizes the
//!    plan.
//! 4. [`reads`] takes from that plan what the result depends on: `age` and `id`, in any partition.
//! 5. The [`driver`] gives the SELECT to a runner, here or on a cluster. There [`route`] sorts its
//!    rows by file group, and [`patch`] writes a new `(email, phone)` file for each group with a
//!    changed row. It copies the old values and lays the new ones over them, with an [`overlay`].
//! 6. The driver commits those files, guarded by what was read. Rows that were inserted meanwhile
//!    count as later, and are left alone. If a compaction has replaced some of the groups, steps 3
//!    to 5 are done again for those buckets.
//!
//! The other strategies take the same steps, with the columns that they need in the SELECT.
//! [`upsert`] writes new versions at level 0, and so must also redo a bucket after an insert.
//! [`rewrite`] writes whole sections again, or the files of an append table (`copy-on-write`).
//! A patch of [`every_row`] needs no SELECT if each new value depends only on its own row.

mod driver;
mod every_row;
mod modification;
mod moves;
mod node;
mod overlay;
mod patch;
mod pinned;
mod reads;
mod rewrite;
mod route;
mod select;
mod statement;
mod strategy;
mod tombstones;
mod touched;
mod unit;
mod upsert;
mod work;

pub use self::every_row::{EveryRowTask, compile};
pub use self::modification::{Action, Verb};
use self::modification::{Modification, StatementShape};
#[cfg(feature = "ballista")]
pub use self::node::ModifyExec;
pub use self::node::create_physical_plan;
pub use self::pinned::PinnedTable;
pub use self::route::ChangeTask;
pub use self::statement::{Clause, DmlStatement};
pub use self::strategy::UpdateStrategy;
