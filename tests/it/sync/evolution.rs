//! How a target's schema follows its source's, and what the options change about that.

use super::*;

#[test]
fn a_type_widens_within_its_family_and_never_narrows() {
    for (narrow, wide, value, expected) in [
        ("tinyint", "bigint", "7", "BIGINT"),
        ("float", "double", "0.5", "DOUBLE"),
        ("char(2)", "char(5)", "ab", "CHAR(5)"),
        ("char(9)", "varchar(5)", "ab", "VARCHAR(9)"),
        ("varchar(5)", "text", "ab", "STRING"),
        ("varbinary(2)", "blob", "ab", "BYTES"),
        ("time", "time(3)", "01:02:03", "TIME(3)"),
        ("datetime", "datetime(6)", "2024-01-08 10:00:00", "TIMESTAMP(6)"),
        ("decimal(9,1)", "decimal(5,3)", "1.5", "DECIMAL(11, 3)"),
    ] {
        let feed = Feed::canal([typed(1, narrow, value)]);
        feed.run(SYNC);
        feed.send([typed(2, wide, value), typed(3, narrow, value)]);
        feed.run(SYNC);
        assert_eq!(feed.columns(), format!("id INT NOT NULL, v {expected}"));
        assert_eq!(feed.rows("SELECT count(v), count(DISTINCT v) FROM t"), ["3 1"], "{wide}");
    }
}

#[test]
fn a_new_name_is_a_new_column_and_the_old_one_stays() {
    let feed = Feed::canal([insert(1, &[("a", "int", "1")]), insert(2, &[("b", "int", "2")])]);
    assert_eq!(feed.synced(SYNC), ["1 1 NULL", "2 NULL 2"]);
}

#[test]
fn a_not_null_column_gives_way_to_a_null_and_to_its_absence() {
    let feed = Feed::canal([insert(1, &[("a", "int", "NULL"), ("c", "int", "3")])]);
    feed.run("CREATE TABLE t (id INT PRIMARY KEY NOT ENFORCED, a INT NOT NULL, b INT NOT NULL, c INT NOT NULL)");
    assert_eq!(feed.synced(SYNC), ["1 NULL NULL 3"]);
    assert_eq!(feed.columns(), "id INT NOT NULL, a INT, b INT, c INT NOT NULL");
    feed.send([insert(2, &[("c", "int", "3")])]);
    feed.run(&mapping("to-nullable"));
    assert_eq!(feed.columns(), "id INT NOT NULL, a INT, b INT, c INT");
}

#[test]
fn a_change_across_families_stops_the_sync_after_the_rows_before_it() {
    let feed =
        Feed::canal([typed(1, "int", "1"), typed(2, "date", "2024-01-08"), typed(3, "int", "3")]);
    feed.refuses(SYNC, &["default.t.v", "INT", "DATE", "1.jsonl, line 2"]);
    assert_eq!(feed.table("t"), ["1 1"]);
}

#[test]
fn only_its_option_turns_a_column_into_a_string() {
    let feed =
        Feed::canal([typed(1, "int", "1"), typed(2, "varchar(3)", "two"), typed(3, "double", "3")]);
    feed.refuses(SYNC, &["default.t.v", "INT", "VARCHAR(3)", "allow-non-string-to-string"]);
    feed.refuses(&mapping("to-string"), &["default.t.id"]);
    assert_eq!(feed.synced(&mapping("allow-non-string-to-string")), ["1 1", "2 two", "3 3.0"]);
    assert_eq!(feed.columns(), "id INT NOT NULL, v STRING");
}

#[test]
fn a_key_keeps_its_type_for_as_long_as_its_values_fit() {
    let wide = |id| with(insert(id, &[]), "mysqlType", json!({"id": "bigint"}));
    let feed = Feed::canal([insert(1, &[]), wide(2), wide(5_000_000_000)]);
    feed.refuses(&sync_with("'sync.unfit-values' = 'coerce'"), &["default.t.id", "5000000000"]);
    assert_eq!(feed.columns(), "id INT NOT NULL");
    assert_eq!(feed.table("t"), ["1", "2"]);
}

#[test]
fn a_change_of_the_sources_key_stops_the_sync() {
    let feed =
        Feed::canal([typed(1, "int", "1"), with(typed(2, "int", "2"), "pkNames", json!(["v"]))]);
    feed.refuses(SYNC, &["the key (id)", "the key (v)"]);
    assert_eq!(
        feed.synced(
            "CREATE TABLE IF NOT EXISTS t (PRIMARY KEY (id) NOT ENFORCED) AS TABLE events.shop.t"
        ),
        ["1 1", "2 2"]
    );
}

#[test]
fn a_decimal_keeps_its_type_past_38_digits_or_when_asked() {
    for (statement, first, kept) in
        [(SYNC.to_owned(), "decimal(38,1)", 38), (mapping("decimal-no-change"), "decimal(5,1)", 5)]
    {
        let feed = Feed::canal([
            typed(1, first, "1.5"),
            typed(2, "decimal(9,3)", "2.500"),
            typed(3, "decimal(9,3)", "3.125"),
        ]);
        feed.refuses(&statement, &["default.t.v", "3.125", "sync.unfit-values"]);
        assert_eq!(feed.columns(), format!("id INT NOT NULL, v DECIMAL({kept}, 1)"));
        assert_eq!(feed.table("t"), ["1 1.5", "2 2.5"]);
    }
}

#[test]
fn mapping_options_choose_another_type() {
    for (option, kind, value, expected, shown) in [
        ("tinyint1-not-bool", "tinyint(1)", "7", "TINYINT", "7"),
        ("char-to-string", "char(3)", "a", "STRING", "a"),
        ("longtext-to-bytes", "longtext", "é", "BYTES", "c3a9"),
        ("bigint-unsigned-to-bigint", "bigint unsigned", "7", "BIGINT", "7"),
        ("to-string", "time(6)", "-838:00:00.000001", "STRING", "-838:00:00.000001"),
        ("to-string", "set('a','b')", "3", "STRING", "a,b"),
    ] {
        let feed = Feed::canal([typed(1, kind, value)]);
        feed.run(&mapping(option));
        feed.send([typed(2, kind, value)]);
        // The table remembers the option.
        assert_eq!(feed.synced(SYNC), [format!("1 {shown}"), format!("2 {shown}")]);
        assert!(feed.columns().ends_with(&format!("v {expected}")), "{option}: {}", feed.columns());
    }
}

#[test]
fn a_boolean_becomes_a_tinyint_when_a_flag_turns_out_to_be_a_number() {
    let feed = Feed::canal([typed(1, "tinyint(1)", "1"), typed(2, "tinyint(1)", "7")]);
    feed.refuses(SYNC, &["'7'", "tinyint1-not-bool"]);
    assert_eq!(feed.synced(&mapping("tinyint1-not-bool")), ["1 1", "2 7"]);
}

#[test]
fn normalization_widens_at_once_and_names_the_normalized_types() {
    let first = insert(1, &[("n", "smallint", "1"), ("v", "float", "0.5"), ("s", "char(1)", "a")]);
    let feed = Feed::canal([first, typed(2, "int", "1")]);
    feed.refuses(&sync_with("'enableTypeNormalization' = 'true'"), &["from DOUBLE to BIGINT"]);
    assert_eq!(feed.columns(), "id BIGINT NOT NULL, n BIGINT, v DOUBLE, s STRING");
}

#[test]
fn nested_types_evolve_by_the_same_rules() {
    let row =
        |fields: Value| json!({"type": "array", "items": {"type": "struct", "fields": fields}});
    let map = |values| json!({"field": "m", "type": "map", "keys": {"type": "string"}, "values": {"type": values}});
    let old = row(json!([{"field": "gone", "type": "int8"}, map("int32")]));
    let new = row(json!([map("int64"), {"field": "new", "type": "string"}]));
    let feed =
        Feed::of("debezium-json", [described(1, old.clone(), json!([{"gone": 1, "m": {"k": 2}}]))]);
    feed.run(SYNC);
    feed.send([
        described(2, new, json!([{"m": {"k": 5_000_000_000_i64}, "new": "x"}, null])),
        described(3, old, json!([{"gone": 3}])),
    ]);
    assert_eq!(
        feed.synced(SYNC),
        [
            "1 [{gone: 1, m: {k: 2}, new: NULL}]",
            "2 [{gone: NULL, m: {k: 5000000000}, new: x}, NULL]",
            "3 [{gone: 3, m: NULL, new: NULL}]"
        ]
    );
    assert_eq!(
        feed.columns(),
        "id INT NOT NULL, v ARRAY<ROW<gone TINYINT, m MAP<STRING, BIGINT>, new STRING>>"
    );
}

#[test]
fn the_keys_of_a_map_never_change() {
    let map = |keys| json!({"type": "map", "keys": {"type": keys}, "values": {"type": "string"}});
    let feed = Feed::of(
        "debezium-json",
        [described(1, map("int32"), json!([[1, "a"]])), described(2, map("int64"), json!([]))],
    );
    feed.refuses(SYNC, &["MAP<INT, STRING>", "MAP<BIGINT, STRING>"]);
    assert_eq!(feed.table("t"), ["1 {1: a}"]);
}

#[test]
fn a_column_without_a_type_is_a_string_unless_the_table_has_it() {
    let data =
        json!({"id": 1, "day": "2024-01-08", "tags": ["a", null], "price": 1.50, "more": {"x": 1}});
    let feed = Feed::of(
        "maxwell-json",
        [json!({"database": "shop", "table": "t", "type": "insert", "data": data})],
    );
    feed.run("CREATE TABLE t (id INT PRIMARY KEY NOT ENFORCED, day DATE, tags ARRAY<STRING>, price DECIMAL(5, 2))");
    assert_eq!(feed.synced(SYNC), [r#"1 2024-01-08 [a, NULL] 1.50 {"x":1}"#]);
    assert!(feed.columns().ends_with("price DECIMAL(5, 2), more STRING"));
}
