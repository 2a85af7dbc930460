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

use crate::support::{RUNTIME, eventually};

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
    /// The folder of its programs, if they are not those on PATH.
    programs: Option<PathBuf>,
    settings: Vec<String>,
    process: Option<Child>,
}

impl Server {
    /// `settings` are `name=value` pairs on top of what a sync needs.
    pub fn start(flavor: Flavor, settings: &[&str]) -> Self {
        Self::new(flavor, None).set_up(settings)
    }

    /// One that a replica can take over from. For PostgreSQL that is version 18.
    pub fn start_primary(flavor: Flavor) -> Self {
        let newest = || std::env::var_os("POSTGRES_18").expect("scripts/test sets POSTGRES_18");
        let programs = (flavor == Flavor::Postgres).then(|| PathBuf::from(newest()).join("bin"));
        Self::new(flavor, programs).set_up(match flavor {
            Flavor::MariaDb => &["log-slave-updates"],
            Flavor::MySql => &["gtid-mode=ON", "enforce-gtid-consistency"],
            Flavor::Postgres => &[],
        })
    }

    /// It has this server's settings, and then these.
    pub fn start_replica(&self, settings: &[&str]) -> Self {
        let mut replica = Self::new(self.flavor, self.programs.clone());
        let (port, own_port) = (self.port, replica.port);
        replica.settings = self.settings.clone();
        if self.flavor == Flavor::Postgres {
            let primary = format!("host=127.0.0.1 port={port} user=postgres dbname=postgres");
            let mut backup = replica.command("pg_basebackup");
            backup.args(["-R", "-N", "-C", "-c", "fast", "-d", &primary]);
            let status = backup.args(["-S", &format!("standby_{own_port}")]).status().unwrap();
            assert!(status.success(), "{}", replica.log());
            replica.restart(&[&["hot_standby_feedback=on"], settings].concat());
            return replica;
        }
        replica.install();
        replica.restart(&[&[&*format!("server-id={own_port}")], settings].concat());
        // The flush makes its files and offsets differ from the primary's.
        replica.connect_as_administrator().run(&match self.flavor {
            Flavor::MySql => format!(
                "FLUSH LOCAL BINARY LOGS; CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {port},
                 SOURCE_USER = 'sync', SOURCE_PASSWORD = '{PASSWORD}', GET_SOURCE_PUBLIC_KEY = 1; START REPLICA"
            ),
            _ => format!(
                "FLUSH LOCAL BINARY LOGS; CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {port},
                 MASTER_USER = 'sync', MASTER_PASSWORD = '{PASSWORD}'; START REPLICA"
            ),
        });
        replica
    }

    /// Waits until this replica has all that `primary` has committed.
    pub fn await_primary(&self, primary: &Self) {
        let (end, is_there) = match self.flavor {
            Flavor::MariaDb => ("@@gtid_binlog_pos", "MASTER_GTID_WAIT('END', 0) = 0"),
            Flavor::MySql => ("@@gtid_executed", "GTID_SUBSET('END', @@gtid_executed)"),
            Flavor::Postgres => {
                ("pg_current_wal_lsn()", "(pg_last_wal_replay_lsn() >= 'END')::int")
            }
        };
        let end = primary.connect_as_administrator().value(&format!("SELECT {end}"));
        let (query, mut own) =
            (format!("SELECT {}", is_there.replace("END", &end)), self.connect_as_administrator());
        assert!(eventually(|| own.value(&query) == "1"), "{}", self.log());
    }

    /// Waits until this standby has the slot of a sync. That takes the slot to move on, by `sync`.
    pub fn await_slot(&self, primary: &Self, sync: impl Fn()) {
        let mut own = self.connect_as_administrator();
        let is_ready = "SELECT pg_sync_replication_slots(); SELECT FROM pg_replication_slots WHERE synced AND NOT temporary";
        assert!(
            eventually(|| {
                primary
                    .connect_as_administrator()
                    .run("CHECKPOINT; SELECT pg_switch_wal(); CHECKPOINT; SELECT pg_switch_wal()");
                sync();
                self.await_primary(primary);
                !own.run(is_ready).is_empty()
            }),
            "{}",
            self.log()
        );
    }

    /// Kills `primary` once this replica has caught up, and takes its place.
    pub fn take_over(&self, primary: Self) {
        let mut own = self.connect_as_administrator();
        self.await_primary(&primary);
        drop(primary);
        own.run(match self.flavor {
            Flavor::Postgres => "SELECT pg_promote()",
            _ => "STOP REPLICA; RESET REPLICA ALL",
        });
    }

    fn new(flavor: Flavor, programs: Option<PathBuf>) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let folder = tempfile::tempdir().unwrap();
        let server = Self { flavor, port, folder, programs, settings: Vec::new(), process: None };
        server.give(server.folder());
        server
    }

    fn set_up(mut self, settings: &[&str]) -> Self {
        self.install();
        self.restart(settings);
        self.connect_as_administrator().run(&match self.flavor {
            Flavor::Postgres => format!(
                "CREATE ROLE sync LOGIN REPLICATION PASSWORD '{PASSWORD}';
                 GRANT CREATE ON DATABASE postgres TO sync; CREATE SCHEMA shop AUTHORIZATION sync"
            ),
            _ => format!(
                "CREATE DATABASE shop; CREATE USER sync@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';
                 GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO sync@'127.0.0.1'"
            ),
        });
        self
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
        let own = self.programs.as_ref().map(|folder| folder.join(program));
        let mut command = Command::new(own.unwrap_or_else(|| self.flavor.program(program)));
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
            let rules = "host all,replication postgres 127.0.0.1/32 trust\n\
                host all all 127.0.0.1/32 scram-sha-256\n";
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

    /// Tells whether the one statement worked.
    pub fn attempt(&mut self, statement: &str) -> bool {
        RUNTIME.block_on(self.query(statement)).is_ok()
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
