//! What metadata costs as a table grows, counted in calls and bytes rather than time.

use super::store::FaultyStore;
use super::{contents, prepared};

#[test]
fn commits_do_not_get_dearer() {
    let store = FaultyStore::over(&prepared("CREATE TABLE t (k INT) WITH ('write-only' = 'true')"));
    let lake = store.victim();
    let mut totals = vec![(0, 0)];
    for _ in 0..4 {
        (0..60).for_each(|_| drop(lake.run("INSERT INTO t VALUES (1)")));
        let bytes: usize = contents(store.files()).values().map(|bytes| bytes.len()).sum();
        totals.push((store.calls().len(), bytes));
    }
    let round = |n: usize| (totals[n].0 - totals[n - 1].0, totals[n].1 - totals[n - 1].1);
    assert!(round(4).0 * 10 <= round(1).0 * 11 && round(4).1 * 10 <= round(1).1 * 11, "{totals:?}");
    assert_eq!(store.witness().rows("SELECT sum(k) FROM t"), ["240"]);
}

#[test]
fn a_lookup_reads_only_the_manifest_of_its_partition_and_only_once() {
    let store = FaultyStore::over(&prepared(
        "CREATE TABLE t (p BIGINT, v INT) PARTITIONED BY (p) WITH ('manifest.target-file-size' = '4 kb');
         INSERT INTO t SELECT value, 1 FROM generate_series(1, 200)",
    ));
    let is_manifest = |path: &str| path.contains("/manifest-") && !path.contains("/manifest-list-");
    assert!(contents(store.files()).keys().filter(|path| is_manifest(path)).count() > 1);
    let lake = store.victim();
    for _ in 0..2 {
        assert_eq!(lake.rows("SELECT v FROM t WHERE p = 150"), ["1"]);
    }
    assert_eq!(store.calls().iter().filter(|call| is_manifest(call.path.as_ref())).count(), 1);
}
