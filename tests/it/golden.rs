//! Reads tables that Java Paimon and pypaimon wrote, and writes on top of them.
//! `tests/golden/README.md` says how each was made.

use std::fs;
use std::path::Path;

use crate::support::Lake;

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.path().is_dir() {
            true => copy(&entry.path(), &to.join(entry.file_name())),
            false => _ = fs::copy(entry.path(), to.join(entry.file_name())).unwrap(),
        }
    }
}

pub fn lake_with(table: &str) -> Lake {
    let lake = Lake::new();
    let golden = Path::new("tests/golden/default.db");
    copy(&golden.join(table), &lake.path().join("default.db").join(table));
    lake
}

/// Replaces the words that stand for a source in a table's position.
pub fn fill_in(lake: &Lake, table: &str, words: &[(&str, &str)]) {
    let path = lake.path().join(format!("default.db/{table}/snapshot/snapshot-1"));
    let fill = |text: String, (word, value): &(&str, &str)| text.replace(word, value);
    fs::write(&path, words.iter().fold(fs::read_to_string(&path).unwrap(), fill)).unwrap();
}

/// Each column of the `types_` tables, with its value in the row of key 1.
const VALUES: [(&str, &str); 22] = [
    ("flag", "true"),
    ("tiny", "-7"),
    ("small", "300"),
    ("big", "1099511627776"),
    ("f", "1.25"),
    ("d", "-2.5e-7"),
    ("price", "CAST('-12345.67' AS DECIMAL(7, 2))"),
    ("huge", "CAST('12345678901234567890.0001' AS DECIMAL(30, 4))"),
    ("code", "'ab'"),
    ("name", "'Tromsø 東京'"),
    ("raw", "X'00ff10'"),
    ("day", "'1815-12-10'"),
    ("at", "'07:08:09.010'"),
    ("ms", "'1969-07-20T20:17:40.500'"),
    ("CAST(us AS VARCHAR)", "'9999-12-31T23:59:59.999999'"),
    ("zoned", "'2001-09-09T01:46:40.000001Z'"),
    ("array_to_string(list, ',', 'null')", "'1,null,3'"),
    ("by_name['a']", "0.5"),
    ("array_to_string(map_keys(by_name), ',')", "'a,b'"),
    ("by_id[CAST(7 AS INT)]", "'seven'"),
    ("point['x']", "4"),
    ("point['tags'][2]", "'q'"),
];

fn check_every_type(table: &str) {
    let lake = lake_with(table);
    let check = || {
        for (column, value) in VALUES {
            let matches =
                format!("SELECT k, {column} = {value} FROM {table} WHERE k < 4 ORDER BY k");
            assert_eq!(lake.rows(&matches), ["1 true", "2 NULL"], "{column}");
            let filtered = format!("SELECT k FROM {table} WHERE {column} = {value}");
            assert_eq!(lake.rows(&filtered), ["1"], "{column}");
        }
    };
    check();
    lake.run(&format!("INSERT INTO {table} (k) VALUES (4)"));
    lake.run(&format!("CALL sys.compact('{table}')"));
    assert_eq!(
        lake.rows(&format!("SELECT file_format, record_count FROM {table}$files")),
        ["parquet 3"]
    );
    check();
}

#[test]
fn every_type_in_parquet() {
    check_every_type("types_parquet");
}

#[test]
#[cfg(feature = "orc")]
fn every_type_in_orc() {
    check_every_type("types_orc");
}

#[test]
fn every_type_in_avro() {
    check_every_type("types_avro");
}

#[test]
fn a_cut_file_of_any_format_is_named() {
    for table in ["types_parquet", "types_orc", "types_avro"] {
        let lake = lake_with(table);
        let bucket = lake.path().join(format!("default.db/{table}/bucket-0"));
        let file = fs::read_dir(bucket).unwrap().next().unwrap().unwrap();
        let whole = fs::read(file.path()).unwrap();
        for length in [0, whole.len() / 2, whole.len() - 1] {
            fs::write(file.path(), &whole[..length]).unwrap();
            let error = lake.reopen().error(&format!("SELECT * FROM {table}"));
            assert!(error.contains(file.file_name().to_str().unwrap()), "{error}");
        }
    }
}

#[test]
fn columns_that_java_renamed_and_narrowed_read_as_in_java() {
    let lake = lake_with("evolved");
    let expected = [
        "1 9 5 1.0E10 2024-02-29 12:00:00.000 alpha 42 1.26 NULL",
        "2 10 -1 0.25 1999-12-31 23:59:59.120 ox -7 NULL NULL",
        "3 new 3 x ts w 3 3.00 30",
    ];
    assert_eq!(lake.rows("SELECT * FROM evolved ORDER BY k"), expected);
    // Each of these would be lost if the old file's bounds were cast and believed.
    for (filter, key) in
        [("gone = '9'", "1"), ("gone = '10'", "2"), ("digits = 42", "1"), ("amount IS NULL", "2")]
    {
        assert_eq!(lake.rows(&format!("SELECT k FROM evolved WHERE {filter}")), [key], "{filter}");
    }
}

#[test]
fn javas_deletion_vectors_and_hash_index_are_honoured() {
    let lake = lake_with("vectors");
    let totals = "SELECT count(*), sum(k) FROM vectors WHERE day = '2024-03-01'";
    assert_eq!(lake.rows(totals), ["998 498594"]);
    assert_eq!(
        lake.rows("SELECT v FROM vectors WHERE k BETWEEN 4 AND 7 ORDER BY k"),
        ["v4", "changed", "v7"]
    );
    lake.run("INSERT INTO vectors SELECT value, '2024-03-01', 'ours' FROM generate_series(0, 999)");
    assert_eq!(lake.rows(totals), ["1000 499500"]);
}

#[test]
fn javas_aggregates_and_changelog_are_read() {
    let lake = lake_with("totals");
    assert_eq!(lake.rows("SELECT * FROM totals ORDER BY k"), ["a 12 9", "b -2 1"]);
    let changes =
        "SELECT rowkind, total FROM totals$audit_log /*+ OPTIONS('incremental-between' = '0,4') */
                   WHERE k = 'a' ORDER BY total, rowkind";
    assert_eq!(lake.rows(changes), ["+I 5", "-U 5", "+U 12"]);
}

#[test]
fn pypaimons_keys_land_in_the_buckets_that_we_choose() {
    let lake = lake_with("py_orders");
    let all = "SELECT * FROM py_orders ORDER BY id";
    assert_eq!(lake.rows(all), ["north -1 9.99", "north 2 2.50", "south 3 NULL"]);
    lake.run("INSERT INTO py_orders VALUES ('north', -1, 1), ('north', 2, 2), ('south', 3, 3)");
    assert_eq!(lake.rows(all), ["north -1 1.00", "north 2 2.00", "south 3 3.00"]);
}

#[test]
fn pypaimons_append_table_keeps_equal_rows() {
    let rows = lake_with("py_log").rows("SELECT n, words[2] FROM py_log ORDER BY n");
    assert_eq!(rows, ["1 b", "1 b", "NULL NULL"]);
}
