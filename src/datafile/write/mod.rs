//! Writes data files the portable way: Parquet version 1 in Java's physical types, with the
//! `_KEY_` columns and with statistics for every column. Every file is sealed with checksums.
//!
//! Say a flush hands over the sorted rows of one bucket.
//!
//! 1. [`group`] deals their columns out to a key file and its column files, and starts a new group
//!    at the target size.
//! 2. [`mod@file`] names each file, and gives its rows to an [`encoder`], for which [`encoding`]
//!    chooses how each column is written.
//! 3. A [`chunk_writer`] encodes each column, through our own [`pages`] or through the Arrow writer
//!    and [`arrow_pages`]. The bytes wait in [`blocks`] until the row group ends.
//! 4. [`upload`] sends the row groups, and [`new_files`] remembers the path until the commit.
//! 5. [`stats`] takes the bounds for the manifest entry from the footer, and [`indexes`] stores any
//!    that the options ask for.

mod arrow_pages;
mod blocks;
mod chunk_writer;
mod column;
mod encoder;
mod encoding;
mod file;
mod group;
mod indexes;
mod int96;
mod new_files;
mod pages;
mod parquet_type;
mod stats;
mod upload;

pub use column::{FileColumn, memory_size};
pub use file::{ColumnFileWriter, FileRole, FileSpec, PACKED_KEY_ROWS};
pub use group::GroupWriter;
pub use new_files::NewFiles;
pub use pages::KEY_PAGE_ROWS;
