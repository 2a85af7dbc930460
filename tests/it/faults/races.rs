//! Particular interleavings and crashes, each forced at the one call where it matters.

use object_store::ObjectStoreExt;
use serde_json::{Value, json};

use super::store::{Fault, FaultyStore};
use super::{EXPIRE, contents, is_put_of, is_unknown, now, prepared};
use crate::growth::{SMALL_BUCKETS, buckets, fill};
use crate::support::RUNTIME;

const TWO_COMMITS: &str =
    "CREATE TABLE t (k INT, v INT, w INT, PRIMARY KEY (k)) WITH ('bucket' = '1');
    INSERT INTO t VALUES (1, 1, 1); INSERT INTO t VALUES (2, 2, 2)";
const OVERTAKE: &str = "INSERT INTO t VALUES (7, 7, 7); INSERT INTO t VALUES (8, 8, 8); INSERT INTO t VALUES (9, 9, 9);
    CALL sys.expire_snapshots(`table` => 'default.t', retain_max => 1, retain_min => 1)";
const KEYS: &str = "SELECT k FROM t ORDER BY k";

/// Stalls the first write of a file whose path holds `name`.
fn stalled_at(setup: &str, name: &'static str, rival: &'static str) -> FaultyStore {
    let store = FaultyStore::over(&prepared(setup));
    store.arm(Fault::Stall(rival), move |_, call| is_put_of(call, name));
    store
}

#[test]
fn a_writer_that_stalls_until_its_snapshot_id_has_expired_is_not_acknowledged() {
    let store = stalled_at(TWO_COMMITS, "snapshot-3", OVERTAKE);
    assert!(is_unknown(&store.victim().error("INSERT INTO t VALUES (3, 3, 3)")));
    let lake = store.witness();
    assert_eq!(lake.rows(KEYS), ["1", "2", "7", "8", "9"]);
    assert_eq!(lake.rows("SELECT snapshot_id FROM t$snapshots"), ["6"]);
    assert_eq!(contents(store.files())["warehouse/default.db/t/snapshot/LATEST"], "6");
}

#[test]
fn nor_is_a_stalled_first_commit() {
    let store = stalled_at("CREATE TABLE t (k INT, v INT, w INT)", "snapshot-1", OVERTAKE);
    assert!(is_unknown(&store.victim().error("INSERT INTO t VALUES (3, 3, 3)")));
    assert_eq!(store.witness().rows(KEYS), ["7", "8", "9"]);
}

#[test]
fn an_expired_snapshot_and_its_hint_that_arrive_again_are_not_the_latest() {
    let store = FaultyStore::over(&prepared(TWO_COMMITS));
    let (before, stalled) = (contents(store.files()), store.witness());
    assert_eq!(stalled.rows(KEYS), ["1", "2"]);
    store.witness().run(OVERTAKE);
    for name in ["snapshot-2", "LATEST"] {
        let path = format!("warehouse/default.db/t/snapshot/{name}");
        let content = before[path.as_str()].clone();
        RUNTIME.block_on(store.files().put(&path.into(), content.into())).unwrap();
    }
    assert_eq!(store.witness().rows(KEYS), ["1", "2", "7", "8", "9"]);
    stalled.run("INSERT INTO t VALUES (3, 3, 3)");
    assert_eq!(store.witness().rows(KEYS), ["1", "2", "3", "7", "8", "9"]);
}

#[test]
fn a_commit_that_expires_before_it_is_confirmed_is_found_in_its_successors() {
    let store = FaultyStore::over(&prepared(TWO_COMMITS));
    let published = std::sync::atomic::AtomicBool::new(false);
    store.arm(Fault::Stall(OVERTAKE), move |_, call| {
        published.fetch_or(is_put_of(call, "snapshot-3"), std::sync::atomic::Ordering::Relaxed)
    });
    store.victim().run("INSERT INTO t VALUES (3, 3, 3)");
    assert_eq!(store.witness().rows(KEYS), ["1", "2", "3", "7", "8", "9"]);
}

#[test]
fn a_column_made_not_null_meanwhile_takes_no_null() {
    let setup =
        "CREATE TABLE t (k INT, v INT) WITH ('alter-column-null-to-not-null.disabled' = 'false')";
    let store = stalled_at(setup, "/bucket-", "ALTER TABLE t MODIFY v INT NOT NULL");
    assert!(store.victim().error("INSERT INTO t VALUES (1, NULL)").contains("NULL"));
    assert_eq!(store.witness().rows("SELECT count(*) FROM t"), ["0"]);
}

#[test]
fn an_insert_follows_a_bucket_count_that_changed_meanwhile() {
    let rescale = "ALTER TABLE t SET ('bucket' = '4'); INSERT OVERWRITE t SELECT * FROM t";
    let store = stalled_at(TWO_COMMITS, "/bucket-", rescale);
    store.victim().run("INSERT INTO t VALUES (1, 5, 5), (2, 5, 5)");
    assert_eq!(store.witness().rows("SELECT count(*), sum(v) FROM t"), ["2 10"]);
}

#[test]
fn nothing_is_committed_to_a_table_that_took_the_name_meanwhile() {
    let store = stalled_at(TWO_COMMITS, "/bucket-", "DROP TABLE t; CREATE TABLE t (k STRING)");
    assert!(store.victim().error("INSERT INTO t VALUES (3, 3, 3)").contains("dropped"));
    assert_eq!(store.witness().rows("SELECT count(*) FROM t"), ["0"]);
}

const FAMILIES: &str = "CREATE TABLE t (k INT, v INT, w INT, PRIMARY KEY (k))
    WITH ('bucket' = '1', 'column-family.cols.a' = 'v', 'column-family.cols.b' = 'w');
    INSERT INTO t VALUES (1, 1, 1)";

#[test]
fn patches_of_different_families_commit_side_by_side() {
    let store = stalled_at(FAMILIES, "/bucket-", "UPDATE t SET w = w + 10");
    store.victim().run("UPDATE t SET v = v + 1");
    assert_eq!(store.witness().rows("SELECT * FROM t"), ["1 2 11"]);
    assert_eq!(store.calls().iter().filter(|call| is_put_of(call, "/bucket-")).count(), 1);
}

#[test]
fn a_patch_is_redone_if_a_column_that_it_read_was_patched() {
    let store = stalled_at(FAMILIES, "/bucket-", "UPDATE t SET w = w + 10");
    store.victim().run("UPDATE t SET v = w");
    assert_eq!(store.witness().rows("SELECT * FROM t"), ["1 11 11"]);
}

#[test]
fn a_writer_adds_no_column_files_to_a_table_that_was_joined_meanwhile() {
    let store = stalled_at(FAMILIES, "/bucket-", "CALL sys.join_column_files('default.t')");
    store.victim().run("INSERT INTO t VALUES (2, 2, 2)");
    assert_eq!(store.witness().rows("SELECT count(*), sum(record_count) FROM t$files"), ["2 2"]);
}

const OVERWRITTEN: &str =
    "CREATE TABLE t (k INT); INSERT INTO t VALUES (1); INSERT OVERWRITE t VALUES (2)";

#[test]
fn a_tag_made_during_an_expiry_keeps_its_files() {
    let store = stalled_at(OVERWRITTEN, "EARLIEST", "CALL sys.create_tag('default.t', 'late', 1)");
    store.victim().run(EXPIRE);
    assert_eq!(store.witness().rows("SELECT k FROM t VERSION AS OF 'late'"), ["1"]);
}

#[test]
fn a_snapshot_that_expires_while_it_is_tagged_gets_no_tag() {
    let store = stalled_at(OVERWRITTEN, "tag-late", EXPIRE);
    assert!(
        store.victim().error("CALL sys.create_tag('default.t', 'late', 1)").contains("expired")
    );
    assert_eq!(store.witness().rows("SELECT count(*) FROM t$tags"), ["0"]);
}

/// A table of two snapshots, with a file as another engine would have written it.
fn with_foreign_file(name: &str, content: impl FnOnce(&[u8]) -> Vec<u8>) -> FaultyStore {
    let store = FaultyStore::over(&prepared(OVERWRITTEN));
    let content = content(&contents(store.files())["warehouse/default.db/t/snapshot/snapshot-1"]);
    let path = format!("warehouse/default.db/t/{name}").into();
    RUNTIME.block_on(store.files().put(&path, content.into())).unwrap();
    store
}

fn data_files(store: &FaultyStore) -> usize {
    contents(store.files()).keys().filter(|name| name.contains("/bucket-")).count()
}

#[test]
fn a_branch_keeps_its_files() {
    let store = with_foreign_file("branch/branch-b/snapshot/snapshot-1", <[u8]>::to_vec);
    let lake = store.witness();
    lake.run(EXPIRE);

    lake.run(&format!("CALL sys.remove_orphan_files('default.t', '{}')", now()));
    assert_eq!(lake.rows("SELECT snapshot_id FROM t$snapshots"), ["2"]);
    assert_eq!(data_files(&store), 2);
}

#[test]
fn a_consumer_keeps_its_snapshots() {
    let store = with_foreign_file("consumer/consumer-c", |_| br#"{"nextSnapshot": 1}"#.to_vec());
    store.witness().run(EXPIRE);
    assert_eq!(store.witness().rows("SELECT k FROM t VERSION AS OF 1"), ["1"]);
}

#[test]
fn a_root_that_cannot_be_read_stops_every_deletion() {
    for name in ["tag/tag-x", "consumer/consumer-x", "branch/branch-x/snapshot/snapshot-1"] {
        let store = with_foreign_file(name, |snapshot| snapshot[..20].to_vec());
        let before = contents(store.files());
        assert!(store.witness().error(EXPIRE).contains(name));
        assert_eq!(contents(store.files()), before);
    }
}

#[test]
fn a_syncs_position_outlives_the_commits_of_other_engines() {
    let store = FaultyStore::over(&prepared(OVERWRITTEN));
    let path = |id| format!("warehouse/default.db/t/snapshot/snapshot-{id}");
    let read = |id| serde_json::from_slice::<Value>(&contents(store.files())[&path(id)]).unwrap();
    let position = json!({"sync.position": "here"});
    for (id, key, value) in [(1, "properties", position.clone()), (2, "writerVersion", Value::Null)]
    {
        let mut snapshot = read(id);
        snapshot[key] = value;
        RUNTIME.block_on(store.files().put(&path(id).into(), snapshot.to_string().into())).unwrap();
    }
    let (lake, ids) = (store.witness(), "SELECT snapshot_id FROM t$snapshots ORDER BY 1");
    assert_eq!(lake.rows(&format!("{EXPIRE}; {ids}")), ["1", "2"]);
    assert_eq!(lake.rows(&format!("INSERT INTO t VALUES (3); {EXPIRE}; {ids}")), ["3"]);
    assert_eq!(read(3)["properties"], position);
}

/// Kills the statement after each of its writes in turn.
fn after_each_crash(setup: &str, statement: &str, check: impl Fn(&FaultyStore)) {
    let files = prepared(setup);
    let clean = FaultyStore::over(&files);
    clean.victim().run(statement);
    for (position, _) in clean.calls().iter().enumerate().filter(|(_, call)| call.writes()) {
        let store = FaultyStore::over(&files);
        store.arm(Fault::Crash, move |now, _| now == position);
        store.victim().error(statement);
        check(&store);
    }
}

#[test]
fn a_table_is_gone_from_the_first_step_of_its_drop() {
    after_each_crash(&format!("{TWO_COMMITS}; ALTER TABLE t ADD c INT"), "DROP TABLE t", |store| {
        let lake = store.witness();
        assert!(!lake.error(KEYS).contains("cannot read"));
        let recreated = FaultyStore::over(store.files()).witness();
        assert_eq!(recreated.rows("CREATE TABLE t (k INT); SELECT count(*) FROM t"), ["0"]);
        lake.run("DROP TABLE IF EXISTS t");
        assert_eq!(contents(store.files()).len(), 0);
    });
}

#[test]
fn an_interrupted_rollback_leaves_a_whole_version_and_can_be_finished() {
    let setup = format!(
        "CREATE TABLE t (k INT); INSERT INTO t VALUES (1); CALL sys.create_tag('default.t', 'first');
         INSERT OVERWRITE t VALUES (2); {EXPIRE}; INSERT INTO t VALUES (3)"
    );
    let rollback = "CALL sys.rollback_to(`table` => 'default.t', tag => 'first')";
    after_each_crash(&setup, rollback, |store| {
        let lake = store.witness();
        assert!(["1", "2", "2 3"].contains(&lake.rows(KEYS).join(" ").as_str()));
        lake.run(rollback);
        lake.run("INSERT INTO t VALUES (4)");
        assert_eq!(lake.rows(KEYS), ["1", "4"]);
    });
}

/// A put to a disk outlives a cancelled statement, whose cleanup waits for the put's extensions.
#[test]
fn a_small_data_file_is_put_with_its_hold_on_the_cleanup() {
    let store = FaultyStore::over(&prepared(TWO_COMMITS));
    store.victim().run("INSERT INTO t VALUES (3, 3, 3)");
    let puts = store.calls().into_iter().filter(|call| is_put_of(call, "/data-"));
    let data_files: Vec<_> = puts.map(|call| call.path).collect();
    assert_eq!(data_files.len(), 1);
    assert!(store.put_with_extensions().contains(&data_files[0]));
}

#[test]
fn statements_follow_a_table_that_grew_meanwhile() {
    let setup = format!(
        "CREATE TABLE t (k INT PRIMARY KEY, v STRING) WITH ({SMALL_BUCKETS}); {}",
        fill(0, 10)
    );
    for (statement, expected) in [
        ("INSERT INTO t SELECT value, 'new' FROM range(10)", "2010 10"),
        ("UPDATE t SET v = 'new' WHERE k < 10", "2010 10"),
        ("DELETE FROM t WHERE k < 10", "2000 0"),
    ] {
        let lake = stalled_at(&setup, "/bucket-", fill(10, 2000).leak()).victim();
        lake.run(statement);
        assert!(buckets(&lake) > 1);
        assert_eq!(
            lake.rows("SELECT count(*), count(*) FILTER (WHERE v = 'new') FROM t"),
            [expected]
        );
    }
}
