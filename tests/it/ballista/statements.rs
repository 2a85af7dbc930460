//! Statements that are large enough for several tasks, and those that stay in the session.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{Volatility, create_udf};
use itertools::Itertools;
use object_store::memory::InMemory;

use super::{Cluster, connected, plan};
use crate::support::Lake;

const TABLES: &str = "
    CREATE TABLE facts (k INT, day INT, kind INT, v BIGINT, s STRING, PRIMARY KEY (day, k))
    PARTITIONED BY (day) WITH ('bucket' = '2', 'write-only' = 'true', 'column-family.cols.notes' = 's');
    INSERT INTO facts SELECT value, value % 2, value % 7, value, 'a long enough text ' || (value % 100)
    FROM generate_series(1, 60000);
    INSERT INTO facts SELECT value, value % 2, 3, -value, NULL FROM generate_series(1, 60000, 5);
    CREATE TABLE kinds (kind INT, name STRING);
    INSERT INTO kinds VALUES (1, 'one'), (3, 'three'), (9, 'nine'), (NULL, 'none')";

const QUERIES: [&str; 13] = [
    "SELECT count(*), sum(v), count(s), max(s) FROM facts",
    "SELECT kind, count(DISTINCT s), avg(v) FROM facts GROUP BY kind",
    "SELECT k, v FROM facts WHERE k = 31 OR k = 32",
    "SELECT k, v FROM facts ORDER BY k DESC LIMIT 3",
    "SELECT count(*) FROM (SELECT * FROM facts LIMIT 1234)",
    "SELECT name, sum(v) FROM facts JOIN kinds USING (kind) GROUP BY name",
    "SELECT name, count(k) FROM kinds LEFT JOIN facts ON facts.kind = kinds.kind GROUP BY name",
    "SELECT count(*), count(a.k), count(b.k) FROM facts a FULL JOIN facts b ON a.k + 1 = b.v",
    "SELECT name, count(*) FROM kinds, facts WHERE k < kinds.kind GROUP BY name",
    "SELECT kind, count(*) FROM facts GROUP BY kind UNION ALL SELECT kind, 0 FROM kinds UNION ALL SELECT 8, 8",
    "SELECT sum(n * k) FROM (SELECT k, row_number() OVER (PARTITION BY kind ORDER BY k) n FROM facts WHERE k < 999)",
    "SELECT kind, sum(v) FROM facts WHERE k < 99 GROUP BY ROLLUP (kind)",
    "SELECT k, kind FROM facts WHERE k < 20 AND kind IN (SELECT kind FROM kinds)",
];

const CHANGES: [&str; 6] = [
    "UPDATE facts SET v = v + 1",
    "UPDATE facts SET s = 'new' WHERE k % 3 = 0",
    "DELETE FROM facts WHERE k % 11 = 0",
    "MERGE INTO facts t USING (SELECT value AS k FROM generate_series(59900, 60100)) u ON t.k = u.k
     WHEN MATCHED AND t.kind = 1 THEN DELETE WHEN MATCHED THEN UPDATE SET v = 0
     WHEN NOT MATCHED THEN INSERT VALUES (u.k, u.k % 2, 5, 5, 'merged')",
    "INSERT OVERWRITE facts SELECT k, day, kind, v * 2, s FROM facts WHERE day = 1 AND k < 5000",
    "CALL sys.compact('default.facts')",
];

fn sorted(lake: &Lake, query: &str) -> Vec<String> {
    lake.rows(query).into_iter().sorted().collect()
}

#[test]
fn queries_and_changes_give_what_one_machine_gives() {
    let cluster = Cluster::start();
    let (there, here) = (cluster.lake(), Lake::new());
    assert_eq!(there.rows(TABLES), here.rows(TABLES));
    for query in QUERIES {
        let plan = plan(&there, query);
        assert!(plan.contains("ClusterExec") && !plan.contains("LocalExec"), "{plan}");
        assert_eq!(sorted(&there, query), sorted(&here, query), "{query}");
    }
    let parquet = there.path().join("some.parquet").display().to_string();
    here.run(&format!("COPY (SELECT kind, s FROM facts WHERE k < 500) TO '{parquet}'"));
    let load = format!("INSERT INTO kinds SELECT * FROM '{parquet}'");
    let contents = "SELECT day, count(*), sum(k * v), count(s), max(s) FROM facts GROUP BY day";
    for change in CHANGES.into_iter().chain([load.as_str(), "DELETE FROM kinds WHERE kind = 3"]) {
        let (tasks, counts) = (cluster.tasks_with("Exec"), (there.rows(change), here.rows(change)));
        assert!(cluster.tasks_with("Exec") > tasks, "{change}");
        assert!(change.starts_with("CALL") || counts.0 == counts.1, "{change}: {counts:?}");
        assert_eq!(sorted(&there.reopen(), contents), sorted(&here, contents), "{change}");
    }
    assert_eq!(sorted(&there, "SELECT * FROM kinds"), sorted(&here, "SELECT * FROM kinds"));
    for node in ["MergeOnReadExec", "WriteExec", "ChangeExec", "PatchExec", "CompactExec"] {
        assert!(cluster.executors.iter().all(|executor| executor.tasks_with(node) > 0), "{node}");
    }
}

#[test]
fn a_window_that_would_not_travel_whole_runs_here() {
    let cluster = Cluster::start();
    let lake = cluster.lake();
    lake.run("CREATE TABLE t (k INT, v INT); INSERT INTO t VALUES (1, 10), (2, NULL), (3, 30)");
    for (windows, rows) in [
        ("sum(v) FILTER (WHERE k > 1) OVER (ORDER BY k)", ["1 NULL", "2 NULL", "3 30"]),
        ("sum(v) FILTER (WHERE k > 1) OVER ()", ["1 30", "2 30", "3 30"]),
        ("lag(v) IGNORE NULLS OVER (ORDER BY k)", ["1 NULL", "2 10", "3 10"]),
        (
            "lag(k) OVER (ORDER BY k DESC), lag(k) OVER (ORDER BY k)",
            ["1 2 NULL", "2 3 1", "3 NULL 2"],
        ),
    ] {
        let query = format!("SELECT k, {windows} FROM t");
        assert_eq!(sorted(&lake, &query), rows, "{query}");
        assert!(plan(&lake, &query).contains("does not travel"), "{query}");
    }
}

#[test]
fn the_later_row_of_a_key_wins_after_a_shuffle() {
    let cluster = Cluster::start();
    let lake = cluster.lake();
    lake.run("SET datafusion.execution.batch_size = 500");
    for (table, layout) in [("fixed", "WITH ('bucket' = '5')"), ("dynamic", "PARTITIONED BY (p)")] {
        lake.run(&format!(
            "CREATE TABLE {table} (p INT, k INT, v INT, PRIMARY KEY (p, k)) {layout}"
        ));
        let rows = "SELECT value % 4, value % 100, value FROM generate_series(1, 20000)";
        for (order, kept) in [("", "100 19901 20000"), ("ORDER BY value DESC", "100 1 100")] {
            let insert = format!("INSERT INTO {table} {rows} {order}");
            assert!(plan(&lake, &insert).contains("RouteExec"));
            assert_eq!(lake.rows(&insert), ["20000"]);
            assert_eq!(lake.rows(&format!("SELECT count(*), min(v), max(v) FROM {table}")), [kept]);
        }
        assert_eq!(lake.rows(&format!("SELECT count(*) FROM \"{table}$snapshots\"")), ["2"]);
    }
}

#[test]
fn what_executors_cannot_run_stays_here_and_explain_says_why() {
    let cluster = Cluster::start();
    let lake = cluster.lake();
    let same = Arc::new(|values: &[_]| Ok(Clone::clone(&values[0])));
    let mine =
        create_udf("mine", vec![DataType::Int32], DataType::Int32, Volatility::Volatile, same);
    lake.session().context().register_udf(mine);
    let csv = lake.path().join("more.csv");
    std::fs::write(&csv, "k\n3\n").unwrap();
    lake.run("CREATE TABLE t (k INT); INSERT INTO t VALUES (1), (2)");
    lake.run("CREATE TABLE moving (k INT PRIMARY KEY, p INT) PARTITIONED BY (p)");
    let private = connected(Lake::over(Arc::new(InMemory::new())), &cluster.address());
    private.run("CREATE TABLE t (k INT)");
    let load = format!("INSERT INTO t SELECT * FROM '{}'", csv.display());
    for (lake, statement, result, reason) in [
        (&lake, "SELECT 1", "1", "it reads no data file"),
        (&lake, "SELECT sum(mine(k)) FROM t", "3", "do not have the function mine"),
        (&lake, load.as_str(), "1", "executors read only Parquet"),
        (&lake, "INSERT INTO moving VALUES (1, 1)", "1", "can move between partitions"),
        (&private, "INSERT INTO t VALUES (1)", "1", "a store that only this program has"),
    ] {
        let plan = plan(lake, statement);
        assert!(plan.contains("LocalExec") && plan.contains(reason), "{plan}");
        assert_eq!(lake.rows(statement), [result]);
    }
    lake.run("SET datafusion.optimizer.enable_join_dynamic_filter_pushdown = true");
    assert!(plan(&lake, "SELECT * FROM t").contains("filter_pushdown is not false"));
}

#[test]
fn a_tasks_error_reads_as_on_one_machine_and_commits_nothing() {
    let cluster = Cluster::start();
    let lake = cluster.lake();
    lake.run("CREATE TABLE t (k INT PRIMARY KEY, v TINYINT NOT NULL) WITH ('bucket' = '2')");
    lake.run("INSERT INTO t VALUES (1, 1), (2, 2)");
    for statement in [
        "INSERT INTO t VALUES (3, 3), (4, NULL)",
        "INSERT INTO t VALUES (NULL, 3)",
        "UPDATE t SET v = v * 100 WHERE k > 0",
    ] {
        assert_eq!(lake.error(statement), lake.reopen().error(statement));
    }
    let output = lake
        .cli()
        .args(["--scheduler", &cluster.address(), "-c", "SELECT sum(v) AS v FROM t"])
        .output();
    assert_eq!(String::from_utf8(output.unwrap().stdout).unwrap(), "v\n3\n");
}

#[test]
fn a_load_into_few_buckets_needs_no_shuffle_and_keeps_each_key_once() {
    let cluster = Cluster::start();
    let lake = cluster.lake();
    lake.run(TABLES);
    lake.run(
        "CREATE TABLE t (k INT PRIMARY KEY, n BIGINT)
         WITH ('merge-engine' = 'aggregation', 'fields.n.aggregate-function' = 'sum');
         CREATE TABLE u (k INT PRIMARY KEY, n BIGINT)",
    );
    let load = |table| format!("INSERT INTO {table} SELECT k % 999, 1 FROM facts");
    let plan = plan(&lake, &load("t"));
    assert!(plan.contains("ClusterExec") && !plan.contains("RouteExec"), "{plan}");
    for table in ["t", "t", "u"] {
        lake.run(&load(table));
    }
    assert_eq!(lake.rows("SELECT count(*), sum(n) FROM t"), ["999 120000"]);
    lake.run("INSERT INTO u VALUES (5, 2)");
    assert_eq!(lake.rows("SELECT count(*), sum(n) FROM u"), ["999 1000"]);
}

#[test]
fn executors_read_mask_files() {
    let cluster = Cluster::start();
    let lake = cluster.lake();
    lake.run(
        "CREATE TABLE t (PRIMARY KEY (k)) AS SELECT value AS k, 1 AS v FROM range(70000);
         DELETE FROM t WHERE k % 10 = 0; INSERT INTO t VALUES (10, 5), (11, 5)",
    );
    let query = "SELECT count(*), sum(v) FROM t";
    let plan = plan(&lake, query);
    assert!(plan.contains("ClusterExec") && plan.contains("stored_masks="), "{plan}");
    assert_eq!(lake.rows(query), ["63001 63009"]);
}
