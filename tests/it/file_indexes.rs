//! Bloom filters and bitmaps: what they skip, and that they change no answer.

use std::fs;
use std::path::PathBuf;

use itertools::Itertools;
use rand::prelude::*;

use crate::support::Lake;

/// Each column with its type, and with literals of which the last is never stored.
const COLUMNS: [(&str, &str, [&str; 5]); 9] = [
    ("tiny", "TINYINT", ["-128", "-1", "0", "127", "5"]),
    ("n", "INT", ["-70000", "-1", "0", "70000", "5"]),
    ("big", "BIGINT", ["-9007199254740993", "-1", "0", "9007199254740993", "5"]),
    ("d", "DOUBLE", ["-0.0", "0.0", "CAST('NaN' AS DOUBLE)", "1.5", "1.0"]),
    ("s", "STRING", ["''", "'a'", "'a '", "'東京, and more than twelve bytes'", "'b'"]),
    (
        "day",
        "DATE",
        [
            "DATE '1903-12-17'",
            "DATE '1970-01-01'",
            "DATE '2024-02-29'",
            "DATE '9999-12-31'",
            "DATE '2000-01-01'",
        ],
    ),
    (
        "at",
        "TIME(3)",
        [
            "TIME '00:00:00'",
            "TIME '00:00:00.001'",
            "TIME '12:00:00'",
            "TIME '23:59:59'",
            "TIME '06:00:00'",
        ],
    ),
    (
        "ms",
        "TIMESTAMP(3)",
        [
            "'1969-12-31 23:59:59.999'",
            "'1970-01-01'",
            "'2024-01-01'",
            "'2024-01-01 00:00:00.001'",
            "'2000-01-01'",
        ],
    ),
    (
        "ns",
        "TIMESTAMP(9)",
        [
            "'1969-12-31 23:59:59.999999999'",
            "'1970-01-01'",
            "'1970-01-01 00:00:00.000000001'",
            "'2024-01-01'",
            "'1970-01-01 00:00:00.000000002'",
        ],
    ),
];

const TABLES: [&str; 6] = [
    ") WITH (",
    ") WITH ('deletion-vectors.enabled' = 'true',",
    ", PRIMARY KEY (k)) WITH ('bucket' = '1', 'write-only' = 'true',",
    ", PRIMARY KEY (k)) WITH ('deletion-vectors.enabled' = 'true',",
    ", PRIMARY KEY (k)) WITH ('merge-engine' = 'partial-update', 'partial-update.remove-record-on-delete' = 'true',",
    ", PRIMARY KEY (k)) WITH ('column-family.cols.f' = 'n,s',",
];

fn condition(random: &mut StdRng, depth: u32) -> String {
    let (column, _, values) = COLUMNS.choose(random).unwrap();
    let [a, b] = [(); 2].map(|()| *values.choose(random).unwrap());
    match random.random_range(0..if depth == 0 { 8 } else { 12 }) {
        0 | 1 => format!("{column} = {a}"),
        2 => format!("{column} <> {a}"),
        3 => format!("{column} {} IN ({a}, {b}, {a}, {b})", ["", "NOT"].choose(random).unwrap()),
        4 => format!("{column} IS {} NULL", ["", "NOT"].choose(random).unwrap()),
        5 => format!("{} flag", ["", "NOT"].choose(random).unwrap()),
        6 => format!("k = {}", random.random_range(0..200)),
        7 => format!("{column} > {a}"),
        join => {
            let [left, right] = [(); 2].map(|()| condition(random, depth - 1));
            format!("({left} {} {right})", if join < 10 { "AND" } else { "OR" })
        }
    }
}

/// Most rows have one value, so that a bitmap narrows the file for the others.
fn rows(random: &mut StdRng) -> String {
    let (usual, first_key) = (random.random_range(0..5), random.random_range(0..3) * 60);
    let row = |_| {
        let key = first_key + random.random_range(0..80);
        let mut pick = || if random.random_bool(0.85) { usual } else { random.random_range(0..5) };
        let values = COLUMNS.map(|(_, _, values)| *values[..4].get(pick()).unwrap_or(&"NULL"));
        format!("({key}, {}, {})", ["true", "false", "NULL"][pick() % 3], values.join(", "))
    };
    (0..30).map(row).join(", ")
}

#[test]
fn an_index_never_changes_an_answer() {
    for (seed, (table, index)) in
        TABLES.iter().cartesian_product(["bitmap", "bloom-filter"]).enumerate()
    {
        let (lake, random) = (Lake::new(), &mut StdRng::seed_from_u64(seed as u64));
        let columns = COLUMNS.map(|(name, kind, _)| format!("{name} {kind}")).join(", ");
        let indexed = COLUMNS.map(|(name, ..)| name).join(",")
            + if index == "bitmap" { ",k,flag" } else { ",k" };
        lake.run(&format!("CREATE TABLE t (k INT, flag BOOLEAN, {columns}{table} 'file-index.{index}.columns' = '{indexed}')"));
        for change in [
            "DELETE FROM t WHERE k % 7 = 0",
            "UPDATE t SET n = 0 WHERE k % 5 = 0",
            "ALTER TABLE t MODIFY tiny BIGINT",
        ] {
            lake.run(&format!("INSERT INTO t VALUES {}; {change}", rows(random)));
        }
        for _ in 0..25 {
            let condition = condition(random, 2);
            let [with, without] = [true, false].map(|reads| {
                let hint = format!("/*+ OPTIONS('file-index.read.enabled' = '{reads}') */");
                lake.rows(&format!("SELECT * FROM t {hint} WHERE {condition}"))
                    .into_iter()
                    .sorted()
                    .collect_vec()
            });
            assert_eq!(with, without, "seed {seed}: {condition}");
        }
    }
}

/// Four files whose bounds all span every value.
fn indexed(options: &str) -> Lake {
    let lake = Lake::new();
    lake.run(&format!("CREATE TABLE t (n BIGINT) WITH ({options})"));
    for file in 0..4 {
        lake.run(&format!("INSERT INTO t SELECT value * 4 + {file} FROM generate_series(0, 999)"));
    }
    lake
}

fn index_files(lake: &Lake) -> Vec<PathBuf> {
    let files = fs::read_dir(lake.path().join("default.db/t/bucket-0"))
        .unwrap()
        .map(|file| file.unwrap().path());
    files.filter(|path| path.extension().unwrap() == "index").collect()
}

#[track_caller]
fn assert_reads_one_file(lake: &Lake) {
    assert_eq!(lake.rows("SELECT n FROM t WHERE n = 2001"), ["2001"]);
    let plan = lake.rows("EXPLAIN ANALYZE SELECT n FROM t WHERE n = 2001").concat();
    assert!(plan.contains("files_opened=1,"), "{plan}");
}

#[test]
fn files_without_the_value_are_not_opened() {
    assert_reads_one_file(&indexed("'file-index.bitmap.columns' = 'n'"));
    assert_reads_one_file(&indexed(
        "'file-index.bloom-filter.columns' = 'n', 'file-index.bloom-filter.n.fpp' = '0.001'",
    ));
}

#[test]
fn old_files_get_indexes_which_expire_with_them() {
    let lake = indexed("'target-file-row-num' = '1000'");
    lake.run(
        "ALTER TABLE t SET ('file-index.bitmap.columns' = 'n'); CALL sys.rewrite_file_index('t')",
    );
    assert_reads_one_file(&lake);
    lake.run("CALL sys.scrub('t')");
    assert_eq!(index_files(&lake).len(), 4);
    lake.run("TRUNCATE TABLE t; CALL sys.expire_snapshots(`table` => 't', retain_max => 1, retain_min => 1)");
    assert!(!lake.path().join("default.db/t/bucket-0").exists());
}

#[test]
fn a_damaged_index_is_named_and_can_be_made_again() {
    let lake = indexed("'file-index.bitmap.columns' = 'n'");
    let file = &index_files(&lake)[0];
    let mut bytes = fs::read(file).unwrap();
    bytes[100] ^= 1;
    for damaged in [&bytes[..], &bytes[..50], &[]] {
        fs::write(file, damaged).unwrap();
        let error = lake.error("SELECT * FROM t WHERE n = 2001");
        assert!(error.contains(file.file_name().unwrap().to_str().unwrap()), "{error}");
    }
    assert_eq!(
        lake.rows("CALL sys.rewrite_file_index('t'); SELECT * FROM t WHERE n = 2001"),
        ["2001"]
    );
}
