//! The clauses of the two statements: keys, partitions, patterns, computed columns and options.

use super::*;

fn truncate(table: &str) -> Value {
    json!({"database": "shop", "table": table, "type": "TRUNCATE", "isDdl": true})
}

#[test]
fn a_bad_statement_creates_nothing() {
    let feed = Feed::canal([insert(1, &[("p", "int", "1")])]);
    let table = |clauses: &str, tail: &str| {
        format!("CREATE TABLE t {clauses} AS TABLE events.shop.t {tail}")
    };
    for (statement, naming) in [
        (sync_with("'bucket' = '-1'"), "bucket"),
        (sync_with("'buckets' = '2'"), "buckets"),
        (sync_with("'sync.source' = 'x'"), "sync.source"),
        (mapping("to-strings"), "to-strings"),
        (table("(PRIMARY KEY (nope) NOT ENFORCED)", ""), "nope"),
        (table("(PRIMARY KEY (id) NOT ENFORCED) PARTITIONED BY (p)", ""), "partition column p"),
        (table("", "/*+ OPTIONS('pth' = 'x') */"), "pth"),
        (table("", "ADD COLUMN seen AS now()"), "immutable"),
        (table("", "ADD COLUMN seen AS unix_timestamp()"), "immutable"),
        (table("", "ADD COLUMN p AS id + 1"), "has one already"),
        ("CREATE TABLE t AS TABLE events.shop.nothing".to_owned(), "shop.nothing"),
        ("CREATE TABLE t AS TABLE events.shop.`t[`".to_owned(), "regular expression"),
    ] {
        feed.refuses(&statement, &[naming]);
        assert!(!feed.path().join("default.db/t").exists(), "{statement}");
    }
}

#[test]
fn a_rerun_sets_options_but_changes_no_key_or_bucket_count() {
    let feed = Feed::canal([typed(1, "int", "1")]);
    feed.run(SYNC);
    feed.refuses("CREATE TABLE t AS TABLE events.shop.t", &["IF NOT EXISTS"]);
    feed.refuses(&sync_with("'bucket' = '2'"), &["bucket"]);
    feed.refuses(&sync_with("'primary-key' = 'v'"), &["the key (id)", "the key (v)"]);
    feed.refuses(&sync_with("'partition' = 'v'"), &["partitioned"]);
    feed.refuses(&sync_with("'merge-engine' = 'first-row'"), &["merge-engine"]);
    feed.run(&sync_with("'owner' = 'sales'"));
    let options = &feed.schema()["options"];
    assert_eq!((&options["bucket"], &options["owner"]), (&json!("1"), &json!("sales")));
}

#[test]
fn a_password_among_the_table_options_is_not_stored() {
    let feed = Feed::canal([typed(1, "int", "1")]);
    for key in ["password", "PASSWORD", "properties.sasl.password", "properties.sasl.jaas.config"] {
        feed.run(&sync_with(&format!("'{key}' = 's3cret', 'owner' = 'sales'")));
        let options = feed.schema()["options"].to_string();
        assert!(options.contains("sales") && !options.contains("s3cret"), "{options}");
    }
}

#[test]
fn a_table_with_no_key_appends_until_a_row_changes() {
    let keyless = |operation| with(canal(operation, 1, &[]), "pkNames", Value::Null);
    let feed = Feed::canal([keyless("INSERT"), keyless("INSERT"), keyless("DELETE")]);
    feed.refuses(SYNC, &["PRIMARY KEY", "line 3"]);
    assert_eq!(feed.table("t"), ["1", "1"]);
}

#[test]
fn an_update_moves_its_row_between_computed_partitions() {
    let made = |operation, day| canal(operation, 1, &[("Made", "datetime", day)]);
    let feed = Feed::canal([
        made("INSERT", "2024-01-08 10:00:00"),
        with(
            made("UPDATE", "2024-01-09 23:00:00"),
            "old",
            json!([{"Made": "2024-01-08 10:00:00"}]),
        ),
    ]);
    let statement = "CREATE TABLE t PARTITIONED BY (dt) AS TABLE events.shop.t \
        ADD COLUMN (dt AS date_format(made, 'yyyy-MM-dd') FIRST, h AS coalesce(hour(made), 0) COMMENT 'of the day' AFTER id)";
    assert_eq!(feed.synced(statement), ["2024-01-09 1 23 2024-01-09T23:00:00"]);
    assert_eq!(feed.schema()["primaryKeys"], json!(["id", "dt"]));
}

#[test]
fn a_computed_column_has_the_functions_of_a_query_and_works_in_utc() {
    let feed = Feed::canal([insert(1, &[("made", "varchar(40)", "2024-01-08T23:00:00-02:00")])]);
    feed.run("SET TIME ZONE 'Asia/Tokyo'");
    let statement = "CREATE TABLE t AS TABLE events.shop.t ADD COLUMN (h AS hour(made), \
        dt AS date_format(made, '[dd]'), epoch AS from_unixtime(id, 'HH'), \
        late AS IF(timestampdiff(DAY, '2024-01-01', made) > 7, 'y', 'n'), y AS split(made, '-')[1])";
    assert_eq!(feed.synced(statement), ["1 2024-01-08T23:00:00-02:00 1 [09] 00 y 2024"]);
}

#[test]
fn an_input_changelog_has_both_images() {
    let update = |id, old| with(canal("UPDATE", id, &[("v", "int", "2")]), "old", json!([old]));
    let feed = Feed::canal([
        typed(1, "int", "1"),
        update(1, json!({"v": "1"})),
        update(5, json!({"id": "1"})),
    ]);
    feed.run(&sync_with("'changelog-producer' = 'input'"));
    assert_eq!(
        feed.rows("SELECT * FROM t$audit_log /*+ OPTIONS('incremental-between' = '0,1') */"),
        ["+I 1 1", "-U 1 1", "+U 1 2", "-D 1 2", "+I 5 2"]
    );
}

#[test]
fn a_database_takes_the_tables_that_match_and_have_a_key() {
    let tables =
        ["orders", "orders_old", "users", "my_orders"].map(|table| of_table(table, insert(1, &[])));
    let feed = Feed::canal(tables);
    feed.send([
        with(of_table("orders_log", insert(1, &[])), "pkNames", Value::Null),
        with(insert(1, &[]), "database", json!("other")),
    ]);
    let statement = "CREATE DATABASE d AS DATABASE events.shop INCLUDING TABLE 'orders.*|users|t' EXCLUDING TABLE '.*_old'";
    let [orders, log, users] = &feed.rows(statement)[..] else { panic!("three tables match") };
    assert_eq!([orders, users], ["d.orders 1 0 0 current NULL", "d.users 1 0 0 current NULL"]);
    assert!(log.starts_with("d.orders_log 0 0 0 skipped shop.orders_log has no primary key"));
    feed.refuses(statement, &["IF NOT EXISTS"]);
}

#[test]
fn truncate_empties_the_target_unless_it_is_ignored() {
    for (option, expected) in [("apply", vec!["3"]), ("ignore", vec!["1", "2", "3"])] {
        let feed = Feed::canal([insert(1, &[])]);
        feed.run(&sync_with(&format!("'sync.truncate' = '{option}'")));
        feed.send([insert(2, &[]), truncate("t"), insert(3, &[])]);
        assert_eq!(feed.synced(SYNC), expected);
        assert_eq!(feed.synced(SYNC), expected);
    }
}

#[test]
fn shards_merge_and_are_truncated_one_at_a_time() {
    for options in ["'bucket' = '2'", SUMS] {
        let wide = insert(1, &[("n", "bigint", "2")]);
        let feed =
            Feed::canal([of_table("t1", add(1)), of_table("t2", wide), of_table("t1_old", add(3))]);
        let statement =
            format!("CREATE TABLE IF NOT EXISTS t WITH ({options}) AS TABLE events.shop.`t[0-9]+`");
        assert_eq!(feed.synced(&statement), ["shop t1 1 1", "shop t2 1 2"]);
        assert_eq!(
            feed.columns(),
            "_db_name STRING NOT NULL, _table_name STRING NOT NULL, id INT NOT NULL, n BIGINT"
        );
        feed.send([truncate("t1"), of_table("t1", insert(7, &[("n", "int", "7")]))]);
        assert_eq!(feed.synced(&statement), ["shop t1 7 7", "shop t2 1 2"]);
    }
}

#[test]
fn the_tables_of_messages_can_be_listed_and_described() {
    let feed = Feed::canal([typed(1, "decimal(5,2)", "1"), of_table("u", insert(1, &[]))]);
    assert_eq!(feed.rows("SHOW TABLES FROM events.shop"), ["t", "u"]);
    assert!(feed.rows("DESCRIBE events.shop.t")[1].starts_with("v DECIMAL(5, 2)"));
}

#[test]
fn an_error_quotes_no_field_of_an_excluded_column() {
    let address = json!({"type": "struct", "fields": [{"field": "city", "type": "string"}]});
    let feed =
        Feed::of("debezium-json", [super::described(1, address, json!({"city": "@secret"}))]);
    let error =
        feed.error(&format!("{SYNC} EXCLUDING COLUMNS (v) ADD COLUMN n AS CAST(v.city AS INT)"));
    assert!(error.contains("TRY_CAST") && !error.contains("@secret"), "{error}");
}
