//! `sync.verify` and `sync.end`.

use std::sync::atomic::{AtomicBool, Ordering};

use super::mirror::{ALL_TABLES, Mirror, hinted, table};
use super::server::{Flavor, Server};

on_servers!(mariadb, mysql, postgres: [
    differences_are_reported_and_mended,
    a_busy_source_raises_no_false_alarm,
    an_ended_sync_leaves_nothing_in_the_source,
]);

fn differences_are_reported_and_mended(flavor: Flavor) {
    let server = Server::start(flavor, &[]);
    let (mut source, mirror) = (server.connect(), Mirror::of(&server));
    source.run("CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 1), (2, 2), (3, NULL), (4, 4)");
    let sync = ALL_TABLES.replace(" AS ", " WITH ('bucket' = '3') AS ");
    let [report, repair] = ["report", "repair"].map(|mode| hinted(&sync, "sync.verify", mode));
    mirror.run(&sync);
    mirror.run(&report);
    let damage =
        ["DELETE FROM shop.t WHERE id = 1", "INSERT INTO shop.t VALUES (3, 0), (4, 0), (77, 0)"];
    for mend in [&repair, &sync] {
        _ = damage.map(|statement| mirror.lake.reopen().run(statement));
        for _ in 0..2 {
            mirror.refuses(
                &report,
                &["1 missing (id = 1)", "1 extra (id = 77)", "2 different", "id = 3"],
            );
        }
        mirror.run(mend);
        mirror.assert_equals(&mut source, &["t"]);
    }
    let files = || mirror.rows(r#"SELECT file_path FROM shop."t$files" ORDER BY 1"#);
    let before = files();
    mirror.run(&repair);
    assert_eq!(files(), before);
}

fn a_busy_source_raises_no_false_alarm(flavor: Flavor) {
    let server = Server::start(flavor, &[]);
    let (mut source, mirror) = (server.connect(), Mirror::of(&server));
    source.run("CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (0, 0); CREATE TABLE ledger (n INT)");
    (0..16).for_each(|power| {
        _ = source.run(&format!("INSERT INTO t SELECT id + {}, 0 FROM t", 1 << power))
    });
    if flavor == Flavor::Postgres {
        source.run("ALTER TABLE ledger REPLICA IDENTITY FULL");
    }
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            // Keys move between the ranges that are read, in both directions.
            for step in (0_u32..30_000).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                let [from, to] = [step * 7919, step * 104_729].map(|id| id % 65_536);
                source.run(&format!(
                    "BEGIN; DELETE FROM t WHERE id = {to}; UPDATE t SET id = {to}, n = n + 1 WHERE id = {from};
                     INSERT INTO ledger VALUES ({step}); DELETE FROM ledger WHERE n = {step} - 5; COMMIT"
                ));
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
        });
        mirror.run(ALL_TABLES);
        (0..3).for_each(|_| _ = mirror.run(&hinted(ALL_TABLES, "sync.verify", "report")));
        is_done.store(true, Ordering::Relaxed);
    });
    mirror.run(ALL_TABLES);
    mirror.assert_equals(&mut source, &["t", "ledger"]);
}

fn an_ended_sync_leaves_nothing_in_the_source(flavor: Flavor) {
    let server = Server::start(flavor, &[]);
    let (mut source, mirror) = (server.connect(), Mirror::of(&server));
    source.run("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)");
    mirror.run(&table("t"));
    for _ in 0..2 {
        assert!(mirror.run(&hinted(&table("t"), "sync.end", "true")).contains("ended"));
    }
    if flavor == Flavor::Postgres {
        let left =
            source.run("SELECT FROM pg_replication_slots UNION ALL SELECT FROM pg_publication");
        assert!(left.is_empty());
    }
    assert_eq!(mirror.rows("SELECT id FROM t"), ["1"]);
    source.run("UPDATE t SET id = 2");
    mirror.run(&table("t"));
    assert_eq!(mirror.rows("SELECT id FROM t"), ["2"]);
}
