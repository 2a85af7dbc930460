//! Compaction and expiry while a stream goes on.

use object_store::ObjectStore;
use object_store::memory::InMemory;

use super::*;
use crate::faults::store::{Fault, FaultyStore};

/// Any second file sets off a compaction, and every snapshot but the latest may expire.
const EAGER: &str = "'num-sorted-run.compaction-trigger' = '2', 'num-levels' = '6', \
    'compaction.max-size-amplification-percent' = '1', \
    'snapshot.num-retained.min' = '1', 'snapshot.num-retained.max' = '1', \
    'snapshot.expire.limit' = '2'";

/// A stream into a table that sums, in a store that the test controls.
struct Rig {
    store: FaultyStore,
    feed: Feed,
    stream: Stream,
}

impl Rig {
    fn start(options: &str) -> Self {
        let store = FaultyStore::over(&InMemory::new());
        let feed = Feed::with_lake(store.victim(), "canal-json");
        let statement = sync_with(&format!("{SUMS}, {options}"));
        let stream = Stream::start(feed.another_session(), "20ms", statement);
        Self { store, feed, stream }
    }

    /// Has the sum 11, in two files whose compaction has begun and cannot read them.
    fn with_a_held_compaction() -> Self {
        let rig = Self::start(EAGER);
        rig.commit(add(1));
        rig.store.arm(Fault::Hold, |_, call| {
            call.verb == "get" && call.path.extension() == Some("parquet")
        });
        rig.commit(add(10));
        rig.stream.wait_until(|_| rig.store.fired().is_some());
        rig
    }

    #[track_caller]
    fn commit(&self, message: Value) {
        let before = self.stream.handle.progress().map_or(0, |progress| progress.committed);
        self.feed.send([message]);
        self.stream.wait_until(|progress| progress.committed > before);
    }

    /// How many data files and snapshots the store holds.
    fn stored(&self) -> [usize; 2] {
        let listing = self.store.files().list(None).try_collect::<Vec<_>>();
        let files = self.feed.block_on(listing).unwrap();
        ["data-", "snapshot-"].map(|prefix| {
            files
                .iter()
                .filter(|file| file.location.filename().unwrap().starts_with(prefix))
                .count()
        })
    }
}

#[test]
fn changes_do_not_wait_for_a_compaction_and_upkeep_catches_up_while_the_source_is_idle() {
    let rig = Rig::with_a_held_compaction();
    rig.commit(add(1000));
    (0..10).for_each(|_| rig.commit(add(10)));
    assert_eq!(rig.feed.table("t"), ["1 1111"]);
    assert_eq!(rig.stored()[0], 13);

    rig.store.release();
    rig.stream.wait_until(|_| rig.stored() == [1, 1]);
    assert_eq!(rig.feed.table("t"), ["1 1111"]);
    rig.commit(add(10000));
    assert_eq!(rig.stream.stop().unwrap(), ["default.t 14 0 0 current NULL"]);
    assert_eq!(rig.feed.synced(SYNC), ["1 11111"]);
}

#[test]
fn a_compaction_that_is_overtaken_changes_no_row_and_leaves_no_file() {
    let truncate = json!({
        "database": "shop", "table": "t", "type": "TRUNCATE", "isDdl": true, "sql": "TRUNCATE t"
    });
    for (messages, rows) in [
        (vec![truncate, add(100)], "1 100"),
        (vec![insert(1, &[("n", "bigint", "5000000000")])], "1 5000000011"),
        (vec![insert(1, &[("n", "int", "100"), ("note", "text", "hi")])], "1 111 hi"),
    ] {
        let rig = Rig::with_a_held_compaction();
        rig.feed.send(messages);
        rig.stream.wait_until(|progress| progress.committed == 3);
        rig.store.release();
        rig.stream.wait_until(|_| rig.stored() == [1, 1]);
        rig.stream.stop().unwrap();
        assert_eq!(rig.feed.synced(SYNC), [rows]);
    }
}

#[test]
fn a_compaction_that_is_overtaken_is_run_again() {
    let rig = Rig::with_a_held_compaction();
    rig.feed.run("ALTER TABLE t MODIFY n BIGINT");
    rig.store.release();
    rig.stream.wait_until(|_| rig.stored() == [1, 1]);
    rig.stream.stop().unwrap();
    assert_eq!(rig.feed.table("t"), ["1 11"]);
}

#[test]
fn a_stream_whose_commits_may_not_retry_has_no_compaction_to_race() {
    let rig = Rig::start(&format!("{EAGER}, 'commit.max-retries' = '0'"));
    for n in [1, 10, 100] {
        rig.commit(add(n));
        assert_eq!(rig.stored(), [1, 1]);
    }
    rig.stream.stop().unwrap();
}

#[test]
fn a_stream_that_is_stopped_ends_its_upkeep() {
    let rig = Rig::with_a_held_compaction();
    (0..10).for_each(|_| rig.commit(add(10)));
    rig.stream.handle.stop();
    rig.store.release();
    while !rig.stream.thread.is_finished() {
        std::thread::sleep(Duration::from_millis(10));
    }
    assert_eq!(rig.stored(), [1, 1]);
    assert_eq!(rig.feed.table("t"), ["1 111"]);
    rig.stream.stop().unwrap();
}

#[test]
fn a_table_whose_readers_need_a_compaction_gets_it_with_each_commit() {
    for option in [
        "'deletion-vectors.enabled' = 'true'",
        "'changelog-producer' = 'lookup'",
        "'changelog-producer' = 'full-compaction'",
        "'full-compaction.delta-commits' = '1'",
    ] {
        let rig = Rig::start(option);
        for n in [1, 10, 100] {
            rig.commit(add(n));
            let at_level_zero = rig.feed.rows("SELECT count(*) FROM t$files WHERE level = 0");
            assert_eq!(at_level_zero, ["0"], "{option}");
        }
        rig.stream.stop().unwrap();
        assert_eq!(rig.feed.table("t"), ["1 111"], "{option}");
    }
}

#[test]
fn a_write_only_stream_neither_compacts_nor_expires() {
    let rig = Rig::start(&format!("{EAGER}, 'write-only' = 'true'"));
    [1, 10, 100].into_iter().for_each(|n| rig.commit(add(n)));
    rig.stream.stop().unwrap();
    assert_eq!(rig.feed.rows("SELECT commit_kind FROM t$snapshots"), ["APPEND"; 3]);
}

#[test]
fn a_target_grows_while_a_stream_goes_on_and_a_rerun_resumes() {
    let feed = Feed::new("canal-json");
    let statement = sync_with(&format!("{SUMS}, 'bucket' = '1', 'bucket.growth-size' = '2 kb'"));
    let add_to_all = || feed.send((0..300).map(|id| insert(id, &[("n", "int", "1")])));
    let stream = Stream::start(feed.another_session(), "20ms", statement.clone());
    for round in 1..=3 {
        add_to_all();
        stream.wait_until(|progress| progress.committed >= 300 * round);
    }
    stream.stop().unwrap();
    assert!(crate::growth::buckets(&feed) > 1);
    add_to_all();
    feed.synced(&statement);
    assert_eq!(feed.rows("SELECT count(*), min(n), max(n) FROM t"), ["300 4 4"]);
}
