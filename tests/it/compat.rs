//! One query for each file of `src/sql/compat`, which we answer rightly and stock DataFusion does not.
//!
//! When a newer DataFusion answers one, its test fails, and that repair can go. The `.slt` files
//! hold the other cases of each defect.

use std::collections::BTreeSet;
use std::time::Duration;

use datafusion::common::Result;
use datafusion::prelude::{SessionConfig, SessionContext, col, lit};
use datafusion_paimon::PaimonCatalog;
use futures::FutureExt;
use tokio::time::timeout;

use crate::support::{Lake, RUNTIME, lines};

/// Parquet files, since a memory table takes no filter from a join.
const TABLES: [(&str, &str); 6] = [
    ("t", "SELECT value AS id, nullif(1, 1) AS a, value AS b FROM range(1, 3)"),
    ("u", r#"SELECT * FROM (VALUES (1, 7), (9, 8)) AS u("ID", y)"#),
    ("vip", "SELECT 1 AS id"),
    ("customers", "SELECT * FROM (VALUES (1), (2)) AS c(id)"),
    ("orders", "SELECT * FROM (VALUES (101, 1), (102, 1), (103, 2)) AS o(id, customer)"),
    (
        "v",
        "SELECT CAST(1.25 AS DECIMAL(12, 2)) AS d, DATE '9999-12-31' AS far, DATE '2026-01-01' AS day,
                CAST('2026-01-01' AS TIMESTAMP(3)) AS ms, CAST(NULL AS STRING) AS s",
    ),
];

/// The file, its statements, and the right rows. No rows mean that it must be refused.
const CASES: &[(&str, &str, &[&str])] = &[
    ("aggregates_of_casts", "SELECT max(b) AS x, max(CAST(b AS DOUBLE)) AS y FROM t", &["2 2.0"]),
    (
        "aliases_in_order_by",
        "SELECT id, sum(b) AS b FROM t GROUP BY id ORDER BY sum(b) DESC",
        &["2 2", "1 1"],
    ),
    ("argument_errors", "SELECT substr(1, 1, 2)", &[]),
    ("bracketed_unions", "SELECT ((SELECT 1) UNION (SELECT 1))", &["1"]),
    ("count_distinct_rows", "SELECT count(DISTINCT id, b) FROM t", &["2"]),
    ("cut_average", "SELECT avg(CAST(sign(value) AS DECIMAL(3, 0))) FROM range(3)", &["0.6667"]),
    ("date_plus_hours", "SELECT day + INTERVAL '1' HOUR FROM v", &["2026-01-01T01:00:00"]),
    ("decimal_division", "SELECT 1 / (d * 200000) > 0 FROM v", &["true"]),
    (
        "decimal_identities",
        "SELECT CAST(value / 2.0 AS DECIMAL(5, 1)) % 1 FROM range(1, 2)",
        &["0.5"],
    ),
    (
        "distinct_beside_sum",
        "SELECT count(DISTINCT day) FROM v GROUP BY far HAVING sum(d) > 1",
        &["1"],
    ),
    ("distinct_from_precedence", "SELECT true IS DISTINCT FROM false AND false", &["false"]),
    (
        "distinct_statistics",
        "SELECT count(DISTINCT n), count(*) FROM (SELECT CAST(NULL AS BIGINT) AS n FROM t)",
        &["0 2"],
    ),
    ("dropped_clauses", "SELECT count(*) FROM (SELECT b FROM t GROUP BY b WITH ROLLUP)", &["3"]),
    (
        "eager_case",
        "SELECT CASE WHEN b <> 1 THEN 2 / (b - 1) > 1 END FROM t ORDER BY id",
        &["NULL", "true"],
    ),
    ("eager_conjuncts", "SELECT value FROM range(3) WHERE value <> 0 AND 4 / value > 2", &["1"]),
    (
        "empty_scalar_subquery",
        "SELECT (SELECT value FROM range(2) WHERE value = 9) IS NULL",
        &["true"],
    ),
    ("extremes_filter", "SELECT min(a), max(a + 1) FROM many", &["0 40"]),
    (
        "false_keys",
        "SELECT DISTINCT id FROM (SELECT id, unnest(ns) AS n FROM (SELECT id, [1, 2] AS ns FROM vip GROUP BY id))",
        &["1"],
    ),
    ("far_truncation", "SELECT date_trunc('month', far) FROM v", &["9999-12-01T00:00:00"]),
    (
        "far_years",
        "SELECT count(*) FROM (VALUES (TIMESTAMP '2026-01-01')) f(t) WHERE date_part('year', t) < 9999",
        &["1"],
    ),
    ("fetch_first", "SELECT id FROM t ORDER BY id FETCH FIRST 1 ROW ONLY", &["1"]),
    (
        "filter_below_total",
        "SELECT n FROM vip LEFT JOIN (SELECT count(*) AS n FROM t) s ON false",
        &["NULL"],
    ),
    (
        "filters_by_name",
        "SELECT o.id, c.id FROM orders o JOIN customers c ON o.customer = c.id JOIN vip v ON v.id = c.id ORDER BY 1",
        &["101 1", "102 1"],
    ),
    ("finer_literals", "SELECT ms = TIMESTAMP '2026-01-01 00:00:00.000001' FROM v", &["false"]),
    (
        "float_order",
        "SELECT count(DISTINCT x) FROM (VALUES (0.0), (-0.0), (0.0 / 0.0), ('NaN'::DOUBLE), (-('NaN'::DOUBLE))) AS f(x)",
        &["2"],
    ),
    ("ignored_clauses", "SELECT * FROM t TABLESAMPLE (0 PERCENT)", &[]),
    ("in_list_algebra", "SELECT count(*) FROM t WHERE a NOT IN (1, 2) OR a NOT IN (3, 4)", &["0"]),
    (
        "inherited_windows",
        "SELECT sum(b) OVER (w ORDER BY id) FROM t WINDOW w AS (PARTITION BY id) ORDER BY 1",
        &["1", "2"],
    ),
    ("interval_order", "SELECT ms - TIMESTAMP '2025-01-01' > INTERVAL '1' DAY FROM v", &["true"]),
    (
        "keys_of_one_name",
        "SELECT count(*) FROM t x JOIN t y ON abs(x.b) = y.b AND abs(CAST(x.b AS DOUBLE)) = sqrt(y.b * y.b)",
        &["2"],
    ),
    (
        "lateral_unnest",
        "SELECT x FROM vip CROSS JOIN UNNEST([id, 5]) AS u(x) ORDER BY 1",
        &["1", "5"],
    ),
    ("like_escape", "SELECT 'a%' LIKE 'a!%' ESCAPE '!'", &["true"]),
    ("lossy_cast_comparisons", "SELECT CAST(d AS INT) = 1 FROM v", &["true"]),
    (
        "merge_join_projections",
        "SET datafusion.optimizer.prefer_hash_join = false;
         SELECT x.id, y.id FROM t x JOIN t y ON x.id = y.id AND x.b + y.b > 2",
        &["2 2"],
    ),
    ("merged_bounds", "SELECT count(*) FROM t x JOIN t y ON 1 = x.b WHERE x.b = 1", &["2"]),
    ("mixed_numbers", "SELECT d = '1.251' FROM v", &["false"]),
    ("mixed_times", "SELECT far > now() FROM v", &["true"]),
    (
        "monotonic_windows",
        "SELECT max(nullif(b, 1)) OVER (ORDER BY id) FROM t ORDER BY 1 NULLS LAST",
        &["2", "NULL"],
    ),
    ("names_in_any_case", "SELECT count(*) FROM t NATURAL JOIN u", &["1"]),
    (
        "null_partitions",
        "COPY (SELECT id, a FROM t) TO '{folder}/' STORED AS PARQUET PARTITIONED BY (a)",
        &[],
    ),
    (
        "null_safe_keys",
        "SELECT count(*) FROM t x JOIN t y ON x.a = y.a JOIN t z ON x.b <=> z.b",
        &["0"],
    ),
    ("nullability_check", "SELECT DISTINCT (a > 1) IS TRUE FROM t", &["false"]),
    (
        "outer_join_using",
        "SELECT id FROM vip RIGHT JOIN customers USING (id) ORDER BY 1",
        &["1", "2"],
    ),
    (
        "padded_constants",
        "SELECT t.id FROM t LEFT JOIN (SELECT max(b + 0) AS n FROM t) s ON n = t.id ORDER BY n NULLS LAST, t.id",
        &["2", "1"],
    ),
    ("range_frames", "SELECT rank() OVER (ORDER BY CAST(ms AS TIME)) FROM v", &["1"]),
    ("regex_as_like", "SELECT s ~ '.*' FROM v", &["NULL"]),
    (
        "reordered_join_keys",
        "SELECT count(*) FROM t x CROSS JOIN t y JOIN t z ON x.id = z.id AND x.b + y.b = z.b + 1",
        &["2"],
    ),
    ("repeated_names", "SELECT id, id FROM vip", &["1 1"]),
    ("row_in_subquery", "SELECT id FROM t WHERE (id, b) IN (SELECT id, 1 FROM vip)", &["1"]),
    ("rows_with_nulls", "SELECT count(*) FROM t WHERE (id, a) NOT IN ((1, 1), (2, 2))", &["0"]),
    ("set_operation_copies", "SELECT * FROM (VALUES (1), (1)) EXCEPT ALL SELECT 1", &["1"]),
    (
        "shared_threshold",
        "SET datafusion.execution.target_partitions = 1;
         SELECT 'b' AS source, id FROM t UNION ALL SELECT 'a', id + 10 FROM t ORDER BY source, id LIMIT 1",
        &["a 11"],
    ),
    ("similar_to", "SELECT 'abc' SIMILAR TO 'a%'", &["true"]),
    (
        "sliding_booleans",
        "SELECT bool_or(b = 1) OVER (ORDER BY id ROWS CURRENT ROW) FROM t ORDER BY id",
        &["true", "false"],
    ),
    (
        "sliding_floats",
        "SELECT sum(x) OVER (ORDER BY i ROWS CURRENT ROW) FROM (VALUES (1, 1e20), (2, 1.0)) f(i, x) ORDER BY i DESC LIMIT 1",
        &["1.0"],
    ),
    ("subquery", "SELECT count(*) FROM t WHERE 3 NOT IN (SELECT a FROM t)", &["0"]),
    (
        "text_output",
        "COPY (SELECT 'NaN'::DOUBLE AS x, 1 AS y) TO '{folder}.json';
         CREATE EXTERNAL TABLE j (x STRING) STORED AS JSON LOCATION '{folder}.json'; SELECT x FROM j",
        &["NaN"],
    ),
    ("times_of_day", "SELECT arrow_cast('09:30:00', 'Time32(ms)') > TIME '09:00:00'", &["true"]),
    (
        "union_names",
        "SELECT id AS x, b AS y FROM t WHERE false UNION ALL SELECT DISTINCT id AS y, id + 5 AS x FROM t WHERE id = 1",
        &["1 6"],
    ),
    (
        "unmet_order",
        "SELECT b AS s, 3 AS n FROM t UNION ALL SELECT b, b AS n FROM t ORDER BY 2, 1",
        &["1 1", "2 2", "1 3", "2 3"],
    ),
    (
        "unstarted_partitions",
        "SELECT r.id FROM (SELECT unnest([id]) AS id FROM vip) l LEFT JOIN (
           SELECT g.id FROM vip JOIN (
             SELECT DISTINCT id FROM (SELECT id FROM t UNION ALL SELECT unnest([id]) FROM t)
           ) g ON vip.id = g.id
         ) r ON l.id = r.id",
        &["1"],
    ),
    ("wrapping_arithmetic", "SELECT 9223372036854775807 + b FROM t", &[]),
    ("wrapping_sum", "SELECT sum(9223372036854775807 - b) FROM t", &[]),
];

fn config() -> SessionConfig {
    SessionConfig::new().with_target_partitions(2)
}

/// A context with the tables, and with or without a session's repairs.
async fn answer(lake: &Lake, sql: &str, is_mended: bool) -> Result<Vec<String>> {
    let context = SessionContext::new_with_config(config());
    for (name, _) in TABLES {
        let path = format!("{}/{name}.parquet", lake.path().display());
        context.register_parquet(name, path, Default::default()).await?;
    }
    let many = format!("{}/many/", lake.path().display());
    context.register_parquet("many", many, Default::default()).await?;
    let sql = &sql.replace("{folder}", &format!("{}/{is_mended}", lake.path().display()));
    if is_mended {
        return Ok(lines(&datafusion_paimon::PaimonSession::new(context).sql(sql).await?));
    }
    let mut rows = Vec::new();
    for statement in sql.split(';') {
        rows = lines(&context.sql(statement).await?.collect().await?);
    }
    Ok(rows)
}

/// Fails with the outcome, if that is not the right one.
fn check(lake: &Lake, sql: &str, right: &[&str], is_mended: bool) -> Result<(), String> {
    let work = std::panic::AssertUnwindSafe(answer(lake, sql, is_mended)).catch_unwind();
    // One defect is a hang.
    let patience = Duration::from_secs(if is_mended { 300 } else { 10 });
    match RUNTIME.block_on(async { timeout(patience, work).await }) {
        Ok(Ok(Ok(rows))) if rows == right && !right.is_empty() => Ok(()),
        Ok(Ok(Err(error))) if right.is_empty() && !error.to_string().contains("Internal error") => {
            Ok(())
        }
        outcome => Err(format!("{outcome:?}")),
    }
}

#[test]
fn each_repair_is_needed_and_works() {
    let lake = Lake::new();
    for (name, rows) in TABLES {
        lake.run(&format!("COPY ({rows}) TO '{}/{name}.parquet'", lake.path().display()));
    }
    lake.run(&format!(
        "COPY (SELECT value AS a, 100 + value AS p FROM range(40)) TO '{}/many/'
         STORED AS PARQUET PARTITIONED BY (p)",
        lake.path().display()
    ));
    let mut failures = Vec::new();
    for &(file, sql, right) in CASES {
        if let Err(outcome) = check(&lake, sql, right, true) {
            failures.push(format!("{file}: we answer {outcome}"));
        }
        // A defect may show only if its partitions run in a certain order.
        if (0..200).all(|_| check(&lake, sql, right, false).is_ok()) {
            failures.push(format!("{file}: DataFusion is right by itself"));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn each_repair_has_a_case() {
    let entries = std::fs::read_dir("src/sql/compat").unwrap().map(|entry| entry.unwrap().path());
    let names = entries.map(|path| path.file_stem().unwrap().to_str().unwrap().to_owned());
    let files: BTreeSet<_> = names.filter(|name| name != "mod" && name != "machinery").collect();
    assert_eq!(files, CASES.iter().map(|case| case.0.to_owned()).collect());
}

#[test]
fn a_dataframe_means_the_same_as_sql() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (k BIGINT); INSERT INTO t VALUES (1), (1), (9223372036854775807)");
    lake.block_on(async {
        let rows = lake.session().context().table("t").await.unwrap();
        let one = lake.session().context().sql("SELECT 1 AS k").await.unwrap();
        let others = rows.clone().except(one).unwrap();
        assert_eq!(others.count().await.unwrap(), 2);
        let next = rows.select(vec![col("k") + lit(1_i64)]).unwrap().collect().await;
        assert!(next.unwrap_err().to_string().contains("out of range"));
    });
}

#[test]
fn a_plain_context_gives_a_scan_no_filter_of_another_table() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE vip (id INT); CREATE TABLE customers (id INT);
         CREATE TABLE orders (id INT, customer INT);
         INSERT INTO vip VALUES (1); INSERT INTO customers VALUES (1), (2);
         INSERT INTO orders VALUES (101, 1), (102, 1), (103, 2)",
    );
    let context = SessionContext::new_with_config(
        config().with_default_catalog_and_schema("lake", "default"),
    );
    let catalog = PaimonCatalog::open(lake.path().to_str().unwrap()).unwrap();
    context.register_catalog("lake", std::sync::Arc::new(catalog));
    let (_, sql, right) = CASES.iter().find(|case| case.0 == "filters_by_name").unwrap();
    let rows = lake.block_on(async { context.sql(sql).await?.collect().await });
    assert_eq!(lines(&rows.unwrap()), *right);
}
