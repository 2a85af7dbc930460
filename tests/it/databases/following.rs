//! What a sync does alike on every database.

use super::mirror::{ALL_TABLES, Mirror, table};
use super::server::{Flavor, Server};

on_servers!(mariadb, mysql, postgres: [a_stream_finds_new_tables_and_outlives_a_restart, a_stream_outlives_tables_that_come_and_go, odd_names_stay_text, a_large_transaction_arrives_whole]);

fn a_stream_finds_new_tables_and_outlives_a_restart(flavor: Flavor) {
    let mut server = Server::start(flavor, &[]);
    let (mut source, mirror) = (server.connect(), Mirror::of(&server));
    source.run("CREATE TABLE a (id INT PRIMARY KEY); INSERT INTO a VALUES (1); CREATE TABLE keyless (id INT NOT NULL)");
    let job = mirror.stream(ALL_TABLES);
    mirror.await_rows("SELECT * FROM shop.a", &["1"]);

    source.run("CREATE TABLE b (id INT PRIMARY KEY); INSERT INTO b VALUES (2); INSERT INTO keyless VALUES (3)");
    mirror.await_rows("SELECT * FROM shop.b", &["2"]);
    source.run("UPDATE keyless SET id = 4; ALTER TABLE keyless ADD PRIMARY KEY (id)");
    mirror.await_rows("SELECT * FROM shop.keyless", &["4"]);

    server.restart(&[]);
    server
        .connect()
        .run("TRUNCATE a; ALTER TABLE a ADD n INT; INSERT INTO a VALUES (5, 6); DROP TABLE b");
    mirror.await_rows("SELECT * FROM shop.a", &["5 6"]);
    assert!(job.interrupt());
    mirror.run(ALL_TABLES);
    assert_eq!(mirror.rows("SELECT * FROM shop.b"), ["2"]);
}

fn a_stream_outlives_tables_that_come_and_go(flavor: Flavor) {
    let server = Server::start(flavor, &[]);
    let (mut source, mirror) = (server.connect(), Mirror::of(&server));
    source.run("CREATE TABLE a (id INT PRIMARY KEY); INSERT INTO a VALUES (0)");
    let job = mirror.stream(ALL_TABLES);
    mirror.await_rows("SELECT * FROM shop.a", &["0"]);
    // Lives of many lengths, so that some end between the listing of a table and its copy.
    for life in 1..=30 {
        source.run(&format!(
            "CREATE TABLE brief{life} (id INT PRIMARY KEY); UPDATE a SET id = {life}"
        ));
        std::thread::sleep(std::time::Duration::from_millis(life));
        source.run(&format!("DROP TABLE brief{life}"));
    }
    mirror.await_rows("SELECT * FROM shop.a", &["30"]);
    assert!(job.interrupt());
}

fn odd_names_stay_text(flavor: Flavor) {
    let server = Server::start(flavor, &[]);
    let (mut source, mirror) = (server.connect(), Mirror::of(&server));
    let (name, column) = match flavor {
        Flavor::Postgres => (r#""It's ""a"" `t` --""#, r#""é :x ? ""`'""#),
        _ => (r#"`It's "a" ``t`` --`"#, r#"`é :x ? "``'`"#),
    };
    let sync = r#"CREATE TABLE IF NOT EXISTS t AS TABLE source.shop.`It's "a" ``t`` --`"#;
    source.run(&format!(
        "CREATE TABLE {name} ({column} INT PRIMARY KEY); INSERT INTO {name} VALUES (1)"
    ));
    mirror.run(sync);
    assert_eq!(mirror.rows(r#"SELECT `é :x ? "``'` FROM t"#), ["1"]);
    source.run(&format!(
        "TRUNCATE {name}; ALTER TABLE {name} ADD n INT; INSERT INTO {name} VALUES (2, 3)"
    ));
    mirror.run(sync);
    assert_eq!(mirror.rows("SELECT * FROM t"), ["2 3"]);
    assert!(mirror.run("SHOW TABLES FROM source.shop").contains("`t` --"));
    assert!(mirror.run(r#"DESCRIBE source.shop.`It's "a" ``t`` --`"#).contains("é :x"));
}

fn a_large_transaction_arrives_whole(flavor: Flavor) {
    let server = Server::start(flavor, &[]);
    let (mut source, mirror) = (server.connect(), Mirror::of(&server));
    source.run("CREATE TABLE t (id INT PRIMARY KEY, body TEXT); INSERT INTO t VALUES (0, repeat('a', 20000))");
    for power in 0..10 {
        source.run(&format!("INSERT INTO t SELECT id + {}, body FROM t", 1 << power));
    }
    mirror.run(&table("t"));
    source.run(
        "BEGIN; UPDATE t SET body = concat(body, 'b'); DELETE FROM t WHERE id >= 1000; COMMIT",
    );
    mirror.run(&table("t"));
    assert_eq!(mirror.rows("SELECT count(*), sum(length(body)) FROM t"), ["1000 20001000"]);
    if flavor != Flavor::Postgres {
        // Its DDL is looked up while the transaction is still being read.
        source.run(
            "RENAME TABLE t TO old; CREATE TABLE t (PRIMARY KEY (id)) SELECT *, 1 AS n FROM old",
        );
        mirror.run(&table("t"));
        assert_eq!(mirror.rows("SELECT count(*), sum(n) FROM t"), ["1000 1000"]);
    }
}
