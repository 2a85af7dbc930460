//! Pure Arrow kernels that order rows by key and merge the versions of a key.
//!
//! [`sort`] orders the rows of a write buffer. [`keys`] finds the rows of sorted runs that share a
//! key, and [`engine`] makes one row of each key's versions.

pub mod engine;
pub mod keys;
pub mod sort;
