//! Java can use a table with any options that we accept, however they were typed.

use itertools::Itertools;
use serde_json::json;

use super::Java;
use crate::golden::lake_with;
use crate::support::Lake;

const KEY: (&str, &str) = ("primary-key", "k");
const ONE_BUCKET: (&str, &str) = ("bucket", "1");

fn create(options: &[(&str, &str)]) -> String {
    let options = options.iter().map(|(key, value)| format!("'{key}' = '{value}'")).join(", ");
    format!("CREATE TABLE t (k INT, a INT, b INT, \"c.d\" INT) WITH ({options})")
}

#[test]
#[ignore = "needs Java Paimon: run scripts/test"]
fn loose_spellings_are_stored_as_javas() {
    let partial = ("merge-engine", " Partial-Update");
    let cases: &[&[(&str, &str)]] = &[
        &[("primary-key", "k, a"), ("bucket", " 2 "), ("bucket-key", "k, a")],
        &[KEY, ONE_BUCKET, ("sequence.field", " a , b"), ("write-only", "TRUE ")],
        &[KEY, ONE_BUCKET, partial, ("fields.a, b.sequence-group", "a ")],
        &[KEY, ONE_BUCKET, ("merge-engine", "aggregation"), ("fields.a.aggregate-function", "MAX")],
        &[KEY, ONE_BUCKET, ("compaction.size-ratio", "4000000000"), ("sort-engine", " Min-Heap")],
        &[KEY, ONE_BUCKET, ("file.compression.per.level", "0: zlib, 5:none")],
        &[KEY, ONE_BUCKET, ("changelog.time-retained", ""), ("record-level.expire-time", " ")],
        &[KEY, ONE_BUCKET, ("file.compression", "None")],
        &[KEY, ONE_BUCKET, ("file.compression", "deflate")],
        &[KEY, ONE_BUCKET, ("file.compression", "LZ4")],
        &[KEY, ONE_BUCKET, ("parquet.compression", "null")],
        &[KEY, ONE_BUCKET, ("parquet.page.size", "1 mb"), ("parquet.block.size", "8mb")],
        &[KEY, ONE_BUCKET, ("parquet.writer.version", "V1"), ("file.format", "Parquet ")],
        &[
            KEY,
            ONE_BUCKET,
            ("tag.automatic-creation", "disabled"),
            ("metadata.stats-mode", " FULL"),
        ],
        &[KEY, ONE_BUCKET, ("snapshot.time-retained", "1\u{a0}h"), ("read.batch-size", " 64")],
    ];
    for options in cases {
        println!("{options:?}");
        let lake = Lake::new();
        let java = Java::on(&lake, "t");
        lake.run(&format!("{}; INSERT INTO t VALUES (1, 1, 1, 1)", create(options)));
        java.write("+I", json!([[1, 1, 1, 1], [2, 2, 2, 2]]));
        java.both_read(&["1 1 1 1", "2 2 2 2"]);
    }
}

/// Each refusal is shown to be Java's own, and not one that we made up.
#[test]
#[ignore = "needs Java Paimon: run scripts/test"]
fn what_java_refuses_we_refuse() {
    let overwrites = ("streaming-read-overwrite", "true");
    let cases: &[&[(&str, &str)]] = &[
        &[("full-compaction.delta-commits", "3")],
        &[overwrites],
        &[overwrites, KEY, ("changelog-producer", "lookup")],
        &[overwrites, KEY, ("changelog-producer", "full-compaction")],
        &[("scan.mode", "from-snapshot")],
        &[("log.scan", "from-timestamp")],
        &[("fields.c.d.stats-mode", "none")],
        &[("fieldset", "a label")],
        &[("auto-create", "true")],
        &[("bucket-key", "k")],
        &[("bucket", "2")],
        &[("changelog-producer", "input")],
        &[("partition.expiration-time", "1 d")],
        &[("snapshot.num-retained.max", "2")],
        &[("sequence.field", "a"), KEY, ("merge-engine", "first-row")],
        &[("deletion-vectors.enabled", "true"), KEY, ("merge-engine", "first-row")],
    ];
    for options in cases {
        let lake = Lake::new();
        let refusal = lake.error(&create(options));
        assert!(refusal.contains(options[0].0), "{refusal}");
        let columns = ["k", "a", "b", "c.d"].map(|name| [name, "INT"]);
        assert!(Java::on(&lake, "t").try_create(json!(columns), options).is_err(), "{options:?}");
    }
}

#[test]
#[ignore = "needs Java Paimon: run scripts/test"]
fn an_alter_opens_an_earlier_table_to_java() {
    let lake = lake_with("loose_options");
    let java = Java::on(&lake, "loose_options");
    assert!(java.try_ask("read", json!({})).is_err());
    lake.run("ALTER TABLE loose_options SET ('owner' = 'us')");
    java.write("+I", json!([[1, 1, 100, 3, 3]]));
    java.both_read(&["1 1 111 3 3"]);
}
