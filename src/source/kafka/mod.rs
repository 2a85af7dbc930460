//! Kafka topics, read by partition and offset. The targets store the offsets, and no consumer group
//! does.
//!
//! Say a topic has two partitions, and an update of a row arrives in one before the row's insert
//! arrives in the other.
//!
//! 1. The [`consumer`] fetches the update through the [`client`], and queues it for its partition.
//! 2. If the record is in [`avro`], it first becomes JSON, under a schema from the [`registry`].
//! 3. The [`topic`] holds the update back while the other partition may still bring an earlier
//!    message. It then releases the insert and the update, in the order of the database's log.
//! 4. A [`MessageReader`] pushes the rows of each message, which is committed as a transaction of
//!    its partition's stream.

mod avro;
mod client;
mod consumer;
mod registry;
mod topic;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::{Result, plan_err};

use self::client::KafkaClient;
use self::consumer::{KafkaConsumer, blocking};
use self::registry::RegistryAddress;
use super::message::{MessageEncoding, MessageFormat, MessageReader, RECORD_DATABASE};
use super::schema::NamePattern;
use super::{Connector, Offset, Secret, Source, SourceOptions, Subscription};

pub fn connector(options: &mut SourceOptions) -> Result<Arc<dyn Connector>> {
    let servers = options.require("properties.bootstrap.servers")?;
    let encoding = MessageEncoding::parse(options, true)?;
    let topics = match (options.take("topic"), options.take("topic-pattern")) {
        (Some(_), Some(_)) => return plan_err!("set 'topic' or 'topic-pattern', not both"),
        (Some(list), None) => {
            list.split(';').map(|topic| NamePattern::Exact(topic.trim().to_owned())).collect()
        }
        (None, Some(pattern)) => vec![NamePattern::regex(&pattern)?],
        (None, None) => Vec::new(),
    };
    let modes = [("earliest-offset", false), ("latest-offset", true)];
    let starts_at_end = options.choose("scan.startup.mode", &modes)?.unwrap_or(false);
    let mut properties = options.take_prefixed("properties.");
    properties.insert("bootstrap.servers".to_owned(), Secret::new(servers));
    properties.extend(options.take("username").map(|it| ("sasl.username".into(), Secret::new(it))));
    properties.extend(options.password()?.map(|password| ("sasl.password".into(), password)));
    client::check(&properties)?;
    let is_avro = encoding.format == MessageFormat::DebeziumAvro;
    let registry = is_avro.then(|| RegistryAddress::parse(options)).transpose()?;
    Ok(Arc::new(Kafka { properties, topics, starts_at_end, encoding, registry }))
}

/// The options of a `kafka` catalog.
struct Kafka {
    properties: BTreeMap<String, Secret>,
    topics: Vec<NamePattern>,
    starts_at_end: bool,
    encoding: MessageEncoding,
    registry: Option<RegistryAddress>,
}

#[async_trait]
impl Connector for Kafka {
    fn default_database(&self) -> Option<&str> {
        (self.encoding.format == MessageFormat::Json).then_some(RECORD_DATABASE)
    }

    async fn open(&self, subscription: Subscription) -> Result<Source> {
        let topics = match self.encoding.format {
            _ if !self.topics.is_empty() => self.topics.clone(),
            MessageFormat::Json => vec![subscription.selector.table.clone()],
            _ => {
                return plan_err!(
                    "set 'topic' or 'topic-pattern', in the catalog or in an OPTIONS hint"
                );
            }
        };
        let client = Arc::new(KafkaClient::new(&self.properties, topics)?);
        let mut identity = self.encoding.identity();
        identity.insert("cluster".to_owned(), blocking(&client, KafkaClient::cluster_id).await?);
        Ok(Source::Messages(Box::new(KafkaConsumer {
            found: blocking(&client, |client| client.partitions(&BTreeSet::new())).await?,
            registry: self.registry.as_ref().map(RegistryAddress::connect).transpose()?,
            client,
            identity,
            starts_at_end: self.starts_at_end,
            streaming: subscription.streaming,
            reader: MessageReader::new(self.encoding.clone(), subscription),
            topics: BTreeMap::new(),
        })))
    }

    fn locate(&self, stream: &str, end: Offset) -> String {
        locate(stream, end)
    }
}

fn locate(stream: &str, Offset(_, next): Offset) -> String {
    let (topic, partition) = stream.rsplit_once('/').unwrap_or((stream, "?"));
    format!("topic {topic}, partition {partition}, offset {}", next.saturating_sub(1))
}
