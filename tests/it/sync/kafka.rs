//! Kafka, through librdkafka's mock cluster on loopback.

use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};

use super::*;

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
