//! Java reads, writes and compacts the tables that we create, change and compact.

use itertools::Itertools;
use serde_json::json;

use super::{Java, SCALARS, literal};
use crate::growth::{SMALL_BUCKETS, buckets, fill};
use crate::masks;
use crate::support::Lake;

#[test]
#[ignore = "needs Java Paimon: run scripts/test"]
fn every_type_is_read_and_found_by_its_statistics() {
    let lake = Lake::new();
    let columns =
        SCALARS.iter().enumerate().map(|(i, (kind, _))| format!("c{i} {kind}")).join(", ");
    let values = SCALARS.iter().map(|(kind, text)| literal(kind, text)).join(", ");
    let full = format!("1 {}", SCALARS.iter().map(|(_, text)| text).join(" "));
    let empty = format!("2{}", " NULL".repeat(SCALARS.len()));
    for (table, key) in [("keyed", "PRIMARY KEY"), ("appended", "")] {
        let java = Java::on(&lake, table);
        lake.run(&format!(
            "CREATE TABLE {table} (k INT {key}, {columns});
             INSERT INTO {table} VALUES (1, {values}); INSERT INTO {table} (k) VALUES (2)"
        ));
        java.both_read(&[&full, &empty]);
        lake.run(&format!("CALL sys.compact('{table}')"));
        java.both_read(&[&full, &empty]);
        for (index, (kind, text)) in SCALARS.iter().enumerate() {
            assert_eq!(java.rows_with(index + 1, json!(text)), [full.as_str()], "{kind}");
        }
    }
}

#[test]
#[ignore = "needs Java Paimon: run scripts/test"]
fn nested_values_are_read() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE t (k INT PRIMARY KEY, a ARRAY<STRING>, m MAP<STRING, INT>, r ROW<x INT, y ARRAY<INT>>);
         INSERT INTO t SELECT 1, ['p', NULL], map(['u', 'v'], [NULL, 2]), named_struct('x', 3, 'y', [4, 5]);
         INSERT INTO t (k, a) VALUES (2, [])",
    );
    Java::on(&lake, "t")
        .both_read(&["1 [p, NULL] {u: NULL, v: 2} {x: 3, y: [4, 5]}", "2 [] NULL NULL"]);
}

/// Java looks for a key only in the bucket, and for a partition only in the folder, that it would choose.
#[test]
#[ignore = "needs Java Paimon: run scripts/test"]
fn keys_and_partitions_lie_where_java_looks() {
    let lake = Lake::new();
    for (index, (kind, text)) in SCALARS.into_iter().enumerate() {
        let (table, value) = (format!("t{index}"), literal(kind, text));
        // Java has no name for the folder of a binary value.
        let partition = if kind == "BYTES" { "" } else { "PARTITIONED BY (p)" };
        lake.run(&format!(
            "CREATE TABLE {table} (k {kind}, p {kind}, PRIMARY KEY (k, p)) {partition}
             WITH ('bucket' = '97', 'bucket-key' = 'k');
             INSERT INTO {table} VALUES ({value}, {value})"
        ));
        let found = Java::on(&lake, &table).rows_with(0, json!(text));
        assert_eq!(found, [format!("{text} {text}")], "{kind}");
    }
}

#[test]
#[ignore = "needs Java Paimon: run scripts/test"]
fn each_statement_leaves_what_java_reads() {
    let lake = Lake::new();
    for (table, key, options) in [
        ("fixed", ", PRIMARY KEY (k, p)", "'bucket' = '2'"),
        ("unmerged", ", PRIMARY KEY (k, p)", "'bucket' = '1', 'write-only' = 'true'"),
        ("dynamic", ", PRIMARY KEY (k, p)", "'dynamic-bucket.target-row-num' = '1'"),
        ("crossing", ", PRIMARY KEY (k)", "'bucket' = '-1'"),
        ("vectors", ", PRIMARY KEY (k, p)", "'bucket' = '1', 'deletion-vectors.enabled' = 'true'"),
        ("input", ", PRIMARY KEY (k, p)", "'bucket' = '1', 'changelog-producer' = 'input'"),
        ("lookup", ", PRIMARY KEY (k, p)", "'bucket' = '1', 'changelog-producer' = 'lookup'"),
        (
            "whole",
            ", PRIMARY KEY (k, p)",
            "'bucket' = '1', 'changelog-producer' = 'full-compaction'",
        ),
        ("rewritten", ", PRIMARY KEY (k, p)", "'bucket' = '1', 'update.mode' = 'rewrite'"),
        ("appended", "", "'bucket' = '-1'"),
        ("queued", "", "'bucket' = '2', 'bucket-key' = 'k'"),
        ("marked", "", "'deletion-vectors.enabled' = 'true'"),
    ] {
        let java = Java::on(&lake, table);
        let run = |sql: &str| lake.run(&sql.replace("{t}", table));
        run(&format!(
            "CREATE TABLE {table} (k INT, p STRING, v INT, gone INT{key}) PARTITIONED BY (p) WITH ({options});
             INSERT INTO {table} VALUES (1, 'a', 10, 0), (2, 'a', 20, 0), (3, 'b/c', 30, 0)"
        ));
        java.both_read(&["1 a 10 0", "2 a 20 0", "3 b/c 30 0"]);
        run("UPDATE {t} SET v = v + 1 WHERE k = 1; DELETE FROM {t} WHERE k = 2");
        java.both_read(&["1 a 11 0", "3 b/c 30 0"]);
        run("ALTER TABLE {t} DROP gone; ALTER TABLE {t} RENAME v TO gone;
             ALTER TABLE {t} MODIFY gone BIGINT; ALTER TABLE {t} ADD v STRING");
        java.both_read(&["1 a 11 NULL", "3 b/c 30 NULL"]);
        run("MERGE INTO {t} USING (VALUES (1), (4)) s (k) ON {t}.k = s.k
             WHEN MATCHED THEN UPDATE SET v = 'old' WHEN NOT MATCHED THEN INSERT VALUES (s.k, 'a', 40, 'new')");
        java.both_read(&["1 a 11 old", "3 b/c 30 NULL", "4 a 40 new"]);
        run("INSERT OVERWRITE {t} VALUES (5, 'b/c', 50, 'over')");
        java.both_read(&["1 a 11 old", "4 a 40 new", "5 b/c 50 over"]);
        run("CALL sys.compact('{t}');
             CALL sys.expire_snapshots(`table` => '{t}', retain_max => 1, retain_min => 1)");
        java.both_read(&["1 a 11 old", "4 a 40 new", "5 b/c 50 over"]);
    }
}

#[test]
#[ignore = "needs Java Paimon: run scripts/test"]
fn both_engines_take_turns_under_each_merge_engine() {
    let lake = Lake::new();
    let sums = "'merge-engine' = 'aggregation', 'fields.a.aggregate-function' = 'sum'";
    for (table, options, merged) in [
        ("newest", "'merge-engine' = 'deduplicate'", "1 4 NULL 5"),
        ("ordered", "'sequence.field' = 's'", "1 2 20 9"),
        ("first", "'merge-engine' = 'first-row'", "1 1 10 7"),
        ("partial", "'merge-engine' = 'partial-update'", "1 4 20 5"),
        (
            "grouped",
            "'merge-engine' = 'partial-update', 'fields.s.sequence-group' = 'a'",
            "1 2 20 9",
        ),
        ("sums", sums, "1 7 20 5"),
        ("looked_up", &format!("{sums}, 'changelog-producer' = 'lookup'"), "1 7 20 5"),
        ("vectors", &format!("{sums}, 'deletion-vectors.enabled' = 'true'"), "1 7 20 5"),
    ] {
        let java = Java::on(&lake, table);
        lake.run(&format!(
            "CREATE TABLE {table} (k INT PRIMARY KEY, a INT, b INT, s INT) WITH ('bucket' = '2', {options});
             INSERT INTO {table} VALUES (1, 1, 10, 7)"
        ));
        java.write("+I", json!([[1, 2, 20, 9]]));
        lake.run(&format!("INSERT INTO {table} VALUES (1, 4, NULL, 5)"));
        java.both_read(&[merged]);
        java.compact();
        java.both_read(&[merged]);
    }
}

/// Java reads no level 0 under deletion vectors, and nothing here compacts.
#[test]
#[ignore = "needs Java Paimon: run scripts/test"]
fn an_overwrite_is_seen_without_a_compaction() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE t (k INT PRIMARY KEY) WITH ('deletion-vectors.enabled' = 'true', 'write-only' = 'true');
         INSERT OVERWRITE t VALUES (1), (2)",
    );
    Java::on(&lake, "t").both_read(&["1", "2"]);
}

#[test]
#[ignore = "needs Java Paimon: run scripts/test"]
fn column_files_keep_java_out_until_they_are_joined() {
    let lake = Lake::new();
    let java = Java::on(&lake, "t");
    lake.run(
        "CREATE TABLE t (k INT PRIMARY KEY, v INT) WITH ('column-family.cols.hot' = 'v');
         INSERT INTO t VALUES (1, 1); UPDATE t SET v = 2",
    );
    let refusal = java.try_ask("read", json!({})).unwrap_err();
    assert!(refusal.contains("JOIN_COLUMN_FILES"), "{refusal}");
    lake.run("CALL sys.join_column_files('t')");
    java.both_read(&["1 2"]);
}

#[test]
#[ignore = "needs Java Paimon: run scripts/test"]
fn mask_files_are_no_obstacle() {
    let lake = masks::upserted("");
    let java = Java::on(&lake, "t");
    let totals = || lake.rows("SELECT count(*), sum(v) FROM t");
    assert_eq!(java.rows_with(0, json!("10")), ["10 2"]);
    assert_eq!(java.rows_with(0, json!("7")), [""; 0]);
    java.write("+I", json!([["10", "5"], ["7", "1"]]));
    assert!(masks::uses_masks(&lake));
    assert_eq!(totals(), ["70000 77003"]);
    java.compact();
    assert_eq!(totals(), ["70000 77003"]);
}

#[test]
#[ignore = "needs Java Paimon: run scripts/test"]
fn a_table_that_has_grown_is_read_and_written() {
    let lake = Lake::new();
    lake.run(&format!("CREATE TABLE t (k INT PRIMARY KEY, v STRING) WITH ({SMALL_BUCKETS})"));
    lake.run(&fill(0, 2000));
    assert!(buckets(&lake) > 1);
    let java = Java::on(&lake, "t");
    java.write("+I", (0..20).map(|key| json!([key.to_string(), "Java's"])).collect());
    lake.run("INSERT INTO t VALUES (3, 'ours')");
    assert_eq!(java.rows_with(0, json!("3")), ["3 ours"]);
    let totals = "SELECT count(*), count(*) FILTER (WHERE v = 'Java''s') FROM t";
    assert_eq!(lake.rows(totals), ["2000 19"]);
}
