//! A compaction of more runs than the write buffer has room for merges some of them first.

use std::sync::Arc;

use itertools::Itertools;
use object_store::memory::InMemory;

use super::store::{Call, Fault, FaultyStore};
use super::{EXPIRE, contents, is_put_of, prepared};
use crate::support::{RUNTIME, eventually};

const ROWS: &str = "SELECT * FROM t ORDER BY k";
const COMPACT: &str = "CALL sys.compact('t')";
const SMALL_BUFFER: &str = "'write-buffer-size' = '1 mb'";

/// Twenty runs that all overlap, above a compacted one. Some of them delete.
fn many_runs(options: &str) -> Arc<InMemory> {
    let insert = |run: usize| {
        format!(
            "INSERT INTO t SELECT value, {run}, value * {run} % 7 FROM range(40)
            WHERE value % 39 = 0 OR value * 11 % 23 > {run}"
        )
    };
    let write = |run| match run % 4 == 0 && !options.contains("first-row") {
        true => format!("DELETE FROM t WHERE k % 13 = 0 OR k % 17 = {}", run / 4),
        false => insert(run),
    };
    prepared(&format!(
        "CREATE TABLE t (k INT PRIMARY KEY, v INT, s INT)
        WITH ('bucket' = '1', 'write-only' = 'true', {options});
        {}; {COMPACT}; {}",
        insert(19),
        (1..=20).map(write).join("; ")
    ))
}

fn writes_data(call: &Call) -> bool {
    is_put_of(call, "/data-")
}

fn data_files(files: &InMemory) -> Vec<String> {
    contents(files).into_keys().filter(|path| path.contains("/data-")).collect()
}

#[test]
fn it_changes_no_row_and_leaves_no_file() {
    for (options, merges_ahead) in [
        (SMALL_BUFFER.to_owned(), true),
        (format!("{SMALL_BUFFER}, 'sequence.field' = 's'"), true),
        (format!("{SMALL_BUFFER}, 'merge-engine' = 'first-row'"), true),
        (format!("{SMALL_BUFFER}, 'column-family.cols.f' = 'v'"), true),
        (format!("{SMALL_BUFFER}, 'changelog-producer' = 'lookup'"), true),
        (format!("{SMALL_BUFFER}, 'deletion-vectors.enabled' = 'true'"), true),
        ("'write-buffer-size' = '256 mb'".to_owned(), false),
    ] {
        let store = FaultyStore::over(&many_runs(&options));
        let lake = store.victim();
        let before = lake.rows(ROWS);
        assert!(before.len() > 20, "{options}");
        lake.run(&format!("{COMPACT}; {EXPIRE}"));
        assert_eq!(lake.rows(ROWS), before, "{options}");
        let live = lake.rows("SELECT level FROM t$files").len();
        assert_eq!(data_files(store.files()).len(), live, "{options}");
        let written = store.calls().into_iter().filter(writes_data).count();
        assert_eq!(written > live, merges_ahead, "{options}");
    }
}

#[test]
fn nor_does_it_if_any_of_its_writes_fails() {
    let files = many_runs(SMALL_BUFFER);
    for failing in 0..3 {
        let (store, seen) = (FaultyStore::over(&files), std::sync::atomic::AtomicUsize::new(0));
        store.arm(Fault::LoseReply, move |_, call| {
            writes_data(call) && seen.fetch_add(1, std::sync::atomic::Ordering::Relaxed) == failing
        });
        let before = store.witness().rows(ROWS);
        assert!(store.victim().error(COMPACT).contains("injected"));
        assert_eq!(store.witness().rows(ROWS), before);
        assert_eq!(data_files(store.files()), data_files(&files), "write {failing}");
    }
}

#[test]
fn nor_if_it_is_cancelled_while_it_deletes_its_temporary_files() {
    let files = many_runs(SMALL_BUFFER);
    let store = FaultyStore::over(&files);
    store.arm(Fault::Hold, |_, call| call.verb == "delete");
    let lake = store.victim();
    let session = lake.session().clone();
    let compaction = RUNTIME.spawn(async move { session.sql(COMPACT).await });
    assert!(eventually(|| store.fired().is_some()));
    compaction.abort();
    assert!(eventually(|| data_files(store.files()) == data_files(&files)));
}

#[test]
fn runs_that_overlap_no_others_are_not_merged_ahead() {
    let apart = (1..=12).rev().map(|run| format!("INSERT INTO t VALUES ({run}00), ({run}01)"));
    let store = FaultyStore::over(&prepared(&format!(
        "CREATE TABLE t (k INT PRIMARY KEY) WITH ('bucket' = '1', 'write-only' = 'true', {SMALL_BUFFER});
        {}; {}",
        { apart }.join("; "),
        "INSERT INTO t SELECT value FROM range(99);".repeat(5)
    )));
    store.victim().run(COMPACT);
    assert_eq!(store.calls().into_iter().filter(writes_data).count(), 2);
    assert_eq!(store.witness().rows("SELECT count(*) FROM t"), ["123"]);
}
