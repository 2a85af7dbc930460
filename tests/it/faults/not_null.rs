//! Another engine makes a column NOT NULL, and leaves the NULLs of hidden versions in the files.

use serde_json::{Value, json};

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
