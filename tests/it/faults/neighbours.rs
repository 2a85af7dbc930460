//! Commits beside another engine, whose snapshots are made here by editing ours.

use std::sync::Arc;

use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use serde_json::{Value, json};

use super::store::FaultyStore;
use super::{EXPIRE, contents, prepared};
use crate::support::{Lake, RUNTIME};

const SNAPSHOT: &str = "warehouse/default.db/t/snapshot/snapshot-";
const OPT_IN: &str = "/*+ OPTIONS('commit.streaming-writer-timeout' = '0 s') */";
const REFUSAL: &str = "a streaming writer of another engine";

fn snapshot(files: &InMemory, id: i64) -> Value {
    serde_json::from_slice(&contents(files)[&format!("{SNAPSHOT}{id}")]).unwrap()
}

/// Stores `snapshot` with `changes`, as another engine's.
fn put_foreign(files: &InMemory, mut snapshot: Value, changes: Value) {
    for key in ["writerVersion", "parentManifestList", "properties"] {
        snapshot[key] = Value::Null;
    }
    snapshot.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let path = format!("{SNAPSHOT}{}", snapshot["id"]).into();
    RUNTIME.block_on(files.put(&path, snapshot.to_string().into())).unwrap();
}

/// A table whose one commit, of the row (1, 1, 1), a streaming writer made.
fn streamed(definition: &str, changes: Value) -> (Arc<InMemory>, Lake) {
    let files = prepared(&format!("CREATE TABLE t {definition}; INSERT INTO t VALUES (1, 1, 1)"));
    put_foreign(&files, snapshot(&files, 1), json!({"commitUser": "job", "commitIdentifier": 7}));
    put_foreign(&files, snapshot(&files, 1), changes);
    (files.clone(), Lake::over(files))
}

const FIXED: &str = "(p INT, k INT PRIMARY KEY, v INT) WITH ('bucket' = '1')";
const PARTITIONED: &str = "(p INT, k INT, v INT, PRIMARY KEY (p, k)) PARTITIONED BY (p)";

#[test]
fn rows_are_not_changed_beside_a_streaming_writer_unless_the_user_opts_in() {
    let crossing = "(p INT, k INT PRIMARY KEY, v INT) PARTITIONED BY (p)";
    for definition in [FIXED, PARTITIONED, crossing] {
        let (files, lake) = streamed(definition, json!({}));
        let before = contents(&files);
        for statement in [
            "INSERT INTO t VALUES (1, 2, 2)",
            "INSERT OVERWRITE t VALUES (1, 2, 2)",
            "UPDATE t SET v = 2",
            "DELETE FROM t WHERE v = 1",
            "TRUNCATE TABLE t",
        ] {
            assert!(lake.error(statement).contains(REFUSAL), "{definition}: {statement}");
        }
        assert_eq!(contents(&files), before);
        lake.run(&format!("CALL sys.compact('t'); INSERT INTO t {OPT_IN} VALUES (1, 1, 3)"));
        assert_eq!(lake.rows(&format!("{EXPIRE}; SELECT v FROM t")), ["3"]);
        assert!(lake.error("INSERT INTO t VALUES (1, 1, 4)").contains(REFUSAL));
    }
}

#[test]
fn only_the_partitions_of_a_streaming_writer_are_refused() {
    let (_, lake) = streamed(PARTITIONED, json!({}));
    lake.run(&"INSERT INTO t VALUES (2, 1, 1);".repeat(25));
    assert!(lake.error("INSERT INTO t VALUES (2, 1, 1), (1, 1, 1)").contains(REFUSAL));
}

#[test]
fn a_writer_that_cannot_lose_rows_is_no_obstacle() {
    for (definition, changes) in [
        ("(p INT, k INT, v INT)", json!({})),
        (FIXED, json!({"commitIdentifier": i64::MAX})),
        (FIXED, json!({"commitKind": "COMPACT"})),
        (FIXED, json!({"timeMillis": chrono::Utc::now().timestamp_millis() - 3_700_000})),
    ] {
        let (_, lake) = streamed(definition, changes);
        assert_eq!(lake.rows("INSERT INTO t VALUES (1, 2, 2); SELECT count(*) FROM t"), ["2"]);
    }
}

#[test]
fn nor_is_a_streaming_writer_whose_input_has_ended() {
    let (files, lake) = streamed(FIXED, json!({}));
    put_foreign(&files, snapshot(&files, 1), json!({"id": 2, "commitIdentifier": i64::MAX}));
    assert_eq!(lake.rows("INSERT INTO t VALUES (1, 1, 2); SELECT v FROM t"), ["2"]);
}

/// One commit of ours with these properties, and then 199 of another engine.
fn long_history(options: &str, properties: Value) -> FaultyStore {
    let files = prepared(&format!(
        "CREATE TABLE t (k INT PRIMARY KEY) WITH ({options}); INSERT INTO t VALUES (1)"
    ));
    let first = snapshot(&files, 1);
    let ours = json!({"writerVersion": first["writerVersion"], "properties": properties});
    put_foreign(&files, first.clone(), ours);
    (2..=200).for_each(|id| put_foreign(&files, first.clone(), json!({"id": id})));
    FaultyStore::over(&files)
}

#[test]
fn a_commit_reads_few_of_another_engines_snapshots() {
    for options in ["'bucket' = '1'", "'full-compaction.delta-commits' = '3'"] {
        let store = long_history(options, Value::Null);
        store.victim().run("INSERT INTO t VALUES (2)");
        let calls = store.calls();
        let reads = calls.iter().filter(|call| call.path.as_ref().starts_with(SNAPSHOT)).count();
        assert!(reads < 80, "{options}: {reads}");
    }
}

#[test]
fn a_property_far_back_in_the_history_is_found_and_outlives_expiry() {
    let store = long_history("'snapshot.expire.limit' = '500'", json!({"writer.w": "7"}));
    let lake = store.witness();
    let table = lake.block_on(lake.session().table("t")).unwrap();
    for _ in 0..2 {
        lake.run("INSERT INTO t VALUES (2)");
        assert_eq!(lake.block_on(table.last_commit("w")).unwrap(), Some(7));
        lake.run(EXPIRE);
    }
    assert_eq!(lake.rows("SELECT snapshot_id FROM t$snapshots"), ["202"]);
    assert_eq!(lake.block_on(table.last_commit("w")).unwrap(), Some(7));
}
