//! What SQL files cannot show of UPDATE, DELETE and MERGE: memory limits, plans and the example.

use crate::support::Lake;

#[test]
fn an_update_larger_than_the_memory_limit_finishes() {
    let key = ", PRIMARY KEY (k)) WITH ('bucket' = '1'";
    for definition in [
        format!("{key}, 'update.mode' = 'upsert')"),
        format!("{key}, 'update.mode' = 'rewrite')"),
        format!("{key}, 'column-family.cols.f' = 's')"),
        ")".to_owned(),
    ] {
        let lake = Lake::new();
        lake.run(&format!("CREATE TABLE t (k BIGINT, s STRING{definition}"));
        lake.run("INSERT INTO t SELECT value, lpad(CAST(value AS STRING), 500, 'x') FROM generate_series(1, 80000)");
        let update = "UPDATE t SET s = s || '!' WHERE k > 1";
        let done = lake.cli().args(["--memory-limit", "24m", "-c", update]).output().unwrap();
        assert!(done.status.success(), "{definition}: {}", String::from_utf8_lossy(&done.stderr));
        assert_eq!(
            lake.rows("SELECT count(*) FROM t WHERE ends_with(s, 'x' || k || '!')"),
            ["79999"],
            "{definition}"
        );
    }
}

#[test]
fn explain_names_the_way_and_the_columns_and_changes_nothing() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE t (k INT, a INT, b INT, c INT, PRIMARY KEY (k)) WITH ('column-family.cols.f' = 'a,b');
         INSERT INTO t VALUES (1, 1, 1, 1)",
    );
    for (statement, expected) in [
        ("UPDATE t SET a = 2", "strategy=patch, columns=[a, b], merge=skipped"),
        ("UPDATE t SET c = 2 WHERE a = 1", "strategy=patch, columns=[c]\n"),
        (
            "UPDATE t /*+ OPTIONS('update.mode' = 'rewrite') */ SET a = 2",
            "strategy=rewrite, columns=[k, a, b, c]",
        ),
        ("DELETE FROM t", "strategy=upsert"),
    ] {
        let plan = lake.rows(&format!("EXPLAIN FORMAT indent {statement}")).join("\n");
        assert!(plan.contains(expected), "{plan}");
    }
    assert_eq!(lake.rows("SELECT count(*) FROM t$snapshots"), ["1"]);
}

#[test]
fn the_masking_example_leaves_no_old_snapshot_and_can_be_run_twice() {
    let lake = Lake::new();
    for _ in 0..2 {
        lake.run(include_str!("../../../examples/mask_and_scrub.sql"));
        assert_eq!(lake.rows("SELECT count(*), count(email) FROM masking.customers"), ["1000 500"]);
        assert_eq!(lake.rows("SELECT count(*) FROM masking.customers$snapshots"), ["1"]);
        let stored = std::fs::read_dir(lake.path().join("masking.db/customers/bucket-0")).unwrap();
        assert_eq!(stored.count(), 2);
    }
}
