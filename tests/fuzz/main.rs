//! Feeds our own parsers to libFuzzer. `scripts/fuzz` builds and runs it.
//!
//! The parsers are private, so their modules are compiled into this program. That also keeps the
//! instrumentation to them. Any input must give an error or sound values, in bounded time and
//! memory.

#![no_main]
#![allow(dead_code, unused_imports, reason = "only the parsers of these modules are called")]

mod avro;
#[path = "../../src/cache.rs"]
mod cache;
#[path = "../../src/datafile/mod.rs"]
mod datafile;
#[path = "../../src/environment.rs"]
mod environment;
#[path = "../../src/format/mod.rs"]
mod format;
#[path = "../../src/merge/mod.rs"]
mod merge;
mod parquet;
#[path = "../../src/source/mod.rs"]
mod source;
#[path = "../../src/task.rs"]
mod task;

use std::sync::OnceLock;

static PARSE: OnceLock<fn(&[u8])> = OnceLock::new();

/// Chooses the parser, and writes its first inputs to the corpus.
fn start() {
    let variable = |name| std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set"));
    let (parse, seeds): (fn(&[u8]), _) = match variable("FUZZ_PARSER").as_str() {
        "avro" => (avro::parse, avro::seeds()),
        "binlog" => (source::fuzz::parse, source::fuzz::seeds()),
        "parquet" => (parquet::parse, parquet::start()),
        other => panic!("there is no parser {other}"),
    };
    for (number, seed) in seeds.iter().enumerate() {
        std::fs::write(format!("{}/seed-{number}", variable("FUZZ_CORPUS")), seed).unwrap();
    }
    PARSE.set(parse).unwrap();
}

libfuzzer_sys::fuzz_target!(init: start(), |input: &[u8]| PARSE.get().unwrap()(input));
