//! Racing writers of a table whose primary key lacks its partition column.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int32Array, RecordBatch};
use datafusion_paimon::Rows;

use super::prepared;
use super::store::{Fault, FaultyStore};
use crate::support::Lake;

const ROWS: &str = "SELECT * FROM t ORDER BY k";

fn table(options: &str) -> String {
    format!(
        "CREATE TABLE t (k INT PRIMARY KEY, p INT NOT NULL, v INT) PARTITIONED BY (p) WITH ({options});
         INSERT INTO t VALUES (1, 1, 1), (2, 1, 2)"
    )
}

/// A store on which `rival` commits while the victim writes its first file.
fn overtaken(options: &str, rival: &'static str) -> FaultyStore {
    let store = FaultyStore::over(&prepared(&table(options)));
    store.arm(Fault::Stall(rival), |_, call| call.verb == "put");
    store
}

#[test]
fn racing_statements_leave_a_key_in_one_partition() {
    let engines = ["'merge-engine' = 'deduplicate'", "'merge-engine' = 'partial-update'"];
    let insert = "INSERT INTO t VALUES (1, 3, 30), (5, 3, 30)";
    let races = [
        (insert, "INSERT INTO t VALUES (1, 2, 20), (5, 2, 20)"),
        (insert, "UPDATE t SET p = 2"),
        (insert, "ALTER TABLE t DROP PARTITION (p = 1)"),
        ("INSERT OVERWRITE t VALUES (5, 3, 30)", "INSERT INTO t VALUES (5, 2, 20)"),
        ("UPDATE t SET p = 3 WHERE k = 1", "INSERT INTO t VALUES (1, 2, 20)"),
    ];
    for (engine, (statement, rival)) in itertools::iproduct!(engines, races) {
        let store = overtaken(engine, rival);
        let in_turn = Lake::over(Arc::new(store.files().fork()));
        store.victim().run(statement);
        let expected = in_turn.rows(&format!("{rival}; {statement}; {ROWS}"));
        assert_eq!(store.witness().rows(ROWS), expected, "{engine}: {statement} after {rival}");
    }
}

#[test]
fn writers_of_other_keys_and_compactions_do_not_make_an_insert_run_again() {
    let rival = "INSERT INTO t VALUES (100, 1, 0); CALL sys.compact('t')";
    let store = overtaken("'write-only' = 'true'", rival);
    store.victim().run("INSERT INTO t VALUES (5, 3, 30)");
    let is_data = |path: &str| path.contains("/bucket-");
    let calls = store.calls().into_iter();
    assert_eq!(calls.filter(|call| call.writes() && is_data(call.path.as_ref())).count(), 1);
}

#[test]
fn the_api_deletes_by_key_alone_wherever_a_rival_has_moved_the_row() {
    let store = overtaken("'write-only' = 'true'", "INSERT INTO t VALUES (1, 2, 20)");
    let lake = store.victim();
    let table = lake.block_on(lake.session().table("t")).unwrap();
    let cell = |value| Arc::new(Int32Array::from(vec![value])) as ArrayRef;
    let rows = [
        Rows::Delete(RecordBatch::try_from_iter([("k", cell(1))]).unwrap()),
        Rows::Upsert(RecordBatch::try_from_iter([("k", cell(2)), ("p", cell(3))]).unwrap()),
    ];
    lake.block_on(table.write(rows)).unwrap();
    assert_eq!(store.witness().rows(ROWS), ["2 3 NULL"]);
}

#[test]
fn a_small_write_reads_only_the_files_that_may_hold_its_keys() {
    let more = "INSERT INTO t VALUES (10, 2, 0), (11, 2, 0); INSERT INTO t VALUES (20, 3, 0)";
    let store =
        FaultyStore::over(&prepared(&format!("{}; {more}", table("'write-only' = 'true'"))));
    store.victim().run("INSERT INTO t VALUES (11, 4, 0), (30, 4, 0)");
    let calls = store.calls();
    let read = calls.iter().filter(|call| call.verb == "get").map(|call| call.path.as_ref());
    let read: Vec<_> = read.filter(|path| path.contains("/bucket-")).collect();
    assert!(!read.is_empty() && read.iter().all(|path| path.contains("/p=2/")), "{read:?}");
}
