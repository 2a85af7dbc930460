//! Pure Arrow kernels that order rows by key and merge the versions of a key.

pub mod engine;
pub mod keys;
pub mod sort;
