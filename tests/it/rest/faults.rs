//! A service that fails, and a network that loses requests and replies.

use super::server::Fault;
use super::{assert_has, served};

const COMMIT: &str = "POST /commit";
/// It has no key, so a commit that is doubled shows.
const TABLE: &str = "CREATE TABLE t (k INT)";

fn passing_faults() -> [Fault; 7] {
    use Fault::*;
    [Refuse(429), Refuse(503), Belie(500), Belie(504), LoseRequest, LoseReply, Delay]
}

#[test]
fn a_commit_lands_once_whatever_becomes_of_its_reply() {
    let (server, lake) = served(TABLE);
    let faults = passing_faults().into_iter().chain([Fault::Belie(409), Fault::Send("<html>")]);
    for (earlier, fault) in faults.enumerate() {
        server.fail(COMMIT, fault);
        lake.run("INSERT INTO t VALUES (1)");
        assert_eq!(server.heal(), 0);
        assert_eq!(lake.rows("SELECT count(*) FROM t"), [(earlier + 1).to_string()]);
    }
}

#[test]
fn a_commit_in_doubt_lands_once_beside_a_rival() {
    for fault in [Fault::LoseRequest, Fault::LoseReply, Fault::Delay] {
        let (server, lake) = served(TABLE);
        let rival = server.session();
        server.fail_and(COMMIT, fault, move || {
            drop(rival.run("INSERT INTO t VALUES (2); INSERT INTO t VALUES (3)"))
        });
        assert_eq!(
            lake.rows("INSERT INTO t VALUES (1); SELECT k FROM t ORDER BY k"),
            ["1", "2", "3"]
        );
    }
}

#[test]
fn a_commit_that_cannot_be_read_back_has_an_unknown_outcome_and_keeps_its_files() {
    let (server, lake) = served(TABLE);
    server.fail(COMMIT, Fault::LoseReply);
    (0..6).for_each(|_| server.fail("GET /snapshot", Fault::Refuse(403)));
    assert_has(&lake.error("INSERT INTO t VALUES (1)"), "the outcome is unknown");
    server.heal();
    assert_eq!(lake.rows("SELECT k FROM t"), ["1"]);
}

#[test]
fn a_refused_commit_leaves_no_file() {
    let (server, lake) = served(TABLE);
    server.fail(COMMIT, Fault::Refuse(403));
    let error = lake.error("INSERT INTO t VALUES (1)");
    assert!(error.contains("/commit with 403") && !error.contains("unknown"), "{error}");
    let table = std::fs::read_dir(server.folder.path()).unwrap().next().unwrap().unwrap().path();
    for folder in ["bucket-0", "manifest"] {
        assert_eq!(std::fs::read_dir(table.join(folder)).into_iter().flatten().count(), 0);
    }
}

#[test]
fn every_other_change_is_read_back_too() {
    for fault in [|| Fault::LoseReply, || Fault::Belie(502), || Fault::Refuse(503)] {
        let (server, lake) = served("SELECT 1");
        for (request, statement) in [
            ("POST /databases", "CREATE DATABASE d; USE d"),
            ("POST /tables", "CREATE TABLE s AS SELECT 1 AS k"),
            ("POST /rename", "ALTER TABLE s RENAME TO t"),
            ("POST /tables/t", "ALTER TABLE t ADD COLUMN v INT"),
            ("POST /tags", "CALL sys.create_tag('t', 'one')"),
            ("POST /branches", "CALL sys.create_branch('t', 'b', 'one')"),
            (
                "POST /rollback",
                "INSERT INTO t (k) VALUES (2); CALL sys.rollback_to(`table` => 't', snapshot_id => 1)",
            ),
            ("POST /forward", "INSERT INTO t$branch_b VALUES (3); CALL sys.fast_forward('t', 'b')"),
            ("DELETE /b", "CALL sys.delete_branch('t', 'b')"),
            ("DELETE /one", "CALL sys.delete_tag('t', 'one'); CREATE TABLE u AS SELECT * FROM t"),
            ("DELETE /t", "DROP TABLE t"),
        ] {
            server.fail(request, fault());
            lake.run(statement);
            assert_eq!(server.heal(), 0, "{statement}");
        }
        assert_eq!(lake.rows("SELECT * FROM u ORDER BY k"), ["1", "3"]);
        server.fail("DELETE /d", fault());
        assert_eq!(lake.rows("DROP DATABASE d CASCADE; SHOW DATABASES"), ["default"]);
    }
}

#[test]
fn an_alter_that_may_still_arrive_is_not_sent_again() {
    let (server, lake) = served(TABLE);
    server.fail("POST /tables/t", Fault::LoseRequest);
    assert_has(&lake.error("ALTER TABLE t ADD COLUMN v INT"), "the outcome is unknown");
    assert_eq!(server.received("POST /tables/t").len(), 1);
}

#[test]
fn reads_are_retried_but_not_for_ever() {
    let (server, lake) = served("CREATE TABLE t AS SELECT 1 AS k");
    for fault in [Fault::Refuse(500), Fault::LoseReply, Fault::Refuse(429)] {
        server.fail("GET /snapshot", fault);
    }
    assert_eq!((lake.rows("SELECT k FROM t"), server.heal()), (vec!["1".to_owned()], 0));
    (0..7).for_each(|_| server.fail("GET /tables/t", Fault::Refuse(503)));
    assert_has(&lake.error("SELECT k FROM t"), "with 503: a planned fault");
    assert_ne!(server.heal(), 0);
}

#[test]
fn a_garbled_reply_is_an_error_and_never_an_empty_table() {
    let (server, lake) = served("CREATE TABLE t AS SELECT 1 AS k");
    for (request, body, error) in [
        ("GET /tables/t", "[]", "no id of its schema"),
        (
            "GET /tables/t",
            r#"{"schemaId": 0, "path": "/t", "schema": {"fields": 1}}"#,
            "cannot be read",
        ),
        (
            "GET /tables/t",
            r#"{"schemaId": 0, "path": "hdfs://t", "schema": {"fields": []}}"#,
            "hdfs://",
        ),
        // These come last, since each leaves a request for the table under way, which would take
        // the next fault.
        ("GET /snapshot", "", "a snapshot of default.t that cannot be read"),
        ("GET /snapshot", "{}", "a snapshot of default.t that cannot be read"),
        ("GET /snapshot", r#"{"snapshot": {"snapshot": {"id": 1}}}"#, "missing field"),
    ] {
        server.fail(request, Fault::Send(body));
        assert_has(&lake.error("SELECT k FROM t"), error);
    }
    (0..2).for_each(|_| {
        server.fail("GET /databases", Fault::Send(r#"{"databases": [], "nextPageToken": "x"}"#))
    });
    assert_has(&lake.error("SHOW DATABASES"), "the same page of databases twice");
}

#[test]
fn a_write_does_not_land_in_a_table_that_took_the_name() {
    let (server, lake) = served(TABLE);
    let rival = server.session();
    server.fail_and(COMMIT, Fault::Refuse(429), move || {
        drop(rival.run(&format!("DROP TABLE t; {TABLE}")))
    });
    assert_has(&lake.error("INSERT INTO t VALUES (1)"), "does not exist");
    assert_eq!(lake.rows("SELECT count(*) FROM t"), ["0"]);
}

#[test]
fn a_database_that_is_dropped_while_all_are_listed_is_left_out() {
    const LIST: &str = "SELECT table_schema FROM information_schema.tables WHERE table_name = 't'";
    let (server, lake) = served(&format!("{TABLE}; CREATE DATABASE d; CREATE TABLE d.t (k INT)"));
    server.fail("GET /d/tables", Fault::Refuse(403));
    assert_has(&lake.error(LIST), "with 403");
    let rival = server.session();
    server.fail_and("GET /d/tables", Fault::Refuse(404), move || {
        drop(rival.run("DROP DATABASE d CASCADE"))
    });
    assert_eq!(lake.rows(LIST), ["default"]);
}

#[test]
fn a_replacement_that_cannot_take_the_name_leaves_the_old_table() {
    let (server, lake) = served("CREATE TABLE t AS SELECT 1 AS k");
    // The first rename is carried out, and the second is refused.
    server.fail("POST /rename", Fault::Belie(500));
    server.fail("POST /rename", Fault::Refuse(403));
    assert_has(&lake.error("CREATE OR REPLACE TABLE t AS SELECT 2 AS k"), "403");
    assert_eq!(lake.rows("SELECT k FROM t"), ["1"]);
    assert_eq!(lake.rows("SHOW TABLES").len(), 1);
}
