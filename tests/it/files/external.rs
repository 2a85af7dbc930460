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
