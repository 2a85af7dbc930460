//! Updates whose old row is missing, or outranks the new one.

use super::*;

/// Inserts `n` = 5, and updates it to 6 with no old row.
fn upserted() -> Feed {
    let message = |op, n: i64| {
        debezium(
            op,
            json!([{"field": "n", "type": "int32"}]),
            Value::Null,
            json!({"id": 1, "n": n}),
        )
    };
    Feed::of("debezium-json", [message("c", 5), message("u", 6)])
}

#[test]
fn an_update_with_no_old_row_stops_a_target_that_needs_it() {
    let partitioned = "CREATE TABLE t PARTITIONED BY (n) AS TABLE events.shop.t";
    let computed =
        "CREATE TABLE t PARTITIONED BY (p) AS TABLE events.shop.t ADD COLUMN (p AS n + 1)";
    for (statement, cause, row) in [
        (partitioned, "old value of n", "1 5"),
        (computed, "old value of n", "1 5 6"),
        (sync_with(SUMS).as_str(), "aggregates", "1 5"),
    ] {
        let feed = upserted();
        feed.refuses(statement, &["line 2", cause, "REPLICA IDENTITY FULL"]);
        assert_eq!(feed.table("t"), [row]);
    }
}

#[test]
fn an_update_with_no_old_row_is_otherwise_an_upsert() {
    assert_eq!(upserted().synced(SYNC), ["1 6"]);
    let by_key =
        "CREATE TABLE t PARTITIONED BY (p) AS TABLE events.shop.t ADD COLUMN (p AS id + 1)";
    assert_eq!(upserted().synced(by_key), ["1 6 2"]);
    let adds_all = sync_with(&format!("{SUMS}, 'fields.n.ignore-retract' = 'true'"));
    assert_eq!(upserted().synced(&adds_all), ["1 11"]);
}

#[test]
fn an_update_against_the_sequence_never_removes_its_row() {
    let update =
        |id, new| with(canal("UPDATE", id, &[("v", "int", new)]), "old", json!([{"v": "5"}]));
    for (order, rows) in
        [("ascending", ["1 5", "2 7", "3 5"]), ("descending", ["1 3", "2 5", "3 5"])]
    {
        let inserts = (1..=3).map(|id| typed(id, "int", "5"));
        let feed = Feed::canal(inserts.chain([update(1, "3"), update(2, "7"), update(3, "NULL")]));
        let options = format!(
            "'sequence.field' = 'v', 'sequence.field.sort-order' = '{order}', 'changelog-producer' = 'input'"
        );
        assert_eq!(feed.synced(&sync_with(&options)), rows);
    }
}
