//! Warehouses in the clouds' stores. `s3.rs` has the tests against MinIO.

#[cfg(feature = "azure")]
mod azure;
pub mod bucket;
mod costs;
mod identity;

use futures::TryStreamExt;

use crate::loopback::{Listener, Reply, closed_port};
use crate::support::Lake;
use bucket::{Bucket, key_of};

const OSS_KEYS: &str = "'fs.oss.accessKeyId' = 'key', 'fs.oss.accessKeySecret' = 's3cret'";

fn s3_options(port: u16) -> String {
    format!(
        "'s3.endpoint' = 'http://127.0.0.1:{port}', 's3.access-key' = 'key', 's3.secret-key' = 's3cret'"
    )
}

fn catalog(warehouse: &str, options: &str) -> String {
    format!(
        "CREATE CATALOG c WITH ('type' = 'paimon', 'warehouse' = '{warehouse}', {options}); USE CATALOG c"
    )
}

fn session(catalog: &str) -> Lake {
    let lake = Lake::new();
    lake.run(catalog);
    lake
}

/// The header that makes a put conditional, and the statements that open the bucket at a port.
fn clouds(port: u16) -> Vec<(&'static str, String)> {
    let url = format!("'http://127.0.0.1:{port}'");
    let gcs = format!("'fs.gs.storage.root.url' = {url}, 'fs.gs.auth.type' = 'UNAUTHENTICATED'");
    let mut clouds = vec![
        ("if-none-match", catalog("s3://lake/warehouse", &s3_options(port))),
        (
            "x-oss-forbid-overwrite",
            catalog("oss://lake/warehouse", &format!("'fs.oss.endpoint' = {url}, {OSS_KEYS}")),
        ),
    ];
    clouds.extend(
        cfg!(feature = "gcs")
            .then(|| ("x-goog-if-generation-match", catalog("gs://lake/warehouse", &gcs))),
    );
    clouds
}

/// Every kind of request that a warehouse gets, with two writers at once.
fn live_a_life(catalog: &str) {
    let lake = session(catalog);
    lake.run(
        "CREATE DATABASE d; CREATE TABLE d.t (k INT, p STRING, n INT, PRIMARY KEY (k, p)) PARTITIONED BY (p);
         INSERT INTO d.t VALUES (0, 'a/b c%+é', 0); CALL sys.create_tag('d.t', 'first')",
    );
    std::thread::scope(|scope| {
        for lake in [session(catalog), session(catalog)] {
            scope.spawn(move || (0..3).for_each(|_| drop(lake.run("UPDATE d.t SET n = n + 1"))));
        }
    });
    lake.run(
        "ALTER TABLE d.t ADD COLUMN v INT; CALL sys.compact('d.t');
         CALL sys.expire_snapshots(`table` => 'd.t', retain_max => 1, retain_min => 1);
         CALL sys.remove_orphan_files('d.t')",
    );
    assert_eq!(lake.rows("SELECT * FROM d.t"), ["0 a/b c%+é 6 NULL"]);
    assert_eq!(lake.rows("SELECT n FROM d.t VERSION AS OF 'first'"), ["0"]);
    assert_eq!(lake.rows("DROP DATABASE d CASCADE; SHOW DATABASES"), ["default"]);
}

fn file_count(bucket: &Bucket) -> usize {
    Lake::new().block_on(bucket.files().list(None).try_collect::<Vec<_>>()).unwrap().len()
}

#[test]
fn each_cloud_is_sent_its_own_condition_and_no_other() {
    for (index, (condition, _)) in clouds(0).into_iter().enumerate() {
        let bucket = Bucket::honouring(condition);
        live_a_life(&clouds(bucket.port)[index].1);
        assert_eq!(file_count(&bucket), 0);
        for put in bucket.take_requests().iter().filter(|request| request.method == "PUT") {
            let path = crate::loopback::decoded(&put.path);
            let sent: Vec<_> =
                clouds(0).iter().map(|it| it.0).filter(|it| !put.header(it).is_empty()).collect();
            if path.contains("/snapshot-") || path.contains("/schema-") {
                assert_eq!(sent, [condition], "{path}");
            } else if path.ends_with("/LATEST") {
                assert!(sent.is_empty(), "{path}");
            }
        }
    }
}

#[test]
fn a_store_that_ignores_the_condition_is_only_read() {
    let bucket = Bucket::honouring("nothing");
    Lake::over(bucket.files()).run("CREATE TABLE t AS SELECT 1 AS k");
    let before = file_count(&bucket);
    for (condition, catalog) in clouds(bucket.port) {
        let lake = session(&catalog);
        for statement in
            ["INSERT INTO t VALUES (2)", "ALTER TABLE t ADD COLUMN v INT", "CREATE TABLE u (k INT)"]
        {
            let error = lake.error(statement).to_lowercase();
            assert!(error.contains("only if it is absent") && error.contains(condition), "{error}");
        }
        assert_eq!(
            (lake.rows("SELECT * FROM t"), file_count(&bucket)),
            (vec!["1".to_owned()], before)
        );
    }
}

#[test]
#[cfg(feature = "cli")]
fn oss_has_the_bucket_in_the_host_and_the_region_in_the_signature() {
    let proxy = Bucket::honouring("x-oss-forbid-overwrite");
    let host = format!("oss-cn-hangzhou-internal.localhost:{}", proxy.port);
    let catalog =
        catalog("oss://lake/w", &format!("'fs.oss.endpoint' = 'http://{host}', {OSS_KEYS}"));
    let lake = Lake::new();
    let mut shell = lake.cli();
    shell
        .env_clear()
        .env("HOME", lake.path())
        .env("http_proxy", format!("http://127.0.0.1:{}", proxy.port));
    let output = shell
        .args(["-c", &format!("{catalog}; CREATE TABLE t AS SELECT 7 AS k; SELECT k FROM t")])
        .output()
        .unwrap();
    assert!(output.stdout.ends_with(b"k\n7\n"), "{output:?}");
    for request in proxy.take_requests() {
        assert!(request.path.starts_with(&format!("http://lake.{host}/")), "{}", request.path);
        assert!(
            request.header("authorization").contains("/cn-hangzhou/s3/")
                && key_of(&request) == "key"
        );
    }
}

#[test]
fn an_unreachable_store_is_named_with_the_cause() {
    let (port, _socket) = closed_port();
    std::thread::scope(|scope| {
        for (_, catalog) in clouds(port) {
            scope.spawn(move || {
                let error = session(&catalog).error("SHOW TABLES");
                assert!(
                    error.contains(&format!("127.0.0.1:{port}/lake")) && !error.contains("s3cret"),
                    "{error}"
                );
                assert!(error.contains("refused"), "{error}");
            });
        }
    });
}

#[test]
fn a_refusal_that_quotes_the_session_token_is_cut_short() {
    let store = Listener::start(|request| {
        let token = request.header("x-amz-security-token");
        let quote = format!(
            "<Code>ExpiredToken</Code><Message>It has expired.</Message><Token-0>{token}</Token-0>"
        );
        Some(Reply::new(400, format!("<Error>{quote}</Error>")))
    });
    let options = format!("{}, 's3.session.token' = 'sessi0n'", s3_options(store.port));
    let error = session(&catalog("s3://lake", &options)).error("SHOW TABLES");
    assert!(
        error.contains("ExpiredToken: It has expired.") && !error.contains("sessi0n"),
        "{error}"
    );
}

#[test]
#[cfg(all(feature = "gcs", feature = "azure"))]
fn bad_options_are_named_and_their_values_are_not() {
    let (lake, azure) = (Lake::new(), "abfs://lake@me.dfs.core.windows.net/w");
    let key_file = lake.path().join("key.json");
    std::fs::write(&key_file, r#""s3cret""#).unwrap();
    let key_file = format!("'fs.gs.auth.service.account.json.keyfile' = '{}'", key_file.display());
    for (warehouse, options, expected) in [
        ("oss://lake", OSS_KEYS, "needs the options 'fs.oss.endpoint'"),
        (
            "oss://lake",
            "'fs.oss.accessKeySecrte' = 's3cret'",
            "did you mean 'fs.oss.accessKeySecret'",
        ),
        ("oss://lake", "'s3.secret-key' = 's3cret'", "needs a warehouse that starts with s3://"),
        ("oss://key:s3cret@lake", OSS_KEYS, "must be oss://bucket/path"),
        ("gs://lake", &key_file, "does not name a readable key"),
        ("gs://lake", "'gs.auth.type' = 's3cret'", "'fs.gs.auth.type' supports only"),
        ("abfs://lake/w", "'fs.azure.account.key' = 's3cret'", "must be abfs://container@account"),
        (
            azure,
            "'fs.azure.account.key.me.blob.core.windows.net' = 's3cret!'",
            "is not as Azure gave it",
        ),
        (
            azure,
            "'fs.azure.account.key.you.dfs.core.windows.net' = 's3cret'",
            "is for another account",
        ),
        (azure, "'fs.azure.account.oauth2.client.secret' = 's3cret'", "is not supported"),
    ] {
        let error = lake.error(&catalog(warehouse, options));
        assert!(error.contains(expected) && !error.contains("s3cret"), "{error}");
    }
}
