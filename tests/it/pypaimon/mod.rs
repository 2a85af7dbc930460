//! Shares with pypaimon the kinds of table that Java Paimon 0.9 does not know.

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::masks;
use crate::python::Python;
use crate::support::Lake;

pub static PYPAIMON: LazyLock<Python> =
    LazyLock::new(|| Python::start("PYPAIMON_PYTHON", "tests/it/pypaimon/driver.py"));

/// Has pypaimon do something to the table `t`.
#[track_caller]
fn ask(lake: &Lake, verb: &str, mut request: Value) -> Value {
    (request["verb"], request["warehouse"]) = (json!(verb), json!(lake.path()));
    PYPAIMON.ask(request)
}

#[track_caller]
fn write(lake: &Lake, columns: Value) {
    ask(lake, "write", json!({"columns": columns}));
}

#[track_caller]
fn read(lake: &Lake, columns: &[&str]) -> Value {
    ask(lake, "read", json!({"columns": columns}))
}

fn created(columns: Value, options: Value) -> Lake {
    let lake = Lake::new();
    ask(&lake, "create", json!({"columns": columns, "keys": [], "options": options}));
    lake
}

fn file_ending_in(lake: &Lake, extension: &str) -> PathBuf {
    let files = fs::read_dir(lake.path().join("default.db/t/bucket-0")).unwrap();
    files
        .map(|file| file.unwrap().path())
        .find(|path| path.extension().unwrap() == extension)
        .unwrap()
}

#[test]
#[ignore = "needs pypaimon: run scripts/test"]
fn postponed_rows_get_their_buckets_in_the_order_of_their_writes() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (k INT PRIMARY KEY, v STRING) WITH ('bucket' = '-2', 'postpone.default-bucket-num' = '2'); INSERT INTO t VALUES (1, 'ours'), (2, 'ours')");
    write(&lake, json!([[3, 2, 3], ["first", "first", "second"]]));
    write(&lake, json!([[2], ["third"]]));
    assert_eq!(lake.rows("SELECT * FROM t ORDER BY k"), ["1 ours", "2 ours"]);
    let merged = "SELECT * FROM t /*+ OPTIONS('postpone.merge-on-read' = 'true') */ ORDER BY k";
    assert_eq!(lake.rows(merged), ["1 ours", "2 third", "3 second"]);
    lake.run("CALL sys.compact('t')");
    assert_eq!(read(&lake, &["k", "v"]), json!([[1, "ours"], [2, "third"], [3, "second"]]));
    write(&lake, json!([[1, 4], ["earlier", "earlier"]]));
    lake.run("INSERT INTO t VALUES (1, 'later'); DELETE FROM t WHERE k = 3");
    assert_eq!(read(&lake, &["k", "v"]), json!([[1, "later"], [2, "third"], [4, "earlier"]]));
}

#[test]
#[ignore = "needs pypaimon: run scripts/test"]
fn statements_reach_partitions_that_have_only_postponed_rows() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (p INT, k INT, v INT, PRIMARY KEY (p, k)) PARTITIONED BY (p) WITH ('bucket' = '-2'); INSERT INTO t VALUES (1, 1, 0)");
    write(&lake, json!([[1, 2, 3], [2, 1, 1], [0, 0, 0]]));
    lake.run("ALTER TABLE t DROP PARTITION (p = 3); INSERT INTO t SELECT p, k, v + 1 FROM t");
    assert_eq!(lake.rows("SELECT * FROM t ORDER BY p, k"), ["1 1 1", "1 2 1", "2 1 1"]);
}

#[test]
#[ignore = "needs pypaimon: run scripts/test"]
fn row_ids_are_counted_by_both_engines_and_outlive_a_compaction() {
    let lake = created(json!([["k", "INT"]]), json!({"row-tracking.enabled": "true"}));
    write(&lake, json!([[10, 11]]));
    lake.run("INSERT INTO t VALUES (12)");
    write(&lake, json!([[13]]));
    assert_eq!(read(&lake, &["k", "_ROW_ID"]), json!([[10, 0], [11, 1], [12, 2], [13, 3]]));
    // pypaimon finds no ids in a rewritten file, even in one of Java's.
    lake.run("DELETE FROM t WHERE k = 10; CALL sys.compact('t')");
    assert_eq!(read(&lake, &["k"]), json!([[11], [12], [13]]));
    assert_eq!(
        lake.rows("SELECT k, _ROW_ID FROM t$row_tracking ORDER BY k"),
        ["11 1", "12 2", "13 3"]
    );
}

#[test]
#[ignore = "needs pypaimon: run scripts/test"]
fn evolved_columns_and_blobs_line_up_by_row_id() {
    let options = json!({"row-tracking.enabled": "true", "data-evolution.enabled": "true", "blob.target-file-size": "1 b"});
    let lake = created(json!([["k", "INT"], ["v", "STRING"], ["b", "BLOB"]]), options);
    write(&lake, json!([[1, 2, 3], ["a", "b", "c"], ["one", null, "three"]]));
    write(&lake, json!([[4], ["d"], ["four"]]));
    ask(&lake, "update", json!({"column": "v", "row_ids": [1], "values": ["B"]}));
    let all = "SELECT k, v, CAST(b AS STRING) FROM t";
    assert_eq!(
        lake.rows(&format!("{all} ORDER BY k")),
        ["1 a one", "2 B NULL", "3 c three", "4 d four"]
    );
    assert_eq!(lake.rows(&format!("{all} WHERE v IN ('b', 'c')")), ["3 c three"]);
    assert_eq!(lake.rows(&format!("{all} WHERE k IN (1, 3) ORDER BY k")), ["1 a one", "3 c three"]);
    assert_eq!(lake.rows(&format!("{all} WHERE b IS NULL")), ["2 B NULL"]);
    let changes = |range: &str| format!("{all} /*+ OPTIONS('incremental-between' = '{range}') */");
    assert_eq!(lake.rows(&changes("1,2")), ["4 d four"]);
    assert!(lake.error(&changes("2,3")).contains("only some columns"));
    assert!(lake.error("DELETE FROM t").contains("only read"));
    let file = file_ending_in(&lake, "blob");
    let mut bytes = fs::read(&file).unwrap();
    bytes[0] ^= 0x40;
    fs::write(&file, bytes).unwrap();
    assert!(lake.reopen().error(all).contains(file.file_name().unwrap().to_str().unwrap()));
}

#[test]
#[ignore = "needs pypaimon: run scripts/test"]
fn variants_are_shared_plain_and_shredded() {
    let shredding = json!({"type": "ROW", "fields": [{"id": 0, "name": "j", "type": {"type": "ROW", "fields": [{"id": 1, "name": "a", "type": "BIGINT"}]}}]});
    for options in [json!({}), json!({"variant.shreddingSchema": shredding.to_string()})] {
        let lake = created(json!([["k", "INT"], ["j", "VARIANT"]]), options);
        let values = [
            json!({"a": 1, "b": ["x", null]}),
            json!({"c": "text"}),
            json!([true]),
            json!({"z": 1.5, "a": 4}),
        ];
        write(&lake, json!([[1, 2, 3], values[..3]]));
        lake.run(&format!("INSERT INTO t VALUES (4, parse_json('{}'))", values[3]));
        assert_eq!(lake.rows("SELECT sum(try_variant_get(j, '$.a', 'int')) FROM t"), ["5"]);
        let ours = lake.rows("CALL sys.compact('t'); SELECT to_json(j) FROM t ORDER BY k");
        assert_eq!(ours.iter().map(|text| text.parse().unwrap()).collect::<Vec<Value>>(), values);
        let theirs = read(&lake, &["k", "j"]);
        assert_eq!([0, 1, 2].map(|row| &theirs[row][1]), [0, 1, 2].map(|row| &values[row]));
    }
}

#[test]
#[ignore = "needs pypaimon: run scripts/test"]
fn files_outside_the_folder_are_read() {
    let elsewhere = tempfile::tempdir().unwrap();
    let place = format!("file://{}", elsewhere.path().display());
    let lake = created(
        json!([["k", "INT"]]),
        json!({"data-file.external-paths": place, "data-file.external-paths.strategy": "round-robin"}),
    );
    write(&lake, json!([[1, 2]]));
    assert!(elsewhere.path().join("bucket-0").exists());
    assert_eq!(lake.rows("SELECT sum(k) FROM t"), ["3"]);
    assert!(lake.error("INSERT INTO t VALUES (3)").contains("only inside the table's folder"));
}

#[test]
#[ignore = "needs pypaimon: run scripts/test"]
fn it_reads_our_wide_deletion_vectors() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE t (k INT) WITH ('deletion-vectors.enabled' = 'true', 'deletion-vectors.bitmap64' = 'true');
         INSERT INTO t VALUES (1), (2), (3); DELETE FROM t WHERE k = 2",
    );
    assert_eq!(read(&lake, &["k"]), json!([[1], [3]]));
}

#[test]
fn a_column_of_an_unknown_type_blocks_only_what_touches_it() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (k INT, place BYTES); INSERT INTO t VALUES (1, X'00')");
    let schema = lake.path().join("default.db/t/schema/schema-0");
    fs::write(
        &schema,
        fs::read_to_string(&schema).unwrap().replace("BYTES", "GEOMETRY(OGC:CRS84)"),
    )
    .unwrap();
    assert_eq!(lake.rows("INSERT INTO t (k) VALUES (2); SELECT sum(k) FROM t"), ["3"]);
    for statement in ["SELECT * FROM t", "CALL sys.compact('t')", "INSERT INTO t VALUES (3, X'00')"]
    {
        assert!(lake.error(statement).contains("GEOMETRY"), "{statement}");
    }
    assert_eq!(
        lake.rows("ALTER TABLE t DROP place; CALL sys.compact('t'); SELECT * FROM t ORDER BY k"),
        ["1", "2"]
    );
}

#[test]
#[ignore = "needs pypaimon: run scripts/test"]
fn a_table_with_mask_files_is_read_and_written() {
    let lake = masks::upserted("");
    write(&lake, json!([[7], [3]]));
    assert_eq!(lake.rows("SELECT count(*), sum(v) FROM t"), ["70000 77002"]);
    let rows = read(&lake, &["v"]);
    let values = rows.as_array().unwrap().iter().map(|row| row[0].as_i64().unwrap());
    assert_eq!(values.sum::<i64>(), 77002);
}

#[test]
#[ignore = "needs pypaimon: run scripts/test"]
fn rows_hashed_by_another_count_are_refused_until_a_rescale() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE t (k INT PRIMARY KEY, v INT);
         INSERT INTO t SELECT value, 0 FROM range(20); DELETE FROM t WHERE k IN (1, 19);
         ALTER TABLE t SET ('bucket' = '4')",
    );
    write(&lake, json!([(0..10).collect::<Vec<_>>(), vec![1; 10]]));
    for statement in ["SELECT count(*) FROM t", "INSERT INTO t VALUES (1, 2)"] {
        let error = lake.error(statement);
        assert!(error.contains("CALL sys.rescale('default.t')"), "{error}");
    }
    assert_eq!(lake.rows("CALL sys.rescale('default.t')"), ["1"]);
    assert_eq!(lake.rows("SELECT count(*), sum(v) FROM t"), ["19 10"]);
}
