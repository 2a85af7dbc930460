//! Bad options, a service that is not there, and what a service cannot do.

use super::server::TOKEN;
use super::{Server, assert_has, served};
use crate::loopback::closed_port;
use crate::support::Lake;

fn catalog(options: &str) -> String {
    format!("CREATE CATALOG c WITH ('type' = 'paimon', 'metastore' = 'rest', {options})")
}

#[test]
fn bad_options_are_named_and_their_values_are_not() {
    let lake = Lake::new();
    let uri = "'uri' = 'http://127.0.0.1:1'";
    for (options, expected) in [
        ("'token' = 's3cret'".to_owned(), "needs the option 'uri'"),
        ("'uri' = 'http://me:s3cret@127.0.0.1:1'".to_owned(), "'uri' must be like"),
        ("'uri' = 'http://127.0.0.1:1/?key=s3cret'".to_owned(), "'uri' must be like"),
        (format!("{uri}, 'token.provider' = 'dlf'"), "needs the option 'dlf.region'"),
        (
            format!(
                "{uri}, 'token.provider' = 'dlf', 'dlf.region' = 'r', 'dlf.access-key-secret' = 's3cret'"
            ),
            "needs 'dlf.access-key-id'",
        ),
        (format!("{uri}, 'token.provider' = 's3cret'"), "must be 'bear'"),
        (format!("{uri}, 'token.provider' = 'bear'"), "needs a 'token'"),
        (format!("{uri}, 'token' = 's3cret\n'"), "'token' cannot be sent"),
        (format!("{uri}, 'header.a b' = 's3cret'"), "'header.a b' cannot be sent"),
        (format!("{uri}, 'tokem' = 's3cret'"), "did you mean 'token'"),
        (format!("{uri}, 'data-token.enabled' = 's3cret'"), "must be true or false"),
    ] {
        let error = lake.error(&catalog(&options));
        assert!(error.contains(expected) && !error.contains("s3cret"), "{error}");
    }
    let plain = format!("CREATE CATALOG c WITH ('type' = 'paimon', 'warehouse' = 'w', {uri})");
    assert_has(&lake.error(&plain), "'uri' needs 'metastore' = 'rest'");
}

#[test]
fn an_unreachable_service_is_named() {
    let (port, _socket) = closed_port();
    let options = format!("'uri' = '127.0.0.1:{port}', 'token' = '{TOKEN}'");
    let error = Lake::new().error(&format!("{}; SELECT * FROM c.d.t", catalog(&options)));
    assert_has(&error, &format!("cannot reach the REST catalog at http://127.0.0.1:{port}"));
    assert!(!error.contains(TOKEN), "{error}");
}

#[test]
fn an_unknown_warehouse_is_not_taken_for_an_empty_one() {
    let server = Server::start();
    let options =
        format!("'uri' = '127.0.0.1:{}', 'token' = '{TOKEN}', 'warehouse' = 'pond'", server.port);
    let error =
        Lake::new().error(&format!("{}; DROP TABLE IF EXISTS c.default.t", catalog(&options)));
    assert_has(&error, "there is no warehouse");
}

#[test]
fn a_token_that_has_expired_fails_at_once_and_is_not_shown() {
    let (server, lake) = served("CREATE TABLE t (k INT)");
    server.state().token = "another";
    for lake in [lake, server.session()] {
        server.state().requests.clear();
        let error = lake.error("SELECT * FROM t");
        assert!(
            error.contains("401") && error.contains("valid 'token'") && !error.contains(TOKEN),
            "{error}"
        );
        assert_eq!(server.state().requests.len(), 1);
    }
}

#[test]
fn what_a_service_cannot_hold_is_refused_before_it_is_asked() {
    let (server, lake) = served("CREATE TABLE t (k INT PRIMARY KEY, v INT, r ROW<a INT, b INT>)");
    for statement in [
        "CREATE TABLE u (k INT PRIMARY KEY, v INT) WITH ('column-family.cols.f' = 'v')",
        "ALTER TABLE t SET ('column-family.cols.f' = 'v')",
        "ALTER TABLE t SET ('data-evolution.enabled' = 'true')",
    ] {
        assert_has(&lake.error(statement), "use a filesystem catalog");
    }
    assert_has(
        &lake.error("ALTER TABLE t MODIFY r ROW<b INT, a INT>"),
        "moves only top-level columns",
    );
    assert_eq!(
        (server.received("POST /tables").len(), server.received("POST /tables/t").len()),
        (1, 0)
    );
}
