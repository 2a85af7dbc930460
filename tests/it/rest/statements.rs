//! What goes through the service, and what it is sent.

use std::sync::Arc;
use std::thread;

use datafusion::arrow::array::{Int32Array, RecordBatch};
use datafusion_paimon::{CommitId, Rows};
use serde_json::json;

use super::server::{Fault, Tags};
use super::{Server, assert_has, served};

const TWO_COMMITS: &str =
    "CREATE TABLE t (k INT); INSERT INTO t VALUES (1); INSERT OVERWRITE t VALUES (2)";
const EXPIRE: &str = "CALL sys.expire_snapshots(`table` => 't', retain_max => 1, retain_min => 1)";

#[test]
fn names_stay_text_and_lists_turn_their_pages() {
    let names = ["a b+c", "it's 表 %41", "q?x=1&y#z", "rename", "t"];
    let (server, lake) = served("CREATE DATABASE `d?e`; CREATE DATABASE f; CREATE DATABASE g");
    for (index, name) in names.iter().enumerate() {
        lake.run(&format!("CREATE TABLE `d?e`.`{name}` AS SELECT {index} AS k"));
    }
    let other = server.session();
    assert_eq!(other.rows("SHOW DATABASES"), ["d?e", "default", "f", "g"]);
    assert_eq!(other.rows("USE `d?e`; SHOW TABLES"), names);
    assert_eq!(
        other.rows("SELECT k FROM `q?x=1&y#z` UNION ALL SELECT k FROM `a b+c` ORDER BY k"),
        ["0", "2"]
    );
    let listed = "SELECT count(*) FROM information_schema.columns WHERE table_schema = 'd?e'";
    assert_eq!(other.rows(listed), ["5"]);
    assert_has(&other.error("DROP TABLE `..`"), "cannot be the name of a table");
    assert_has(&lake.error("DROP DATABASE `d?e`"), "is not empty");
    assert_eq!(lake.rows("DROP DATABASE `d?e` CASCADE; SHOW DATABASES"), ["default", "f", "g"]);
}

#[test]
fn a_commit_names_its_base_and_what_it_adds_to_each_partition() {
    let (server, _) = served(
        "CREATE TABLE t (p STRING, k INT) PARTITIONED BY (p); INSERT INTO t VALUES ('a/b', 1), ('a/b', 2);
         INSERT OVERWRITE t VALUES ('a/b', 3)",
    );
    let [first, second] = &server.received("POST /commit")[..] else { panic!("not two commits") };
    assert!(first["baseSnapshotUuid"].is_null() && first["snapshot"]["uuid"].is_string());
    assert_eq!(second["baseSnapshotUuid"], first["snapshot"]["uuid"]);
    for (commit, rows, files) in [(first, 2, 1), (second, -1, 0)] {
        let partition = &commit["statistics"][0];
        assert_eq!(partition["spec"], json!({"p": "a/b"}));
        assert_eq!([&partition["recordCount"], &partition["fileCount"]], [rows, files]);
    }
}

#[test]
fn the_service_sets_headers_and_the_defaults_of_tables() {
    let server = Server::start();
    server.state().defaults = json!({"header.X-Zone": "theirs", "header.X-Team": "theirs", "table-default.bucket": 3, "cache-enabled": "false"});
    let lake = server.session_with(", 'header.X-Team' = 'ours'");
    assert_eq!(
        lake.rows("CREATE TABLE t (k INT PRIMARY KEY); SELECT * FROM t$options"),
        ["bucket 3"]
    );
    let last = server.state().requests.pop().unwrap();
    assert_eq!([last.header("x-zone"), last.header("x-team")], ["theirs", "ours"]);
}

#[test]
fn options_follow_a_renamed_column_where_the_service_would_leave_them() {
    let (server, lake) = served(
        "CREATE TABLE t (k INT PRIMARY KEY, kind STRING, n INT) WITH ('rowkind.field' = 'kind', 'sequence.field' = 'n');
         ALTER TABLE t RENAME COLUMN KIND TO op; ALTER TABLE t RENAME COLUMN n TO m",
    );
    assert_eq!(
        lake.rows("SELECT * FROM t$options WHERE key LIKE '%.field' ORDER BY 1"),
        ["rowkind.field op", "sequence.field m"]
    );
    let sent = server.received("POST /tables/t");
    assert_eq!(
        sent[1],
        json!({"changes": [{"action": "renameColumn", "fieldNames": ["n"], "newName": "m"}]})
    );
}

#[test]
fn racing_writers_lose_nothing() {
    let (server, lake) = served(
        "CREATE TABLE t (k INT PRIMARY KEY, n INT) WITH ('bucket' = '1'); INSERT INTO t VALUES (0, 0)",
    );
    thread::scope(|scope| {
        for writer in 0..3 {
            let lake = server.session();
            scope.spawn(move || {
                lake.run(&format!("ALTER TABLE t ADD COLUMN c{writer} INT"));
                for round in 1..=4 {
                    lake.run(&format!("INSERT INTO t (k, n) VALUES ({}, 0)", writer * 4 + round));
                    lake.run("UPDATE t SET n = n + 1 WHERE k = 0");
                }
            });
        }
    });
    assert_eq!(lake.rows("SELECT count(*), sum(n), count(c0 + c1 + c2) FROM t"), ["13 12 0"]);
}

#[test]
fn a_tag_keeps_its_files_wherever_the_service_keeps_it() {
    for tags in [Tags::InFiles, Tags::Private, Tags::Unknown] {
        let (server, lake) = served(TWO_COMMITS);
        server.state().catalog.tags = tags;
        lake.run(&format!("CALL sys.create_tag('t', 'one', 1); {EXPIRE}"));
        let time = chrono::Utc::now().to_rfc3339();
        lake.run(&format!("CALL sys.remove_orphan_files(`table` => 't', older_than => '{time}')"));
        assert_eq!(lake.rows("SELECT k FROM t VERSION AS OF 'one'"), ["1"], "{tags:?}");
        assert_has(&lake.error("CALL sys.create_tag('t', 'one')"), "already has a tag");
        assert_eq!(
            lake.rows("CALL sys.rollback_to(`table` => 't', tag => 'one'); SELECT k FROM t"),
            ["1"]
        );
        assert_eq!(
            lake.rows("CALL sys.delete_tag('t', 'one'); SELECT count(*) FROM t$tags"),
            ["0"]
        );
    }
}

#[test]
fn a_branch_is_made_written_forwarded_and_deleted_by_the_service() {
    let (server, lake) = served(TWO_COMMITS);
    lake.run(&format!(
        "CALL sys.create_tag('t', 'one', 1); CALL sys.create_branch('t', 'b', 'one'); CALL sys.delete_tag('t', 'one');
         ALTER TABLE t$branch_b ADD COLUMN v INT; INSERT INTO t$branch_b VALUES (3, 30); {EXPIRE}"
    ));
    assert_eq!(lake.rows("SELECT * FROM t"), ["2"]);
    assert_eq!(lake.rows("SELECT branch_name FROM t$branches"), ["b"]);
    lake.run("CALL sys.fast_forward('t', 'b'); CALL sys.delete_branch('t', 'b'); INSERT INTO t VALUES (4, 40)");
    assert_eq!(lake.rows("SELECT * FROM t ORDER BY k"), ["1 NULL", "3 30", "4 40"]);
    for kind in [
        "POST /branches",
        "POST t%24branch_b",
        "POST _b/commit",
        "POST /b/forward",
        "DELETE /branches/b",
    ] {
        assert_eq!(server.received(kind).len(), 1, "{kind}");
    }
}

#[test]
fn a_fast_forward_leaves_expiry_no_snapshot_to_take_for_an_ancestor() {
    let (_server, lake) = served(
        "CREATE TABLE t AS SELECT 1 AS k; CALL sys.create_tag('t', 'one'); CALL sys.create_branch('t', 'b', 'one');
         INSERT OVERWRITE t VALUES (9); INSERT INTO t$branch_b VALUES (2); INSERT INTO t$branch_b VALUES (3);
         CALL sys.delete_tag('t', 'one'); CALL sys.delete_tag('t$branch_b', 'one');
         CALL sys.expire_snapshots(`table` => 't$branch_b', retain_max => 1, retain_min => 1);
         CALL sys.fast_forward('t', 'b'); CALL sys.delete_branch('t', 'b');
         CALL sys.expire_snapshots(`table` => 't', retain_max => 2, retain_min => 2)",
    );
    assert_eq!(lake.rows("SELECT k FROM t ORDER BY k"), ["1", "2", "3"]);
}

#[test]
fn an_alter_that_the_service_gets_wrong_is_an_error() {
    let (server, lake) = served("CREATE TABLE t (k INT)");
    server.fail("POST /tables/t", Fault::Send(""));
    assert_has(
        &lake.error("ALTER TABLE t SET ('owner' = 'me')"),
        "left the option 'owner' other than",
    );
}

#[test]
fn an_external_table_is_altered_by_the_service_and_committed_to_its_folder() {
    let server = Server::start();
    server.state().catalog.tables_are_external = true;
    let lake = server.session();
    lake.run(&format!("{TWO_COMMITS}; ALTER TABLE t ADD COLUMN v INT; CALL sys.create_tag('t', 'x'); INSERT INTO t VALUES (3, 3)"));
    assert_eq!(lake.rows("SELECT * FROM t ORDER BY k"), ["2 NULL", "3 3"]);
    assert_eq!(
        (server.received("POST /tables/t").len(), server.received("POST /commit").len()),
        (1, 0)
    );
}

#[test]
fn a_sync_resumes_and_evolves() {
    let (server, folder) = (Server::start(), tempfile::tempdir().unwrap());
    let sync = |file: &str, types: serde_json::Value, row: serde_json::Value| {
        let change = json!({"type": "INSERT", "database": "shop", "table": "t", "pkNames": ["k"], "mysqlType": types, "data": [row]});
        std::fs::write(folder.path().join(file), format!("{change}\n")).unwrap();
        server.session().rows(&format!(
            "CREATE CATALOG events WITH ('type' = 'files', 'path' = '{}', 'format' = 'canal-json');
             CREATE TABLE IF NOT EXISTS t WITH ('merge-engine' = 'aggregation', 'fields.n.aggregate-function' = 'sum') AS TABLE events.shop.t;
             SELECT * FROM t",
            folder.path().display()
        ))
    };
    assert_eq!(
        sync("1.jsonl", json!({"k": "int", "n": "int"}), json!({"k": "1", "n": "5"})),
        ["1 5"]
    );
    let types = json!({"k": "int", "n": "bigint", "s": "text"});
    assert_eq!(
        sync("2.jsonl", types, json!({"k": "1", "n": "5000000000", "s": "x"})),
        ["1 5000000005 x"]
    );
}

#[test]
fn a_commit_id_applies_once_or_the_service_is_blamed() {
    let (server, lake) = served("CREATE TABLE t (k INT); CREATE TABLE u (k INT)");
    let write = |name: &str| {
        let batch =
            RecordBatch::try_from_iter([("k", Arc::new(Int32Array::from(vec![1])) as _)]).unwrap();
        let table = lake.block_on(lake.session().table(name)).unwrap();
        lake.block_on(table.write_once(&CommitId::new("app", 1), [Rows::Upsert(batch)]))
    };
    assert_eq!([write("t").unwrap(), write("t").unwrap()], [true, false]);
    server.state().catalog.keeps_properties = false;
    assert_has(&write("u").unwrap_err().to_string(), "without its properties");
    assert_eq!(lake.rows("SELECT * FROM t UNION ALL SELECT * FROM u"), ["1", "1"]);
}

#[test]
fn a_view_is_stored_by_the_service_if_that_has_views() {
    let (server, lake) = served("CREATE TABLE t (k INT); INSERT INTO t VALUES (1), (2)");
    lake.run("CREATE VIEW v AS SELECT 0 AS n; CREATE OR REPLACE VIEW v AS SELECT sum(k) FROM t");
    let other = server.session();
    assert_eq!(
        (other.rows("SHOW VIEWS"), other.rows("SELECT * FROM v")),
        (vec!["v".into()], vec!["3".into()])
    );
    other.run("DROP VIEW v");
    assert!(lake.rows("SHOW VIEWS").is_empty());

    server.state().catalog.views = None;
    assert_has(&lake.error("CREATE VIEW v AS SELECT 1"), "use CREATE TEMPORARY VIEW");
    assert_eq!(lake.rows("CREATE TEMPORARY VIEW v AS SELECT 1; SELECT * FROM v"), ["1"]);
}
