//! Messages that come late, from two senders, without types, or to one table that cannot take them.

use super::*;

const ALL: &str = "CREATE DATABASE IF NOT EXISTS d AS DATABASE events.shop INCLUDING ALL TABLES";

fn postgres(database: &str, lsn: u64, row: Value) -> Value {
    let source = json!({"connector": "postgresql", "db": database, "schema": "shop", "table": "t", "lsn": lsn});
    json!({"op": "u", "after": row, "pkNames": ["id"], "source": source})
}

#[test]
fn two_databases_never_share_a_target() {
    let feed = Feed::of("debezium-json", [postgres("north", 1, json!({"id": 1}))]);
    feed.run(SYNC);
    feed.send([postgres("south", 1, json!({"id": 2})), postgres("north", 2, json!({"id": 3}))]);
    feed.refuses(SYNC, &["north", "south", "'database-name'"]);
    assert_eq!(
        feed.synced(&format!("{SYNC} /*+ OPTIONS('database-name' = 'north') */")),
        ["1", "3"]
    );
}

#[test]
fn a_late_file_takes_its_place_in_the_log() {
    let feed = Feed::new("debezium-json");
    let write = |file, lsn, id| {
        feed.append(file, format!("{}\n", postgres("db", lsn, json!({"id": id, "n": lsn}))))
    };
    write("3.jsonl", 30, 1);
    feed.run(SYNC);
    write("1.jsonl", 10, 1);
    write("1.jsonl", 11, 2);
    assert_eq!(feed.synced(SYNC), ["1 30", "2 11"]);
    write("2.jsonl", 40, 1);
    assert_eq!(feed.synced(SYNC), ["1 40", "2 11"]);
}

#[test]
fn messages_without_a_schema_are_read_as_the_target_is_typed() {
    let row = json!({"id": 1, "ms": 1_704_708_000_000_i64, "us": 1_704_708_000_000_001_i64, "day": 19_730, "b": "AP8="});
    let feed = Feed::of("debezium-json", [postgres("db", 1, row)]);
    feed.run("CREATE TABLE t (id INT, ms TIMESTAMP(3), us TIMESTAMP(6), day DATE, b BYTES, PRIMARY KEY (id)) WITH ('bucket' = '1')");
    assert_eq!(
        feed.synced(SYNC),
        ["1 2024-01-08T10:00:00 2024-01-08T10:00:00.000001 2024-01-08 00ff"]
    );
    feed.send([postgres("db", 2, json!({"id": 1, "us": 1_704_708_000_000_i64}))]);
    feed.refuses(SYNC, &["us", "'time-unit'"]);
    feed.run(&format!("{SYNC} /*+ OPTIONS('time-unit' = 'milliseconds') */"));
    assert_eq!(feed.rows("SELECT us FROM t"), ["2024-01-08T10:00:00"]);
}

#[test]
fn one_table_stops_alone_and_goes_on_once_it_is_cured() {
    let message = |table, id, kind, value| of_table(table, typed(id, kind, value));
    let feed = Feed::canal([
        message("a", 1, "int", "1"),
        message("a", 2, "text", "x"),
        message("b", 1, "int", "1"),
    ]);
    feed.refuses(ALL, &["d.a is stopped", "line 2", "The other tables were synced"]);
    feed.send([message("b", 2, "int", "2"), message("a", 3, "text", "y")]);
    feed.refuses(ALL, &["d.a is stopped"]);
    assert_eq!([feed.table("d.a"), feed.table("d.b")].concat(), ["1 1", "1 1", "2 2"]);
    feed.run("ALTER TABLE d.a SET ('type-mapping' = 'allow-non-string-to-string')");
    feed.run(&ALL.replace(" AS ", " WITH ('type-mapping' = 'allow-non-string-to-string') AS "));
    assert_eq!(feed.table("d.a"), ["1 1", "2 x", "3 y"]);
}

#[test]
fn a_stopped_table_misses_no_file_that_only_the_others_have_read() {
    for fails_to_commit in [false, true] {
        let message = |table, id, kind| format!("{}\n", of_table(table, typed(id, kind, "1")));
        let feed = Feed::canal(["a", "b"].map(|table| of_table(table, typed(1, "int", "1"))));
        // A session keeps the manifests that it has written.
        feed.another_session().run(ALL);
        let files = std::fs::read_dir(feed.path().join("d.db/a/manifest")).unwrap();
        let mut files = files.map(|file| file.unwrap().path());
        let manifest = files.find(|it| !it.to_str().unwrap().contains("manifest-list")).unwrap();
        let intact = std::fs::read(&manifest).unwrap();
        if fails_to_commit {
            std::fs::write(&manifest, "damaged").unwrap();
        }
        let kind = if fails_to_commit { "int" } else { "text" };
        feed.append("5.json", message("a", 2, kind) + &message("b", 2, "int"));
        feed.refuses(ALL, &["d.a is stopped"]);
        std::fs::write(&manifest, intact).unwrap();
        std::fs::remove_file(feed.file("5.json")).unwrap();
        feed.refuses(ALL, &["had stopped in 5.json, which has gone"]);
        assert_eq!(feed.table("d.b"), ["1 1", "2 1"]);
    }
}

#[test]
fn a_table_that_cannot_record_its_unread_file_stops_the_statement() {
    let message = |table, id| of_table(table, typed(id, "int", "1"));
    let feed = Feed::canal([message("a", 1), message("b", 1)]);
    feed.another_session().run(ALL);
    let (manifests, aside) = (feed.path().join("d.db/a/manifest"), feed.path().join("aside"));
    std::fs::rename(&manifests, &aside).unwrap();
    std::fs::create_dir(&manifests).unwrap();
    for file in std::fs::read_dir(&aside).unwrap() {
        std::fs::write(manifests.join(file.unwrap().file_name()), "damaged").unwrap();
    }
    feed.append("5.json", format!("{}\n{}\n", message("a", 2), message("b", 2)));
    feed.refuses(ALL, &["d.a cannot record that it has yet to read 5.json", "EXCLUDING TABLE"]);
    feed.run(&format!("{ALL} EXCLUDING TABLE 'a'"));
    std::fs::remove_dir_all(&manifests).unwrap();
    std::fs::rename(&aside, &manifests).unwrap();
    feed.run(ALL);
    assert_eq!([feed.table("d.a"), feed.table("d.b")], [["1 1", "2 1"]; 2]);
}

#[test]
fn a_name_that_no_table_can_have_is_refused_with_its_cure() {
    let feed = Feed::canal(["a/b", "c"].map(|table| of_table(table, typed(1, "int", "1"))));
    feed.refuses(ALL, &["holds a slash", "EXCLUDING TABLE"]);
    feed.run(&format!("{ALL} EXCLUDING TABLE 'a/b'"));
    feed.run("CREATE TABLE d.ab AS TABLE events.shop.`a/b`");
    assert_eq!([feed.table("d.ab"), feed.table("d.c")].concat(), ["1 1", "1 1"]);
}

#[test]
fn a_table_that_could_not_be_created_is_later_read_from_its_start() {
    let feed = Feed::canal([
        of_table("a", typed(1, "int", "1")),
        of_table("b", insert(1, &[])),
        of_table("a", typed(2, "int", "2")),
    ]);
    feed.refuses(&format!("{ALL} FOR TABLE 'a|b' EXCLUDING COLUMNS (v)"), &["d.b is stopped"]);
    feed.run(&format!("{ALL} FOR TABLE 'a' EXCLUDING COLUMNS (v)"));
    assert_eq!([feed.table("d.a"), feed.table("d.b")].concat(), ["1", "2", "1"]);
    feed.refuses(&format!("{ALL} FOR TABLE 'z' EXCLUDING COLUMNS (v)"), &["matches no table"]);
}

#[test]
fn a_target_that_was_dropped_gets_all_its_messages_again() {
    for dropped in ["a", "b"] {
        let feed = Feed::canal(["a", "b", "a"].map(|table| of_table(table, add(1))));
        let sync = ALL.replace(" AS ", &format!(" WITH ({SUMS}) AS "));
        feed.run(&sync);
        feed.run(&format!("DROP TABLE d.{dropped}"));
        feed.send(["a", "b"].map(|table| of_table(table, add(10))));
        feed.run(&sync);
        assert_eq!([feed.table("d.a"), feed.table("d.b")].concat(), ["1 12", "1 11"]);
    }
}

#[test]
fn a_stream_tries_a_stopped_table_again() {
    let message = |table, id, value| of_table(table, typed(id, "date", value));
    let feed = Feed::canal([message("a", 1, "2020-00-00"), message("b", 1, "2020-01-01")]);
    let stream = Stream::start(feed.another_session(), "50ms", ALL.to_owned());
    stream.wait_until(|progress| progress.committed == 1);
    feed.run("ALTER TABLE d.a SET ('sync.unfit-values' = 'coerce')");
    stream.wait_until(|progress| progress.committed == 2);
    stream.stop().unwrap();
    assert_eq!(feed.table("d.a"), ["1 NULL"]);
}
