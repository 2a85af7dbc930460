//! Kafka, through librdkafka's mock cluster on loopback.

use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};

use super::*;
use crate::loopback::{Listener, Reply};

struct Broker {
    producer: BaseProducer,
    cluster: MockCluster<'static, DefaultProducerContext>,
    lake: Lake,
}

impl Broker {
    /// With the topic `changes`, of two partitions.
    fn start() -> Self {
        let cluster = MockCluster::new(1).unwrap();
        cluster.create_topic("changes", 2, 1).unwrap();
        let producer = ClientConfig::new()
            .set("bootstrap.servers", cluster.bootstrap_servers())
            .create()
            .unwrap();
        Self { producer, cluster, lake: Lake::new() }
    }

    /// A session in which the catalog `events` reads this cluster.
    fn session(&self, options: &str) -> Lake {
        let (lake, servers) = (self.lake.reopen(), self.cluster.bootstrap_servers());
        lake.run(&format!("CREATE CATALOG events WITH ('type' = 'kafka', 'properties.bootstrap.servers' = '{servers}', {options})"));
        lake
    }

    fn send(&self, partition: i32, key: Option<&str>, payload: Option<Value>) {
        let payload = payload.map(|payload| payload.to_string());
        let record = BaseRecord {
            key,
            payload: payload.as_deref(),
            ..BaseRecord::to("changes").partition(partition).timestamp(5000)
        };
        self.producer.send(record).unwrap();
        self.producer.flush(Duration::from_secs(30)).unwrap();
    }
}

const CANAL: &str = "'format' = 'canal-json', 'topic' = 'changes'";

#[test]
fn a_rerun_resumes_each_partition() {
    let broker = Broker::start();
    let lake = broker.session("'format' = 'canal-json', 'topic-pattern' = 'chan.*'");
    broker.send(0, None, Some(add(1)));
    broker.send(0, Some("tombstone"), None);
    lake.run(&sync_with(SUMS));
    broker.send(0, None, Some(add(10)));
    broker.send(1, None, Some(add(100)));
    assert_eq!(lake.rows(SYNC), ["default.t 2 0 0 current NULL"]);
    assert_eq!(lake.rows(SYNC), ["default.t 0 0 0 current NULL"]);
    assert_eq!(lake.rows("SELECT n FROM t"), ["111"]);
}

#[test]
fn a_corrupt_message_is_named_by_its_offset() {
    let broker = Broker::start();
    broker.send(1, None, Some(add(1)));
    broker.send(1, None, Some(json!("nonsense")));
    let lake = broker.session(CANAL);
    assert!(lake.error(SYNC).contains("topic changes, partition 1, offset 1"));
    assert_eq!(lake.rows("SELECT n FROM t"), ["1"]);
}

#[test]
fn debezium_takes_its_key_from_the_record() {
    let broker = Broker::start();
    for v in ["old", "new"] {
        let message =
            json!({"op": "c", "after": {"id": 1, "v": v}, "source": {"db": "shop", "table": "t"}});
        broker.send(1, Some(r#"{"schema": {}, "payload": {"id": 1}}"#), Some(message));
    }
    let lake = broker.session("'format' = 'debezium-json', 'topic' = 'changes', 'catalog.table.metadata-columns' = 'topic;partition;offset;timestamp'");
    lake.run(SYNC);
    assert_eq!(lake.rows("SELECT * FROM t"), ["1 new changes 1 1 1970-01-01T00:00:05Z"]);
}

#[test]
fn plain_json_is_keyed_by_partition_and_offset() {
    let broker = Broker::start();
    broker.send(0, Some(r#"{"id": 7}"#), Some(json!({"a": 1})));
    broker.send(0, Some("text"), Some(json!({"b": [2]})));
    let lake = broker.session("'format' = 'json'");
    lake.run("CREATE TABLE t AS TABLE events.kafka.changes");
    assert_eq!(
        lake.rows(
            "SELECT `partition`, `offset`, key_id, `key`, value_a, value_b FROM t ORDER BY 2"
        ),
        ["0 0 7 NULL 1 NULL", "0 1 NULL text NULL [2]"]
    );
}

#[test]
fn a_stream_from_the_latest_offset_survives_a_broker_restart() {
    let broker = Broker::start();
    broker.send(0, None, Some(add(1000)));
    let options = format!("{CANAL}, 'scan.startup.mode' = 'latest-offset'");
    let stream = Stream::start(broker.session(&options), "50ms", sync_with(SUMS));
    stream.wait_until(|progress| progress.lag.is_some());
    broker.send(0, None, Some(add(1)));
    stream.wait_until(|progress| progress.committed == 1);
    broker.cluster.broker_down(1).unwrap();
    broker.cluster.broker_up(1).unwrap();
    broker.send(1, None, Some(add(10)));
    stream.wait_until(|progress| progress.committed == 2);
    stream.stop().unwrap();
    broker.send(0, None, Some(add(100)));
    broker.session(&options).run(SYNC);
    assert_eq!(broker.lake.rows("SELECT n FROM t"), ["111"]);
}

#[test]
fn bad_options_are_named_and_secrets_are_not() {
    let broker = Broker::start();
    let lake = broker.session(CANAL);
    for (option, naming) in [
        ("'topic' = 'missing'", "no topic missing"),
        ("'properties.sasl.pasword' = 'hunter2'", "sasl.pasword"),
        ("'properties.security.protocol' = 'hunter2'", "security.protocol"),
        ("'properties.isolation.level' = 'read_uncommitted'", "read_committed"),
    ] {
        let message = lake.error(&format!("{SYNC} /*+ OPTIONS({option}) */"));
        assert!(message.contains(naming) && !message.contains("hunter2"), "{message}");
    }
}

const DEBEZIUM: &str = "'format' = 'debezium-json', 'topic' = 'changes'";

impl Broker {
    /// A change to the row `id`, at this place in PostgreSQL's log if one is given.
    fn change(&self, partition: i32, op: &str, id: i64, lsn: Option<u64>) {
        let (row, source) = (
            json!({"id": id, "n": lsn}),
            json!({"db": "shop", "table": "t", "connector": "postgresql", "lsn": lsn}),
        );
        let message =
            json!({"op": op, if op == "d" { "before" } else { "after" }: row, "source": source});
        self.send(
            partition,
            Some(&json!({"id": id}).to_string()).filter(|_| op != "t").map(|it| &**it),
            Some(message),
        );
    }

    fn ids(&self) -> Vec<String> {
        self.lake.reopen().rows("SELECT id FROM t ORDER BY 1")
    }
}

#[test]
fn a_tombstone_deletes_once_even_in_a_later_run() {
    let broker = Broker::start();
    let lake = broker.session(DEBEZIUM);
    lake.run(&format!(
        "CREATE TABLE t (id INT, n INT, PRIMARY KEY (id)) WITH ('bucket' = '1', {SUMS})"
    ));
    (1..=3).for_each(|id| broker.change(0, "c", id, Some(id as u64)));
    broker.change(0, "d", 1, Some(1));
    lake.run(SYNC);
    for key in [r#"{"id":1}"#, r#"{"id":2}"#] {
        broker.send(0, Some(key), None);
    }
    assert_eq!(lake.rows(SYNC), ["default.t 1 0 0 current NULL"]);
    assert_eq!(lake.rows("SELECT * FROM t ORDER BY 1"), ["1 0", "2 0", "3 3"]);
}

#[test]
fn partitions_are_merged_by_the_place_in_the_log() {
    let broker = Broker::start();
    for (partition, op, id, lsn) in
        [(0, "t", 0, 2), (0, "c", 2, 3), (0, "u", 3, 5), (1, "c", 1, 1), (1, "c", 3, 4)]
    {
        broker.change(partition, op, id, Some(lsn));
    }
    let lake = broker.session(DEBEZIUM);
    lake.run(SYNC);
    assert_eq!(lake.rows("SELECT * FROM t ORDER BY 1"), ["2 3", "3 5"]);
    broker.change(0, "t", 0, Some(7));
    lake.run(SYNC);
    broker.change(1, "c", 4, Some(6));
    broker.change(1, "c", 5, Some(9));
    lake.run(SYNC);
    assert_eq!(broker.ids(), ["5"]);
    broker.change(0, "t", 0, Some(8));
    assert!(lake.error(SYNC).contains("overtaken the TRUNCATE"));
    lake.run(&format!("{SYNC} /*+ OPTIONS('sync.reset' = 'true') */"));
    assert_eq!(broker.ids(), ["5"]);
}

#[test]
fn a_truncate_that_cannot_be_ordered_stops() {
    let broker = Broker::start();
    for (partition, op) in [(0, "c"), (1, "c"), (1, "t")] {
        broker.change(partition, op, partition.into(), None);
    }
    assert!(broker.session(DEBEZIUM).error(SYNC).contains("several partitions"));
}

#[test]
fn a_topic_that_was_made_again_is_not_resumed() {
    let (first, mut second) = (Broker::start(), Broker::start());
    first.change(0, "c", 1, Some(1));
    first.session(DEBEZIUM).run(SYNC);
    // Only the ids of the two clusters tell them apart, so the stored one is changed.
    second.change(0, "c", 2, Some(2));
    second.change(0, "c", 3, Some(3));
    let id = |broker: &Broker| {
        broker.producer.client().fetch_cluster_id(Duration::from_secs(30)).unwrap()
    };
    for snapshot in std::fs::read_dir(first.lake.path().join("default.db/t/snapshot")).unwrap() {
        let path = snapshot.unwrap().path();
        std::fs::write(
            &path,
            std::fs::read_to_string(&path).unwrap().replace(&id(&first), &id(&second)),
        )
        .unwrap();
    }
    second.lake = first.lake.reopen();
    assert!(second.session(DEBEZIUM).error(SYNC).contains("the topic was made again"));
    assert_eq!(second.ids(), ["1"]);
}

#[test]
fn a_table_whose_first_messages_had_expired_is_partial_until_its_user_says_otherwise() {
    let broker = Broker::start();
    // The mock keeps 5 MB of a partition.
    (0..8).for_each(|id| broker.send(0, None, Some(typed(id, "longtext", &"x".repeat(900_000)))));
    let result = |sync: &str| broker.session(CANAL).rows(sync).concat();
    for result in [result(SYNC), result(SYNC)] {
        assert!(
            result.contains("partial the first messages of the topic changes had expired"),
            "{result}"
        );
        assert!(result.contains("'sync.complete' = 't'"), "{result}");
    }
    for result in [result(&format!("{SYNC} /*+ OPTIONS('sync.complete' = 't') */")), result(SYNC)] {
        assert!(result.contains("current"), "{result}");
    }
}

#[test]
fn maxwell_takes_its_key_from_the_record() {
    let broker = Broker::start();
    for (kind, n) in [("insert", 1), ("update", 2)] {
        let message =
            json!({"database": "shop", "table": "t", "type": kind, "data": {"Id": 1, "n": n}});
        broker.send(0, Some(r#"{"database":"shop","table":"t","pk.id":1}"#), Some(message));
    }
    let lake = broker.session("'format' = 'maxwell-json', 'topic' = 'changes'");
    lake.run("CREATE DATABASE d AS DATABASE events.shop INCLUDING ALL TABLES");
    assert_eq!(lake.rows("SELECT * FROM d.t"), ["1 2"]);
}

#[test]
fn no_right_on_a_group_is_needed() {
    use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

    let broker = Broker::start();
    let refusals = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED; 100];
    broker.cluster.request_errors(RDKafkaApiKey::FindCoordinator, &refusals);
    broker.send(0, None, Some(add(1)));
    assert_eq!(broker.session(CANAL).rows(SYNC), ["default.t 1 0 0 current NULL"]);
}

#[test]
fn a_key_that_changes_stops_the_sync() {
    let broker = Broker::start();
    broker.change(0, "c", 1, Some(1));
    let message =
        json!({"op": "c", "after": {"id": 1, "n": 2}, "source": {"db": "shop", "table": "t"}});
    broker.send(0, Some(r#"{"id": 1, "n": 2}"#), Some(message));
    assert!(broker.session(DEBEZIUM).error(SYNC).contains("A key cannot change"));
}

#[test]
fn the_registry_gets_its_password_and_no_error_does() {
    let broker = Broker::start();
    let record = BaseRecord::<(), _>::to("changes").partition(0).payload(&[0, 0, 0, 0, 9]);
    broker.producer.send(record).unwrap();
    broker.producer.flush(Duration::from_secs(30)).unwrap();
    let registry = Listener::start(|request| {
        Some(Reply::new(
            if request.header("authorization") == "Basic bWU6aHVudGVyMg==" { 404 } else { 401 },
            "",
        ))
    });
    for (user, naming) in [("me", "404"), ("you", "401")] {
        let message = broker
            .session(&format!(
                "'format' = 'debezium-avro', 'topic' = 'changes', 'schema.registry.url' = 'http://127.0.0.1:{}',
                 'schema.registry.basic.auth.user.info' = '{user}:hunter2'",
                registry.port
            ))
            .error(SYNC);
        assert!(
            message.contains("schema 9")
                && message.contains(naming)
                && !message.contains("hunter2"),
            "{message}"
        );
    }
}

#[test]
#[cfg(feature = "kafka-tls")]
#[ignore = "needs openssl and python3: run scripts/test"]
fn tls_and_scram_let_in_only_the_right_password_to_the_right_broker() {
    use std::io::BufRead;
    use std::process::{Command, Stdio};

    let (broker, folder) = (Broker::start(), tempfile::tempdir().unwrap());
    broker.send(0, None, Some(add(1)));
    ["ca", "other_ca", "server"]
        .into_iter()
        .for_each(|name| crate::support::issue(folder.path(), name));
    let port = broker.cluster.bootstrap_servers().replace("127.0.0.1:", "");
    let mut guard = Command::new("python3");
    guard.args(["-c", include_str!("guard.py"), &port, "server.pem", "server.key", "hunter2"]);
    let mut guard = guard.current_dir(&folder).stdout(Stdio::piped()).spawn().unwrap();
    let port =
        std::io::BufReader::new(guard.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let lake = broker.session(CANAL);
    let attempt = |authority: &str, password: &str| {
        let outcome = lake.try_run(&format!(
            "{SYNC} /*+ OPTIONS('properties.bootstrap.servers' = 'localhost:{port}', 'properties.security.protocol' = 'SASL_SSL',
             'properties.sasl.mechanism' = 'SCRAM-SHA-256', 'username' = 'me', 'password' = '{password}',
             'properties.ssl.ca.location' = '{}/{authority}.pem') */",
            folder.path().display()
        ));
        outcome.map_or_else(|error| error.to_string(), |batches| lines(&batches).concat())
    };
    let outcomes =
        [attempt("other_ca", "hunter2"), attempt("ca", "hunter3"), attempt("ca", "hunter2")];
    guard.kill().unwrap();
    guard.wait().unwrap();
    for (outcome, naming) in
        outcomes.iter().zip(["certificate verify failed", "bad credentials", "default.t 1 0 0"])
    {
        assert!(outcome.contains(naming) && !outcome.contains("hunter"), "{outcome}");
    }
}
