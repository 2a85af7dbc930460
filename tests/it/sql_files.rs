//! Runs every file in `sql-tests/`. `paimon-cli --slt FILE` runs one.

use std::path::PathBuf;

use datafusion_paimon::slt::run_file;
use itertools::Itertools;

use crate::support::RUNTIME;

#[test]
fn every_record_of_every_file_passes() {
    let entries = std::fs::read_dir("sql-tests").unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<PathBuf> =
        entries.filter(|path| path.extension().is_some_and(|end| end == "slt")).sorted().collect();
    assert!(!files.is_empty());
    let failures = std::thread::scope(|scope| {
        let runs = files
            .iter()
            .map(|file| scope.spawn(|| RUNTIME.block_on(run_file(file)).unwrap()))
            .collect_vec();
        runs.into_iter().flat_map(|run| run.join().unwrap()).collect_vec()
    });
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
