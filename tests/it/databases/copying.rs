//! The first copy of a table.

use std::time::{Duration, Instant};

use super::mirror::{ALL_TABLES, Mirror, table};
use super::server::{Client, Flavor, Server};
use crate::support::eventually;

on_servers!(mariadb, mysql, postgres: [
    a_killed_copy_goes_on_and_holds_up_no_other_table,
    ranges_follow_the_sources_order,
    a_null_behind_a_computed_partition_is_kept,
]);

fn double(source: &mut Client, times: u32, columns: impl Fn(u32) -> String) {
    (0..times).for_each(|power| {
        _ = source.run(&format!("INSERT INTO t SELECT {} FROM t", columns(1 << power)))
    });
}

fn a_killed_copy_goes_on_and_holds_up_no_other_table(flavor: Flavor) {
    let server = Server::start(flavor, &[]);
    let (mut source, mirror) = (server.connect(), Mirror::of(&server));
    source.run("CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (0, 0); CREATE TABLE small (id INT PRIMARY KEY)");
    double(&mut source, 19, |step| format!("id + {step}, 0"));
    let job = mirror.stream(ALL_TABLES);
    let stages = mirror.lake.path().join("shop.db/t/sync-stage/main");
    let has_progress = || {
        std::fs::read_dir(&stages)
            .into_iter()
            .flatten()
            .flatten()
            .any(|stage| stage.path().join("snapshot/snapshot-1").exists())
    };
    let deadline = Instant::now() + Duration::from_secs(120);
    while !has_progress() {
        assert!(Instant::now() < deadline, "the copy saves no progress");
        assert!(mirror.lake.reopen().try_run("FROM shop.t LIMIT 1").unwrap_or_default().is_empty());
    }
    // The copy now waits for this lock.
    source.run(if flavor == Flavor::Postgres {
        "BEGIN; LOCK TABLE t"
    } else {
        "LOCK TABLE t WRITE"
    });
    server.connect().run("INSERT INTO small VALUES (1)");
    mirror.await_rows("SELECT * FROM shop.small", &["1"]);
    drop(job);
    assert_eq!(mirror.rows("SELECT count(*) FROM shop.t"), ["0"]);
    let now = chrono::Utc::now().to_rfc3339();
    mirror
        .lake
        .reopen()
        .run(&format!("CALL sys.remove_orphan_files('shop.t', older_than => '{now}')"));
    source.run(if flavor == Flavor::Postgres { "COMMIT" } else { "UNLOCK TABLES" });
    source.run("UPDATE t SET id = -1, n = 5 WHERE id = 500000; DELETE FROM t WHERE id = 1");
    if flavor != Flavor::Postgres {
        // Only a second read of the first range would find this.
        server.connect().run("SET sql_log_bin = 0; UPDATE t SET n = 100 WHERE id = 0");
    }
    mirror.run(ALL_TABLES);
    assert_eq!(mirror.rows("SELECT count(*), min(id), sum(n) FROM shop.t"), ["524287 -1 5"]);
    assert!(eventually(|| !has_progress()));
}

fn ranges_follow_the_sources_order(flavor: Flavor) {
    let server = Server::start(flavor, &[]);
    let (mut source, mirror) = (server.connect(), Mirror::of(&server));
    let collation = if flavor == Flavor::Postgres { r#""en-x-icu""# } else { "utf8mb4_unicode_ci" };
    source.run(&format!(
        "CREATE TABLE t (a VARCHAR(9) COLLATE {collation}, b DECIMAL(12, 2), PRIMARY KEY (a, b));
         INSERT INTO t VALUES ('a', 0), ('B''', 0), ('é', 0), ('Z%', 0), ('_', 0)"
    ));
    double(&mut source, 14, |step| format!("a, b - {step} * 0.25"));
    mirror.run(ALL_TABLES);
    mirror.assert_equals(&mut source, &["t"]);
}

fn a_null_behind_a_computed_partition_is_kept(flavor: Flavor) {
    let server = Server::start(flavor, &[]);
    let (mut source, mirror) = (server.connect(), Mirror::of(&server));
    source.run("CREATE TABLE t (id INT PRIMARY KEY, made DATE); INSERT INTO t VALUES (1, NULL), (2, '2024-05-01')");
    if flavor == Flavor::Postgres {
        source.run("ALTER TABLE t REPLICA IDENTITY FULL");
    }
    let sync = format!(
        "{} ADD COLUMN month AS date_format(made, 'yyyy-MM')",
        table("t").replace(" AS ", " PARTITIONED BY (month) AS ")
    );
    mirror.run(&sync);
    source.run("UPDATE t SET made = CASE id WHEN 1 THEN DATE '2024-06-01' END; INSERT INTO t VALUES (3, NULL)");
    mirror.run(&sync);
    assert_eq!(
        mirror.rows("SELECT id, made FROM t ORDER BY id"),
        ["1 2024-06-01", "2 NULL", "3 NULL"]
    );
}

mod columns {
    use itertools::iproduct;

    use super::*;

    // On PostgreSQL, a lock on one shard would keep the other from being read.
    on_servers!(mariadb, mysql: [one_that_goes_during_a_read_comes_back_empty]);

    fn one_that_goes_during_a_read_comes_back_empty(flavor: Flavor) {
        const WAITING: &str =
            "SELECT 1 FROM information_schema.processlist WHERE state LIKE 'Waiting for table%'";
        let server = Server::start(flavor, &[]);
        let (mut source, mut locker) = (server.connect(), server.connect_as_administrator());
        for (key, returns_during_the_read) in iproduct!(["PRIMARY KEY", ""], [true, false]) {
            source.run(&format!(
                "CREATE TABLE s1 (id INT {key}, a INT); CREATE TABLE s2 LIKE s1; CREATE TABLE s3 LIKE s1;
                 INSERT INTO s1 VALUES (1, 10)"
            ));
            locker.run("LOCK TABLE shop.s2 WRITE");
            let mirror = Mirror::of(&server);
            let job = mirror.stream("CREATE TABLE t AS TABLE source.shop.`s[123]`");
            // The first shard has then been read, and the copy cannot end before the lock does.
            assert!(eventually(|| !locker.run(WAITING).is_empty()));
            source.run("ALTER TABLE s1 DROP a");
            // Without time to look at the table, the sync would find both changes at once.
            std::thread::sleep(Duration::from_secs(2));
            if returns_during_the_read {
                source.run("ALTER TABLE s1 ADD a INT");
            }
            locker.run("UNLOCK TABLES");
            mirror.await_rows("SELECT id FROM t", &["1"]);
            if !returns_during_the_read {
                source.run("ALTER TABLE s1 ADD a INT");
            }
            mirror.await_rows("SELECT id, a FROM t", &["1 NULL"]);
            assert!(job.interrupt());
            source.run("DROP TABLE s1, s2, s3");
        }
    }
}

mod accounts {
    use super::super::server::PASSWORD;
    use super::*;

    on_servers!(mariadb, postgres: [an_accounts_own_settings_do_no_harm]);

    fn an_accounts_own_settings_do_no_harm(flavor: Flavor) {
        let server = Server::start_primary(flavor);
        let (mut source, mirror) = (server.connect(), Mirror::of(&server));
        source.run("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (0)");
        double(&mut source, 15, |step| format!("id + {step}"));
        server.connect_as_administrator().run(&match flavor {
            Flavor::Postgres => ["lock", "statement", "transaction", "idle_in_transaction_session"]
                .map(|kind| format!("ALTER ROLE sync SET {kind}_timeout = 500"))
                .join(";"),
            _ => format!(
                "INSTALL SONAME 'auth_ed25519';
                 ALTER USER sync@'127.0.0.1' IDENTIFIED VIA ed25519 USING PASSWORD('{PASSWORD}') WITH MAX_STATEMENT_TIME 0.5"
            ),
        });
        // The sync must wait for longer than any of those limits.
        let is_postgres = flavor == Flavor::Postgres;
        source.run(if is_postgres { "BEGIN; LOCK TABLE t" } else { "LOCK TABLE t WRITE" });
        std::thread::scope(|scope| {
            scope.spawn(|| mirror.run(ALL_TABLES));
            std::thread::sleep(Duration::from_secs(2));
            source.run(if is_postgres { "COMMIT" } else { "UNLOCK TABLES" });
        });
        mirror.assert_equals(&mut source, &["t"]);
    }
}
