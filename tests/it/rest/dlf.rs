//! Requests for Alibaba Cloud's DLF are signed as pypaimon signs them.

use serde_json::json;

use super::Server;
use super::server::WAREHOUSE;
use crate::loopback::{Listener, Reply};
use crate::pypaimon::PYPAIMON;
use crate::support::Lake;

const KEYS: [&str; 3] = ["key-id", "s3cret", "t0ken"];

#[test]
#[ignore = "needs pypaimon: run scripts/test"]
fn every_request_has_the_headers_that_pypaimon_would_send() {
    let [id, secret, token] = KEYS;
    let stored =
        json!({"AccessKeyId": id, "AccessKeySecret": secret, "SecurityToken": token}).to_string();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &stored).unwrap();
    let instance = Listener::start(move |request| {
        Some(Reply::new(200, if request.path == "/role" { stored.clone() } else { "role".into() }))
    });
    let given = format!(
        "'dlf.access-key-id' = '{id}', 'dlf.access-key-secret' = '{secret}', 'dlf.security-token' = '{token}'"
    );
    for options in [
        format!("{given}, 'dlf.signing-algorithm' = 'openapi'"),
        given,
        format!("'dlf.token-path' = '{}'", file.path().display()),
        format!(
            "'dlf.token-loader' = 'ecs', 'dlf.token-ecs-metadata-url' = 'http://127.0.0.1:{}/'",
            instance.port
        ),
    ] {
        let (server, lake) = (Server::start(), Lake::new());
        lake.run(&format!(
            "CREATE CATALOG c WITH ('type' = 'paimon', 'metastore' = 'rest', 'uri' = 'http://127.0.0.1:{}',
               'warehouse' = '{WAREHOUSE}', 'token.provider' = 'dlf', 'dlf.region' = 'cn-hangzhou', {options});
             CREATE DATABASE c.`a b`; CREATE TABLE c.`a b`.`表` AS SELECT 1 AS n; DROP TABLE c.`a b`.`表`",
            server.port
        ));
        let requests = server.state().requests.clone();
        assert!(requests.iter().any(|request| request.method == "DELETE"));
        for request in requests {
            let expected = PYPAIMON.ask(json!({
                "verb": "sign", "method": request.method, "path": request.path, "query": request.query,
                "headers": request.headers, "body": String::from_utf8_lossy(&request.body), "keys": KEYS,
            }));
            for (name, value) in expected.as_object().unwrap() {
                assert_eq!(
                    request.header(name),
                    value,
                    "{name} of {} {}",
                    request.method,
                    request.path
                );
            }
        }
    }
}
