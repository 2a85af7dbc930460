//! The bytes of Iceberg's metadata, format version 2: as much as a reader needs.
//!
//! A [`metadata`] file holds the [`schema`] and names one snapshot. That is a list of
//! [`manifest`]s, which name data files and the files of positions to delete from them.

pub mod manifest;
pub mod metadata;
pub mod schema;
