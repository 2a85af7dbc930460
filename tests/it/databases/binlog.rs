//! What only MySQL's and MariaDB's logs hold.

use std::os::unix::fs::FileExt;

use super::mirror::{Mirror, table};
use super::server::{Client, Flavor, Server};
use crate::support::eventually;

on_servers!(mariadb, mysql: [
    ddl_is_followed,
    only_committed_rows_apply,
    a_log_that_lacks_rows_leads_to_a_repair,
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

fn ddl_is_followed(flavor: Flavor) {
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
    mirror.run(&table("t"));
    assert_eq!(
        mirror.rows("SELECT id, a, c FROM t ORDER BY id"),
        ["1 1 9", "2 20 9", "3 30 4000000000"]
    );
    assert_eq!(mirror.rows("SELECT b FROM t WHERE id < 3 ORDER BY id"), ["1", "21"]);

    // The count and the types are as they are today, but the columns are not.
    source.run("TRUNCATE t; ALTER TABLE t CHANGE a x INT; INSERT INTO t VALUES (4, 4, 4); ALTER TABLE t CHANGE x a INT");
    mirror.run(&table("t"));
    source.run("SET GLOBAL binlog_row_metadata = 'FULL'");
    source.run("ALTER TABLE t CHANGE a x INT, ADD f BOOL; INSERT INTO t VALUES (5, 5, 5, 1); ALTER TABLE t CHANGE x a INT");
    mirror.run(&table("t"));
    assert_eq!(mirror.rows("SELECT id, a, f FROM t ORDER BY id"), ["4 4 NULL", "5 5 true"]);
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

fn a_log_that_lacks_rows_leads_to_a_repair(flavor: Flavor) {
    let (server, mut source, mirror) = synced(flavor);
    source.run(
        "CREATE TABLE other (id INT PRIMARY KEY); CREATE VIEW v AS SELECT * FROM t;
         CREATE TRIGGER counts AFTER INSERT ON other FOR EACH ROW UPDATE t SET a = a + 1",
    );
    let as_text = "SET binlog_format = 'STATEMENT'";
    let changes = [
        format!("{as_text}; USE mysql; UPDATE shop.t SET a = a + 1"),
        format!("{as_text}; INSERT INTO other VALUES (1)"),
        format!("{as_text}; UPDATE v SET a = a + 1"),
        "SET binlog_row_image = 'MINIMAL'; UPDATE t SET a = a + 1".into(),
        "SET sql_log_bin = 0; ALTER TABLE t MODIFY b BIGINT; SET sql_log_bin = 1; UPDATE t SET a = a + 1".into(),
    ];
    for (round, statements) in changes.iter().enumerate() {
        server.connect().run(statements);
        mirror.run(&table("t"));
        assert_eq!(mirror.rows(ROWS), [format!("1 {} 1", round + 2)], "{statements}");
    }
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
