//! Writes data files the portable way: Parquet version 1 in Java's physical types, with the
//! `_KEY_` columns and with statistics for every column. Every file is sealed with checksums.

mod arrow_pages;
mod blocks;
mod chunk_writer;
mod column;
mod encoder;
mod file;
mod group;
mod int96;
mod new_files;
mod pages;
mod parquet_type;
mod stats;
mod upload;
mod ways;

pub use column::{FileColumn, memory_size};
pub use file::{ColumnFileWriter, FileRole, FileSpec, PACKED_KEY_ROWS};
pub use group::GroupWriter;
pub use new_files::NewFiles;
