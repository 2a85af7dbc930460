//! A throwaway replica set on loopback.

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use futures::TryStreamExt;
use mongodb::bson::{Document, doc};
use mongodb::{Client, Collection, Database};
use tempfile::TempDir;

use crate::databases::mirror::Mirror;
use crate::databases::server::PASSWORD;
use crate::support::{RUNTIME, eventually};

pub fn done<T>(action: impl IntoFuture<Output = mongodb::error::Result<T>>) -> T {
    RUNTIME.block_on(action.into_future()).unwrap()
}

fn connect(port: u16) -> Client {
    done(Client::with_uri_str(format!(
        "mongodb://127.0.0.1:{port}/?directConnection=true&serverSelectionTimeoutMS=120000"
    )))
}

/// One `mongod`, or a `mongos`.
pub struct Member {
    pub port: u16,
    pub client: Client,
    command: Command,
    process: Child,
    folder: TempDir,
}

impl Member {
    pub fn start(arguments: &[&str]) -> Self {
        Self::run("mongod", &[&["--dbpath", "."], arguments].concat())
    }

    fn run(program: &str, arguments: &[&str]) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let folder = tempfile::tempdir().unwrap();
        let mongod = PathBuf::from(std::env::var("MONGOD").expect("scripts/test sets MONGOD"));
        let mut command = Command::new(mongod.with_file_name(program));
        command.args(["--bind_ip", "127.0.0.1", "--nounixsocket", "--port", &port.to_string()]);
        let process =
            command.args(arguments).current_dir(&folder).stdout(Stdio::null()).spawn().unwrap();
        let member = Self { port, client: connect(port), command, process, folder };
        member.administer(doc! {"ping": 1});
        member
    }

    /// A router and its servers. The documents of `shop.t` are on one shard or the other by `k` < 50.
    pub fn start_router() -> (Self, [Self; 3]) {
        let servers = [("config", "--configsvr"), ("low", "--shardsvr"), ("high", "--shardsvr")].map(|(name, role)| {
            let member = Self::start(&["--replSet", name, role, "--setParameter", "periodicNoopIntervalSecs=1"]);
            member.administer(doc! {"replSetInitiate": {"_id": name, "members": [{"_id": 0, "host": member.host()}]}});
            member.await_primacy();
            member
        });
        let router = servers[0].start_another_router();
        for command in [
            doc! {"addShard": format!("low/{}", servers[1].host())},
            doc! {"addShard": format!("high/{}", servers[2].host())},
            doc! {"createUser": "sync", "pwd": PASSWORD, "roles": []},
            doc! {"enableSharding": "shop", "primaryShard": "low"},
            doc! {"shardCollection": "shop.t", "key": {"k": 1}},
            doc! {"split": "shop.t", "middle": {"k": 50}},
            doc! {"moveChunk": "shop.t", "find": {"k": 50}, "to": "high"},
        ] {
            router.administer(command);
        }
        (router, servers)
    }

    /// A router for the cluster whose config server this is.
    pub fn start_another_router(&self) -> Self {
        Self::run("mongos", &["--configdb", &format!("config/{}", self.host())])
    }

    pub fn host(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn back_up(&self) -> TempDir {
        let backup = tempfile::tempdir().unwrap();
        self.administer(doc! {"fsync": 1, "lock": true});
        let copied = Command::new("cp")
            .arg("-r")
            .arg(self.folder.path().join("."))
            .arg(backup.path())
            .status();
        self.administer(doc! {"fsyncUnlock": 1});
        assert!(copied.unwrap().success());
        backup
    }

    pub fn restore(&mut self, backup: TempDir) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
        self.process = self.command.current_dir(&backup).spawn().unwrap();
        (self.folder, self.client) = (backup, connect(self.port));
        self.await_primacy();
    }

    pub fn administer(&self, command: Document) -> Document {
        done(self.client.database("admin").run_command(command))
    }

    pub fn await_primacy(&self) {
        assert!(eventually(|| self
            .administer(doc! {"hello": 1})
            .get_bool("isWritablePrimary")
            .unwrap()));
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

/// The first member is the primary.
pub struct ReplicaSet {
    pub members: Vec<Member>,
    pub hosts: String,
}

impl ReplicaSet {
    pub fn start(size: usize, arguments: &[&str]) -> Self {
        let arguments = [&["--replSet", "rs"], arguments].concat();
        let members: Vec<_> = (0..size).map(|_| Member::start(&arguments)).collect();
        let hosts: Vec<_> = members.iter().map(Member::host).collect();
        let listed: Vec<_> =
            hosts.iter().zip(0..).map(|(host, id)| doc! {"_id": id, "host": host}).collect();
        members[0].administer(doc! {"replSetInitiate": {"_id": "rs", "members": &listed[..1]}});
        members[0].await_primacy();
        if size > 1 {
            let config = doc! {"_id": "rs", "version": 2, "members": listed};
            members[0].administer(doc! {"replSetReconfig": config});
        }
        members[0].administer(
            doc! {"createUser": "sync", "pwd": PASSWORD, "roles": [{"role": "read", "db": "shop"}]},
        );
        Self { members, hosts: hosts.join(",") }
    }

    /// Has the second member take over.
    pub fn fail_over(&mut self) {
        self.members.swap(0, 1);
        let admin = self.members[0].client.database("admin");
        assert!(eventually(|| RUNTIME
            .block_on(admin.run_command(doc! {"replSetStepUp": 1}).into_future())
            .is_ok()));
        self.members[0].await_primacy();
    }

    pub fn mirror(&self) -> Mirror {
        Mirror::of_type("mongodb").with("hosts", &self.hosts)
    }

    pub fn shop(&self) -> Database {
        self.members[0].client.database("shop")
    }

    pub fn collection(&self, name: &str) -> Collection<Document> {
        self.shop().collection(name)
    }

    pub fn insert(&self, name: &str, documents: impl IntoIterator<Item = Document>) {
        done(self.collection(name).insert_many(documents));
    }

    pub fn update(&self, name: &str, filter: Document, update: Document) {
        done(self.collection(name).update_many(filter, update));
    }

    pub fn rename(&self, from: &str, to: &str) {
        let [from, to] = [from, to].map(|name| format!("shop.{name}"));
        self.members[0].administer(doc! {"renameCollection": from, "to": to, "dropTarget": true});
    }

    pub fn documents(&self, name: &str) -> Vec<Document> {
        done(done(self.collection(name).find(doc! {})).try_collect())
    }
}
