//! The plan nodes that read a table. They hold plain data, and take their store from the task.
//!
//! Reading has two halves. Keys decide which rows count, and values are then read by position.
//! A section of a bucket is read in one of three ways:
//!
//! - `pieces`: nothing overlaps, so the files are scanned as they are;
//! - `masks`: the keys alone yield a mask for each file, which is then scanned like the first;
//! - `rows`: values travel with their keys, because they must be folded or put in key order.

mod batch_size;
mod filters;
mod group;
mod key_range;
mod masks;
mod matcher;
mod metrics;
mod node;
mod output;
mod pieces;
mod pushdown;
mod reading;
mod rows;
mod runs;
mod scan;
mod tasks;
mod uncontested;
mod unordered;

pub use self::batch_size::{batch_rows, execute};
pub use self::filters::{cannot_fail, reads_only};
pub use self::node::describe_node;
pub use self::pushdown::FiltersAreTraced;
pub use self::scan::{Column, Member, Order, Scan, ScanGroup, ScanSection};
