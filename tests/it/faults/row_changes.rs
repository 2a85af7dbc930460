//! An UPDATE, DELETE or MERGE that another writer overtakes while it writes its files.

use super::store::{Fault, FaultyStore};
use super::{contents, prepared};

/// Two partitions of one row. `rival` commits when `statement` writes its first data file.
fn overtaken(options: &str, statement: &str, rival: &'static str) -> FaultyStore {
    let store = FaultyStore::over(&prepared(&format!(
        "CREATE TABLE t (p INT, k INT, v INT, PRIMARY KEY (p, k)) PARTITIONED BY (p)
         WITH ('bucket' = '1', 'write-only' = 'true'{options});
         INSERT INTO t VALUES (1, 1, 1), (2, 1, 1)"
    )));
    store.arm(Fault::Stall(rival), |_, call| {
        call.verb == "put" && call.path.as_ref().contains("/bucket-")
    });
    store.victim().run(statement);
    store
}

fn rows(store: &FaultyStore) -> Vec<String> {
    store.witness().rows("SELECT * FROM t ORDER BY p, k")
}

fn files_written(store: &FaultyStore, partition: &str) -> usize {
    store
        .calls()
        .iter()
        .filter(|call| call.verb == "put" && call.path.as_ref().contains(partition))
        .count()
}

#[test]
fn an_upsert_redoes_only_the_bucket_that_an_insert_changed() {
    let store = overtaken("", "UPDATE t SET v = v + 1", "INSERT INTO t VALUES (2, 1, 10)");
    assert_eq!(rows(&store), ["1 1 2", "2 1 11"]);
    assert_eq!((files_written(&store, "p=1"), files_written(&store, "p=2")), (1, 2));
    let kept = contents(store.files()).keys().filter(|name| name.contains("p=2")).count();
    assert_eq!(kept, 3, "the first attempt's file is removed");
}

#[test]
fn a_patch_redoes_only_the_bucket_that_was_compacted() {
    let rival = "INSERT INTO t VALUES (2, 1, 10); CALL sys.compact(`table` => 'default.t', partitions => 'p=2')";
    for statement in ["UPDATE t SET v = v + 1", "UPDATE t SET v = v + 1 WHERE v > 0"] {
        let store = overtaken(", 'column-family.cols.f' = 'v'", statement, rival);
        assert_eq!(rows(&store), ["1 1 2", "2 1 11"]);
        assert_eq!((files_written(&store, "p=1"), files_written(&store, "p=2")), (1, 2));
    }
}

#[test]
fn an_insert_counts_as_later_than_a_rewrite() {
    let store = overtaken(
        ", 'update.mode' = 'rewrite'",
        "UPDATE t SET v = v + 1",
        "INSERT INTO t VALUES (2, 1, 10)",
    );
    assert_eq!(rows(&store), ["1 1 2", "2 1 10"]);
}

#[test]
fn a_statement_that_reads_other_rows_is_run_again_whole() {
    let store =
        overtaken("", "UPDATE t SET v = (SELECT sum(v) FROM t)", "INSERT INTO t VALUES (2, 1, 10)");
    assert_eq!(rows(&store), ["1 1 11", "2 1 11"]);
}

#[test]
fn a_merge_does_not_insert_a_key_that_arrived_meanwhile() {
    let merge = "MERGE INTO t USING (VALUES (3, 1, 5)) AS s(p, k, v) ON t.p = s.p AND t.k = s.k
                 WHEN MATCHED THEN UPDATE SET v = t.v + s.v WHEN NOT MATCHED THEN INSERT *";
    let store = overtaken("", merge, "INSERT INTO t VALUES (3, 1, 10)");
    assert_eq!(rows(&store), ["1 1 1", "2 1 1", "3 1 15"]);
}

#[test]
fn statements_on_different_partitions_do_not_rerun_each_other() {
    let store =
        overtaken("", "UPDATE t SET v = v + 1 WHERE p = 1", "UPDATE t SET v = 7 WHERE p = 2");
    assert_eq!(rows(&store), ["1 1 2", "2 1 7"]);
    assert_eq!(files_written(&store, "p=1"), 1);
}

#[test]
fn a_partition_counts_as_read_by_a_subquery_and_before_it_exists() {
    let statement = "UPDATE t SET v = (SELECT sum(v) FROM t WHERE p > 1) WHERE p = 1";
    let store = overtaken("", statement, "INSERT INTO t VALUES (3, 1, 10)");
    assert_eq!(rows(&store), ["1 1 11", "2 1 1", "3 1 10"]);
}

#[test]
fn the_truncation_of_a_shard_keeps_a_rivals_rows() {
    let (folder, store) = (tempfile::tempdir().unwrap(), FaultyStore::over(&Default::default()));
    let send = |file: &str, table: &str, operation: &str| {
        let message = serde_json::json!({
            "database": "shop", "table": table, "type": operation, "isDdl": operation == "TRUNCATE",
            "pkNames": ["id"], "mysqlType": {"id": "int"}, "data": [{"id": "1"}],
        });
        std::fs::write(folder.path().join(file), format!("{message}\n")).unwrap();
    };
    let sync = format!(
        "CREATE CATALOG events WITH ('type' = 'files', 'format' = 'canal-json', 'path' = '{}');
         CREATE TABLE IF NOT EXISTS t WITH ('merge-engine' = 'partial-update')
         AS TABLE events.shop.`t[12]`",
        folder.path().display()
    );
    send("1", "t1", "INSERT");
    send("2", "t2", "INSERT");
    store.witness().run(&sync);
    send("3", "t1", "TRUNCATE");
    store.arm(Fault::Stall("INSERT INTO t VALUES ('shop', 't2', 2)"), |_, call| {
        call.verb == "put" && call.path.as_ref().contains("/bucket-")
    });
    store.victim().run(&sync);
    assert_eq!(store.witness().rows("SELECT * FROM t ORDER BY id"), ["shop t2 1", "shop t2 2"]);
}
