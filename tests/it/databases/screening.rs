//! `EXCLUDING COLUMNS`, `WHERE` and marked deletes.

use super::mirror::{ALL_TABLES, Mirror, hinted, table};
use super::server::{Flavor, Server};

on_servers!(mariadb, postgres: [what_is_left_out_reaches_no_file, a_database_is_screened_by_patterns, a_renamed_column_stays_out, deletes_are_marked]);

const PEOPLE: &str = "CREATE TABLE t (id INT PRIMARY KEY, region TEXT, mail TEXT, note TEXT);
    INSERT INTO t VALUES (1, 'eu', 'ann@secret', 'near'), (2, 'us', 'bo@secret', 'secret'), (3, 'eu', NULL, 'c'), (4, 'us', NULL, 'd')";

fn holds(folder: &std::path::Path, text: &str) -> bool {
    std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).any(|path| {
        match path.is_dir() {
            true => holds(&path, text),
            false => String::from_utf8_lossy(&std::fs::read(path).unwrap()).contains(text),
        }
    })
}

fn what_is_left_out_reaches_no_file(flavor: Flavor) {
    let server = Server::start(flavor, &[]);
    let (mut source, mirror) = (server.connect(), Mirror::of(&server));
    let sync = |hint: &str, region: &str| {
        format!(
        "CREATE TABLE IF NOT EXISTS t WITH ('file.compression' = 'none') AS TABLE source.shop.t {hint}
         EXCLUDING COLUMNS (mail) ADD COLUMN mail_hash AS md5(mail) WHERE region = '{region}'"
    )
    };
    source.run(PEOPLE);
    mirror.run(&sync("", "eu"));
    source.run(
        "UPDATE t SET region = 'us' WHERE id = 3; UPDATE t SET region = 'eu' WHERE id = 4; DELETE FROM t WHERE id = 2;
         INSERT INTO t VALUES (5, NULL, 'cy@secret', 'secret')",
    );
    let rows = "SELECT id, mail_hash = md5('ann@secret') FROM t ORDER BY id";
    for change in ["SELECT 1", "ALTER TABLE t ADD n INT DEFAULT 7"] {
        source.run(change);
        mirror.run(&sync("", "eu"));
        assert_eq!(mirror.rows(rows), ["1 true", "4 NULL"]);
    }
    mirror.run(&sync(&hinted("", "sync.verify", "report"), "eu"));
    mirror.run(&sync("", "us"));
    assert_eq!(mirror.rows(rows), ["3 NULL"]);

    source.run("ALTER TABLE t RENAME COLUMN mail TO address; INSERT INTO t VALUES (6, 'us', 'di@secret', 'f', 1)");
    mirror.refuses(&sync("", "us"), &["mail"]);
    assert!(holds(mirror.lake.path(), "near") && !holds(mirror.lake.path(), "@secret"));
}

fn a_database_is_screened_by_patterns(flavor: Flavor) {
    let server = Server::start(flavor, &[]);
    let (mut source, mirror) = (server.connect(), Mirror::of(&server));
    source.run(&format!("{PEOPLE}; CREATE TABLE u (id INT PRIMARY KEY, note TEXT, e_mail TEXT); INSERT INTO u VALUES (1, 'a', 'x@secret')"));
    let sync = format!(
        "{ALL_TABLES} EXCLUDING COLUMNS '.*MAIL|t[.]note' FOR TABLE 't' WHERE region = 'eu'"
    );
    mirror.run(&sync);
    source.run("ALTER TABLE u ADD work_mail TEXT; INSERT INTO u VALUES (2, 'b', NULL, 'y@secret')");
    mirror.run(&sync);
    assert_eq!(mirror.rows("SELECT * FROM shop.t ORDER BY id"), ["1 eu", "3 eu"]);
    assert_eq!(mirror.rows("SELECT * FROM shop.u ORDER BY id"), ["1 a", "2 b"]);
    mirror.refuses(&format!("{ALL_TABLES} FOR TABLE 'misspelt' WHERE id = 1"), &["misspelt"]);
}

fn a_renamed_column_stays_out(flavor: Flavor) {
    let server = Server::start(flavor, &[]);
    let (mut source, mirror) = (server.connect(), Mirror::of(&server));
    let sync = |pattern: &str| {
        let plain = ALL_TABLES.replace(" AS ", " WITH ('file.compression' = 'none') AS ");
        format!("{plain} EXCLUDING COLUMNS '{pattern}'")
    };
    source.run(PEOPLE);
    mirror.run(&sync("mail"));
    source.run("ALTER TABLE t RENAME COLUMN mail TO old; ALTER TABLE t ADD mail TEXT; UPDATE t SET note = 'a'");
    (0..2).for_each(|_| mirror.refuses(&sync("mail"), &["new column old", "excluded mail"]));
    mirror.run(&sync("mail|old"));
    source.run("ALTER TABLE t DROP region; ALTER TABLE t RENAME COLUMN old TO kept; UPDATE t SET note = 'b'");
    (0..2).for_each(|_| {
        mirror.refuses(&sync("mail|old"), &["new column kept", "'sync.reset' = 't'"])
    });
    assert!(!holds(mirror.lake.path(), "@secret"));
    mirror.run(&hinted(&sync("mail|old"), "sync.reset", "t"));
    assert_eq!(mirror.rows("SELECT kept, note FROM shop.t WHERE id = 1"), ["ann@secret b"]);

    let failing =
        format!("{} EXCLUDING COLUMNS (kept) ADD COLUMN n AS CAST(kept AS INT)", table("t"));
    let output = mirror.command(&[&failing]).output().unwrap();
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(error.contains("TRY_CAST") && !error.contains("@secret"), "{error}");
}

fn deletes_are_marked(flavor: Flavor) {
    let server = Server::start(flavor, &[]);
    let (mut source, mirror) = (server.connect(), Mirror::of(&server));
    let sync = "CREATE TABLE IF NOT EXISTS t WITH ('sync.deletes' = 'mark') AS TABLE source.shop.t";
    let rows = "SELECT id, note, _deleted_at > now() - INTERVAL '1 hour' FROM t ORDER BY id";
    source.run(PEOPLE);
    mirror.run(sync);
    source.run("DELETE FROM t WHERE id < 3; INSERT INTO t (id, note) VALUES (2, 'back'); UPDATE t SET id = 5 WHERE id = 4");
    mirror.run(sync);
    assert_eq!(
        mirror.rows(rows),
        ["1 near true", "2 back NULL", "3 c NULL", "4 d true", "5 d NULL"]
    );
    mirror.run(&hinted(sync, "sync.verify", "report"));
    source.run("TRUNCATE t; INSERT INTO t (id, note) VALUES (3, 'new')");
    mirror.run(sync);
    assert_eq!(
        mirror.rows(rows),
        ["1 near true", "2 back true", "3 new NULL", "4 d true", "5 d true"]
    );
    mirror.run(&sync.replace("'mark'", "'apply'"));
    assert_eq!(mirror.rows(rows), ["3 new NULL"]);
}
