//! Reads and writes one data, deletion-vector or index file.

pub mod avro;
pub mod deletion_vector;
pub mod hash_index;
#[cfg(feature = "orc")]
pub mod orc;
mod packed_key;
pub mod read;
pub mod write;
