//! One statement has one budget, in whichever loop it tries again.

use super::store::{Fault, FaultyStore};
use super::{is_put_of, prepared};

#[test]
fn a_lost_snapshot_id_and_the_conflict_behind_it_are_two_retries() {
    for statement in [
        "INSERT INTO t VALUES (1, 5)",
        "INSERT INTO t SELECT k, 5 FROM t",
        "UPDATE t SET v = 5",
        "EXPLAIN ANALYZE UPDATE t SET v = 5",
    ] {
        for (retries, value) in [(1, "2"), (2, "5")] {
            let store = FaultyStore::over(&prepared(&format!(
                "CREATE TABLE t (k INT PRIMARY KEY, v INT)
                 WITH ('bucket' = '1', 'commit.max-retries' = '{retries}'); INSERT INTO t VALUES (1, 1)"
            )));
            let rival = Fault::Stall("INSERT INTO t VALUES (1, 2)");
            store.arm(rival, |_, call| is_put_of(call, "snapshot-2"));
            let outcome = store.victim().try_run(statement);
            assert_eq!(outcome.is_ok(), retries == 2, "{statement}: {outcome:?}");
            assert_eq!(store.witness().rows("SELECT v FROM t"), [value]);
        }
    }
}
