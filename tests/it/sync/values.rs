//! Each source type's values, and those that do not fit.

use super::*;

#[track_caller]
fn assert_column(feed: &Feed, kind: &str, shown: &str) {
    assert_eq!(feed.synced(SYNC), [format!("1 {shown}")]);
    assert_eq!(feed.columns(), format!("id INT NOT NULL, v {kind}"));
}

#[test]
fn canal_values_decode_by_their_mysql_type() {
    let point = "\0\0\0\0\x01\x01\0\0\0\0\0\0\0\0\0ð?\0\0\0\0\0\0\0@";
    let feed = Feed::canal([typed(1, "point", point)]);
    let shape: Value = serde_json::from_str(&feed.synced(SYNC)[0][2..]).unwrap();
    assert_eq!((&shape["type"], shape["coordinates"][1].as_f64()), (&json!("Point"), Some(2.0)));
    for (mysql, value, kind, shown) in [
        ("TINYINT(1)", "1", "BOOLEAN", "true"),
        ("bit(1)", "0", "BOOLEAN", "false"),
        ("bit(12)", "258", "BINARY(2)", "0102"),
        ("int(4) zerofill", "0042", "BIGINT", "42"),
        ("serial", "18446744073709551615", "DECIMAL(20, 0)", "18446744073709551615"),
        ("decimal(65, 1)", "1.5", "STRING", "1.5"),
        ("binary(4)", "ÿ\0", "VARBINARY(4)", "ff00"),
        ("varchar(2)", "日本", "VARCHAR(2)", "日本"),
        ("enum('it''s','1,2')", "2", "STRING", "1,2"),
        ("set('r','w','x')", "5", "ARRAY<STRING>", "[r, x]"),
        ("datetime(3)", "1950-01-01 00:00:00.25", "TIMESTAMP(3)", "1950-01-01T00:00:00.250"),
        ("date", "0000-00-00", "DATE", "NULL"),
    ] {
        assert_column(&Feed::canal([typed(1, mysql, value)]), kind, shown);
    }
}

#[test]
fn debezium_values_decode_by_their_logical_type() {
    let logical = |base, name: &str| json!({"type": base, "name": format!("io.debezium.{name}")});
    let decimal = json!({"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}});
    let bits = with(logical("bytes", "data.Bits"), "parameters", json!({"length": "20"}));
    for (schema, value, kind, shown) in [
        (decimal.clone(), json!("/w=="), "DECIMAL(38, 2)", "-0.01"),
        (decimal, json!(12.5), "DECIMAL(38, 2)", "12.50"),
        (
            logical("struct", "data.VariableScaleDecimal"),
            json!({"scale": 1, "value": "Dw=="}),
            "DECIMAL(38, 18)",
            "1.500000000000000000",
        ),
        (logical("int32", "time.Date"), json!(-1), "DATE", "1969-12-31"),
        (
            logical("int64", "time.MicroTimestamp"),
            json!(-1),
            "TIMESTAMP(6)",
            "1969-12-31T23:59:59.999999",
        ),
        (logical("int64", "time.MicroTime"), json!(61_500_000), "TIME(3)", "00:01:01.500"),
        (
            logical("string", "time.ZonedTimestamp"),
            json!("2024-01-08T10:00:00+01:00"),
            "TIMESTAMP(6)",
            "2024-01-08T09:00:00",
        ),
        (bits, json!("AgE="), "BINARY(3)", "000102"),
        (json!({"type": "float64"}), json!(0.1), "DOUBLE", "0.1"),
        (json!({"type": "bytes"}), json!("/wA="), "BYTES", "ff00"),
    ] {
        assert_column(&Feed::of("debezium-json", [described(1, schema, value)]), kind, shown);
    }
}

#[test]
fn an_instant_becomes_wall_time_in_the_servers_zone() {
    let zoned = json!({"type": "string", "name": "io.debezium.time.ZonedTimestamp"});
    let feed = Feed::of("debezium-json", [described(1, zoned, json!("2024-01-08T23:00:00Z"))]);
    assert_eq!(
        feed.synced(&format!("{SYNC} /*+ OPTIONS('server-time-zone' = 'Asia/Tokyo') */")),
        ["1 2024-01-09T08:00:00"]
    );
    feed.refuses(SYNC, &["time zone", "sync.reset"]);
}

#[test]
fn a_time_is_cut_to_milliseconds_and_counted() {
    let feed = Feed::canal([typed(1, "time(6)", "01:02:03.456789")]);
    assert_eq!(feed.rows(SYNC), ["default.t 1 0 1 current NULL"]);
    assert_eq!(feed.table("t"), ["1 01:02:03.456"]);
}

#[test]
fn an_unfit_value_stops_the_sync_or_is_coerced_and_counted() {
    for (kind, value, coerced) in [
        ("tinyint", "300", "NULL"),
        ("int", "many", "NULL"),
        ("float", "1e39", "NULL"),
        ("decimal(3,1)", "1.25", "1.2"),
        ("decimal(3,1)", "100", "NULL"),
        ("varchar(2)", "abc", "NULL"),
        ("date", "2020-00-00", "NULL"),
        ("time", "25:00:00", "NULL"),
        ("enum('a')", "2", "NULL"),
    ] {
        let feed = Feed::canal([typed(1, kind, "NULL"), typed(2, kind, value)]);
        feed.refuses(SYNC, &["default.t.v", value, "sync.unfit-values", "line 2"]);
        assert_eq!(
            feed.rows(&sync_with("'sync.unfit-values' = 'coerce'")),
            ["default.t 1 0 1 current NULL"]
        );
        assert_eq!(feed.table("t"), ["1 NULL".to_owned(), format!("2 {coerced}")]);
    }
}

#[test]
fn a_row_without_its_key_is_refused() {
    let feed = Feed::canal([with(insert(1, &[]), "data", json!([{"id": null}]))]);
    feed.refuses(SYNC, &["default.t.id", "line 1"]);
}

#[test]
fn an_unchanged_large_value_comes_from_the_last_version_of_its_row() {
    let fields = json!([{"field": "body", "type": "string"}, {"field": "n", "type": "int32"}]);
    let put = |id, body| {
        debezium("c", fields.clone(), Value::Null, json!({"id": id, "body": body, "n": 0}))
    };
    let touch = |before, id, n| {
        debezium(
            "u",
            fields.clone(),
            before,
            json!({"id": id, "body": "__debezium_unavailable_value", "n": n}),
        )
    };
    let feed = Feed::of("debezium-json", [put(1, "stored"), put(2, "moved")]);
    feed.run(SYNC);
    feed.send([
        touch(Value::Null, 1, 1),
        touch(json!({"id": 2}), 5, 1),
        put(3, "same batch"),
        touch(Value::Null, 3, 1),
        put(4, "pending"),
    ]);
    feed.append("2.jsonl", format!("{}\n{}\n", touch(Value::Null, 4, 1), touch(Value::Null, 5, 2)));
    assert_eq!(feed.synced(SYNC), ["1 stored 1", "3 same batch 1", "4 pending 1", "5 moved 2"]);
    feed.append("2.jsonl", format!("{}\n", touch(Value::Null, 9, 1)));
    feed.refuses(SYNC, &["default.t.body", "no earlier row"]);
}

#[test]
fn bytes_that_are_not_text_keep_their_value_as_a_string() {
    let feed = Feed::canal([typed(1, "blob", "ok"), typed(2, "blob", "\u{0}\u{ff}")]);
    assert_eq!(feed.synced(&mapping("to-string")), ["1 ok", "2 \\x00ff"]);

    let feed = Feed::canal([typed(1, "text", "a"), typed(2, "blob", "\u{80}")]);
    assert_eq!(feed.synced(&mapping("allow-non-string-to-string")), ["1 a", "2 \\x80"]);
}

#[test]
fn json_becomes_a_variant_if_the_mapping_says_so() {
    let feed =
        Feed::of("canal-json", [typed(1, "json", r#"{"a": [1, 2]}"#), typed(2, "json", "NULL")]);
    feed.run(&mapping("json-to-variant"));
    assert_eq!(feed.columns(), "id INT NOT NULL, v VARIANT");
    assert_eq!(
        feed.rows("SELECT variant_get(v, '$.a[1]', 'int') FROM t ORDER BY id"),
        ["2", "NULL"]
    );
}
