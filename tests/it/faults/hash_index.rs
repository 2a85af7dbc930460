//! The hash index of dynamic buckets: what a scrub leaves of it, and the memory that it takes.

use super::store::{Fault, FaultyStore};
use super::{contents, prepared};
use crate::support::Lake;

/// Bucket 0 has had the keys 1 and 2, bucket 1 the keys 3 and 4, and bucket 2 the key 5.
const ERASED: &str = "CREATE TABLE t (k INT PRIMARY KEY, v INT) WITH ('dynamic-bucket.target-row-num' = '2');
    INSERT INTO t VALUES (1, 0), (2, 0), (3, 0), (4, 0), (5, 0); DELETE FROM t WHERE k IN (1, 3, 5)";
/// Java's hash of the INT 1.
const HASH_OF_ONE: [u8; 4] = 1_465_514_398_i32.to_be_bytes();

fn hashes(store: &FaultyStore) -> Vec<Vec<u8>> {
    let files = contents(store.files()).into_iter().filter(|(name, _)| name.contains("/index/"));
    files.flat_map(|(_, bytes)| bytes.chunks(4).map(<[u8]>::to_vec).collect::<Vec<_>>()).collect()
}

#[test]
fn a_scrub_forgets_the_hashes_of_erased_keys() {
    let store = FaultyStore::over(&prepared(ERASED));
    assert!(hashes(&store).contains(&HASH_OF_ONE.to_vec()));
    let lake = store.witness();
    lake.run("CALL sys.scrub('t')");
    assert_eq!(hashes(&store).len(), 2);
    assert!(!hashes(&store).contains(&HASH_OF_ONE.to_vec()));
    lake.run("INSERT INTO t VALUES (4, 1), (2, 1), (1, 1)");
    assert_eq!(lake.rows("SELECT * FROM t ORDER BY k"), ["1 1", "2 1", "4 1"]);
}

#[test]
fn a_key_that_returns_during_a_scrub_keeps_its_bucket() {
    let store = FaultyStore::over(&prepared(ERASED));
    let rival = Fault::Stall("INSERT INTO t VALUES (3, 1)");
    store.arm(rival, |_, call| call.verb == "put" && call.path.as_ref().contains("/index/"));
    store.victim().run("CALL sys.scrub('t')");
    let rows = store.witness().rows("INSERT INTO t VALUES (3, 2); SELECT * FROM t ORDER BY k");
    assert!(store.fired().is_some());
    assert_eq!(rows, ["2 0", "3 2", "4 0"]);
}

#[test]
fn an_index_larger_than_the_memory_limit_is_refused_by_name() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (k BIGINT PRIMARY KEY) WITH ('bucket' = '-1'); INSERT INTO t SELECT * FROM range(300000)");
    let insert = ["--memory-limit", "1m", "-c", "INSERT INTO t VALUES (-1)"];
    let error = String::from_utf8(lake.cli().args(insert).output().unwrap().stderr).unwrap();
    assert!(error.contains("the hash index of a partition of default.t"), "{error}");
}
