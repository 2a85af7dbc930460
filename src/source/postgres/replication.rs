//! A replication connection, from the parts that `pgwire-replication` offers.
//!
//! That crate's own client always asks for the option `messages`, which PostgreSQL 13 refuses.

use std::pin::pin;
use std::time::{Duration, Instant};

use bytes::{Buf, BufMut, Bytes};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err};
use futures::FutureExt;
use pgwire_replication::Lsn;
use pgwire_replication::protocol::framing::{
    MessageReader, write_copy_data, write_password_message, write_query, write_startup_message,
};
use pgwire_replication::protocol::messages::auth;
use pgwire_replication::protocol::replication::{
    ReplicationCopyData, encode_standby_status_update, parse_copy_data, unix_to_pg_timestamp,
};
use pgwire_replication::protocol::{BackendMessage, ErrorFields, parse_auth_request};
use pgwire_replication::tls::rustls::{MaybeTlsStream, maybe_upgrade_to_tls};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use tokio::io::{AsyncRead, BufReader, ReadHalf, WriteHalf};
use tokio::net::TcpStream;
use tokio::sync::watch;

use super::connect::{
    APPLICATION, NO_TIMEOUTS, PostgresDatabase, SESSION, by_state, literal, quote,
    replication_failure as failure,
};
use super::tls;
use super::watchdog::{BACKEND_ID, Watchdog};
use crate::source::endpoint::CONNECT_TIMEOUT;
use crate::source::transient;

const PROTOCOL_3: i32 = 3 << 16;
const READ_BYTES: usize = 128 << 10;
/// The server hangs up on a client that is silent for `wal_sender_timeout`.
const FEEDBACK_INTERVAL: Duration = Duration::from_secs(1);
/// The server is asked for a sign of life this often, so that only a lost connection is silent.
const PING_INTERVAL: Duration = Duration::from_secs(3);

/// A replication connection that is not streaming yet, and so takes commands.
pub struct Replication {
    stream: MaybeTlsStream,
    messages: MessageReader,
    watchdog: Watchdog,
}

impl Replication {
    pub async fn connect(database: &PostgresDatabase) -> Result<Self> {
        let endpoint = &database.endpoint;
        let attempt = async {
            let socket = TcpStream::connect((endpoint.hostname.as_str(), endpoint.port)).await;
            let socket = socket.and_then(|socket| socket.set_nodelay(true).map(|()| socket));
            let tls = tls::for_replication(endpoint, &database.certified_name);
            let stream =
                maybe_upgrade_to_tls(socket.map_err(failure)?, &tls, &endpoint.hostname).await;
            let (messages, watchdog) =
                (MessageReader::new(), Watchdog::new(database, String::new()));
            let mut connection = Self { stream: stream.map_err(failure)?, messages, watchdog };
            connection.log_in(database).await?;
            let backend = connection.exchange(BACKEND_ID).await?.pop().unwrap_or_default();
            connection.watchdog = Watchdog::new(database, backend);
            connection.query(NO_TIMEOUTS).await.map(|_| connection)
        };
        tokio::time::timeout(CONNECT_TIMEOUT, attempt).await.map_err(|_| database.silence())?
    }

    async fn log_in(&mut self, database: &PostgresDatabase) -> Result<()> {
        let (user, password) =
            (&database.endpoint.username, database.endpoint.password.expose().as_bytes());
        let parameters = [
            ("user", user.as_str()),
            ("database", &database.name),
            ("replication", "database"),
            ("client_encoding", "UTF8"),
            ("application_name", APPLICATION),
            ("options", SESSION),
        ];
        write_startup_message(&mut self.stream, PROTOCOL_3, &parameters).await.map_err(failure)?;
        let mut scram = ScramSha256::new(password, ChannelBinding::unsupported());
        let refused = |error| exec_datafusion_err!("cannot log in to PostgreSQL: {error}");
        loop {
            let message = receive(&mut self.messages, &mut self.stream).await?;
            let mut answer = Vec::new();
            match message.tag {
                b'Z' => return Ok(()),
                b'R' => match parse_auth_request(&message.payload).map_err(failure)? {
                    (auth::OK, _) => continue,
                    (auth::CLEARTEXT_PASSWORD, _) => answer = [password, b"\0"].concat(),
                    (auth::MD5_PASSWORD, &[a, b, c, d]) => {
                        answer = (md5_hash(user.as_bytes(), password, [a, b, c, d]) + "\0").into()
                    }
                    (auth::SASL, _) => {
                        answer.extend(SCRAM_SHA_256.bytes().chain([0]));
                        answer.put_u32(scram.message().len() as u32);
                        answer.extend(scram.message());
                    }
                    (auth::SASL_CONTINUE, challenge) => {
                        scram.update(challenge).map_err(refused)?;
                        answer.extend(scram.message());
                    }
                    (auth::SASL_FINAL, proof) => {
                        scram.finish(proof).map_err(refused)?;
                        continue;
                    }
                    _ => {
                        return exec_err!(
                            "PostgreSQL wants more than a password or a certificate: see its pg_hba.conf"
                        );
                    }
                },
                _ => continue,
            }
            write_password_message(&mut self.stream, &answer).await.map_err(failure)?;
        }
    }

    /// Gives the last row of the answer, with an empty text for NULL.
    pub async fn query(&mut self, command: &str) -> Result<Vec<String>> {
        self.watchdog.clone().guard(self.exchange(command)).await?
    }

    async fn exchange(&mut self, command: &str) -> Result<Vec<String>> {
        write_query(&mut self.stream, command).await.map_err(failure)?;
        let mut row = Vec::new();
        loop {
            match receive(&mut self.messages, &mut self.stream).await? {
                BackendMessage { tag: b'Z', .. } => return Ok(row),
                BackendMessage { tag: b'D', payload } => row = fields(&payload).unwrap_or_default(),
                _ => {}
            }
        }
    }

    /// Has the server send the transactions that commit from `from` on.
    pub async fn start(
        mut self,
        slot: &str,
        publication: &str,
        from: u64,
    ) -> Result<ReplicationStream> {
        let (from, publication) = (Lsn(from), literal(&quote(publication)));
        let command = format!(
            "START_REPLICATION SLOT {slot} LOGICAL {from} (proto_version '1', publication_names {publication})"
        );
        write_query(&mut self.stream, &command).await.map_err(failure)?;
        let Self { messages, stream, watchdog } = &mut self;
        while !watchdog.guard(receive(messages, stream)).await??.is_copy_both_response() {}
        let (input, output) = tokio::io::split(self.stream);
        let confirmed = watch::Sender::new(0);
        Ok(ReplicationStream {
            input: BufReader::with_capacity(READ_BYTES, input),
            messages: self.messages,
            _feedback: SpawnedTask::spawn(give_feedback(output, confirmed.subscribe())),
            confirmed,
            watchdog: self.watchdog,
            silence: None,
        })
    }
}

/// A replication connection that streams the log. Dropping it closes the connection.
pub struct ReplicationStream {
    input: BufReader<ReadHalf<MaybeTlsStream>>,
    messages: MessageReader,
    confirmed: watch::Sender<u64>,
    /// Sends status updates from a task of its own, because the log is not read while a target
    /// commits.
    _feedback: SpawnedTask<()>,
    watchdog: Watchdog,
    /// The watchdog's task for the present wait. It is kept here, so that it goes on when a call to
    /// `next` is dropped.
    silence: Option<SpawnedTask<DataFusionError>>,
}

/// What the server sends while it streams the log.
pub enum ReplicationMessage {
    /// A message of `pgoutput`.
    Data(Bytes),
    /// The server has sent all that it has up to here.
    Reached(u64),
}

impl ReplicationStream {
    /// Cancel safe: no message is lost if the future is dropped.
    pub async fn next(&mut self) -> Result<ReplicationMessage> {
        loop {
            let message = self.receive().await?;
            match message.tag {
                b'd' => match parse_copy_data(message.payload).map_err(failure)? {
                    ReplicationCopyData::XLogData { data, .. } => {
                        return Ok(ReplicationMessage::Data(data));
                    }
                    ReplicationCopyData::KeepAlive { wal_end, reply_requested, .. } => {
                        self.confirmed.send_if_modified(|_| reply_requested);
                        return Ok(ReplicationMessage::Reached(wal_end.as_u64()));
                    }
                },
                b'c' | b'C' => return Err(transient("PostgreSQL closed the log")),
                _ => {}
            }
        }
    }

    async fn receive(&mut self) -> Result<BackendMessage> {
        let mut message = pin!(receive(&mut self.messages, &mut self.input));
        let message = match (&mut message).now_or_never() {
            Some(ready) => ready,
            None => {
                let watchdog = &self.watchdog;
                let watch = || SpawnedTask::spawn(watchdog.clone().until_lost());
                tokio::select! {
                    biased;
                    message = message => message,
                    lost = self.silence.get_or_insert_with(watch) => {
                        Err(lost.unwrap_or_else(|error| DataFusionError::ExecutionJoin(error.into())))
                    }
                }
            }
        };
        self.silence = None;
        message
    }

    /// Lets the server forget its log before this place.
    pub fn confirm(&self, position: u64) {
        self.confirmed
            .send_if_modified(|known| std::mem::replace(known, position.max(*known)) < position);
    }
}

async fn give_feedback(mut output: WriteHalf<MaybeTlsStream>, mut confirmed: watch::Receiver<u64>) {
    let mut asked = Instant::now();
    loop {
        let asks = asked.elapsed() >= PING_INTERVAL;
        if asks {
            asked = Instant::now();
        }
        let now = unix_to_pg_timestamp(chrono::Utc::now().timestamp_micros());
        let status = encode_standby_status_update(Lsn(*confirmed.borrow_and_update()), now, asks);
        // A failed write only ends the task, since the reader reports the broken connection.
        if write_copy_data(&mut output, &status).await.is_err()
            || matches!(
                tokio::time::timeout(FEEDBACK_INTERVAL, confirmed.changed()).await,
                Ok(Err(_))
            )
        {
            return;
        }
    }
}

async fn receive(
    messages: &mut MessageReader,
    input: &mut (impl AsyncRead + Unpin),
) -> Result<BackendMessage> {
    let message = messages.read(input).await.map_err(failure)?;
    if !message.is_error() {
        return Ok(message);
    }
    let ErrorFields { message, code, .. } = ErrorFields::parse(&message.payload);
    Err(by_state(format!("PostgreSQL: {}", message.unwrap_or_default()), &code.unwrap_or_default()))
}

fn fields(mut row: &[u8]) -> Option<Vec<String>> {
    let count = row.try_get_u16().ok()?;
    let field = |_| {
        let length = usize::try_from(row.try_get_i32().ok()?).unwrap_or(0);
        row.split_off(..length).map(|text| String::from_utf8_lossy(text).into_owned())
    };
    (0..count).map(field).collect()
}
