//! The envelopes of the message formats, and the files that hold them.

use super::*;

#[test]
fn canal_pairs_each_row_with_its_old_image() {
    let many = |operation, data| with(canal(operation, 0, &[("v", "text", "")]), "data", data);
    let feed = Feed::canal([
        json!({"database": "shop", "table": "t", "type": "CREATE", "isDdl": true, "data": null}),
        many(
            "INSERT",
            json!([{"id": "1", "v": "a"}, {"id": "2", "v": "b"}, {"v": "c", "id": "3"}]),
        ),
        with(
            many("UPDATE", json!([{"id": "1", "v": "z"}, {"id": "4", "v": "b"}])),
            "old",
            json!([{"v": "a"}, {"id": "2"}]),
        ),
        many("DELETE", json!([{"id": "3", "v": "c"}])),
    ]);
    assert_eq!(feed.rows(SYNC), ["default.t 6 0 0 current NULL"]);
    assert_eq!(feed.table("t"), ["1 z", "4 b"]);
}

#[test]
fn maxwell_rows_are_text() {
    let message = |kind, data: Value, old: Value| json!({"database": "shop", "table": "t", "type": kind, "data": data, "old": old, "primary_key_columns": ["id"]});
    let feed = Feed::of(
        "maxwell-json",
        [
            message("bootstrap-start", json!({}), Value::Null),
            message("bootstrap-insert", json!({"id": 1, "v": null}), Value::Null),
            message("insert", json!({"id": 2, "v": "b"}), Value::Null),
            message("update", json!({"id": 3, "v": "say \"hi\""}), json!({"id": 2})),
            message("insert", json!({"id": 4}), Value::Null),
            message("delete", json!({"id": 4}), Value::Null),
        ],
    );
    assert_eq!(feed.synced(SYNC), ["1 NULL", "3 say \"hi\""]);
    assert_eq!(feed.columns(), "id STRING NOT NULL, v STRING");
}

#[test]
fn golden_gate_updates_may_be_compressed() {
    let message = |op, before: Value, after: Value| json!({"table": "shop.t", "op_type": op, "primary_keys": ["ID"], "before": before, "after": after});
    let row = |id| json!({"ID": id, "A": "a", "B": "b"});
    let feed = Feed::of(
        "ogg-json",
        [
            message("I", Value::Null, row(9)),
            message("T", Value::Null, Value::Null),
            message("I", Value::Null, row(1)),
            message("I", Value::Null, row(2)),
            message("U", row(1), json!({"ID": 1, "B": null})),
            message("D", row(2), Value::Null),
        ],
    );
    assert_eq!(feed.synced(SYNC), ["1 a NULL"]);
}

#[test]
fn a_column_in_neither_image_of_a_golden_gate_update_keeps_its_value() {
    let message = |op, after: Value| json!({"table": "shop.t", "op_type": op, "primary_keys": ["ID"], "after": after});
    let whole = message("I", json!({"ID": 1, "A": "a", "B": "b"}));
    let feed = Feed::of("ogg-json", [whole, message("U", json!({"ID": 1, "A": "x"}))]);
    assert_eq!(feed.synced(SYNC), ["1 x b"]);
    // This run never sees the column A.
    feed.append("2.jsonl", format!("{}\n", message("U", json!({"ID": 1, "B": "y"}))));
    assert_eq!(feed.synced(SYNC), ["1 x y"]);
}

#[test]
fn debezium_names_a_table_by_its_schema_and_skips_what_is_not_a_row() {
    let source = json!({"db": "app", "schema": "shop", "table": "t", "ts_ms": 1000});
    let feed = Feed::of(
        "debezium-json",
        [
            json!({"op": "r", "after": {"id": 1}, "source": source}),
            Value::Null,
            json!({"schema": null, "payload": null}),
            json!({"ts_ms": 1}),
            json!({"source": source, "ddl": "ALTER TABLE t"}),
            json!({"status": "BEGIN", "id": "1", "event_count": null}),
            json!({"payload": {"op": "u", "before": null, "after": {"id": 2}, "source": source}}),
        ],
    );
    let statement = "CREATE TABLE t (PRIMARY KEY (id) NOT ENFORCED) AS TABLE events.shop.t \
        /*+ OPTIONS('catalog.table.metadata-columns' = 'database_name;schema_name;table_name;op_ts') */";
    assert_eq!(
        feed.synced(statement),
        ["1 app shop t 1970-01-01T00:00:01Z", "2 app shop t 1970-01-01T00:00:01Z"]
    );
}

#[test]
fn messages_of_another_format_are_never_passed_over() {
    for format in ["maxwell-json", "debezium-json", "ogg-json"] {
        Feed::of(format, [insert(1, &[])]).refuses(SYNC, &["1.jsonl, line 1", format]);
    }
}

#[test]
fn files_are_read_in_natural_order_however_they_were_saved() {
    let feed = Feed::new("canal-json");
    feed.append("part-010", typed(1, "int", "10").to_string());
    feed.append(
        "part-2",
        format!("\u{feff}{}\r\n\r\n{}\r\n", typed(1, "int", "2"), typed(2, "int", "2")),
    );
    feed.append("_SUCCESS", "not a message\n");
    feed.append(".part-3.crc", [0xff, b'\n']);
    assert_eq!(feed.synced(SYNC), ["1 10", "2 2"]);
}

#[test]
fn a_half_written_line_waits_for_its_end() {
    let (feed, second) = (Feed::canal([add(1)]), add(10).to_string());
    feed.append("1.jsonl", &second[..30]);
    assert_eq!(feed.synced(&sync_with(SUMS)), ["1 1"]);
    feed.append("1.jsonl", &second[30..]);
    assert_eq!(feed.synced(SYNC), ["1 11"]);
    feed.append("1.jsonl", "\n{]\n");
    feed.refuses(SYNC, &["1.jsonl, line 3"]);
    assert_eq!(feed.table("t"), ["1 11"]);
}

#[test]
fn a_corrupt_message_stops_the_sync_or_is_skipped_and_counted() {
    let bad_type = with(add(5), "mysqlType", json!({"id": "int", "n": "vector(3)"})).to_string();
    let unpaired = with(canal("UPDATE", 1, &[]), "old", json!([{}, {}])).to_string();
    let deep = "[".repeat(100_000);
    for bad in [
        b"{\"type\":".as_slice(),
        b"\xff",
        b"7",
        deep.as_bytes(),
        bad_type.as_bytes(),
        unpaired.as_bytes(),
    ] {
        let feed = Feed::canal([add(1)]);
        feed.append("1.jsonl", [bad, b"\n"].concat());
        feed.send([add(10)]);
        feed.refuses(&sync_with(SUMS), &["1.jsonl, line 2", "cdc.skip-corrupt-record"]);
        assert_eq!(feed.table("t"), ["1 1"]);
        assert_eq!(
            feed.rows(&sync_with("'cdc.skip-corrupt-record' = 'true'")),
            ["default.t 1 1 0 current NULL"]
        );
        assert_eq!(feed.table("t"), ["1 11"]);
    }
}
