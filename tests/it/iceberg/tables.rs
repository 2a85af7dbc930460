//! Each kind of table, type and schema change.

use itertools::Itertools;
use rand::prelude::*;

use super::*;
use crate::golden::lake_with;

const KEYED: &str = ", PRIMARY KEY (p, k)) PARTITIONED BY (p) WITH (";
const SUMS: &str = "'merge-engine' = 'aggregation', 'fields.v.aggregate-function' = 'sum',";

fn any_statement(random: &mut StdRng) -> String {
    let (key, value) = (random.random_range(0..12), random.random_range(0..9));
    match random.random_range(0..10) {
        0..5 => {
            let mut number = |below: i32| random.random_range(0..below);
            let rows = (0..4)
                .map(|_| format!("({}, {}, nullif({}, 0))", number(2), number(12), number(9)));
            format!("INSERT INTO t VALUES {}", rows.collect_vec().join(", "))
        }
        5 => format!("DELETE FROM t WHERE k = {key} OR v = {value}"),
        6 => format!("UPDATE t SET v = {value} WHERE k <= {key} AND p = 0"),
        7 => format!(
            "UPDATE t /*+ OPTIONS('update.mode' = 'rewrite') */ SET v = {value} WHERE k = {key}"
        ),
        8 => "CALL sys.compact('t', 'p=1')".to_owned(),
        _ => format!("INSERT OVERWRITE t VALUES (1, {key}, {value})"),
    }
}

#[test]
#[ignore = "needs pyiceberg and chDB: run scripts/test"]
fn every_kind_of_table_is_shown_after_every_commit() {
    let kinds = [
        ") PARTITIONED BY (p) WITH (".to_owned(),
        ") PARTITIONED BY (p) WITH ('deletion-vectors.enabled' = 'true',".to_owned(),
        ") PARTITIONED BY (p) WITH ('row-tracking.enabled' = 'true',".to_owned(),
        ", PRIMARY KEY (k)) PARTITIONED BY (p) WITH (".to_owned(),
        KEYED.to_owned(),
        format!("{KEYED} 'bucket' = '2', 'write-only' = 'true',"),
        format!("{KEYED} 'bucket' = '-2',"),
        format!("{KEYED} 'deletion-vectors.enabled' = 'true',"),
        format!("{KEYED} 'deletion-vectors.enabled' = 'true', 'write-only' = 'true',"),
        format!(
            "{KEYED} 'bucket' = '1', 'sequence.field' = 'v', 'num-sorted-run.compaction-trigger' = '3',"
        ),
        format!("{KEYED} 'merge-engine' = 'first-row',"),
        format!("{KEYED} 'merge-engine' = 'partial-update', 'write-only' = 'true',"),
        format!("{KEYED} {SUMS}"),
        format!("{KEYED} {SUMS} 'changelog-producer' = 'lookup',"),
        format!("{KEYED} {SUMS} 'deletion-vectors.enabled' = 'true',"),
    ];
    for (seed, kind) in kinds.iter().enumerate() {
        let (lake, random) = (Lake::new(), &mut StdRng::seed_from_u64(seed as u64));
        // A large first run stays while the later ones are compacted.
        follow(
            &lake,
            &[
                &format!("CREATE TABLE t (p INT, k INT, v INT{kind} {ON})"),
                "INSERT INTO t SELECT value % 2, value / 2, 4 FROM generate_series(0, 3000)",
            ],
        );
        for _ in 0..12 {
            let statement = any_statement(random);
            println!("{statement}");
            // Some kinds of table refuse some statements.
            assert!(lake.try_run(&statement).is_ok() || !statement.starts_with("INSERT"));
            assert_agree(&lake, "t");
        }
    }
}

/// Two values of each type, the smaller first.
const TYPES: [(&str, &str, &str); 14] = [
    ("BOOLEAN", "false", "true"),
    ("TINYINT", "-128", "127"),
    ("INT", "-1", "70000"),
    ("BIGINT", "-9007199254740993", "1"),
    ("FLOAT", "-2.5", "1.25"),
    ("DOUBLE", "-2.5", "1.25"),
    ("DECIMAL(9, 2)", "-1.28", "1.28"),
    ("DECIMAL(31, 2)", "-12345678901234567890123456789.01", "0.01"),
    ("STRING", "'a/b c%+é, and more than sixteen letters'", "'z'"),
    ("BYTES", "X'0041'", "X'ff'"),
    ("DATE", "'1969-12-31'", "'2024-02-29'"),
    ("TIMESTAMP(0)", "'1969-07-20T20:17:40'", "'2024-01-01T00:00:00'"),
    ("TIMESTAMP(6)", "'1969-07-20T20:17:40.000001'", "'2024-01-01T00:00:00'"),
    ("TIMESTAMP_LTZ(3)", "'1969-07-20T20:17:40.250+00:00'", "'2024-01-01T00:00:00+00:00'"),
];

#[test]
#[ignore = "needs pyiceberg and chDB: run scripts/test"]
fn every_type_is_read_and_pruned_as_a_value_and_as_a_partition() {
    for (kind, low, high) in TYPES {
        let lake = Lake::new();
        let options = format!("WITH ({ON}, 'partition.legacy-name' = 'false')");
        follow(
            &lake,
            &[
                &format!("CREATE TABLE t (k INT, p {kind}, v {kind}) PARTITIONED BY (p) {options}"),
                &format!(
                    "INSERT INTO t VALUES (1, {low}, {low}), (2, {low}, {high}), (3, {high}, {high}), (4, NULL, NULL)"
                ),
            ],
        );
        // The readers spell bytes and zones each in its own way.
        let values =
            [low, high].into_iter().filter(|_| !["BYTES", "TIMESTAMP_LTZ(3)"].contains(&kind));
        let tests = values.map(|value| {
            format!(
                "= {}",
                if kind.starts_with("DECIMAL") { format!("'{value}'") } else { value.to_owned() }
            )
        });
        for (column, test) in
            ["p", "v"].iter().cartesian_product(tests.chain(["IS NULL".to_owned()]).collect_vec())
        {
            let condition = format!("{column} {test}");
            assert_shows(&lake, "t", &format!("SELECT * FROM t WHERE {condition}"), &condition);
        }
    }
}

#[test]
#[ignore = "needs pyiceberg and chDB: run scripts/test"]
fn schema_changes_show_at_once() {
    let lake = Lake::new();
    follow(
        &lake,
        &[
            &format!(
                "CREATE TABLE t (k INT PRIMARY KEY, n INT, d DECIMAL(5, 1), r ROW<a INT, b ARRAY<STRING>>, m MAP<STRING, ARRAY<INT>>) WITH ({ON})"
            ),
            "INSERT INTO t VALUES (1, 1, 1.5, named_struct('a', 1, 'b', ['x', NULL]), map(['y'], [[1, 2]])), (2, 2, 2.5, named_struct('a', 2, 'b', ['z']), map(['y'], [[3]]))",
            "INSERT INTO t SELECT k, 7, d, r, m FROM t WHERE k = 1",
            "ALTER TABLE t RENAME n TO old, ADD n STRING, RENAME r.a TO c",
            "ALTER TABLE t MODIFY old BIGINT, MODIFY d DECIMAL(20, 1)",
            "ALTER TABLE t DROP m",
        ],
    );
    assert_eq!(lake.rows("SELECT count(*) FROM t$files WHERE schema_id = 0"), ["2"]);
    // Iceberg has no such promotions, so the files are written again.
    follow(&lake, &["ALTER TABLE t MODIFY d DECIMAL(22, 3)", "ALTER TABLE t MODIFY old STRING"]);
}

#[test]
#[ignore = "needs pyiceberg and chDB: run scripts/test"]
fn tables_of_other_engines_are_shown_once_the_option_is_set() {
    for table in ["vectors", "totals", "evolved", "py_orders"] {
        let lake = lake_with(table);
        lake.run(&format!("ALTER TABLE {table} SET ({ON})"));
        assert_agree(&lake, table);
    }
}

#[test]
fn what_iceberg_readers_would_misread_is_refused() {
    let lake = Lake::new();
    for (definition, expected) in [
        ("at TIME) WITH (", "cannot show the TIME(0) in at"),
        ("at ARRAY<TIMESTAMP(9)>) WITH (", "cannot show the TIMESTAMP(9) in at"),
        ("j VARIANT) WITH (", "cannot show the VARIANT in j"),
        ("v INT) WITH ('column-family.cols.f' = 'v',", "column families"),
        ("v INT) WITH ('metadata.iceberg.format-version' = '3',", "only version 2"),
    ] {
        let error = lake.error(&format!("CREATE TABLE t (k INT PRIMARY KEY, {definition} {ON})"));
        assert!(error.contains(expected), "{error}");
    }
    lake.run(&format!("CREATE TABLE t (k INT) WITH ({ON})"));
    assert!(lake.error("ALTER TABLE t ADD at TIME").contains("cannot show"));
    assert!(
        lake.error("ALTER TABLE t SET ('metadata.iceberg.storage' = 'hive-catalog')")
            .contains("table-location")
    );
    assert_eq!(latest_metadata(&lake, "t")["schemas"][0]["fields"][0]["id"], 1);
}
