//! Iceberg readers see what we do, after every statement. `readers.py` runs pyiceberg and chDB.

mod tables;
mod upkeep;

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::LazyLock;

use datafusion::arrow::ipc::writer::StreamWriter;
use serde_json::{Value, json};

use crate::python::Python;
use crate::support::Lake;

const ON: &str = "'metadata.iceberg.storage' = 'table-location'";

static READERS: LazyLock<Python> =
    LazyLock::new(|| Python::start("ICEBERG_PYTHON", "tests/it/iceberg/readers.py"));

fn folder(lake: &Lake, table: &str) -> PathBuf {
    lake.path().canonicalize().unwrap().join("default.db").join(table)
}

fn latest_metadata(lake: &Lake, table: &str) -> Value {
    let read =
        |name: &str| fs::read_to_string(folder(lake, table).join("metadata").join(name)).unwrap();
    read(&format!("v{}.metadata.json", read("version-hint.text"))).parse().unwrap()
}

/// The readers must find the rows of `query` in the table, where they apply `condition`.
#[track_caller]
fn assert_shows(lake: &Lake, table: &str, query: &str, condition: &str) {
    let schema = lake.block_on(lake.session().stream(query)).unwrap().schema();
    let expected = tempfile::NamedTempFile::new().unwrap();
    let mut writer = StreamWriter::try_new(File::create(&expected).unwrap(), &schema).unwrap();
    lake.run(query).iter().for_each(|batch| writer.write(batch).unwrap());
    writer.finish().unwrap();
    READERS.ask(
        json!({"folder": folder(lake, table), "expected": expected.path(), "condition": condition}),
    );
}

#[track_caller]
pub fn assert_agree(lake: &Lake, table: &str) {
    assert_shows(lake, table, &format!("SELECT * FROM {table}"), "true");
}

/// Runs the statements one by one on the table `t`.
#[track_caller]
fn follow(lake: &Lake, statements: &[&str]) {
    for statement in statements {
        println!("{statement}");
        lake.run(statement);
        assert_agree(lake, "t");
    }
}
