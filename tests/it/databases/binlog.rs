//! What only MySQL's and MariaDB's logs hold.

use std::os::unix::fs::FileExt;

use super::mirror::{Mirror, RESET, table};
use super::server::{Client, Flavor, Server};
use crate::support::eventually;

on_servers!(mariadb, mysql: [
    ddl_is_followed_or_stopped_at,
    only_committed_rows_apply,
    a_log_that_lacks_rows_stops_the_sync,
    a_damaged_or_purged_log_stops_the_sync,
]);

const ROWS: &str = "SELECT * FROM t ORDER BY id";

fn synced(flavor: Flavor) -> (Server, Client, Mirror) {
    let server = Server::start(flavor, &[]);
    let (mut source, mirror) = (server.connect(), Mirror::of(&server));
    source.run("CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT); INSERT INTO t VALUES (1, 1, 1)");
    mirror.run(&table("t"));
    (server, source, mirror)
}

fn ddl_is_followed_or_stopped_at(flavor: Flavor) {
    let (_server, mut source, mirror) = synced(flavor);
    // Without names in the log, rows before a DDL are read by the stored columns.
    source.run(
        "INSERT INTO t VALUES (2, 20, 21); ALTER TABLE t ADD gone INT; ALTER TABLE t DROP gone, MODIFY a INT AFTER b;
         INSERT INTO t VALUES (3, 31, 30); ALTER TABLE t ADD INDEX (a); CREATE TABLE IF NOT EXISTS t (x INT)",
    );
    mirror.run(&table("t"));
    assert_eq!(mirror.rows(ROWS), ["1 1 1", "2 20 21", "3 30 31"]);

    source.run(
        "CREATE TABLE ghost (id INT PRIMARY KEY, c INT UNSIGNED, a INT); INSERT INTO ghost SELECT id, 9, a FROM t;
         RENAME TABLE t TO old, ghost TO t; DROP TABLE old; UPDATE t SET c = 4000000000 WHERE id = 3",
    );
    assert!(mirror.run(&table("t")).contains("dropped or renamed"));
    assert_eq!(mirror.rows(ROWS), ["1 1 1 NULL", "2 20 21 NULL", "3 30 NULL 4000000000"]);

    // The count and the types are as they are today, but the columns are not.
    source.run("TRUNCATE t; ALTER TABLE t CHANGE a x INT; INSERT INTO t VALUES (4, 4, 4); ALTER TABLE t CHANGE x a INT");
    mirror.refuses(&table("t"), &["binlog_row_metadata", "sync.reset"]);
    source.run("SET GLOBAL binlog_row_metadata = 'FULL'");
    mirror.run(&format!("{} {RESET}", table("t")));
    source.run("ALTER TABLE t CHANGE a x INT, ADD f BOOL; INSERT INTO t VALUES (5, 5, 5, 1); ALTER TABLE t CHANGE x a INT");
    mirror.run(&table("t"));
    assert_eq!(
        mirror.rows("SELECT id, a, x, f FROM t ORDER BY id"),
        ["4 4 NULL NULL", "5 NULL 5 true"]
    );
}

fn only_committed_rows_apply(flavor: Flavor) {
    let (server, mut source, mirror) = synced(flavor);
    let ids = |mirror: &Mirror| {
        mirror.run(&table("t"));
        mirror.rows("SELECT id FROM t ORDER BY id").join(" ")
    };
    // Once a table without transactions is written to, the server logs what it then undoes.
    source.run(
        "CREATE TABLE notes (id INT) ENGINE=MyISAM;
         BEGIN; INSERT INTO t (id) VALUES (2); SAVEPOINT s; INSERT INTO t (id) VALUES (3);
         INSERT INTO notes VALUES (1); ROLLBACK TO S; INSERT INTO t (id) VALUES (4); COMMIT;
         XA START 'a'; INSERT INTO t (id) VALUES (5); XA END 'a'; XA PREPARE 'a'; XA ROLLBACK 'a';
         XA START 'a'; INSERT INTO t (id) VALUES (6); XA END 'a'; XA PREPARE 'a'; XA COMMIT 'a';
         XA START 'b'; INSERT INTO t (id) VALUES (7); XA END 'b'; XA COMMIT 'b' ONE PHASE;
         XA START 'c', 'd', 3; INSERT INTO t (id) VALUES (8); XA END 'c', 'd', 3; XA PREPARE 'c', 'd', 3",
    );
    server.connect().run("FLUSH BINARY LOGS; INSERT INTO t (id) VALUES (9)");
    let copied_meanwhile = Mirror::of(&server);
    assert_eq!([ids(&mirror), ids(&copied_meanwhile)], ["1 2 4 6 7 9"; 2]);
    source.run("XA COMMIT 'c', 'd', 3");
    assert_eq!([ids(&mirror), ids(&copied_meanwhile)], ["1 2 4 6 7 8 9"; 2]);
}

fn a_log_that_lacks_rows_stops_the_sync(flavor: Flavor) {
    let (server, mut source, mirror) = synced(flavor);
    source.run("CREATE TABLE other (id INT PRIMARY KEY, t_id INT, FOREIGN KEY (t_id) REFERENCES t (id) ON DELETE CASCADE)");
    assert!(mirror.run(&table("other")).contains("foreign key"));
    server.connect().run("SET binlog_format = 'STATEMENT'; INSERT INTO other VALUES (1, 1)");
    assert!(mirror.run(&table("t")).contains("logged as text"));
    for (statements, named) in [
        (
            "SET binlog_format = 'STATEMENT'; USE mysql; UPDATE shop.t SET a = a + 1",
            "binlog_format",
        ),
        ("SET binlog_row_image = 'MINIMAL'; UPDATE t SET a = a + 1", "binlog_row_image"),
        (
            "SET sql_log_bin = 0; ALTER TABLE t MODIFY b BIGINT; SET sql_log_bin = 1; UPDATE t SET a = 4",
            "binlog_row_metadata",
        ),
    ] {
        server.connect().run(statements);
        mirror.refuses(&table("t"), &["shop.t", named, "sync.reset"]);
        mirror.run(&format!("{} {RESET}", table("t")));
    }
    assert_eq!(mirror.rows(ROWS), ["1 4 1"]);
}

fn a_damaged_or_purged_log_stops_the_sync(flavor: Flavor) {
    let (server, mut source, mirror) = synced(flavor);
    let purge = |source: &mut Client| {
        assert!(eventually(|| {
            let newest = source.value("SHOW BINARY LOGS");
            source.run(&format!("PURGE BINARY LOGS TO '{newest}'; SHOW BINARY LOGS")).len() == 1
        }));
    };
    // An idle target moves on with the log.
    source.run("FLUSH BINARY LOGS");
    mirror.run(&table("t"));
    purge(&mut source);
    source.run("INSERT INTO t VALUES (2, 2, 2); INSERT INTO t VALUES (3, 0x41414141, 3)");

    let path = server.data().join(source.value("SHOW BINARY LOGS"));
    let at = std::fs::read(&path).unwrap().windows(4).rposition(|bytes| bytes == b"AAAA").unwrap();
    std::fs::File::options().write(true).open(&path).unwrap().write_at(b"B", at as u64).unwrap();
    mirror.refuses(&table("t"), &["checksum"]);
    assert_eq!(mirror.rows(ROWS), ["1 1 1", "2 2 2"]);

    source.run("FLUSH BINARY LOGS");
    purge(&mut source);
    mirror.refuses(&table("t"), &["purged", "binlog.0", "sync.reset"]);
}
