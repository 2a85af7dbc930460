//! A sync goes on from a server that has its history, and from no other.

use super::mirror::{Mirror, RESET, table};
use super::server::{Flavor, Server};
use crate::support::eventually;

on_servers!(mariadb, mysql, postgres: [a_failover_applies_each_change_once, a_stranger_changes_no_row]);

const SUMS: &str = "CREATE TABLE IF NOT EXISTS sums (PRIMARY KEY (k) NOT ENFORCED)
    WITH ('merge-engine' = 'aggregation', 'fields.n.aggregate-function' = 'sum') AS TABLE source.shop.t";

fn a_failover_applies_each_change_once(flavor: Flavor) {
    let primary = Server::start_primary(flavor);
    let replica = primary.start_replica(&[]);
    let (mut source, mirror) = (primary.connect(), Mirror::of(&primary));
    source.run("CREATE TABLE t (id INT PRIMARY KEY, k INT NOT NULL, n INT); INSERT INTO t VALUES (1, 1, 1)");
    if flavor == Flavor::Postgres {
        source.run("ALTER TABLE t REPLICA IDENTITY FULL");
    }
    mirror.run(SUMS);
    if flavor == Flavor::Postgres {
        replica.await_slot(&primary, || _ = mirror.run(SUMS));
    }
    source.run("INSERT INTO t VALUES (2, 1, 10)");
    mirror.run(SUMS);
    // This row would be lost if the table were read again.
    mirror.lake.reopen().run("INSERT INTO sums (k, n) VALUES (1, 10000)");
    source.run("INSERT INTO t VALUES (3, 1, 100)");
    replica.take_over(primary);
    replica.connect().run("INSERT INTO t VALUES (4, 1, 1000)");
    mirror.at(&replica).run(SUMS);
    assert_eq!(mirror.rows("SELECT n FROM sums"), ["11111"]);
}

fn a_stranger_changes_no_row(flavor: Flavor) {
    let servers = [1, 2].map(|_| Server::start_primary(flavor));
    let mirror = Mirror::of(&servers[0]);
    servers[0].connect().run("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)");
    mirror.run(&table("t"));
    // MariaDB's GTIDs are alike on both, and are told apart by their time in seconds.
    std::thread::sleep(std::time::Duration::from_secs(1));
    servers[1].connect().run(
        "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (2); INSERT INTO t VALUES (3)",
    );
    mirror.at(&servers[1]).refuses(&table("t"), &["another server", "sync.reset"]);
    mirror.run(&table("t"));
    assert_eq!(mirror.rows("SELECT id FROM t"), ["1"]);
    mirror.at(&servers[1]).run(&format!("{} {RESET}", table("t")));
    assert_eq!(mirror.rows("SELECT id FROM t ORDER BY id"), ["2", "3"]);
}

mod binlog {
    use super::*;

    on_servers!(mariadb, mysql: [a_log_that_was_reset_and_has_grown_is_noticed, a_replica_that_logs_nothing_is_refused]);

    fn a_log_that_was_reset_and_has_grown_is_noticed(flavor: Flavor) {
        let server = Server::start(flavor, &[]);
        let (mut source, mirror) = (server.connect(), Mirror::of(&server));
        source.run("CREATE TABLE t (id INT PRIMARY KEY, body TEXT)");
        mirror.run(&table("t"));
        // A file is known by the second in which it was begun.
        std::thread::sleep(std::time::Duration::from_secs(1));
        source.run(if flavor == Flavor::MySql {
            "RESET BINARY LOGS AND GTIDS"
        } else {
            "RESET MASTER"
        });
        source.run("INSERT INTO t VALUES (1, repeat('a', 9000)); FLUSH BINARY LOGS; INSERT INTO t VALUES (2, repeat('a', 9000))");
        mirror.refuses(&table("t"), &["was reset", "sync.reset"]);
    }

    fn a_replica_that_logs_nothing_is_refused(flavor: Flavor) {
        let primary = Server::start_primary(flavor);
        let replica = primary.start_replica(&["skip-log-slave-updates"]);
        primary.connect().run("CREATE TABLE t (id INT PRIMARY KEY)");
        replica.await_primary(&primary);
        Mirror::of(&replica).refuses(&table("t"), &["_updates"]);
    }
}

mod standby {
    use super::*;

    on_servers!(postgres: [a_standby_is_read]);

    fn a_standby_is_read(flavor: Flavor) {
        let primary = Server::start_primary(flavor);
        let standby = primary.start_replica(&[]);
        let (mut source, mirror) =
            (primary.connect(), Mirror::of(&standby).with("publication.name", "p"));
        source.run(
            "CREATE TABLE t (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (2 * id) STORED); INSERT INTO t VALUES (1);
             CREATE PUBLICATION p FOR TABLE t WITH (publish_generated_columns = stored); RESET ROLE",
        );
        standby.await_primary(&primary);
        let job = mirror.stream(&table("t"));
        // A standby makes a slot only once its primary has logged which transactions are running.
        assert!(eventually(|| {
            source.run("SELECT pg_log_standby_snapshot()");
            mirror.has_table("t")
        }));
        mirror.await_rows("SELECT * FROM t", &["1 2"]);
        assert!(job.interrupt());
        source.run("UPDATE t SET id = 2; ALTER TABLE t ADD n int DEFAULT 7");
        standby.await_primary(&primary);
        mirror.run(&table("t"));
        assert_eq!(mirror.rows("SELECT * FROM t"), ["2 4 7"]);
    }
}
