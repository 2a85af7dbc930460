//! Every integration test, in one binary, since each binary is another link of DataFusion.

#[cfg(feature = "ballista")]
mod ballista;
mod compaction_property;
mod compat;
mod databases;
mod differential;
mod docs;
mod embedding;
mod faults;
mod file_indexes;
mod files;
mod foreign_files;
mod functions;
mod golden;
mod growth;
mod iceberg;
mod java;
mod large_rows;
mod layers;
mod loopback;
mod masks;
mod merge_property;
mod model;
mod options;
mod portable;
mod pypaimon;
mod python;
mod rest;
mod s3;
mod service;
mod shell;
mod simulation;
mod sql_files;
mod stores;
mod support;
mod sync;
