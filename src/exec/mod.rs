//! The plan node that reads a table. It holds a [`scan`] as plain data, which `read` has planned.
//!
//! Reading has two halves: keys decide which rows count, and values are then read by position. Say
//! a bucket has an old file with the keys 1, 2 and 3 and a new one with the key 2, and the query is
//! `SELECT v FROM t WHERE v > 0`. The files overlap, so they are two runs of one section.
//!
//! 1. [`node`] shows that as `MergeOnReadExec`, and [`tasks`] gives the section to a partition.
//! 2. [`strategy`] sees that the newest version of a key wins whole, and chooses [`masks`].
//! 3. [`runs`] reads the keys of both files in step, and [`matcher`] finds that the old row of key
//!    2 is replaced. The masks, 101 and 1, go into the catalog's cache for the next query.
//! 4. [`pieces`] reads `v` through each mask, from the files of a [`group`], and applies the
//!    filter. Run before the masks, that filter could have dropped the new row and revived the old
//!    one.
//! 5. [`output`] evens out the batches, and stops at a limit.
//!
//! A section without overlaps skips step 3. Where versions are folded, as under `partial-update`,
//! or key order is wanted, [`rows`] takes the place of steps 3 and 4.
//!
//! The writer of the new file may have done step 3 already, by a [`lookup`] of its keys, and left
//! the result in a mask file. [`stored_masks`] then reads that, and no key is decoded. Writers ask
//! for such [`positions`] here too.

mod batch_size;
mod filters;
mod group;
mod key_range;
mod lookup;
mod masks;
mod matcher;
mod metrics;
mod node;
mod output;
mod pieces;
mod positions;
mod pushdown;
mod reading;
mod rows;
mod runs;
mod scan;
mod stored_masks;
mod strategy;
mod tasks;
mod uncontested;
mod unordered;

pub use self::batch_size::{batch_rows, execute};
pub use self::filters::{cannot_fail, reads_only};
pub use self::node::describe_node;
pub use self::pushdown::FiltersAreTraced;
pub use self::scan::{GroupMember, Scan, ScanColumn, ScanGroup, ScanOrder, ScanSection};

pub type Plan = std::sync::Arc<dyn datafusion::physical_plan::ExecutionPlan>;
