//! The filesystem catalog on S3, against a MinIO server that each test starts on loopback.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use tempfile::TempDir;

use crate::support::Lake;

pub const SECRET: &str = "pass-w0rd";

pub struct Minio {
    server: Child,
    pub port: u16,
    _folder: TempDir,
}

impl Minio {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(folder.path().join("data/lake")).unwrap();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let server = Command::new(std::env::var_os("MINIO").unwrap_or("minio".into()))
            .args(["server", "--quiet", "--address", &format!("127.0.0.1:{port}")])
            .args(["--certs-dir", "certs", "data"])
            .current_dir(folder.path())
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap_or_default())
            .env("HOME", folder.path())
            .envs([("MINIO_ROOT_USER", "lake"), ("MINIO_ROOT_PASSWORD", SECRET)])
            .envs([("MINIO_BROWSER", "off"), ("MINIO_UPDATE", "off")])
            .stdout(Stdio::null())
            .spawn()
            .expect("needs `minio` on PATH, or its path in MINIO");
        let mut minio = Self { server, port, _folder: folder };
        for _ in 0..600 {
            if minio.is_ready().unwrap_or(false) {
                return minio;
            }
            assert_eq!(minio.server.try_wait().unwrap(), None, "MinIO has exited");
            thread::sleep(Duration::from_millis(100));
        }
        panic!("MinIO did not start");
    }

    fn is_ready(&self) -> std::io::Result<bool> {
        let mut connection = TcpStream::connect(("127.0.0.1", self.port))?;
        connection.write_all(b"GET /minio/health/cluster HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n")?;
        let mut reply = String::new();
        connection.read_to_string(&mut reply)?;
        Ok(reply.split(' ').nth(1) == Some("200"))
    }

    pub fn catalog(&self, secret: &str) -> String {
        format!(
            "CREATE CATALOG s3 WITH ('type' = 'paimon', 'warehouse' = 's3://lake/warehouse',
             's3.endpoint' = 'http://127.0.0.1:{}', 's3.access-key' = 'lake', 's3.secret-key' = '{secret}',
             's3.path.style.access' = 'true', 's3.region' = 'us-east-1'); USE CATALOG s3",
            self.port
        )
    }

    fn session(&self) -> Lake {
        let lake = Lake::new();
        lake.run(&self.catalog(SECRET));
        lake
    }
}

impl Drop for Minio {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

#[test]
#[ignore = "needs MinIO"]
fn racing_writers_lose_nothing() {
    let minio = Minio::start();
    let lake = minio.session();
    lake.run("CREATE TABLE t (k INT, n INT, PRIMARY KEY (k)) WITH ('bucket' = '1'); INSERT INTO t VALUES (0, 0)");
    thread::scope(|scope| {
        for writer in 0..3 {
            let lake = minio.session();
            scope.spawn(move || {
                for round in 1..=5 {
                    lake.run(&format!("INSERT INTO t VALUES ({}, 0)", writer * 5 + round));
                    lake.run("UPDATE t SET n = n + 1 WHERE k = 0");
                }
            });
        }
    });
    assert_eq!(lake.rows("SELECT count(*), sum(n) FROM t"), ["16 15"]);
}

#[test]
#[ignore = "needs MinIO"]
fn a_database_lives_from_create_to_drop() {
    let minio = Minio::start();
    let lake = minio.session();
    lake.run("CREATE DATABASE d");
    assert_eq!(minio.session().rows("SHOW DATABASES"), ["d", "default"]);
    lake.run(
        "CREATE TABLE d.`it's 表 %41` (k INT, p STRING) PARTITIONED BY (p);
         CREATE TABLE d.t (k INT, p STRING) PARTITIONED BY (p);
         INSERT INTO d.t VALUES (1, 'a/b c%+é'); CALL sys.create_tag('d.t', 'first');
         INSERT OVERWRITE d.t VALUES (2, 'a/b c%+é');
         CALL sys.expire_snapshots(`table` => 'd.t', retain_max => 1, retain_min => 1);
         CALL sys.remove_orphan_files('d.t')",
    );
    let other = minio.session();
    assert_eq!(other.rows("USE d; SHOW TABLES"), ["it's 表 %41", "t"]);
    assert_eq!(other.rows("SELECT * FROM t"), ["2 a/b c%+é"]);
    assert_eq!(other.rows("SELECT k FROM t VERSION AS OF 'first'"), ["1"]);
    assert!(lake.error("ALTER TABLE d.t RENAME TO d.u").contains("object store"));
    assert_eq!(
        lake.rows("DROP TABLE d.t; CREATE TABLE d.t (k INT); SELECT count(*) FROM d.t"),
        ["0"]
    );
    assert_eq!(lake.rows("DROP DATABASE d CASCADE; SHOW DATABASES"), ["default"]);
}

#[test]
#[ignore = "needs MinIO"]
fn a_wrong_secret_is_refused_and_not_shown() {
    let minio = Minio::start();
    let error =
        Lake::new().error(&format!("{}; CREATE TABLE t (k INT)", minio.catalog("wr0ng-secret")));
    assert!(error.contains("403") && !error.contains("wr0ng-secret"), "{error}");
}
