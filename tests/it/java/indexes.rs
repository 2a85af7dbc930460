//! Each engine uses the file indexes of the other.

use itertools::iproduct;
use serde_json::json;

use super::{Java, SCALARS, literal};
use crate::support::Lake;

#[test]
#[ignore = "needs Java Paimon: run scripts/test"]
fn each_engine_finds_rows_through_the_indexes_of_the_other() {
    for (index, (kind, value)) in iproduct!(["bloom-filter", "bitmap"], SCALARS) {
        // Java 0.9 fails on a bitmap of booleans.
        if kind.starts_with("DECIMAL") || kind == "BOOLEAN" || (index, kind) == ("bitmap", "BYTES")
        {
            continue;
        }
        let (lake, columns) = (Lake::new(), format!("file-index.{index}.columns"));
        let java = Java::on(&lake, "t");
        // Java's planner then has the index, and nothing else to skip a file by.
        let size = if index == "bitmap" {
            ("bucket", "-1")
        } else {
            ("file-index.bloom-filter.c.items", "100")
        };
        let options = [
            (columns.as_str(), "c"),
            size,
            ("file.format", "parquet"),
            ("metadata.stats-mode", "none"),
        ];
        java.create(json!([["k", "INT"], ["c", kind]]), &options);
        java.write("+I", json!([[1, value], [2, null], [3, value]]));
        let given = literal(kind, value);
        lake.run(&format!("INSERT INTO t VALUES (4, {given}), (5, NULL), (6, {given}); INSERT INTO t VALUES (7, {given})"));
        let ours =
            lake.rows(&format!("SELECT * FROM t WHERE c = CAST({given} AS {kind}) ORDER BY k"));
        assert_eq!(ours, [1, 3, 4, 6, 7].map(|k| format!("{k} {value}")), "{index} on {kind}");
        assert_eq!(java.rows_with(1, json!(value)), ours, "{index} on {kind}");
    }
}
