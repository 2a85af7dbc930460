//! `CREATE EXTERNAL TABLE` over text files, and files that `COPY` writes.

use super::Folder;

#[test]
fn an_external_table_matches_the_columns_of_its_files_by_name() {
    let folder =
        Folder::with(&[("in/a.csv", "id,zip\n1,01234\n"), ("in/b.csv", "zip,id\n90210,2\n")]);
    folder.rows("CREATE EXTERNAL TABLE found STORED AS CSV LOCATION '@/in/'");
    assert_eq!(folder.rows("SELECT * FROM found ORDER BY id"), ["1 01234", "2 90210"]);
    folder.rows("CREATE EXTERNAL TABLE said (zip TEXT, id INT) STORED AS CSV LOCATION '@/in/'");
    folder.rows("INSERT INTO said VALUES ('007', 3)");
    assert_eq!(folder.rows("SELECT * FROM said ORDER BY id"), ["01234 1", "90210 2", "007 3"]);
    assert_eq!(folder.rows("SELECT count(*) FROM found"), ["3"]);
    folder.rows("CREATE EXTERNAL TABLE few (id INT, a INT, b INT) STORED AS CSV LOCATION '@/in/'");
    folder.refuses("SELECT * FROM few", "do not match the table's (id, a, b)");
}

#[test]
fn an_external_table_reads_any_name_and_folders_of_keys() {
    let folder = Folder::with(&[("in/y=1/000", "1|a\n"), ("in/y=2/000", "2|b\n")]);
    folder.rows(
        "CREATE EXTERNAL TABLE e (id INT, s TEXT, y INT) STORED AS CSV PARTITIONED BY (y)
         LOCATION '@/in/' OPTIONS ('format.has_header' 'false', 'format.delimiter' '|')",
    );
    assert_eq!(folder.rows("SELECT s, y, id FROM e WHERE y > 1"), ["b 2 2"]);
}

#[test]
fn an_external_table_cuts_no_late_value() {
    let rows = "{\"a\": 1}\n".repeat(1200) + "{\"a\": 1.5, \"b\": {\"c\": [2]}}\n";
    let folder = Folder::with(&[("f.json", &rows)]);
    folder.rows("CREATE EXTERNAL TABLE found STORED AS JSON LOCATION '@/f.json'");
    assert_eq!(folder.rows("SELECT sum(a), max(b.c[1]) FROM found"), ["1201.5 2"]);
    folder.rows("CREATE EXTERNAL TABLE said (a INT, z INT) STORED AS JSON LOCATION '@/f.json'");
    assert_eq!(folder.rows("SELECT count(*), count(z) FROM said"), ["1201 0"]);
    folder.refuses("SELECT sum(a) FROM said", "1.5");
}

#[test]
fn what_copy_writes_is_read_back() {
    let folder = Folder::new();
    let rows = "SELECT * FROM (VALUES (1, NULL), (2, 7)) t(id, k)";
    for target in ["'@/a.csv.gz'", "'@/a.tsv'", "'@/a.jsonl.zst'"] {
        folder.rows(&format!("COPY ({rows}) TO {target}"));
        assert_eq!(folder.load("", target), ["1 NULL", "2 7"], "{target}");
    }
    let by_key = "TO '@/by/' STORED AS PARQUET PARTITIONED BY (k)";
    folder.refuses(&format!("COPY ({rows}) {by_key}"), "holds NULL");
    folder.rows(&format!("COPY (SELECT id, coalesce(k, -1) AS k FROM ({rows})) {by_key}"));
    assert_eq!(folder.load("", "'@/by/'"), ["1 -1", "2 7"]);
}

#[test]
fn the_bounds_of_a_parquet_file_hide_no_nan() {
    let folder = Folder::new();
    folder.rows("COPY (SELECT * FROM (VALUES (1.0), ('NaN'::DOUBLE)) t(v)) TO '@/n.parquet'");
    assert_eq!(folder.rows("SELECT count(*) FROM '@/n.parquet' WHERE v > 5"), ["1"]);
}

#[test]
fn copy_keeps_what_looks_like_null_or_like_a_number() {
    let folder = Folder::new();
    let columns = "(id INT, s STRING, code STRING, x DOUBLE)";
    folder.rows(&format!(
        "CREATE TABLE own {columns};
         INSERT INTO own VALUES (1, '', '12', 'NaN'), (2, NULL, '7', '-inf'), (3, 'a,\"b', '8', 0.5)"
    ));
    for target in ["'@/a.csv'", "'@/a.jsonl'"] {
        folder.rows(&format!("COPY own TO {target}"));
        assert_eq!(folder.load(columns, target), folder.rows("SELECT * FROM own ORDER BY 1"));
        assert_eq!(folder.rows(&format!("SELECT max(code) FROM {target}")), ["8"]);
    }
    folder.rows("COPY (SELECT MAP {'a': 1, 'b': NULL} AS m) TO '@/m.jsonl'");
    assert_eq!(folder.load("(m MAP<STRING, INT>)", "'@/m.jsonl'"), ["{a: 1, b: NULL}"]);
}

#[test]
fn a_single_column_with_an_empty_text_needs_a_word_for_null() {
    let folder = Folder::new();
    let copy = "COPY (SELECT * FROM (VALUES (''), ('a'), (NULL)) t(v)) TO '@/a.csv'";
    folder.refuses(copy, "'format.null_value' 'NULL'");
    folder.rows(&format!("{copy} OPTIONS ('format.null_value' 'NULL')"));
    let lengths = "SELECT length(v) FROM '@/a.csv' /*+ OPTIONS('null_value' = 'NULL') */";
    assert_eq!(folder.rows(lengths), ["0", "1", "NULL"]);
}

#[test]
fn bytes_in_hex_are_not_loaded_as_their_text() {
    let folder = Folder::new();
    for target in ["'@/a.csv'", "'@/a.jsonl'"] {
        folder.rows(&format!("COPY (SELECT X'6162' AS b) TO {target}"));
        let load = "CREATE OR REPLACE TABLE t (b BYTES) AS SELECT";
        folder.refuses(&format!("{load} b FROM {target}"), "decode(b, 'hex')");
        for (value, hex) in [("decode(b, 'hex')", "6162"), ("CAST(b AS BYTEA)", "36313632")] {
            assert_eq!(
                folder.rows(&format!("{load} {value} FROM {target}; SELECT b FROM t")),
                [hex]
            );
        }
    }
}
