//! A throwaway database server on loopback, and an administrator's connection to it.

use std::fs::File;
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use mysql_async::prelude::Queryable;
use tempfile::TempDir;
use tokio_postgres::{NoTls, SimpleQueryMessage};

use crate::support::RUNTIME;

pub const PASSWORD: &str = "pass-w0rd";
/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flavor {
    MariaDb,
    MySql,
    Postgres,
}

impl Flavor {
    pub fn named(name: &str) -> Self {
        let mut all = [Self::MariaDb, Self::MySql, Self::Postgres].into_iter();
        all.find(|flavor| format!("{flavor:?}").eq_ignore_ascii_case(name)).unwrap()
    }

    fn program(self, name: &str) -> PathBuf {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let debian = versions.map(|version| version.path().join("bin")).chain(["/usr/sbin".into()]);
        let chosen = std::env::var_os("MYSQLD").filter(|_| name == "mysqld").map(PathBuf::from);
        let found = debian.chain(std::env::split_paths(&path)).map(|folder| folder.join(name));
        // MariaDB installs a link of MySQL's name.
        let is_right = |program: &PathBuf| {
            program.canonicalize().is_ok_and(|real| name != "mysqld" || !real.ends_with("mariadbd"))
        };
        chosen.into_iter().chain(found).find(is_right).unwrap_or_else(|| {
            panic!("{self:?}'s `{name}` is not on PATH (or in MYSQLD): scripts/test installs it")
        })
    }
}

/// It has a database or schema `shop`, and a user `sync` with the documented grants.
pub struct Server {
    pub flavor: Flavor,
    pub port: u16,
    folder: TempDir,
    settings: Vec<String>,
    process: Option<Child>,
}

impl Server {
    /// `settings` are `name=value` pairs on top of what a sync needs.
    pub fn start(flavor: Flavor, settings: &[&str]) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut server = Self {
            flavor,
            port,
            folder: tempfile::tempdir().unwrap(),
            settings: Vec::new(),
            process: None,
        };
        server.give(server.folder());
        server.install();
        server.restart(settings);
        let mut admin = server.connect_as_administrator();
        admin.run(&match flavor {
            Flavor::Postgres => format!(
                "CREATE ROLE sync LOGIN REPLICATION PASSWORD '{PASSWORD}';
                 GRANT CREATE ON DATABASE postgres TO sync; CREATE SCHEMA shop AUTHORIZATION sync"
            ),
            _ => format!(
                "CREATE DATABASE shop; CREATE USER sync@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';
                 GRANT SELECT, RELOAD, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO sync@'127.0.0.1'"
            ),
        });
        server
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn data(&self) -> PathBuf {
        self.folder().join("data")
    }

    fn runs_as_nobody(&self) -> bool {
        self.flavor == Flavor::Postgres
            && [0, NOBODY].contains(&self.folder().metadata().unwrap().uid())
    }

    /// Makes a file the server's own.
    pub fn give(&self, path: &Path) {
        if self.runs_as_nobody() {
            chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.flavor.program(program));
        let log =
            File::options().create(true).append(true).open(self.folder().join("log")).unwrap();
        command.current_dir(self.folder()).stdout(log.try_clone().unwrap()).stderr(log);
        if self.runs_as_nobody() {
            command.uid(NOBODY).gid(NOBODY);
        }
        if self.flavor == Flavor::Postgres {
            command.arg("-D").arg(self.data());
        } else {
            command.arg("--no-defaults").arg(format!("--datadir={}", self.data().display()));
            command.arg(format!("--tmpdir={}", self.folder().display()));
            command.args((self.folder().metadata().unwrap().uid() == 0).then_some("--user=root"));
        }
        command
    }

    fn install(&self) {
        let (program, arguments) = match self.flavor {
            Flavor::MariaDb => {
                ("mariadb-install-db", "--auth-root-authentication-method=normal --skip-test-db")
            }
            Flavor::MySql => ("mysqld", "--initialize-insecure"),
            Flavor::Postgres => {
                ("initdb", "--no-sync --auth=trust -U postgres -E UTF8 --no-locale")
            }
        };
        let status = self.command(program).args(arguments.split(' ')).status().unwrap();
        assert!(status.success(), "{program} failed:\n{}", self.log());
        if self.flavor == Flavor::Postgres {
            let rules =
                "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n";
            std::fs::write(self.data().join("pg_hba.conf"), rules).unwrap();
        }
    }

    /// Stops the server if it runs, and starts it with more settings.
    pub fn restart(&mut self, settings: &[&str]) {
        self.stop(if self.flavor == Flavor::Postgres { "-INT" } else { "-TERM" });
        self.settings.extend(settings.iter().map(|setting| format!("--{setting}")));
        let binlog = "--bind-address=127.0.0.1 --socket=socket --server-id=1 --log-bin=binlog \
            --binlog-format=ROW --character-set-server=utf8mb4 --default-time-zone=+09:00 \
            --sync-binlog=0 --innodb-flush-log-at-trx-commit=2 --performance-schema=OFF";
        let (program, arguments) = match self.flavor {
            Flavor::MariaDb => ("mariadbd", binlog.into()),
            Flavor::MySql => ("mysqld", format!("{binlog} --mysqlx=OFF")),
            Flavor::Postgres => (
                "postgres",
                "-h 127.0.0.1 --unix-socket-directories= --wal-level=logical --fsync=off".into(),
            ),
        };
        let mut command = self.command(program);
        command
            .args(arguments.split(' '))
            .arg(format!("--port={}", self.port))
            .args(&self.settings);
        self.process = Some(command.spawn().unwrap());
        let deadline = Instant::now() + Duration::from_secs(180);
        while self.try_connect().is_none() {
            let has_died = self.process.as_mut().unwrap().try_wait().unwrap().is_some();
            assert!(
                !has_died && Instant::now() < deadline,
                "{program} did not start:\n{}",
                self.log()
            );
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    fn stop(&mut self, signal: &str) {
        if let Some(mut process) = self.process.take() {
            if let Ok(None) = process.try_wait() {
                send(signal, &process);
            }
            _ = process.wait();
        }
    }

    fn log(&self) -> String {
        std::fs::read_to_string(self.folder().join("log")).unwrap_or_default()
    }

    /// A session in `shop`. On PostgreSQL, `sync` owns the tables that it creates.
    pub fn connect(&self) -> Client {
        let mut client = self.connect_as_administrator();
        client.run(match self.flavor {
            Flavor::Postgres => "SET ROLE sync; SET search_path = shop",
            _ => "USE shop; SET NAMES utf8mb4",
        });
        client
    }

    pub fn connect_as_administrator(&self) -> Client {
        self.try_connect().unwrap()
    }

    fn try_connect(&self) -> Option<Client> {
        RUNTIME.block_on(async {
            if self.flavor == Flavor::Postgres {
                let address = format!("host=127.0.0.1 port={} user=postgres", self.port);
                let (client, driver) = tokio_postgres::connect(&address, NoTls).await.ok()?;
                tokio::spawn(driver);
                return Some(Client::Postgres(client));
            }
            let socket = self.data().join("socket");
            let options =
                mysql_async::OptsBuilder::default().socket(socket.to_str()).user(Some("root"));
            mysql_async::Conn::new(options).await.ok().map(Client::MySql)
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop(if self.flavor == Flavor::Postgres { "-QUIT" } else { "-KILL" });
    }
}

pub fn send(signal: &str, process: &Child) {
    Command::new("sh").args(["-c", &format!("kill {signal} {}", process.id())]).status().unwrap();
}

pub enum Client {
    MySql(mysql_async::Conn),
    Postgres(tokio_postgres::Client),
}

impl Client {
    /// Runs statements one by one, and gives the last one's rows as text. None may hold a `;`.
    #[track_caller]
    pub fn run(&mut self, statements: &str) -> Vec<Vec<Option<String>>> {
        let mut rows = Vec::new();
        for statement in statements.split(';') {
            match RUNTIME.block_on(self.query(statement)) {
                Ok(found) => rows = found,
                Err(error) => panic!("{statement}\nfailed: {error}"),
            }
        }
        rows
    }

    /// The first value of the last row.
    #[track_caller]
    pub fn value(&mut self, query: &str) -> String {
        self.run(query).pop().unwrap().swap_remove(0).unwrap()
    }

    async fn query(&mut self, statement: &str) -> Result<Vec<Vec<Option<String>>>, String> {
        match self {
            Self::MySql(connection) => {
                let rows: Vec<mysql_async::Row> =
                    connection.query(statement).await.map_err(|error| error.to_string())?;
                Ok(rows
                    .into_iter()
                    .map(|row| row.unwrap().into_iter().map(mysql_async::from_value).collect())
                    .collect())
            }
            Self::Postgres(client) => {
                let messages =
                    client.simple_query(statement).await.map_err(|error| format!("{error:?}"))?;
                let rows = messages.iter().filter_map(|message| match message {
                    SimpleQueryMessage::Row(row) => {
                        Some((0..row.len()).map(|at| row.get(at).map(String::from)).collect())
                    }
                    _ => None,
                });
                Ok(rows.collect())
            }
        }
    }
}
