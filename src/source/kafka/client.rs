//! The calls to librdkafka, which block.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use datafusion::common::{
    DataFusionError, Result, exec_datafusion_err, exec_err, plan_datafusion_err, plan_err,
};
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::OwnedMessage;
use rdkafka::metadata::Metadata;
use rdkafka::{ClientConfig, ClientContext, Message, TopicPartitionList};

use crate::source::schema::NamePattern;
use crate::source::{Secret, transient};

const TIMEOUT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(100);
const EVENT_PAUSE: Duration = Duration::from_millis(20);
const MOST_EVENTS: usize = 256;
const FETCH_MESSAGES: usize = 16 * 1024;
const FETCH_BYTES: usize = 8 << 20;

/// Applying each change once depends on these, so a catalog cannot set them.
const FIXED: [(&str, &str); 5] = [
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    ("isolation.level", "read_committed"),
    ("enable.partition.eof", "false"),
];

/// librdkafka wants a group even to assign partitions. It is never joined.
const DEFAULTS: [(&str, &str); 3] =
    [("group.id", "paimon-sync"), ("fetch.wait.max.ms", "100"), ("fetch.queue.backoff.ms", "10")];

/// Refuses properties that librdkafka does not know. Starts no client.
pub fn check(properties: &BTreeMap<String, Secret>) -> Result<()> {
    match FIXED
        .iter()
        .find(|(key, value)| properties.get(*key).is_some_and(|set| set.expose() != *value))
    {
        Some((key, value)) => {
            plan_err!("'properties.{key}' is always '{value}': a sync keeps its own offsets")
        }
        None => config(properties).create_native_config().map(drop).map_err(bad_config),
    }
}

fn config(properties: &BTreeMap<String, Secret>) -> ClientConfig {
    let chosen = properties.iter().map(|(key, value)| (key.as_str(), value.expose()));
    let mut config = ClientConfig::new();
    // The OpenSSL that is built in does not know where the system keeps its authorities.
    if cfg!(feature = "kafka-tls") && !properties.contains_key("ssl.ca.pem") {
        config.set("ssl.ca.location", "probe");
    }
    for (key, value) in DEFAULTS.into_iter().chain(chosen).chain(FIXED) {
        config.set(key, value);
    }
    config
}

/// Hides the value that librdkafka's error quotes, since it may be a password.
fn bad_config(error: KafkaError) -> DataFusionError {
    match error {
        KafkaError::ClientConfig(_, reason, key, value) => {
            let reason = reason.replace(&format!("\"{value}\""), "<hidden>");
            plan_datafusion_err!("cannot set 'properties.{key}': {reason}")
        }
        other => plan_datafusion_err!("cannot start a Kafka client: {other}"),
    }
}

/// The range of offsets that a partition holds.
pub struct OffsetBounds {
    pub topic: String,
    pub id: i32,
    pub oldest: i64,
    /// The offset after the last committed message.
    pub end: i64,
}

impl OffsetBounds {
    pub fn stream(&self) -> String {
        stream(&self.topic, self.id)
    }

    pub fn check_holds(&self, offset: i64) -> Result<()> {
        let Self { topic, id, oldest, end } = self;
        if (*oldest..=*end).contains(&offset) {
            return Ok(());
        }
        exec_err!(
            "the sync stopped at offset {offset} of topic {topic}, partition {id}, which now holds {oldest} to {end}. {RESET}"
        )
    }
}

pub const RESET: &str = "To go on from the earliest message, add the hint 'sync.reset' = 'true'";

fn stream(topic: &str, partition: i32) -> String {
    format!("{topic}/{partition}")
}

/// Keeps the text of librdkafka's last error, which says more than its codes do, and whether that
/// error is about TLS or the login.
#[derive(Default)]
struct LastKafkaError(Mutex<(String, bool)>);

impl ClientContext for LastKafkaError {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        log::debug!("librdkafka: {facility} {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let (code, mut kept) = (error.rdkafka_error_code(), self.0.lock());
        // An error about TLS or the login is kept over later ones, such as a refused connection to
        // the host's other address.
        let is_refusal = matches!(code, Some(Code::Authentication | Code::SSL));
        if is_refusal || !kept.1 && code != Some(Code::AllBrokersDown) {
            *kept = (format!(" ({reason})"), is_refusal);
        }
    }
}

impl ConsumerContext for LastKafkaError {}

pub struct KafkaClient {
    consumer: BaseConsumer<LastKafkaError>,
    topics: Vec<NamePattern>,
}

/// By topic and partition: the messages, and the offset that comes after them.
pub type FetchedMessages = BTreeMap<(String, i32), (Vec<OwnedMessage>, i64)>;

impl KafkaClient {
    pub fn new(properties: &BTreeMap<String, Secret>, topics: Vec<NamePattern>) -> Result<Self> {
        let consumer = config(properties)
            .create_with_context(LastKafkaError::default())
            .map_err(bad_config)?;
        Ok(Self { consumer, topics })
    }

    /// Tries twice, because librdkafka closes its first connection once it knows the brokers, even
    /// during a request.
    fn metadata(&self) -> KafkaResult<Metadata> {
        match self.consumer.fetch_metadata(None, TIMEOUT) {
            Err(KafkaError::MetadataFetch(Code::DestroyBroker)) => {
                self.consumer.fetch_metadata(None, TIMEOUT)
            }
            metadata => metadata,
        }
    }

    pub fn cluster_id(&self) -> Result<String> {
        if let Err(error) = self.metadata() {
            // Polling delivers the errors that explain the failure. It loses no message, since
            // nothing is assigned yet.
            std::iter::from_fn(|| self.consumer.poll(EVENT_PAUSE)).take(MOST_EVENTS).for_each(drop);
            return Err(self.failure(error));
        }
        Ok(self.consumer.client().fetch_cluster_id(TIMEOUT).unwrap_or_default())
    }

    /// The partitions of the topics, but for the streams in `known`.
    pub fn partitions(&self, known: &BTreeSet<String>) -> Result<Vec<OffsetBounds>> {
        let metadata = self.metadata().map_err(|error| self.failure(error))?;
        let exists = |name: &str| metadata.topics().iter().any(|topic| topic.name() == name);
        if let Some(missing) =
            self.topics.iter().filter_map(NamePattern::exact).find(|name| !exists(name))
        {
            return exec_err!("Kafka has no topic {missing}, or does not let this user see it");
        }
        let is_wanted = |name: &str| {
            self.topics.iter().any(|topic| {
                topic.matches(name) && (topic.exact().is_some() || !name.starts_with("__"))
            })
        };
        let mut found = Vec::new();
        for topic in metadata.topics().iter().filter(|topic| is_wanted(topic.name())) {
            if let Some(code) = topic.error() {
                return Err(self.failure(KafkaError::MetadataFetch(code.into())));
            }
            for id in topic.partitions().iter().map(|partition| partition.id()) {
                if !known.contains(&stream(topic.name(), id)) {
                    let (oldest, end) = self
                        .consumer
                        .fetch_watermarks(topic.name(), id, TIMEOUT)
                        .map_err(|error| self.failure(error))?;
                    found.push(OffsetBounds { topic: topic.name().to_owned(), id, oldest, end });
                }
            }
        }
        Ok(found)
    }

    /// Starts to fetch these partitions, each given as its topic, its id and the offset to read
    /// first.
    pub fn assign(&self, partitions: &[(String, i32, i64)]) -> Result<()> {
        let mut list = TopicPartitionList::new();
        let added = partitions.iter().try_for_each(|(topic, id, offset)| {
            list.add_partition_offset(topic, *id, rdkafka::Offset::Offset(*offset))
        });
        added
            .and_then(|()| self.consumer.incremental_assign(&list))
            .map_err(|error| self.failure(error))
    }

    pub fn set_paused(&self, topic: &str, id: i32, is_paused: bool) -> Result<()> {
        let mut list = TopicPartitionList::new();
        list.add_partition(topic, id);
        let set = if is_paused { self.consumer.pause(&list) } else { self.consumer.resume(&list) };
        set.map_err(|error| self.failure(error))
    }

    /// The offset after each partition's last committed message, by one request to each broker.
    pub fn ends(&self, partitions: &[(String, i32)]) -> Result<Vec<i64>> {
        let ask = || {
            let mut list = TopicPartitionList::new();
            for (topic, id) in partitions {
                list.add_partition_offset(topic, *id, rdkafka::Offset::End)?;
            }
            let ends = self.consumer.offsets_for_times(list, TIMEOUT)?;
            let ends = ends.elements().into_iter().map(|end| match end.offset() {
                rdkafka::Offset::Offset(offset) => end.error().map(|()| offset),
                _ => Err(KafkaError::MetadataFetch(Code::LeaderNotAvailable)),
            });
            ends.collect::<Result<_, _>>()
        };
        ask().map_err(|error| self.failure(error))
    }

    /// What has arrived, after a short wait if nothing has.
    pub fn fetch(&self) -> Result<FetchedMessages> {
        let (mut fetched, mut bytes) = (FetchedMessages::new(), 0);
        for count in 0..FETCH_MESSAGES {
            let message = match self.consumer.poll(if count == 0 { POLL } else { Duration::ZERO }) {
                Some(Ok(message)) => message,
                // One broker is away. librdkafka turns to the others, or reports them all down.
                Some(Err(KafkaError::MessageConsumption(Code::BrokerTransportFailure))) | None => {
                    break;
                }
                // librdkafka looks for the coordinator of a group that it will never need.
                Some(Err(KafkaError::MessageConsumption(Code::GroupAuthorizationFailed))) => {
                    continue;
                }
                Some(Err(error)) => return Err(self.failure(error)),
            };
            let (messages, next) =
                fetched.entry((message.topic().to_owned(), message.partition())).or_default();
            *next = message.offset() + 1;
            messages.push(message.detach());
            bytes += message.payload_len();
            if bytes > FETCH_BYTES {
                break;
            }
        }
        for position in self.consumer.position().map_err(|error| self.failure(error))?.elements() {
            if let rdkafka::Offset::Offset(offset) = position.offset() {
                let (_, next) =
                    fetched.entry((position.topic().to_owned(), position.partition())).or_default();
                *next = offset.max(*next);
            }
        }
        Ok(fetched)
    }

    fn failure(&self, error: KafkaError) -> DataFusionError {
        let message =
            format!("cannot read from Kafka: {error}{}", self.consumer.context().0.lock().0);
        match error.rdkafka_error_code() {
            Some(Code::AutoOffsetReset | Code::OffsetOutOfRange) => {
                exec_datafusion_err!(
                    "{message}. Messages were purged before they were synced. {RESET}"
                )
            }
            Some(
                Code::AllBrokersDown
                | Code::BrokerTransportFailure
                | Code::DestroyBroker
                | Code::Resolve
                | Code::OperationTimedOut
                | Code::RequestTimedOut
                | Code::LeaderNotAvailable
                | Code::NotLeaderForPartition,
            ) => transient(message),
            Some(Code::TopicAuthorizationFailed) => {
                exec_datafusion_err!("{message}. The user needs Describe and Read on each topic")
            }
            _ => exec_datafusion_err!("{message}"),
        }
    }
}
