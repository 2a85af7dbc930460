//! What only PostgreSQL's logical replication has.

use super::mirror::{ALL_TABLES, Mirror, RESET, table};
use super::server::{Flavor, Server};
use crate::support::eventually;

on_servers!(postgres: [
    unchanged_large_values_are_kept,
    an_unchanged_large_value_follows_its_renamed_column,
    a_new_key_stops_the_sync_under_any_identity,
    the_slot_moves_on_while_tables_are_idle,
    a_lost_position_stops_the_sync,
    partitions_are_one_table_and_heirs_are_not,
    a_reader_needs_only_the_owners_publication,
    a_new_partition_has_whole_old_rows_or_the_table_stops,
    the_application_can_update_a_generated_column,
]);

fn unchanged_large_values_are_kept(flavor: Flavor) {
    let server = Server::start(flavor, &[]);
    let (mut source, mirror) = (server.connect(), Mirror::of(&server));
    for (name, identity) in [("by_key", "DEFAULT"), ("whole", "FULL")] {
        source.run(&format!(
            "CREATE TABLE {name} (id int PRIMARY KEY, body text, n int, twice int GENERATED ALWAYS AS (2 * n) STORED);
             ALTER TABLE {name} ALTER body SET STORAGE EXTERNAL, REPLICA IDENTITY {identity};
             INSERT INTO {name} VALUES (1, repeat('a', 5000), 0)"
        ));
        mirror.run(&table(name));
        source.run(&format!(
            "INSERT INTO {name} VALUES (2, repeat('b', 6000), 0); UPDATE {name} SET n = 1;
             UPDATE {name} SET id = id + 10; UPDATE {name} SET n = 2"
        ));
        mirror.run(&table(name));
        let expected = [format!("11 {} 2", "a".repeat(5000)), format!("12 {} 2", "b".repeat(6000))];
        assert!(
            mirror.rows(&format!("SELECT * FROM {name} ORDER BY id")) == expected,
            "{identity}"
        );
    }
}

fn an_unchanged_large_value_follows_its_renamed_column(flavor: Flavor) {
    let server = Server::start(flavor, &[]);
    let (mut source, mirror) = (server.connect(), Mirror::of(&server));
    source.run(
        "CREATE TABLE t (id int PRIMARY KEY, body text, note text, n int);
         ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
         INSERT INTO t VALUES (1, repeat('a', 5000), 'x', 0)",
    );
    mirror.run(&table("t"));
    source.run(
        "INSERT INTO t VALUES (2, repeat('b', 6000), 'y', 0); ALTER TABLE t RENAME body TO story;
         UPDATE t SET n = 1; UPDATE t SET n = 2",
    );
    mirror.run(&table("t"));
    let lengths = mirror.rows("SELECT id, length(story), n FROM t ORDER BY id");
    assert_eq!(lengths, ["1 5000 2", "2 6000 2"]);

    // With two names gone, the log does not tell which it had.
    source.run("ALTER TABLE t RENAME story TO tale; ALTER TABLE t DROP note; UPDATE t SET n = 3");
    mirror.run(&table("t"));
    assert_eq!(mirror.rows("SELECT length(tale), n FROM t ORDER BY id"), ["5000 3", "6000 3"]);
}

fn a_new_key_stops_the_sync_under_any_identity(flavor: Flavor) {
    let server = Server::start(flavor, &[]);
    let (mut source, mirror) = (server.connect(), Mirror::of(&server));
    for (name, identity) in [("by_key", "DEFAULT"), ("whole", "FULL")] {
        source.run(&format!(
            "CREATE TABLE {name} (id int PRIMARY KEY, n int NOT NULL);
             ALTER TABLE {name} REPLICA IDENTITY {identity}; INSERT INTO {name} VALUES (1, 1)"
        ));
        mirror.run(&table(name));
        source.run(&format!(
            "ALTER TABLE {name} DROP CONSTRAINT {name}_pkey, ADD PRIMARY KEY (id, n);
             INSERT INTO {name} VALUES (1, 2)"
        ));
        mirror.refuses(&table(name), &["A key cannot change"]);
        assert_eq!(mirror.rows(&format!("SELECT * FROM {name}")), ["1 1"]);
        mirror.run(&format!("{} {RESET}", table(name)));
        assert_eq!(mirror.rows(&format!("SELECT * FROM {name} ORDER BY n")), ["1 1", "1 2"]);
    }
}

fn the_slot_moves_on_while_tables_are_idle(flavor: Flavor) {
    let server = Server::start(flavor, &[]);
    let (mut source, mirror) = (server.connect(), Mirror::of(&server));
    source.run("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE busy (id int); RESET ROLE");
    assert!(mirror.run(&table("t")).contains("sync.end"));
    let churn = "INSERT INTO busy VALUES (1); SELECT pg_switch_wal(); INSERT INTO busy VALUES (2); SELECT pg_switch_wal()";
    let is_past =
        |lsn: &str| format!("SELECT confirmed_flush_lsn > '{lsn}' FROM pg_replication_slots");

    let before = source.value("SELECT pg_current_wal_lsn()");
    source.run(churn);
    mirror.run(&table("t"));
    assert_eq!(source.value(&is_past(&before)), "t");

    let _job = mirror.stream(&table("t"));
    let before = source.value("SELECT pg_current_wal_lsn()");
    source.run(churn);
    assert!(eventually(|| source.value(&is_past(&before)) == "t"));
    mirror.refuses(&table("t"), &["another sync is running"]);
}

fn a_lost_position_stops_the_sync(flavor: Flavor) {
    let server = Server::start(flavor, &[]);
    let mirror = Mirror::of(&server).with("slot.name", "s").with("publication.name", "P p");
    let mut source = server.connect();
    source.run("CREATE TABLE t (id int PRIMARY KEY)");
    mirror.run(&table("t"));
    let causes = [
        (r#"DROP PUBLICATION "P p""#, "is gone"),
        ("SELECT pg_drop_replication_slot('s')", "is gone"),
        (
            "UPDATE t SET id = id; SELECT pg_replication_slot_advance('s', pg_current_wal_lsn())",
            "another reader",
        ),
    ];
    for (round, (cause, named)) in causes.into_iter().enumerate() {
        assert!(eventually(|| source.value("SELECT active FROM pg_replication_slots") == "f"));
        source.run(&format!("{cause}; INSERT INTO t VALUES ({round})"));
        mirror.refuses(&table("t"), &[named, "sync.reset"]);
        mirror.refuses(&table("t"), &[named, "sync.reset"]);
        mirror.run(&format!("{} {RESET}", table("t")));
        assert_eq!(mirror.rows("SELECT count(*) FROM t"), [(round + 1).to_string()]);
    }
}

fn partitions_are_one_table_and_heirs_are_not(flavor: Flavor) {
    let server = Server::start(flavor, &[]);
    let (mut source, mirror) = (server.connect(), Mirror::of(&server));
    source.run(
        "CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10); CREATE TABLE high PARTITION OF t DEFAULT;
         CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE heir () INHERITS (parent);
         INSERT INTO t VALUES (1), (2), (20); INSERT INTO parent VALUES (1); INSERT INTO heir VALUES (2)",
    );
    mirror.run(ALL_TABLES);
    source.run("UPDATE t SET id = 30 WHERE id = 1; DELETE FROM high WHERE id = 20; UPDATE parent SET id = id + 2");
    mirror.run(ALL_TABLES);
    assert_eq!(mirror.rows("SELECT id FROM shop.t ORDER BY id"), ["2", "30"]);
    assert_eq!(mirror.rows("SELECT id FROM shop.parent"), ["3"]);
    assert!(!mirror.lake.path().join("shop.db/low").exists());
    mirror.refuses(&table("parent"), &["heir"]);
}

fn a_reader_needs_only_the_owners_publication(flavor: Flavor) {
    let server = Server::start(flavor, &[]);
    let (mut source, mirror) = (server.connect(), Mirror::of(&server));
    source.run("RESET ROLE; CREATE TABLE t (id int PRIMARY KEY); GRANT SELECT ON t TO sync");
    mirror.refuses(&table("t"), &["CREATE PUBLICATION", "publication.name"]);
    source.run("CREATE PUBLICATION p FOR TABLE t WITH (publish = 'insert'); CREATE PUBLICATION q FOR ALL TABLES");
    mirror.with("publication.name", "p").refuses(&table("t"), &["leaves out changes"]);
    for id in 1..=2 {
        source.run(&format!("INSERT INTO t VALUES ({id})"));
        mirror.with("publication.name", "q").run(&table("t"));
    }
    assert_eq!(mirror.rows("SELECT id FROM t ORDER BY id"), ["1", "2"]);
}

fn a_new_partition_has_whole_old_rows_or_the_table_stops(flavor: Flavor) {
    let server = Server::start(flavor, &[]);
    let (mut source, mirror) = (server.connect(), Mirror::of(&server));
    let sync = "CREATE TABLE IF NOT EXISTS t PARTITIONED BY (n) AS TABLE source.shop.t";
    source.run(
        "CREATE TABLE t (id int PRIMARY KEY, n int) PARTITION BY RANGE (id); ALTER TABLE t REPLICA IDENTITY FULL;
         CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10); ALTER TABLE low REPLICA IDENTITY FULL",
    );
    mirror.run(sync);
    source.run("CREATE TABLE high PARTITION OF t DEFAULT; INSERT INTO t VALUES (20, 1); UPDATE t SET n = 2");
    mirror.refuses(sync, &["REPLICA IDENTITY FULL"]);
    source.run("ALTER TABLE high REPLICA IDENTITY FULL; UPDATE t SET n = 3");
    mirror.run(sync);
    assert_eq!(mirror.rows("SELECT * FROM t"), ["20 3"]);
}

fn the_application_can_update_a_generated_column(flavor: Flavor) {
    let server = Server::start_primary(flavor);
    let (mut source, mirror) = (server.connect(), Mirror::of(&server));
    source.run(
        "CREATE TABLE t (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (2 * id) STORED);
         ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1)",
    );
    for _ in 0..2 {
        mirror.run(ALL_TABLES);
        mirror.assert_equals(&mut source, &["t"]);
        source.run("UPDATE t SET id = id + 1");
    }
}
