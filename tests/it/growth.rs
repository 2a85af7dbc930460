//! A keyed table starts with one bucket, and gets more as it grows.

use crate::support::Lake;

pub const SMALL_BUCKETS: &str = "'bucket.growth-size' = '16 kb'";

/// Inserts rows of about 20 bytes each, with the keys from `from`.
pub fn fill(from: usize, rows: usize) -> String {
    let to = from + rows;
    format!("INSERT INTO t SELECT value, md5(CAST(value AS STRING)) FROM range({from}, {to})")
}

pub fn buckets(lake: &Lake) -> usize {
    lake.rows("SELECT value FROM t$options WHERE key = 'bucket'")[0].parse().unwrap()
}

#[test]
fn only_a_keyed_table_that_names_no_buckets_gets_the_default() {
    let grows = ["bucket 1", "bucket.growth-size 8 gb"];
    for (definition, expected) in [
        ("(k INT PRIMARY KEY, p INT)", &grows[..]),
        ("(PRIMARY KEY (k)) AS SELECT 1 AS k", &grows),
        ("(k INT, p INT, PRIMARY KEY (k, p)) PARTITIONED BY (p)", &grows),
        ("(k INT PRIMARY KEY, p INT) PARTITIONED BY (p)", &[]),
        ("(k INT, p INT)", &[]),
        ("LIKE model", &grows),
        ("PARTITIONED BY (p) LIKE model", &[]),
        ("(k INT PRIMARY KEY) WITH ('bucket' = '1')", &["bucket 1"]),
        ("(k INT PRIMARY KEY) WITH ('bucket' = '-1')", &["bucket -1"]),
        ("(k INT PRIMARY KEY) WITH ('dynamic-bucket.target-row-num' = '9')", &[]),
    ] {
        let lake = Lake::new();
        lake.run(&format!(
            "CREATE TABLE model (k INT PRIMARY KEY, p INT); CREATE TABLE t {definition}"
        ));
        let options = lake.rows("SELECT * FROM t$options WHERE key LIKE 'bucket%' ORDER BY key");
        assert_eq!(options, expected, "{definition}");
    }
}

#[test]
fn a_table_grows_again_and_again_and_keeps_one_row_for_each_key() {
    for options in ["", ", 'deletion-vectors.enabled' = 'true'", ", 'column-family.cols.f' = 'v'"] {
        let (lake, mut counts) = (Lake::new(), Vec::new());
        lake.run(&format!(
            "CREATE TABLE t (k INT PRIMARY KEY, v STRING) WITH ({SMALL_BUCKETS}{options})"
        ));
        for rows in [100, 1500, 9000] {
            lake.run(&fill(0, rows));
            lake.run("DELETE FROM t WHERE k = 50; INSERT INTO t VALUES (60, 'new')");
            counts.push(buckets(&lake));
            let totals =
                "SELECT count(*), count(DISTINCT k), count(*) FILTER (WHERE v = 'new') FROM t";
            assert_eq!(lake.rows(totals), [format!("{0} {0} 1", rows - 1)]);
            assert_eq!(lake.rows("SELECT v FROM t WHERE k IN (50, 60)"), ["new"]);
        }
        assert!(counts[0] == 1 && counts[1] > 1 && counts[2] > counts[1], "{counts:?}");
        assert_eq!(
            lake.rows("SELECT count(DISTINCT bucket) FROM t$files"),
            [counts[2].to_string()]
        );
        assert_eq!(lake.rows("SELECT count(*) FROM t VERSION AS OF 1"), ["100"]);
    }
}

#[test]
fn sums_are_not_doubled_and_growth_is_no_change() {
    let lake = Lake::new();
    let add = "INSERT INTO t SELECT value, md5(CAST(value AS STRING)), 1 FROM range(2000)";
    lake.run(&format!(
        "CREATE TABLE t (k INT PRIMARY KEY, v STRING, n INT) WITH ({SMALL_BUCKETS},
         'merge-engine' = 'aggregation', 'fields.n.aggregate-function' = 'sum'); {add}; {add}"
    ));
    assert!(buckets(&lake) > 1);
    assert_eq!(lake.rows("SELECT count(*), min(n), max(n) FROM t"), ["2000 2 2"]);
    let changes = "SELECT count(*) FROM t$audit_log /*+ OPTIONS('incremental-between' = '1,2') */";
    assert_eq!(lake.rows(changes), ["0"]);
}

/// That is how a table is left if its growth is interrupted.
#[test]
fn a_write_finishes_the_move_to_another_count() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE t (k INT, p INT, v INT, PRIMARY KEY (k, p)) PARTITIONED BY (p);
         INSERT INTO t SELECT value, value % 2, 0 FROM range(100);
         ALTER TABLE t SET ('bucket' = '4')",
    );
    assert_eq!(lake.rows("SELECT count(*) FROM t WHERE k = 7 AND p = 1"), ["1"]);
    lake.run("INSERT INTO t SELECT value, value % 2, 1 FROM range(1, 100, 2)");
    assert_eq!(lake.rows("SELECT count(*) FROM t$buckets"), ["8"]);
    assert_eq!(lake.rows("SELECT count(*), sum(v) FROM t"), ["100 50"]);
}

#[test]
fn the_write_that_makes_a_table_grow_is_in_its_changelog() {
    for producer in ["input", "lookup", "full-compaction"] {
        let lake = Lake::new();
        lake.run(&format!(
            "CREATE TABLE t (k INT PRIMARY KEY, v STRING)
             WITH ({SMALL_BUCKETS}, 'changelog-producer' = '{producer}');
             {}; INSERT INTO t VALUES (-1, 'later')",
            fill(0, 2000)
        ));
        assert!(buckets(&lake) > 1);
        let logged = lake.rows("SELECT sum(changelog_record_count) FROM t$snapshots");
        assert_eq!(logged, ["2001"], "{producer}");
    }
}

#[test]
fn a_rollback_takes_the_count_back() {
    let lake = Lake::new();
    lake.run(&format!("CREATE TABLE t (k INT PRIMARY KEY, v STRING) WITH ({SMALL_BUCKETS})"));
    lake.run(&format!("{}; {}", fill(0, 10), fill(0, 2000)));
    assert!(buckets(&lake) > 1);
    lake.run("CALL sys.rollback_to(`table` => 't', snapshot_id => 1)");
    assert_eq!(buckets(&lake), 1);
    assert_eq!(lake.rows("SELECT count(*) FROM t"), ["10"]);
}
