//! A throwaway replica set on loopback.

use std::net::TcpListener;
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

/// One `mongod`.
pub struct Member {
    pub port: u16,
    pub client: Client,
    process: Child,
    _folder: TempDir,
}

impl Member {
    pub fn start(arguments: &[&str]) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new(std::env::var("MONGOD").expect("scripts/test sets MONGOD"));
        command.args(["--bind_ip", "127.0.0.1", "--nounixsocket", "--port", &port.to_string()]);
        let process = command
            .arg("--dbpath")
            .arg(folder.path())
            .args(arguments)
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let uri = format!(
            "mongodb://127.0.0.1:{port}/?directConnection=true&serverSelectionTimeoutMS=120000"
        );
        let member =
            Self { port, client: done(Client::with_uri_str(uri)), process, _folder: folder };
        member.administer(doc! {"ping": 1});
        member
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
        let hosts: Vec<_> =
            members.iter().map(|member| format!("127.0.0.1:{}", member.port)).collect();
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
