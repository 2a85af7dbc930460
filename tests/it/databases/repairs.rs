//! Changes that the log does not show leave a target equal to its source all the same.

use std::time::Duration;

use itertools::Itertools;

use super::mirror::{ALL_TABLES, Mirror, hinted, table};
use super::server::{Flavor, Server};
use crate::support::eventually;

on_servers!(mariadb, mysql, postgres: [
    a_batch_run_repairs_each_change,
    a_stream_repairs_each_change,
    a_column_comes_back_empty_however_soon,
    a_repair_keeps_what_a_target_keeps_on_purpose,
    a_stopped_table_holds_up_no_other_and_its_cure_works,
    options_that_need_a_key_wait_for_one,
]);

/// A table's name, what creates it, and what then happens to it. `$` stands for the name.
type Case = (&'static str, &'static str, &'static str);

const PLAIN: &str = "CREATE TABLE $ (id INT PRIMARY KEY, a INT, b INT); INSERT INTO $ VALUES (1, 10, 11), (2, 20, 21)";
const TEXTS: &str = "CREATE TABLE $ (id INT PRIMARY KEY, a VARCHAR(9)); INSERT INTO $ VALUES (1, 'abcdef'), (2, 'abcxyz')";

#[rustfmt::skip]
const ALL: &[Case] = &[
    ("defaulted", PLAIN, "ALTER TABLE $ ADD c INT NOT NULL DEFAULT 7; ALTER TABLE $ ALTER c DROP DEFAULT"),
    ("added", PLAIN, "ALTER TABLE $ ADD c INT"),
    ("renamed", PLAIN, "ALTER TABLE $ RENAME COLUMN a TO c; INSERT INTO $ VALUES (3, 30, 31)"),
    ("traded", PLAIN, "ALTER TABLE $ RENAME COLUMN a TO c; ALTER TABLE $ RENAME COLUMN b TO a; ALTER TABLE $ RENAME COLUMN c TO b"),
    ("renamed_key", PLAIN, "ALTER TABLE $ RENAME COLUMN id TO code; UPDATE $ SET a = 0 WHERE code = 1"),
    ("readded", PLAIN, "ALTER TABLE $ DROP a; ALTER TABLE $ ADD a INT; INSERT INTO $ VALUES (3, 31, 30)"),
    ("remade", PLAIN, "DROP TABLE $; CREATE TABLE $ (id INT PRIMARY KEY, a INT); INSERT INTO $ VALUES (3, 30)"),
    ("swapped", PLAIN, "CREATE TABLE n_$ (id INT PRIMARY KEY, a INT); INSERT INTO n_$ VALUES (2, 22);
        ALTER TABLE $ RENAME TO o_$; ALTER TABLE n_$ RENAME TO $; DROP TABLE o_$; INSERT INTO $ VALUES (4, 40)"),
    ("away", PLAIN, "ALTER TABLE $ RENAME TO o_$; UPDATE o_$ SET a = 0; ALTER TABLE o_$ RENAME TO $"),
    ("migrated", PLAIN, "ALTER TABLE $ ADD c INT; INSERT INTO $ VALUES (3, 30, 31, 32); ALTER TABLE $ DROP a;
        UPDATE $ SET c = 2 WHERE id = 1; ALTER TABLE $ ADD d INT"),
];

const RANGES: &str = "CREATE TABLE $ (id INT PRIMARY KEY, a INT) PARTITION BY RANGE (id)
    (PARTITION low VALUES LESS THAN (2), PARTITION high VALUES LESS THAN (9)); INSERT INTO $ VALUES (1, 10), (2, 20)";
const KEYLESS: &str = "CREATE TABLE $ (a INT, b TEXT); INSERT INTO $ VALUES (1, 'x'), (2, NULL), (2, NULL), (2, NULL)";

#[rustfmt::skip]
const MYSQL_AND_MARIADB: &[Case] = &[
    ("computed", PLAIN, "ALTER TABLE $ ADD c INT AS (a + b) STORED"),
    ("numbered", PLAIN, "ALTER TABLE $ ADD c INT AUTO_INCREMENT UNIQUE"),
    ("narrowed", TEXTS, "SET sql_mode = ''; ALTER TABLE $ MODIFY a VARCHAR(3); SET sql_mode = DEFAULT"),
    ("relabelled", "CREATE TABLE $ (id INT PRIMARY KEY, a ENUM('new', 'old')); INSERT INTO $ VALUES (1, 'new')", "ALTER TABLE $ MODIFY a ENUM('NEW', 'old')"),
    ("wide_key", PLAIN, "ALTER TABLE $ MODIFY id BIGINT; INSERT INTO $ VALUES (5000000000, 1, 1); UPDATE $ SET a = 0 WHERE id = 1"),
    ("unsigned_key", "CREATE TABLE $ (id BIGINT PRIMARY KEY); INSERT INTO $ VALUES (1)", "ALTER TABLE $ MODIFY id BIGINT UNSIGNED; INSERT INTO $ VALUES (18446744073709551615)"),
    ("wide_flag", "CREATE TABLE $ (id INT PRIMARY KEY, a TINYINT(1)); INSERT INTO $ VALUES (1, 1), (2, 0)", "INSERT INTO $ VALUES (3, 7)"),
    ("part_dropped", RANGES, "ALTER TABLE $ DROP PARTITION low"),
    ("part_truncated", RANGES, "ALTER TABLE $ TRUNCATE PARTITION high; INSERT INTO $ VALUES (3, 30)"),
    ("part_exchanged", RANGES, "CREATE TABLE n_$ (id INT PRIMARY KEY, a INT); INSERT INTO n_$ VALUES (5, 50); ALTER TABLE $ EXCHANGE PARTITION high WITH TABLE n_$"),
    ("as_text", PLAIN, "SET binlog_format = 'STATEMENT'; UPDATE $ SET a = a + 1; SET binlog_format = 'ROW'"),
    ("partial_image", PLAIN, "SET binlog_row_image = 'MINIMAL'; UPDATE $ SET a = a + 1; SET binlog_row_image = 'FULL'"),
    ("keyless", KEYLESS, "DELETE FROM $ WHERE a = 2 LIMIT 1; UPDATE $ SET b = 'y' WHERE a = 1; INSERT INTO $ VALUES (1, 'y')"),
    ("keyless_altered", KEYLESS, "ALTER TABLE $ ADD c INT DEFAULT 3; DELETE FROM $ WHERE a = 2 LIMIT 1"),
    ("keyed_later", KEYLESS, "DELETE FROM $ WHERE a = 2 LIMIT 2; ALTER TABLE $ ADD PRIMARY KEY (a); UPDATE $ SET b = 'z'"),
    ("by_index", "CREATE TABLE $ (a INT NOT NULL UNIQUE, b INT); INSERT INTO $ VALUES (1, 1), (2, 2)", "UPDATE $ SET a = 3 WHERE a = 1; DELETE FROM $ WHERE a = 2"),
];

const MARIADB: &[Case] = &[("ignored", TEXTS, "ALTER IGNORE TABLE $ ADD UNIQUE (a(3))")];

const PARTS: &str = "CREATE TABLE $ (id INT PRIMARY KEY, a INT) PARTITION BY RANGE (id);
    CREATE TABLE l_$ PARTITION OF $ FOR VALUES FROM (0) TO (2); CREATE TABLE h_$ PARTITION OF $ FOR VALUES FROM (2) TO (9);
    INSERT INTO $ VALUES (1, 10), (2, 20)";

#[rustfmt::skip]
const POSTGRES: &[Case] = &[
    ("numbered", PLAIN, "ALTER TABLE $ ADD c SERIAL"),
    ("converted", PLAIN, "ALTER TABLE $ ALTER a TYPE BIGINT USING a * 100"),
    ("converted_alike", PLAIN, "ALTER TABLE $ ALTER a TYPE INT USING a + 1"),
    ("narrowed", TEXTS, "ALTER TABLE $ ALTER a TYPE VARCHAR(3) USING left(a, 3)"),
    ("relabelled", "CREATE TYPE e AS ENUM ('new'); CREATE TABLE $ (id INT PRIMARY KEY, a e); INSERT INTO $ VALUES (1, 'new')", "ALTER TYPE e RENAME VALUE 'new' TO 'open'"),
    ("wide_key", PLAIN, "ALTER TABLE $ ALTER id TYPE BIGINT; INSERT INTO $ VALUES (5000000000, 1, 1); UPDATE $ SET a = 0 WHERE id = 1"),
    ("part_dropped", PARTS, "DROP TABLE l_$"),
    ("part_truncated", PARTS, "TRUNCATE h_$"),
    ("part_detached", PARTS, "ALTER TABLE $ DETACH PARTITION l_$"),
    ("part_attached", PARTS, "CREATE TABLE n_$ (id INT NOT NULL, a INT); INSERT INTO n_$ VALUES (10, 1); ALTER TABLE $ ATTACH PARTITION n_$ DEFAULT"),
    ("part_brief", PARTS, "CREATE TABLE n_$ PARTITION OF $ DEFAULT; INSERT INTO $ VALUES (10, 1); DROP TABLE n_$"),
    ("unpublished", PLAIN, "BEGIN; ALTER PUBLICATION p DROP TABLE $; UPDATE $ SET a = 0; ALTER PUBLICATION p ADD TABLE $; COMMIT"),
    ("keyless", "CREATE TABLE $ (a INT, b TEXT); ALTER TABLE $ REPLICA IDENTITY FULL; INSERT INTO $ VALUES (1, 'x'), (2, NULL), (2, NULL)",
        "DELETE FROM $ WHERE ctid = (SELECT max(ctid) FROM $); UPDATE $ SET b = 'y' WHERE a = 1"),
    ("by_index", "CREATE TABLE $ (a INT NOT NULL CONSTRAINT u UNIQUE, b INT); ALTER TABLE $ REPLICA IDENTITY USING INDEX u; INSERT INTO $ VALUES (1, 1), (2, 2)",
        "UPDATE $ SET a = 3 WHERE a = 1; DELETE FROM $ WHERE a = 2"),
];

fn cases(flavor: Flavor) -> Vec<Case> {
    match flavor {
        Flavor::MariaDb => [ALL, MYSQL_AND_MARIADB, MARIADB].concat(),
        Flavor::MySql => [ALL, MYSQL_AND_MARIADB].concat(),
        Flavor::Postgres => [ALL, POSTGRES].concat(),
    }
}

fn mirror_of(server: &Server) -> Mirror {
    match server.flavor {
        Flavor::Postgres => Mirror::of(server).with("publication.name", "p"),
        _ => Mirror::of(server),
    }
}

fn a_batch_run_repairs_each_change(flavor: Flavor) {
    let (server, mut cases) = (Server::start(flavor, &[]), cases(flavor));
    let (mut source, mirror) = (server.connect(), mirror_of(&server));
    cases.iter().for_each(|(name, before, _)| _ = source.run(&before.replace('$', name)));
    mirror.run(ALL_TABLES);
    // It has every table repaired, which would hide a fault in any other case.
    let last = cases.extract_if(.., |case| case.0 == "as_text").collect_vec();
    for cases in [cases, last] {
        cases.iter().for_each(|(name, _, change)| _ = source.run(&change.replace('$', name)));
        mirror.run(ALL_TABLES);
        mirror.assert_equals(&mut source, &cases.iter().map(|case| case.0).collect_vec());
    }
    mirror.run(&hinted(ALL_TABLES, "sync.verify", "report"));
}

fn a_stream_repairs_each_change(flavor: Flavor) {
    let (server, cases) = (Server::start(flavor, &[]), cases(flavor));
    let (mut source, mirror) = (server.connect(), mirror_of(&server));
    source.run("CREATE TABLE done (name VARCHAR(30) PRIMARY KEY)");
    let job = mirror.stream(ALL_TABLES);
    for (name, before, change) in &cases {
        source.run(&before.replace('$', name));
        let is_there = || {
            mirror
                .lake
                .reopen()
                .try_run(&format!("FROM shop.{name}"))
                .is_ok_and(|rows| !rows.is_empty())
        };
        assert!(eventually(is_there), "{name}");
        source.run(&change.replace('$', name));
        // A change may leave the rows as they were. This row shows that the sync has read past it.
        source.run(&format!("INSERT INTO done VALUES ('{name}')"));
        mirror.await_equal(&mut source, &["done", name]);
    }
    assert!(job.interrupt());
    mirror.run(&hinted(ALL_TABLES, "sync.verify", "report"));
}

/// The delay has the server send each DDL to the sync well before its dictionary shows it.
#[test]
#[ignore = "needs a database server: run scripts/test"]
fn a_ddl_counts_though_it_is_logged_before_it_is_committed() {
    let server = Server::start(Flavor::MySql, &[]);
    let (mut source, mirror) = (server.connect(), Mirror::of(&server));
    source.run("CREATE TABLE t (id INT PRIMARY KEY, a BIGINT); INSERT INTO t VALUES (1, 1)");
    let job = mirror.stream(ALL_TABLES);
    mirror.await_equal(&mut source, &["t"]);
    server.connect_as_administrator().run("SET GLOBAL binlog_group_commit_sync_delay = 300000");
    source.run(
        "ALTER TABLE t MODIFY a BIGINT UNSIGNED; INSERT INTO t VALUES (2, 18446744073709551615)",
    );
    source.run("CREATE TABLE u (id INT PRIMARY KEY); INSERT INTO u VALUES (1)");
    mirror.await_equal(&mut source, &["t", "u"]);
    assert!(job.interrupt());
}

/// The pauses put the second ALTER between any two of the sync's looks at the table.
fn a_column_comes_back_empty_however_soon(flavor: Flavor) {
    let server = Server::start(flavor, &[]);
    let (mut source, mirror) = (server.connect(), Mirror::of(&server));
    let names = (0..30).map(|number| format!("t{number}")).collect_vec();
    names.iter().for_each(|name| _ = source.run(&PLAIN.replace('$', name)));
    let job = mirror.stream(ALL_TABLES);
    let names = names.iter().map(String::as_str).collect_vec();
    mirror.await_equal(&mut source, &names);
    for (pause, name) in (0..).zip(&names) {
        source.run(&format!("ALTER TABLE {name} DROP b"));
        std::thread::sleep(Duration::from_millis(3 * pause));
        source.run(&format!("ALTER TABLE {name} ADD b INT"));
    }
    mirror.await_equal(&mut source, &names);
    assert!(job.interrupt());
}

fn a_repair_keeps_what_a_target_keeps_on_purpose(flavor: Flavor) {
    let server = Server::start(flavor, &[]);
    let (mut source, mirror) = (server.connect(), Mirror::of(&server));
    source.run("CREATE TABLE t (id INT PRIMARY KEY, k INT NOT NULL, n INT, old INT); INSERT INTO t VALUES (1, 1, 1, 5), (2, 1, 10, 6), (3, 2, 100, 7)");
    if flavor == Flavor::Postgres {
        source.run("ALTER TABLE t REPLICA IDENTITY FULL");
    }
    let syncs = [
        "plain WITH ('changelog-producer' = 'input')",
        "kept WITH ('ignore-delete' = 'true')",
        "marked WITH ('sync.deletes' = 'mark')",
        "sums (PRIMARY KEY (k) NOT ENFORCED) WITH ('merge-engine' = 'aggregation', 'fields.n.aggregate-function' = 'sum')",
    ];
    let syncs =
        syncs.map(|target| format!("CREATE TABLE IF NOT EXISTS {target} AS TABLE source.shop.t"));
    let check = || {
        assert_eq!(
            mirror.rows("SELECT id, n, old FROM plain ORDER BY id"),
            ["1 2 5", "4 1000 NULL"]
        );
        assert_eq!(
            mirror.rows("SELECT id, n FROM kept ORDER BY id"),
            ["1 2", "2 10", "3 100", "4 1000"]
        );
        assert_eq!(
            mirror.rows("SELECT id FROM marked WHERE _deleted_at IS NOT NULL ORDER BY id"),
            ["2", "3"]
        );
        assert_eq!(mirror.rows("SELECT k, n FROM sums WHERE n <> 0"), ["1 1002"]);
        assert_eq!(mirror.rows("SELECT k FROM sums WHERE id IS NULL AND n <> 0"), [""; 0]);
    };
    _ = syncs.each_ref().map(|sync| mirror.run(sync));
    let before = mirror.rows(r#"SELECT max(snapshot_id) FROM "plain$snapshots""#).concat();
    source.run(
        "DELETE FROM t WHERE id = 2; CREATE TABLE u (id INT PRIMARY KEY, k INT NOT NULL, n INT);
        INSERT INTO u VALUES (1, 1, 2), (4, 1, 1000); DROP TABLE t; ALTER TABLE u RENAME TO t",
    );
    if flavor == Flavor::Postgres {
        source.run("ALTER TABLE t REPLICA IDENTITY FULL");
    }
    _ = syncs.each_ref().map(|sync| mirror.run(sync));
    check();
    let after = mirror.rows(r#"SELECT max(snapshot_id) FROM "plain$snapshots""#).concat();
    let changes = format!(
        r#"SELECT rowkind, id FROM "plain$audit_log" /*+ OPTIONS('incremental-between' = '{before},{after}') */ ORDER BY id, n"#
    );
    assert_eq!(mirror.rows(&changes), ["-U 1", "+U 1", "-D 2", "-D 3", "+I 4"]);
    _ = syncs.each_ref().map(|sync| mirror.run(&hinted(sync, "sync.reset", "true")));
    check();
}

fn a_stopped_table_holds_up_no_other_and_its_cure_works(flavor: Flavor) {
    let server = Server::start(flavor, &[]);
    let (mut source, mirror) = (server.connect(), Mirror::of(&server));
    let names = ["fine", "retyped", "rekeyed"];
    names.iter().for_each(|name| _ = source.run(&PLAIN.replace('$', name)));
    mirror.run(ALL_TABLES);
    source.run(match flavor {
        Flavor::Postgres => "ALTER TABLE retyped ALTER a TYPE TEXT; ALTER TABLE rekeyed DROP CONSTRAINT rekeyed_pkey, ADD PRIMARY KEY (id, a)",
        _ => "ALTER TABLE retyped MODIFY a TEXT; ALTER TABLE rekeyed DROP PRIMARY KEY, ADD PRIMARY KEY (id, a)",
    });
    source.run("INSERT INTO retyped VALUES (3, 'x', 0); INSERT INTO rekeyed VALUES (1, 0, 0)");
    for round in 0..2 {
        source.run(&format!("UPDATE fine SET a = {round}"));
        mirror.refuses(ALL_TABLES, &["allow-non-string-to-string", "'sync.reset' = 'rekeyed'"]);
        mirror.assert_equals(&mut source, &["fine"]);
        assert_eq!(
            mirror.rows(
                "SELECT id FROM shop.retyped UNION ALL SELECT id FROM shop.rekeyed ORDER BY 1"
            ),
            ["1", "1", "2", "2"]
        );
    }
    mirror.refuses(&hinted(ALL_TABLES, "sync.reset", "misspelt"), &["matches none"]);
    mirror.refuses(&hinted(ALL_TABLES, "sync.reset", "rek.*"), &["shop.retyped"]);
    mirror.run(
        &ALL_TABLES.replace(" AS ", " WITH ('type-mapping' = 'allow-non-string-to-string') AS "),
    );
    mirror.assert_equals(&mut source, &names);

    // A dropped table's target stays, and is no failure.
    mirror.run(&table("fine"));
    source.run("DROP TABLE fine");
    assert!(mirror.run(&table("fine")).contains("dropped"));
    assert!(mirror.run(&hinted(ALL_TABLES, "sync.reset", "true")).contains("dropped"));
    assert_eq!(mirror.rows("SELECT count(*) FROM shop.fine"), ["2"]);
}

fn options_that_need_a_key_wait_for_one(flavor: Flavor) {
    let server = Server::start(flavor, &[]);
    let (mut source, mirror) = (server.connect(), Mirror::of(&server));
    let with = |options: &str| ALL_TABLES.replace(" AS ", &format!(" WITH ({options}) AS "));
    source.run("CREATE TABLE t (a INT); INSERT INTO t VALUES (1), (2)");
    if flavor == Flavor::Postgres {
        source.run("ALTER TABLE t REPLICA IDENTITY FULL");
    }
    assert!(mirror.run(&with("'merge-engine' = 'partial-update'")).contains("skipped"));
    mirror.refuses(
        &format!("{ALL_TABLES} FOR TABLE 't' ADD COLUMN b AS misspelt + 1"),
        &["misspelt"],
    );
    let sync = with("'bucket' = '3', 'changelog-producer' = 'input'");
    for change in [
        "DELETE FROM t WHERE a = 1",
        "SELECT 1",
        "ALTER TABLE t ADD PRIMARY KEY (a)",
        "UPDATE t SET a = 3",
    ] {
        source.run(change);
        mirror.run(&sync);
        mirror.assert_equals(&mut source, &["t"]);
    }
    assert_eq!(mirror.rows(r#"SELECT value FROM shop."t$options" WHERE key = 'bucket'"#), ["3"]);
}

mod publication {
    use super::*;

    on_servers!(postgres: [a_table_goes_on_once_it_can_be_published_again]);

    fn a_table_goes_on_once_it_can_be_published_again(flavor: Flavor) {
        let server = Server::start(flavor, &[]);
        let (mut source, mirror) = (server.connect(), mirror_of(&server));
        source.run(&PLAIN.replace('$', "t"));
        mirror.run(ALL_TABLES);
        source.run("ALTER TABLE t REPLICA IDENTITY NOTHING");
        (0..2).for_each(|_| mirror.refuses(ALL_TABLES, &["REPLICA IDENTITY FULL"]));
        for change in [
            "UPDATE t SET a = 0; ALTER TABLE t REPLICA IDENTITY FULL",
            // As the restore of a dump does.
            "DROP PUBLICATION p; UPDATE t SET a = 1; CREATE PUBLICATION p FOR TABLE t WITH (publish_via_partition_root)",
            "UPDATE t SET a = 2",
        ] {
            source.run(change);
            mirror.run(ALL_TABLES);
            mirror.assert_equals(&mut source, &["t"]);
        }
    }
}
