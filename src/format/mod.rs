//! Paimon's types, schemas, options and metadata encodings. Nothing here does I/O.
//!
//! - A table is described by a [`schema`] of [`types`], and by its [`options`]. [`schema_change`]
//!   makes each next version.
//! - A [`snapshot`] leads through [`manifest`] records, which [`manifest_file`] encodes, to data
//!   files, in the folders that [`paths`] names.
//! - Manifests hold keys, partitions and [`stats`] as a [`binary_row`], whose hash also picks a
//!   [`bucket`].
//! - In memory, values have the types of [`arrow`]. A user's values get there through [`fit`], and
//!   stored ones through [`cast`].

pub mod arrow;
pub mod binary_row;
pub mod bucket;
pub mod cast;
pub mod fit;
pub mod iceberg;
pub mod manifest;
pub mod manifest_file;
pub mod number;
pub mod options;
pub mod paths;
pub mod row_kind;
pub mod schema;
pub mod schema_change;
pub mod snapshot;
pub mod stats;
pub mod time_pattern;
pub mod types;
pub mod variant;
pub mod view;

/// Ends the error about a file, or a part of one, that has changed since it was written.
pub const FAILS_CHECKSUM: &str =
    "does not match its checksum: restore the damaged file from a copy, or read another snapshot";
