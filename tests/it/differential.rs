//! Compares generated queries and writes with DuckDB, by the program in `tests/differential`.

#![cfg(all(unix, feature = "cli"))]

use std::process::Command;

use crate::support::cli;

#[test]
#[ignore = "needs DuckDB for Python: scripts/test installs it"]
fn generated_statements_give_what_duckdb_gives() {
    let python =
        std::env::var_os("DUCKDB_PYTHON").expect("DUCKDB_PYTHON names a Python with duckdb");
    let outcome = Command::new(python)
        .args(["-B", "tests/differential/compare.py", "--rounds", "3"])
        .arg(cli().get_program())
        .output()
        .unwrap();
    let report = [outcome.stdout, outcome.stderr].concat();
    assert!(outcome.status.success(), "{}", String::from_utf8_lossy(&report));
}
