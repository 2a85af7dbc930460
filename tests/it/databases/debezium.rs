//! The real Debezium reads a random history from a real server, under the defaults of both. Its
//! records go through a mock Kafka in each encoding, and every target must end equal to the source.

use std::fs::File;
use std::process::{Child, Command};
use std::time::Duration;

use itertools::Itertools;
use rand::prelude::*;
use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::server::{Client, Flavor, PASSWORD, Server};
use crate::loopback::{Listener, Reply};
use crate::support::{Lake, eventually};

on_servers!(mysql, postgres: [targets_end_equal_to_the_source]);

const PARTITIONS: i32 = 3;
const TOPIC: &str = "server.shop.t";
/// Debezium has another placeholder for each of these types.
const LARGE_COLUMNS: &str = "ALTER TABLE t
    ADD longs BIGINT[] DEFAULT array_fill(5, ARRAY[300]),
    ADD uuids UUID[] DEFAULT array_fill(md5('')::uuid, ARRAY[150]),
    ADD blobs BYTEA[] DEFAULT array_fill('abc'::bytea, ARRAY[300]),
    ADD pairs HSTORE DEFAULT hstore('a', repeat('b', 2500))";

struct Debezium {
    process: Child,
    folder: TempDir,
}

#[derive(Clone)]
struct Record {
    key: Vec<u8>,
    value: Vec<u8>,
}

impl Debezium {
    fn start(server: &Server) -> Self {
        let connector = match server.flavor {
            Flavor::Postgres => {
                "connector.class=io.debezium.connector.postgresql.PostgresConnector plugin.name=pgoutput \
                 database.user=postgres database.dbname=postgres"
            }
            _ => {
                server
                    .connect()
                    .run("GRANT RELOAD, SHOW DATABASES, LOCK TABLES ON *.* TO sync@'127.0.0.1'");
                "connector.class=io.debezium.connector.mysql.MySqlConnector database.user=sync database.server.id=77 \
                 schema.history.internal=io.debezium.relational.history.MemorySchemaHistory"
            }
        };
        let settings = format!(
            "{connector} name=test topic.prefix=server database.hostname=127.0.0.1 database.port={} \
             database.password={PASSWORD} table.include.list=shop.* skipped.operations=none \
             offset.storage.file.filename=offsets",
            server.port
        );
        let jars = std::env::var("DEBEZIUM_JARS").expect("scripts/test sets DEBEZIUM_JARS");
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("Debezium.java"), include_str!("Debezium.java")).unwrap();
        let log = File::create(folder.path().join("log")).unwrap();
        let mut java = Command::new("java");
        java.args(["-XX:TieredStopAtLevel=1", "-cp", &format!("{jars}/*"), "Debezium.java"]);
        java.args(settings.split(' '))
            .current_dir(&folder)
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        Self { process: java.spawn().unwrap(), folder }
    }

    fn read(&self, file: &str) -> String {
        std::fs::read_to_string(self.folder.path().join(file)).unwrap_or_default()
    }

    /// Waits until it has sent all that the source has done.
    fn catch_up(&mut self, source: &mut Client, mark: usize) {
        source.run(&format!("INSERT INTO marks VALUES ({mark})"));
        let ended = eventually(|| {
            self.read("records").matches("server.shop.marks ").count() >= mark
                || self.process.try_wait().unwrap().is_some()
        });
        assert!(ended && self.process.try_wait().unwrap().is_none(), "{}", self.read("log"));
    }

    fn records(&self, encoding: usize) -> Vec<Record> {
        let text = self.read("records");
        let lines =
            text.lines().map(|line| line.split(' ').collect_vec()).filter(|line| line[0] == TOPIC);
        let bytes = |text: &str| hex::decode(text).unwrap();
        lines
            .map(|line| Record {
                key: bytes(line[1 + 2 * encoding]),
                value: bytes(line[2 + 2 * encoding]),
            })
            .collect()
    }

    fn registry(&self) -> Listener {
        let folder = self.folder.path().to_owned();
        Listener::start(move |request| {
            let id = request.path.strip_prefix("/schemas/ids/")?;
            let schema = std::fs::read_to_string(folder.join(format!("{id}.avsc"))).ok()?;
            Some(Reply::new(200, json!({"schema": schema}).to_string()))
        })
    }
}

impl Drop for Debezium {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

fn any_change(random: &mut StdRng, flavor: Flavor, count: usize) -> String {
    let [id, other] = [0; 2].map(|_| random.random_range(0..10));
    let region = ["eu", "us", ""].choose(random).unwrap();
    let (large, tags) = match flavor {
        Flavor::Postgres => {
            (format!("repeat('{count}é', 700)"), format!("array_fill({count}, ARRAY[600])"))
        }
        _ => (format!("'{count}é'"), format!("'{count}'")),
    };
    match random.random_range(0..40) {
        0 => "TRUNCATE t".into(),
        1..=6 => format!("DELETE FROM t WHERE id = {id}"),
        7..=12 => format!("UPDATE t SET region = '{region}', seen = {count} WHERE id = {id}"),
        13..=19 => format!(
            "UPDATE t SET n = {other}, price = price + 0.25, seen = {count} WHERE id >= {id}"
        ),
        20..=22 => {
            format!("UPDATE t SET large = {large}, tags = {tags}, seen = {count} WHERE id = {id}")
        }
        23..=26 => format!("UPDATE t SET id = {other}, seen = {count} WHERE id = {id}"),
        _ => format!(
            "INSERT INTO t VALUES ({id}, '{region}', {other}, {count}, 1.5, {}, {large}, {tags})",
            id % 2 == 0
        ),
    }
}

/// Without the deletes, as after a compaction that has left only their tombstones. Those stay that
/// begin a change of key, whose large values would otherwise be lost for good.
fn compacted(records: &[Record]) -> Vec<Record> {
    let payload = |at: usize| {
        let value = records.get(at).and_then(|it| serde_json::from_slice::<Value>(&it.value).ok());
        value.unwrap_or_default()["payload"].take()
    };
    let is_kept = |at: &usize| {
        let (own, next) = (payload(*at), payload(at + 2));
        own["op"] != "d"
            || own["source"]["lsn"].is_u64() && own["source"]["lsn"] == next["source"]["lsn"]
    };
    (0..records.len()).filter(is_kept).map(|at| records[at].clone()).collect()
}

fn targets_end_equal_to_the_source(flavor: Flavor) {
    let server = Server::start(flavor, &[]);
    let (mut source, is_postgres) = (server.connect(), flavor == Flavor::Postgres);
    source.run(&format!(
        "CREATE TABLE marks (id INT PRIMARY KEY);
         CREATE TABLE t (id INT PRIMARY KEY, region VARCHAR(9) NOT NULL, n INT NOT NULL DEFAULT 7, seen INT NOT NULL,
             price DECIMAL(10, 2), flag BOOLEAN, large TEXT, tags {});
         INSERT INTO t VALUES (1, 'eu', 1, 0, 0.25, TRUE, NULL, NULL)",
        if is_postgres { "INT[]" } else { "TEXT" }
    ));
    if is_postgres {
        server.connect_as_administrator().run("CREATE EXTENSION hstore SCHEMA shop");
        source.run(LARGE_COLUMNS);
        for column in ["large", "tags", "longs", "uuids", "blobs", "pairs"] {
            source.run(&format!("ALTER TABLE t ALTER {column} SET STORAGE EXTERNAL"));
        }
    }
    let mut debezium = Debezium::start(&server);
    debezium.catch_up(&mut source, 1);
    let (registry, cluster) = (debezium.registry(), MockCluster::new(1).unwrap());
    let (lake, servers) = (Lake::new(), cluster.bootstrap_servers());
    let producer: BaseProducer =
        ClientConfig::new().set("bootstrap.servers", &servers).create().unwrap();
    let json = "'format' = 'debezium-json'".to_owned();
    let avro = format!(
        "'format' = 'debezium-avro', 'schema.registry.url' = 'http://127.0.0.1:{}'",
        registry.port
    );
    let topics =
        [("typed", 0, &json), ("bare", 1, &json), ("avro", 2, &avro), ("compacted", 0, &json)];
    for (topic, _, format) in topics {
        cluster.create_topic(topic, PARTITIONS, 1).unwrap();
        lake.run(&format!(
            "CREATE CATALOG {topic} WITH ('type' = 'kafka', 'properties.bootstrap.servers' = '{servers}', 'topic' = '{topic}', {format})"
        ));
    }
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let (mut random, mut sent) = (StdRng::seed_from_u64(seed), 0);
    for round in 0..4 {
        for step in 0..40 {
            source.attempt(&any_change(&mut random, flavor, 40 * round + step + 1));
        }
        debezium.catch_up(&mut source, round + 2);
        for (topic, encoding, _) in topics {
            let new = &debezium.records(encoding)[sent..];
            for Record { key, value } in
                if topic == "compacted" { compacted(new) } else { new.to_vec() }
            {
                let partition = (crc32fast::hash(&key) % PARTITIONS as u32) as i32;
                let [key, payload] =
                    [&key, &value].map(|bytes| Some(bytes).filter(|it| !it.is_empty()));
                producer
                    .send(BaseRecord { key, payload, ..BaseRecord::to(topic).partition(partition) })
                    .unwrap();
            }
            producer.flush(Duration::from_secs(30)).unwrap();
            assert_targets_equal(&lake, topic, &mut source, is_postgres);
        }
        sent = debezium.records(0).len();
    }
}

fn assert_targets_equal(lake: &Lake, topic: &str, source: &mut Client, is_postgres: bool) {
    let sums = "WITH ('merge-engine' = 'aggregation', 'fields.n.aggregate-function' = 'sum')";
    let arrays = "tags[1], cardinality(longs), cardinality(uuids), cardinality(blobs), length(CAST(pairs AS TEXT)) / 1000";
    let (tags, price) = (if is_postgres { arrays } else { "tags" }, "price, CAST(flag AS INTEGER)");
    let all = match topic {
        "bare" => "id, region, n, seen, md5(large)".to_owned(),
        _ => format!("id, region, n, seen, md5(large), {tags}, {price}"),
    };
    let targets = [
        ("plain", "", "", &*all),
        ("parted", "PARTITIONED BY (region)", "", &all),
        ("ordered", "WITH ('sequence.field' = 'seen')", "", &all),
        ("filtered", "", "WHERE region = 'eu'", "id, n"),
        ("summed", sums, "", "id, n"),
    ];
    // Without a schema, all columns are text.
    let is_numeric = |name: &str| matches!(name, "ordered" | "summed");
    for (name, options, filter, columns) in
        targets.into_iter().filter(|it| topic != "bare" || !is_numeric(it.0))
    {
        let name = format!("{topic}_{name}");
        // A row that enters the filter does not bring its unchanged large values.
        let screen =
            filter.replace("WHERE", "EXCLUDING COLUMNS 'large|tags|longs|uuids|blobs|pairs' WHERE");
        lake.run(&format!(
            "CREATE TABLE IF NOT EXISTS {name} {options} AS TABLE {topic}.shop.t {screen}"
        ));
        // A sum that was taken back stays, as a zero.
        let filter = if options == sums { "WHERE n <> 0" } else { filter };
        let own =
            if is_postgres { columns.into() } else { columns.replace("AS INTEGER", "AS SIGNED") };
        let real = source.run(&format!("SELECT {own} FROM t {filter}"));
        let real = real
            .iter()
            .map(|row| row.iter().map(|cell| cell.as_deref().unwrap_or("NULL")).join(" "));
        let filter = if options == sums { filter } else { "" };
        let mirrored = lake.rows(&format!("SELECT {columns} FROM {name} {filter}"));
        assert_eq!(
            mirrored.into_iter().sorted().collect_vec(),
            real.sorted().collect_vec(),
            "{name}"
        );
    }
}
