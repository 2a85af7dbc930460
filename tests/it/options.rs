//! The options whose effect needs a clock or another engine's files, and options as earlier
//! releases stored them. `sql-tests/` has the others.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::golden::lake_with;
use crate::support::{Lake, eventually};

/// Sets options in the first schema of `t`, as another engine could have.
fn store_options(lake: &Lake, options: Value, version: i32) {
    let path = lake.path().join("default.db/t/schema/schema-0");
    let mut schema: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    (schema["options"], schema["version"]) = (options, json!(version));
    fs::write(path, schema.to_string()).unwrap();
}

#[test]
fn a_consumer_that_stands_still_expires() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE t (k INT) WITH ('snapshot.num-retained.min' = '1', 'snapshot.num-retained.max' = '1')",
    );
    let folder = lake.path().join("default.db/t/consumer");
    fs::create_dir_all(&folder).unwrap();
    for (name, next, hours) in [("idle", 1, 3), ("busy", 2, 1)] {
        let path = folder.join(format!("consumer-{name}"));
        fs::write(&path, json!({"nextSnapshot": next}).to_string()).unwrap();
        let moved = SystemTime::now() - Duration::from_secs(hours * 3600);
        File::options().write(true).open(path).unwrap().set_modified(moved).unwrap();
    }
    let earliest = "SELECT min(snapshot_id) FROM t$snapshots";
    lake.run("INSERT INTO t VALUES (1); INSERT INTO t VALUES (2)");
    assert_eq!(lake.rows(earliest), ["1"]);
    lake.run("ALTER TABLE t SET ('consumer.expiration-time' = '2 h'); INSERT INTO t VALUES (3)");
    assert_eq!(lake.rows("SELECT consumer_id FROM t$consumers"), ["busy"]);
    assert_eq!(lake.rows(earliest), ["2"]);
}

#[test]
fn an_old_partition_goes_once_the_next_check_is_due() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE t (k INT, day STRING) PARTITIONED BY (day)
         WITH ('partition.expiration-time' = '1 d', 'partition.expiration-check-interval' = '200 ms');
         INSERT INTO t VALUES (1, '2000-01-01')",
    );
    assert!(eventually(|| {
        lake.run("INSERT INTO t VALUES (2, '9999-01-01')");
        lake.rows("SELECT DISTINCT k FROM t") == ["2"]
    }));
}

#[test]
fn loosely_spelt_options_still_hold_and_an_alter_mends_them() {
    let lake = lake_with("loose_options");
    lake.run("INSERT INTO loose_options VALUES (1, 1, 100, 3, 3)");
    assert_eq!(lake.rows("SELECT * FROM loose_options"), ["1 1 111 3 3"]);
    lake.run("ALTER TABLE loose_options RENAME s TO r; INSERT INTO loose_options VALUES (1, 1, 1000, 0, 0)");
    assert_eq!(lake.rows("SELECT * FROM loose_options"), ["1 1 1111 3 3"]);
    let expected = [
        "bucket 2",
        "bucket-key k,j",
        "fields.r,u.sequence-group total",
        "fields.total.aggregate-function sum",
        "file.compression uncompressed",
        "merge-engine partial-update",
    ];
    assert_eq!(lake.rows("SELECT * FROM loose_options$options ORDER BY key"), expected);
}

#[test]
fn a_handle_outlives_the_mending_of_its_schema_file() {
    let lake = lake_with("loose_options");
    lake.run("CREATE TEMPORARY VIEW held AS SELECT total FROM loose_options");
    lake.reopen().run("ALTER TABLE loose_options SET ('owner' = 'us')");
    let first = fs::read_to_string(lake.path().join("default.db/loose_options/schema/schema-0"));
    assert!(first.unwrap().contains(r#""bucket-key": "k,j""#));
    assert_eq!(lake.rows("SELECT * FROM held"), ["11"]);
}

#[test]
fn a_table_with_options_that_are_now_refused_is_written_and_altered() {
    let lake = lake_with("refused_options");
    lake.run(
        "INSERT INTO refused_options VALUES (2, 2); ALTER TABLE refused_options ADD v INT;
         ALTER TABLE refused_options RENAME \"a.b\" TO \"c.d\"; UPDATE refused_options SET v = k;
         ALTER TABLE refused_options RESET ('streaming-read-overwrite'); CALL sys.compact('refused_options')",
    );
    assert_eq!(lake.rows("SELECT * FROM refused_options ORDER BY k"), ["1 1 1", "2 2 2"]);
}

#[test]
fn an_alter_removes_the_file_index_of_a_column_that_is_gone() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (k INT)");
    let stale =
        json!({"file-index.bitmap.columns": "k,gone", "file-index.bitmap.gone.version": "1"});
    store_options(&lake, stale, 3);
    lake.run("ALTER TABLE t ADD gone INT");
    assert_eq!(lake.rows("SELECT * FROM t$options"), ["file-index.bitmap.columns k"]);
}

#[test]
fn a_column_that_java_indexes_by_key_is_neither_renamed_nor_dropped() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (k INT PRIMARY KEY, v INT)");
    store_options(&lake, json!({"pk-btree.index.columns": "v"}), 3);
    for change in ["DROP v", "RENAME v TO w"] {
        assert!(lake.error(&format!("ALTER TABLE t {change}")).contains("pk-btree.index.columns"));
    }
}

#[test]
fn an_append_table_of_the_first_version_keeps_that_version() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (k INT)");
    store_options(&lake, json!({}), 1);
    lake.run("ALTER TABLE t ADD v INT; INSERT INTO t VALUES (1, 2)");
    let altered = fs::read(lake.path().join("default.db/t/schema/schema-1")).unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&altered).unwrap()["version"], 1);
    assert_eq!(lake.rows("SELECT * FROM t"), ["1 2"]);
}
