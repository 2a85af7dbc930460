//! A column becomes NOT NULL during a write, or by another engine, which leaves the NULLs of hidden
//! versions in the files.

use serde_json::{Value, json};

use super::store::{Fault, FaultyStore};
use super::{is_put_of, prepared};
use crate::support::Lake;

const STORED_NULL: &str = "a stored row holds NULL in v, where its type now says NOT NULL";

/// Runs `writes` on a table `t (k, v)`, and then gives `v` the type `stricter` in a new schema file.
fn altered_elsewhere(kind: &str, options: &str, writes: &str, stricter: Value) -> Lake {
    let lake = Lake::new();
    lake.run(&format!(
        "CREATE TABLE t (k INT PRIMARY KEY, v {kind})
        WITH ('bucket' = '1', 'write-only' = 'true', {options}); {writes}"
    ));
    let folder = lake.path().join("default.db/t/schema");
    let mut schema: Value =
        serde_json::from_slice(&std::fs::read(folder.join("schema-0")).unwrap()).unwrap();
    (schema["id"], schema["fields"][1]["type"]) = (json!(1), stricter);
    std::fs::write(folder.join("schema-1"), schema.to_string()).unwrap();
    lake.reopen()
}

#[test]
fn more_runs_than_are_merged_at_once_compact() {
    let writes = "INSERT INTO t VALUES (1, NULL), (9, 0); INSERT INTO t VALUES (2, 0), (9, 0);"
        .to_owned()
        + &"INSERT INTO t SELECT value, value FROM range(5000);".repeat(3);
    let lake =
        altered_elsewhere("INT", "'write-buffer-size' = '1 mb'", &writes, json!("INT NOT NULL"));
    lake.run("CALL sys.compact('t')");
    assert_eq!(lake.rows("SELECT count(v), sum(v) FROM t"), ["5000 12497500"]);
}

#[test]
fn a_minor_compaction_takes_all_runs_rather_than_keep_a_deleted_null() {
    let writes = "INSERT INTO t SELECT value, nullif(value, 1) FROM range(5000);
        CALL sys.compact('t'); DELETE FROM t WHERE k = 1; INSERT INTO t VALUES (0, 7), (2, 7)";
    let trigger = "'num-sorted-run.compaction-trigger' = '3'";
    let lake = altered_elsewhere("INT", trigger, writes, json!("INT NOT NULL"));
    lake.run("CALL sys.compact(`table` => 't', compact_strategy => 'minor')");
    assert_eq!(lake.rows("SELECT * FROM t WHERE k < 4 ORDER BY k"), ["0 7", "2 7", "3 3"]);
    assert_eq!(lake.rows("SELECT count(*) FROM t$files"), ["1"]);
}

#[test]
fn a_null_that_is_read_names_its_column_and_the_way_out_works() {
    let array = json!({"type": "ARRAY", "element": "INT NOT NULL"});
    for (kind, null, stricter) in
        [("INT", "NULL", json!("INT NOT NULL")), ("ARRAY<INT>", "[NULL]", array)]
    {
        let insert = format!("INSERT INTO t VALUES (1, {null})");
        let lake = altered_elsewhere(kind, "'file.format' = 'parquet'", &insert, stricter);
        let message = lake.error("SELECT * FROM t");
        assert!(message.contains(STORED_NULL), "{message}");
        lake.run(&format!("ALTER TABLE t MODIFY v {kind}"));
        assert_eq!(lake.rows("SELECT v FROM t"), [null]);
    }
}

const NULLABLE: &str = "CREATE TABLE t (k INT PRIMARY KEY, v INT)
    WITH ('bucket' = '1', 'alter-column-null-to-not-null.disabled' = 'false');";
const FORBID: &str = "ALTER TABLE t ALTER v SET NOT NULL";
const INSERT_NULL: &str = "INSERT INTO t VALUES (2, NULL)";

/// An empty table and one with a row, on which the first write of `file` meets `fault`.
fn meeting(fault: Fault, file: &'static str) -> [FaultyStore; 2] {
    ["", "INSERT INTO t VALUES (1, 1)"].map(|rows| {
        let store = FaultyStore::over(&prepared(&format!("{NULLABLE} {rows}")));
        store.arm(fault.clone(), move |_, call| is_put_of(call, file));
        store
    })
}

#[test]
fn a_null_that_is_committed_after_the_check_fails_the_alter() {
    for file in ["snapshot/snapshot-", "schema/schema-"] {
        for store in meeting(Fault::Stall(INSERT_NULL), file) {
            assert!(store.victim().error(FORBID).contains("hold NULL there"));
            assert_eq!(store.witness().rows("SELECT v FROM t WHERE k = 2"), ["NULL"]);
        }
    }
}

#[test]
fn a_writer_that_has_seen_the_old_schema_commits_no_null() {
    for store in meeting(Fault::Stall(FORBID), "snapshot/snapshot-") {
        assert!(store.victim().error(INSERT_NULL).contains("NULL"));
        assert_eq!(store.witness().rows("SELECT count(*) FROM t WHERE k = 2"), ["0"]);
    }
}

#[test]
fn other_rows_do_not_fail_the_alter() {
    let rival = "INSERT INTO t VALUES (3, 3); DELETE FROM t WHERE k = 1";
    for store in meeting(Fault::Stall(rival), "snapshot/snapshot-") {
        store.victim().run(FORBID);
        assert_eq!(store.witness().rows("SELECT * FROM t"), ["3 3"]);
        assert!(store.witness().error(INSERT_NULL).contains("NULL"));
    }
}
