//! Reads and writes one data, deletion-vector or index file.
//!
//! - [`write`](mod@write) makes Parquet files, seals them with a [`checksum`] for every part, and
//!   gives large ones a [`packed_key`].
//! - [`read`] decodes chosen rows of a Parquet file, and hands older tables' files to [`avro`] and
//!   `orc`.
//! - [`deletion_vector`] and [`hash_index`] are the two kinds of index file of a bucket, and a
//!   [`file_index`] and a [`mask_file`] belong to one data file.
//! - [`position_deletes`] are for Iceberg readers.

pub mod avro;
pub mod checksum;
pub mod deletion_vector;
pub mod file_index;
pub mod hash_index;
pub mod mask_file;
#[cfg(feature = "orc")]
pub mod orc;
mod packed_key;
pub mod position_deletes;
pub mod read;
pub mod write;

use datafusion::common::{DataFusionError, exec_datafusion_err};

/// An error of the Avro or ORC crate. The caller adds the file's name.
fn undecodable(problem: impl std::fmt::Display) -> DataFusionError {
    exec_datafusion_err!("{problem}")
}

fn damaged(part: &str) -> DataFusionError {
    exec_datafusion_err!("{part} {}", crate::format::FAILS_CHECKSUM)
}
