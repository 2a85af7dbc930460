//! We read, write, alter and compact the tables that Java made.

use itertools::Itertools;
use serde_json::{Value, json};

use super::{Java, SCALARS};
use crate::support::Lake;

fn formats() -> impl Iterator<Item = &'static str> {
    ["parquet", "avro"].into_iter().chain(cfg!(feature = "orc").then_some("orc"))
}

#[test]
#[ignore = "needs Java Paimon: run scripts/test"]
fn every_type_survives_our_compaction() {
    let lake = Lake::new();
    for format in formats() {
        // Java's Avro has no nanoseconds.
        let scalars =
            SCALARS.iter().filter(|(kind, _)| format != "avro" || *kind != "TIMESTAMP(9)");
        let row = json!({"type": "ROW", "fields": [{"id": 0, "name": "x", "type": "INT"}]});
        let (kinds, values, texts): (Vec<_>, Vec<_>, Vec<_>) = scalars
            .map(|(kind, text)| (json!(kind), json!(text), *text))
            .chain([
                (json!({"type": "ARRAY", "element": row}), json!([[1], [2]]), "[{x: 1}, {x: 2}]"),
                (
                    json!({"type": "MAP", "key": "STRING", "value": "INT"}),
                    json!([["u", 2]]),
                    "{u: 2}",
                ),
            ])
            .multiunzip();
        let columns = kinds.iter().enumerate().map(|(i, kind)| json!([format!("c{i}"), kind]));
        let java = Java::on(&lake, format);
        java.create(
            [json!(["k", "INT"])].into_iter().chain(columns).collect(),
            &[("primary-key", "k"), ("bucket", "1"), ("file.format", format)],
        );
        let (nulls, key) = (vec![Value::Null; values.len()], |k: i32| vec![json!(k)]);
        java.write("+I", json!([([key(1), nulls.clone()].concat()), ([key(2), nulls].concat())]));
        java.write("+I", json!([([key(1), values].concat())]));
        let (full, empty) =
            (format!("1 {}", texts.join(" ")), format!("2{}", " NULL".repeat(texts.len())));
        java.both_read(&[&full, &empty]);
        lake.run(&format!("CALL sys.compact('{format}')"));
        java.both_read(&[&full, &empty]);
    }
}

#[test]
#[ignore = "needs Java Paimon: run scripts/test"]
fn we_go_on_from_javas_deletes_and_schema_changes() {
    let layouts = [
        ("write-only", "true"),
        ("deletion-vectors.enabled", "true"),
        ("changelog-producer", "lookup"),
    ];
    for (format, layout) in formats().cartesian_product(layouts) {
        let lake = Lake::new();
        let java = Java::on(&lake, "t");
        java.create(
            json!([["k", "INT"], ["day", "DATE"], ["a", "INT"], ["b", "INT"]]),
            &[
                ("primary-key", "k,day"),
                ("partition", "day"),
                ("bucket", "2"),
                ("file.format", format),
                layout,
            ],
        );
        let day = "2025-06-30";
        java.write("+I", (1..=4).map(|k| json!([k, day, 0, k * 10])).collect());
        java.write("-D", json!([[2, day, 0, 20]]));
        for change in [
            &["drop", "a"][..],
            &["rename", "b", "a"],
            &["retype", "a", "BIGINT"],
            &["add", "b", "STRING"],
        ] {
            java.alter(change);
        }
        java.write("+U", json!([[3, day, 1_i64 << 40, "java"]]));
        java.both_read(&[
            "1 2025-06-30 10 NULL",
            "3 2025-06-30 1099511627776 java",
            "4 2025-06-30 40 NULL",
        ]);

        lake.run("UPDATE t SET a = 33, b = 'ours' WHERE k = 3; DELETE FROM t WHERE k = 4");
        java.write("+U", json!([[1, day, 11, "again"]]));
        let expected = ["1 2025-06-30 11 again", "3 2025-06-30 33 ours"];
        java.both_read(&expected);
        lake.run("CALL sys.compact('t')");
        java.both_read(&expected);
    }
}

#[test]
#[ignore = "needs Java Paimon: run scripts/test"]
fn options_that_only_java_reads_follow_their_columns() {
    let lake = Lake::new();
    let java = Java::on(&lake, "t");
    java.create(
        json!([["k", "INT"], ["a", "INT"], ["b", "INT"], ["m", {"type": "MAP", "key": "STRING", "value": "INT"}]]),
        &[
            ("file-index.bloom-filter.columns", "a,b,m[x]"),
            ("file-index.bloom-filter.a.items", "100"),
            ("file-index.bloom-filter.b.items", "200"),
            ("file-index.bloom-filter.m[x].items", "300"),
            ("file-index.bitmap.columns", "b"),
            ("sink.clustering.by-columns", "b,a"),
            ("parquet.bloom.filter.enabled#a", "true"),
            // Java ignores this, and our CREATE would refuse it.
            ("fields.a.distinct", "true"),
        ],
    );
    lake.run("ALTER TABLE t DROP b; ALTER TABLE t RENAME a TO b; ALTER TABLE t RENAME m TO n");
    let expected = [
        "fields.b.distinct true",
        "file-index.bloom-filter.b.items 100",
        "file-index.bloom-filter.columns b,n[x]",
        "file-index.bloom-filter.n[x].items 300",
        "parquet.bloom.filter.enabled#b true",
        "sink.clustering.by-columns b",
    ];
    assert_eq!(lake.rows("SELECT * FROM t$options WHERE key <> 'path' ORDER BY key"), expected);
    let refusal = lake.error("ALTER TABLE t MODIFY b DECIMAL(20, 0)");
    assert!(refusal.contains("cannot index b as DECIMAL"), "{refusal}");
    java.write("+I", json!([[1, 2, [["x", 3]]]]));
    java.both_read(&["1 2 {x: 3}"]);
}

#[test]
#[ignore = "needs Java Paimon: run scripts/test"]
fn a_table_in_another_format_gets_only_what_that_holds() {
    let lake = Lake::new();
    for format in formats() {
        let java = Java::on(&lake, format);
        java.create(json!([["k", "INT"]]), &[("file.format", format)]);
        for (k, codec) in ["gzip", "none"].into_iter().enumerate() {
            lake.run(&format!("ALTER TABLE {format} SET ('file.compression' = '{codec}')"));
            java.write("+I", json!([[k]]));
        }
        lake.run(&format!("ALTER TABLE {format} SET ('file.format' = 'parquet')"));
        java.write("+I", json!([[2]]));
        java.both_read(&["0", "1", "2"]);
    }
    Java::on(&lake, "t").create(json!([["k", "INT"]]), &[("file.format", "avro")]);
    for change in ["ADD at TIMESTAMP(9)", "ADD r ARRAY<ROW<at TIME(6)>>", "RENAME k TO `my key`"] {
        let refusal = lake.error(&format!("ALTER TABLE t {change}"));
        assert!(refusal.contains("asks for Avro, which cannot hold"), "{refusal}");
    }
}
