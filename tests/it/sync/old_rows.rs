//! Changes whose old row is missing, is not whole, or outranks the new one.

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

/// A message of PostgreSQL that has no schema, and names no key.
fn bare(op: &str, row: Value) -> Value {
    let source = json!({"connector": "postgresql", "db": "db", "schema": "shop", "table": "t"});
    json!({"op": op, if op == "d" { "before" } else { "after" }: row, "source": source})
}

fn hinted(statement: &str, hints: &str) -> String {
    format!("{statement} /*+ OPTIONS({hints}) */")
}

#[test]
fn an_update_with_no_old_row_finds_it_in_the_target() {
    let partitioned = "CREATE TABLE t PARTITIONED BY (n) AS TABLE events.shop.t";
    let computed =
        "CREATE TABLE t PARTITIONED BY (p) AS TABLE events.shop.t ADD COLUMN (p AS n + 1)";
    for (statement, row) in [(partitioned, "1 6"), (computed, "1 6 7"), (&sync_with(SUMS), "1 6")] {
        assert_eq!(upserted().synced(statement), [row]);
    }
}

#[test]
fn a_delete_of_only_the_key_finds_its_row_in_any_run() {
    let messages = [
        bare("c", json!({"id": 0, "region": "eu", "n": 5})),
        bare("c", json!({"id": 2, "region": "eu", "n": 6})),
        bare("d", json!({"id": 0, "region": "", "n": 0})),
        bare("d", json!({"id": 0, "region": "", "n": 0})),
        bare("u", json!({"id": 2, "region": "us", "n": 7})),
        bare("c", json!({"id": 3, "region": "eu", "n": 8})),
        bare("d", json!({"id": 3})),
    ];
    for options in ["PARTITIONED BY (region)", "WITH ('sequence.field' = 'n')"] {
        let sync = format!("CREATE TABLE IF NOT EXISTS t {options} AS TABLE events.shop.t");
        let sync = hinted(&sync, "'key.fields' = 'id'");
        for in_one_run in [1, messages.len()] {
            let feed = Feed::new("debezium-json");
            for run in messages.chunks(in_one_run) {
                feed.send(run.to_vec());
                feed.run(&sync);
            }
            assert_eq!(feed.table("t"), ["2 us 7"], "{options}, {in_one_run} in a run");
        }
    }
}

#[test]
fn a_delete_that_may_lack_its_partition_needs_the_key() {
    let feed = Feed::of(
        "debezium-json",
        [bare("c", json!({"id": 1, "region": "eu"})), bare("d", json!({"id": 1, "region": ""}))],
    );
    let sync = "CREATE TABLE IF NOT EXISTS t (PRIMARY KEY (id, region) NOT ENFORCED) PARTITIONED BY (region) AS TABLE events.shop.t";
    feed.refuses(sync, &["line 2", "region", "key.fields"]);
    assert!(feed.synced(&hinted(sync, "'key.fields' = 'id'")).is_empty());
}

#[test]
fn a_roll_up_takes_whole_old_rows_and_stops_at_others() {
    let row = |id, region, n| json!({"id": id, "region": region, "n": n});
    let messages = [
        ("c", row(1, "eu", 5)),
        ("c", row(2, "eu", 6)),
        ("d", row(1, "eu", 5)),
        ("d", row(2, "", 0)),
    ];
    let feed = Feed::of("debezium-json", messages.map(|(op, row)| bare(op, row)));
    feed.run(&format!(
        "CREATE TABLE t (region STRING, n INT, PRIMARY KEY (region)) WITH ('bucket' = '1', {SUMS})"
    ));
    feed.refuses(SYNC, &["line 4", "REPLICA IDENTITY FULL"]);
    assert_eq!(feed.rows("SELECT region, n FROM t"), ["eu 6"]);
}

#[test]
fn a_minimal_row_keeps_the_columns_that_it_leaves_out() {
    let maxwell = |kind, data| json!({"database": "shop", "table": "t", "type": kind, "data": data, "primary_key_columns": ["id"]});
    let feed = Feed::of(
        "maxwell-json",
        (1..=2).map(|id| maxwell("insert", json!({"id": id, "region": "eu", "n": 1}))),
    );
    let sync = "CREATE TABLE IF NOT EXISTS t PARTITIONED BY (region) AS TABLE events.shop.t";
    feed.run(sync);
    feed.send([maxwell("update", json!({"id": 1, "n": 2})), maxwell("delete", json!({"id": 2}))]);
    assert_eq!(feed.synced(sync), ["1 eu 2"]);
    feed.send([maxwell("update", json!({"id": 1, "region": "us"}))]);
    assert_eq!(feed.synced(sync), ["1 us 2"]);
}

#[test]
fn a_row_takes_its_large_value_to_its_new_key_even_if_that_is_sent_twice() {
    let at = |lsn: u64, op, id, body| {
        let mut message = with(bare(op, json!({"id": id, "body": body})), "pkNames", json!(["id"]));
        message["source"]["lsn"] = json!(lsn);
        message
    };
    let unsent = Some("__debezium_unavailable_value");
    let feed = Feed::of("debezium-json", [at(1, "c", 1, Some("one")), at(2, "c", 2, Some("two"))]);
    feed.run(SYNC);
    for _ in 0..2 {
        feed.send([at(3, "d", 1, None), at(3, "c", 7, unsent)]);
        assert_eq!(feed.synced(SYNC), ["2 two", "7 one"]);
    }
    feed.send([at(4, "d", 2, None), at(5, "c", 8, unsent)]);
    feed.refuses(SYNC, &["no earlier row"]);
}

#[test]
fn a_filter_lets_rows_leave_without_their_new_values() {
    let row = |id, region, secret| json!({"id": id, "region": region, "secret": secret});
    let messages = [
        ("c", row(1, "eu", "a")),
        ("c", row(2, "us", "b")),
        ("c", row(3, "eu", "c")),
        ("u", row(1, "us", "d")),
        ("d", row(2, "us", "b")),
    ];
    let feed = Feed::of(
        "debezium-json",
        messages.map(|(op, row)| with(bare(op, row), "pkNames", json!(["id"]))),
    );
    let sync = format!(
        "{} EXCLUDING COLUMNS (secret) WHERE region = 'eu'",
        sync_with("'changelog-producer' = 'input'")
    );
    assert_eq!(feed.synced(&sync), ["3 eu"]);
    let logged = feed.rows(
        "SELECT * FROM t$audit_log /*+ OPTIONS('incremental-between' = '0,1') */ ORDER BY 2, 1",
    );
    assert_eq!(logged, ["+I 1 eu", "-D 1 eu", "+I 3 eu"]);
    feed.refuses(&sync.replace("'eu'", "'us'"), &["another WHERE clause"]);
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
