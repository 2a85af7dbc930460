//! Servers on loopback, in place of those that the examples name.

use std::time::Duration;

use itertools::Itertools;
use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use regex::Regex;

use super::page::Block;
use crate::databases::mongodb::server::ReplicaSet;
use crate::databases::server::{self as database, Flavor};
use crate::rest::server as rest;
use crate::s3::{Minio, SECRET};

/// Lists the names that `needs=` takes, and makes a test of each.
macro_rules! servers {
    ($($(#[$attribute:meta])* $name:ident),+ $(,)?) => {
        pub const SERVERS: &[&str] = &[$(stringify!($name)),+];
        $(
            #[test]
            $(#[$attribute])*
            fn $name() {
                super::follow_pages_that_need(stringify!($name));
            }
        )+
    };
}

servers! {
    #[ignore = "needs a database server: run scripts/test"] mysql,
    #[ignore = "needs a database server: run scripts/test"] postgres,
    #[ignore = "needs MongoDB: run scripts/test"] mongodb,
    #[ignore = "needs MinIO"] s3,
    #[cfg(feature = "ballista")] cluster,
    kafka,
    rest,
}

pub enum Server {
    #[cfg(feature = "ballista")]
    Cluster(crate::ballista::Cluster),
    Database(database::Server),
    Kafka(MockCluster<'static, DefaultProducerContext>),
    MongoDb(ReplicaSet),
    Rest(rest::Server),
    S3(Minio),
}

impl Server {
    pub fn start(name: &str) -> Self {
        match name {
            #[cfg(feature = "ballista")]
            "cluster" => Self::Cluster(crate::ballista::Cluster::start()),
            "mysql" => Self::Database(shop(Flavor::MariaDb)),
            "postgres" => Self::Database(shop(Flavor::Postgres)),
            "kafka" => Self::Kafka(broker()),
            "mongodb" => {
                let set = ReplicaSet::start(1, &[]);
                set.insert("orders", [::mongodb::bson::doc! {"item": "nut"}]);
                Self::MongoDb(set)
            }
            "rest" => Self::Rest(rest::Server::start()),
            "s3" => Self::S3(Minio::start()),
            _ => panic!("there is no server {name}"),
        }
    }

    /// The example with this server's address and keys.
    pub fn redirect(&self, text: &str) -> String {
        let options = match self {
            #[cfg(feature = "ballista")]
            Self::Cluster(cluster) => {
                return text.replace("localhost:50050", &format!("127.0.0.1:{}", cluster.port));
            }
            Self::Database(server) => vec![
                ("hostname", format!("127.0.0.1', 'port' = '{}", server.port)),
                ("database-name", "postgres".to_owned()),
            ],
            Self::Kafka(broker) => {
                vec![("properties.bootstrap.servers", broker.bootstrap_servers())]
            }
            Self::MongoDb(set) => vec![("hosts", set.hosts.clone())],
            Self::Rest(service) => service.options().to_vec(),
            Self::S3(minio) => vec![
                ("s3.endpoint", format!("http://127.0.0.1:{}", minio.port)),
                ("s3.access-key", "lake".to_owned()),
                ("s3.secret-key", SECRET.to_owned()),
            ],
        };
        options.into_iter().fold(text.to_owned(), |text, (key, value)| {
            let option = Regex::new(&format!("'{key}' = '[^']*'")).unwrap();
            option.replace_all(&text, format!("'{key}' = '{value}'")).into_owned()
        })
    }

    /// Applies a block of the server's own settings or SQL.
    pub fn administer(&mut self, block: &Block) {
        let Self::Database(server) = self else { panic!("{}: not a database", block.place) };
        if block.language == "ini" {
            let lines = block.text.lines().filter(|line| !line.starts_with('['));
            let settings = lines.map(|line| line.split('#').next().unwrap().replace(' ', ""));
            server.restart(&settings.collect_vec().iter().map(String::as_str).collect_vec());
        } else {
            // The server has a user `sync` already.
            let statements = block.text.replace(" sync", " another");
            server.connect_as_administrator().run(statements.trim_end_matches(';'));
        }
    }
}

/// A host, bucket or URL that would be looked for beyond this machine.
pub fn outside_address(text: &str) -> Option<&str> {
    let address = Regex::new(r"\b\w+://[^\s']*|(hostname|hosts|servers)' = '[^']*").unwrap();
    let has_local_s3 = ["'s3.endpoint' = 'http://127.0.0.1:", "'s3.secret-key'"];
    let has_local_s3 = has_local_s3.iter().all(|option| text.contains(option));
    let is_local = |it: &str| it.contains("127.0.0.1") || it.starts_with("s3:") && has_local_s3;
    address.find_iter(text).map(|found| found.as_str()).find(|found| !is_local(found))
}

fn shop(flavor: Flavor) -> database::Server {
    let server = database::Server::start(flavor, &[]);
    server.connect().run(
        "CREATE TABLE orders (id INT PRIMARY KEY, item TEXT); INSERT INTO orders VALUES (1, 'nut')",
    );
    server
}

fn broker() -> MockCluster<'static, DefaultProducerContext> {
    let cluster = MockCluster::new(1).unwrap();
    cluster.create_topic("shop.orders", 1, 1).unwrap();
    let producer: BaseProducer =
        ClientConfig::new().set("bootstrap.servers", cluster.bootstrap_servers()).create().unwrap();
    let change = r#"{"op":"c","after":{"id":1},"source":{"db":"shop","table":"orders"}}"#;
    producer.send(BaseRecord::to("shop.orders").key(r#"{"id":1}"#).payload(change)).unwrap();
    producer.flush(Duration::from_secs(60)).unwrap();
    cluster
}
