//! The library inside an application.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::arrow::datatypes::DataType;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::{Volatility, create_udf};
use datafusion::prelude::SessionContext;
use datafusion_paimon::{
    Change, CommitId, PaimonCatalog, PaimonSession, PaimonTableFactory, Rows, SyncHandle,
};
use futures::{Stream, StreamExt, TryStreamExt};

use crate::support::{Lake, lines};

fn batch(columns: &[(&str, &[i64])]) -> RecordBatch {
    let array = |values: &[i64]| Arc::new(Int64Array::from(values.to_vec())) as ArrayRef;
    RecordBatch::try_from_iter(columns.iter().map(|(name, values)| (name, array(values)))).unwrap()
}

fn keyed(options: &str) -> Lake {
    let lake = Lake::new();
    lake.run(&format!(
        "CREATE TABLE t (k INT PRIMARY KEY, v INT NOT NULL) WITH ('bucket' = '1' {options})"
    ));
    lake
}

async fn query(context: &SessionContext, sql: &str) -> Vec<String> {
    lines(&context.sql(sql).await.unwrap().collect().await.unwrap())
}

#[test]
fn a_plain_context_needs_only_the_catalog() {
    let lake = keyed("");
    let context = SessionContext::new();
    context.register_catalog(
        "lake",
        Arc::new(PaimonCatalog::open(lake.path().to_str().unwrap()).unwrap()),
    );
    lake.block_on(async {
        query(&context, "INSERT INTO lake.default.t VALUES (1, 1), (1, 2)").await;
        assert_eq!(query(&context, "SELECT * FROM lake.default.t").await, ["1 2"]);
        let error = context.sql("CREATE TABLE lake.default.u AS SELECT 1").await.unwrap_err();
        assert!(error.to_string().contains("only in memory"), "{error}");
        for change in ["DELETE FROM lake.default.t", "UPDATE lake.default.t SET v = 0"] {
            let error = context.sql(change).await.unwrap().collect().await.unwrap_err();
            assert!(error.to_string().contains("PaimonSession"), "{error}");
        }
    });
}

#[test]
fn one_table_is_opened_by_its_location() {
    let lake = keyed("");
    let external = format!(
        "CREATE EXTERNAL TABLE e STORED AS PAIMON LOCATION '{}/default.db/t'",
        lake.path().display()
    );
    let context = SessionContext::new();
    PaimonTableFactory::register(&context);
    lake.block_on(async {
        query(&context, &external).await;
        query(&context, "INSERT INTO e VALUES (1, 1)").await;
    });

    let other = Lake::new();
    other.run(&format!("{external}; ALTER TABLE e ADD w INT; UPDATE e SET w = 3"));
    assert_eq!(other.rows("SELECT * FROM e VERSION AS OF 1"), ["1 1"]);
    other.run("DROP TABLE e");
    assert_eq!(lake.rows("SELECT * FROM t"), ["1 1 3"]);
    assert!(other.error(&external.replace("/t'", "'")).contains("no Paimon table"));
}

#[test]
fn a_session_keeps_what_the_application_registered() {
    let lake = keyed("");
    let context = SessionContext::new().enable_url_table();
    let same = Arc::new(|arguments: &[_]| Ok(Clone::clone(&arguments[0])));
    context.register_udf(create_udf(
        "same",
        vec![DataType::Int64],
        DataType::Int64,
        Volatility::Immutable,
        same,
    ));
    context.register_batch("staged", batch(&[("k", &[1, 2])])).unwrap();
    let session = PaimonSession::new(context.clone());
    let script = format!(
        "CREATE CATALOG lake WITH ('type' = 'paimon', 'warehouse' = '{}');
         INSERT INTO lake.default.t SELECT k, same(k) FROM staged;
         DELETE FROM lake.default.t WHERE k = 1;
         CREATE TABLE own (n INT UNSIGNED) AS VALUES (1);
         INSERT INTO own VALUES (2)",
        lake.path().display()
    );
    lake.block_on(async {
        session.sql(&script).await.unwrap();
        assert_eq!(
            query(&context, "SELECT v, count(*) FROM lake.default.t, own GROUP BY v").await,
            ["2 2"]
        );
    });
    assert_eq!(lake.rows("SHOW TABLES"), ["t"]);
}

#[test]
fn batches_are_upserted_and_deleted_in_order() {
    let lake = keyed("");
    lake.block_on(async {
        let table = lake.session().table("t").await.unwrap();
        let rows = [
            Rows::Upsert(batch(&[("v", &[1, 2, 3]), ("k", &[1, 2, 3])])),
            Rows::Delete(batch(&[("k", &[1, 2])])),
            Rows::Upsert(batch(&[("k", &[2]), ("v", &[20])])),
        ];
        table.write(rows).await.unwrap();
        let fits = Rows::Upsert(batch(&[("k", &[4]), ("v", &[4])]));
        for (bad, named) in [
            (batch(&[("k", &[5]), ("v", &[1 << 40])]), "1099511627776"),
            (batch(&[("w", &[5])]), "no column w"),
        ] {
            let error = table.write([fits.clone(), Rows::Upsert(bad)]).await.unwrap_err();
            assert!(error.to_string().contains(named), "{error}");
        }
    });
    assert_eq!(lake.rows("SELECT * FROM t ORDER BY k"), ["2 20", "3 3"]);
}

#[test]
fn a_commit_id_applies_once_despite_races_and_expiry() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (n INT) WITH ('snapshot.num-retained.min' = '1', 'snapshot.num-retained.max' = '1')");
    let table = lake.block_on(lake.session().table("t")).unwrap();
    let write = async |writer: &str, sequence: u64| {
        table
            .write_once(&CommitId::new(writer, sequence), [Rows::Upsert(batch(&[("n", &[1])]))])
            .await
            .unwrap()
    };
    let raced = lake.block_on(futures::future::join_all((0..4).map(|_| write("a", 7))));
    assert_eq!(raced.iter().filter(|wrote| **wrote).count(), 1);
    lake.run("INSERT INTO t VALUES (10); INSERT INTO t VALUES (10)");
    let later = [("a", 7), ("a", 6), ("b", 7), ("a", 8)]
        .map(|(writer, sequence)| lake.block_on(write(writer, sequence)));
    assert_eq!(later, [false, false, true, true]);
    assert_eq!(lake.block_on(table.last_commit("a")).unwrap(), Some(8));
    assert_eq!(lake.rows("SELECT sum(n) FROM t"), ["23"]);
}

async fn up_to(
    snapshot: i64,
    changes: &mut (impl Stream<Item = datafusion::error::Result<Change>> + Unpin),
) -> Vec<String> {
    let mut seen = Vec::new();
    loop {
        match changes.try_next().await.unwrap().unwrap() {
            Change::Rows(rows) => seen.extend(lines(&[rows])),
            Change::Snapshot(id) if id == snapshot => return seen,
            other => seen.push(format!("{other:?}")),
        }
    }
}

#[test]
fn a_follower_sees_the_rows_and_then_each_change() {
    let lake = keyed(", 'write-only' = 'true'");
    lake.run("INSERT INTO t VALUES (1, 1); INSERT INTO t VALUES (1, 2)");
    let table = lake.block_on(lake.session().table("t")).unwrap();
    let poll = Duration::from_millis(5);
    let mut changes = table.follow(None, poll);
    assert_eq!(lake.block_on(up_to(2, &mut changes)), ["Reset", "+I 1 2"]);
    lake.run(
        "INSERT INTO t VALUES (2, 2); DELETE FROM t WHERE k = 1; INSERT OVERWRITE t VALUES (3, 3)",
    );
    let expected = ["+I 2 2", "Snapshot(3)", "-D 1 2", "Snapshot(4)", "Reset", "+I 3 3"];
    assert_eq!(lake.block_on(up_to(5, &mut changes)), expected);
    assert_eq!(lake.block_on(up_to(5, &mut table.follow(Some(3), poll))), expected[2..]);

    lake.run("CALL sys.expire_snapshots(`table` => 't', retain_max => 1, retain_min => 1)");
    for lost in [1, 9] {
        assert!(lake.block_on(table.follow(Some(lost), poll).next()).unwrap().is_err());
    }
}

#[test]
fn a_follower_does_not_start_again_when_the_table_gets_more_buckets() {
    let lake = keyed("");
    lake.run(
        "INSERT INTO t VALUES (1, 1); ALTER TABLE t SET ('bucket' = '2'); CALL sys.rescale('t')",
    );
    lake.run("INSERT INTO t VALUES (2, 2)");
    let table = lake.block_on(lake.session().table("t")).unwrap();
    let mut changes = table.follow(Some(1), Duration::from_millis(5));
    assert_eq!(lake.block_on(up_to(3, &mut changes)), ["Snapshot(2)", "+I 2 2"]);
}

#[test]
fn a_follower_stops_when_a_branch_replaces_the_history_that_it_saw() {
    for on_branch in ["", "INSERT INTO t$branch_b VALUES (4, 4);"] {
        let lake = keyed(", 'write-only' = 'true'");
        lake.run(
            "INSERT INTO t VALUES (1, 1); CALL sys.create_tag('t', 'v1');
             CALL sys.create_branch('t', 'b', 'v1'); INSERT INTO t VALUES (2, 2)",
        );
        let table = lake.block_on(lake.session().table("t")).unwrap();
        let mut changes = table.follow(Some(1), Duration::from_millis(5));
        assert_eq!(lake.block_on(up_to(2, &mut changes)), ["+I 2 2"]);
        lake.run(&format!(
            "INSERT INTO t$branch_b VALUES (3, 3); {on_branch} CALL sys.fast_forward('t', 'b')"
        ));
        let error = lake.block_on(changes.next()).unwrap().unwrap_err();
        assert!(error.to_string().contains("has lost its snapshot 2"), "{error}");
    }
}

#[test]
fn a_handle_watches_and_stops_a_streaming_sync() {
    let (lake, events) = (Lake::new(), tempfile::tempdir().unwrap());
    let message = r#"{"database": "d", "table": "t", "type": "insert", "data": {"k": 1}, "primary_key_columns": ["k"]}"#;
    std::fs::write(events.path().join("1.jsonl"), format!("{message}\n")).unwrap();
    let script = format!(
        "CREATE CATALOG e WITH ('type' = 'files', 'format' = 'maxwell-json', 'path' = '{}');
         SET 'execution.runtime-mode' = 'streaming'; SET 'execution.checkpointing.interval' = '1 h';
         CREATE TABLE t AS TABLE e.d.t",
        events.path().display()
    );
    let handle = SyncHandle::new();
    let stop_once_read = async {
        while handle.progress().is_none_or(|progress| progress.changes == 0) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        handle.stop();
        Ok(())
    };
    lake.block_on(futures::future::try_join(
        lake.session().stream_with(&script, &handle),
        stop_once_read,
    ))
    .unwrap();
    assert_eq!((lake.rows("SELECT k FROM t"), handle.progress()), (vec!["1".to_owned()], None));
    assert_eq!(lake.rows("SHOW TABLES FROM e.d"), ["t"]);
    assert_eq!(lake.rows("DESCRIBE e.d.t"), ["k STRING NO PRIMARY NULL NULL"]);
    assert!(lake.error("SELECT * FROM e.d.t").contains("source of changes"));
}

/// The test's own thread has an ordinary stack.
#[test]
fn sql_within_the_limits_runs_and_beyond_them_is_refused() {
    let lake = keyed("");
    lake.run("INSERT INTO t VALUES (1, 1)");
    let casts = |count| format!("SELECT k{} FROM t", "::INT".repeat(count));
    let brackets = |count| format!("SELECT {}k{} FROM t", "abs(".repeat(count), ")".repeat(count));
    let subqueries =
        |count| format!("SELECT k FROM {}t{}", "(SELECT k FROM ".repeat(count), ")".repeat(count));
    let unions =
        |count| format!("SELECT k FROM t{}", " UNION ALL SELECT 1 WHERE false".repeat(count));
    for sql in [
        casts(24),
        casts(1024),
        brackets(6),
        brackets(64),
        subqueries(6),
        subqueries(64),
        unions(8),
        unions(100),
    ] {
        assert_eq!(lake.rows(&sql), ["1"]);
    }
    for opening in ["EXPLAIN ", "PREPARE a AS ", "IF true THEN ", "DESCRIBE (", "INSERT INTO t "] {
        lake.error(&format!("{}SELECT 1", opening.repeat(3000)));
    }
    let broken_casts = format!("SELECT {}k k{}", "CAST(".repeat(60), " AS INT)".repeat(60));
    let long = format!("SELECT '{}'", "x".repeat(16 << 20));
    for sql in [casts(1025), brackets(65), unions(513), broken_casts, long] {
        assert!(lake.error(&sql).contains("the limit of"));
    }
}

#[test]
fn show_create_table_recreates_the_table() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE `it's` (`a``b` INT DEFAULT -1 COMMENT 'it''s', d DATE DEFAULT DATE '2024-01-08', `select` STRING DEFAULT 'a;''',
         m MAP<STRING, ARRAY<ROW<x TIMESTAMP_LTZ(3) NOT NULL COMMENT 'x'>>> NOT NULL, PRIMARY KEY (d, `a``b`))
         COMMENT 'the ''table''' PARTITIONED BY (d) WITH ('bucket' = '2', 'owner' = 'o''neil')",
    );
    let shown = lake.rows("SHOW CREATE TABLE `it's`");
    let other = Lake::new();
    other.run(&shown[0]);
    let schema = "SELECT * EXCEPT (update_time) FROM `it's$schemas`";
    assert_eq!(other.rows(schema), lake.rows(schema));
}

#[test]
fn a_session_counts_the_rows_that_it_writes_and_compacts() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE t (k INT PRIMARY KEY) WITH ('bucket' = '1');
         INSERT INTO t VALUES (1), (2), (3); INSERT INTO t VALUES (2), (4); CALL sys.compact('t')",
    );
    let activity = lake.session().activity();
    assert_eq!((activity.rows_written, activity.rows_compacted), (5, 4));
    assert_eq!(lake.reopen().session().activity().rows_written, 0);
}

#[test]
fn a_statement_says_whether_it_may_hold_a_secret() {
    for (text, may) in [
        ("CREATE CATALOG c WITH ('type' = 'mysql', 'password' = 'x')", true),
        ("CREATE TABLE t AS TABLE c.d.t /*+ OPTIONS('password' = 'x') */", true),
        ("CREATE TABLE t WITH ('password' = 'x') AS TABLE c.d.t", true),
        ("CREATE TABLE t WITH ('primary-key' = 'id') AS TABLE c.d.t", false),
        ("WITH u AS (SELECT password FROM t) SELECT * FROM u", false),
    ] {
        assert_eq!(datafusion_paimon::split_statements(text)[0].may_hold_secret(), may, "{text}");
    }
}

#[test]
fn a_state_that_the_application_rebuilds_keeps_our_functions() {
    let lake = Lake::new();
    // Each rebuild registers the functions in another order.
    for _ in 0..10 {
        let state = SessionStateBuilder::new_from_existing(lake.session().context().state());
        let context = SessionContext::new_with_state(state.build());
        let query = "SELECT array_contains([1, NULL], 2), list_has([1, NULL], 2)";
        let rows = lake.block_on(async { context.sql(query).await?.collect().await });
        assert_eq!(lines(&rows.unwrap()), ["NULL false"]);
    }
}
