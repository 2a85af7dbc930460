//! One client's messages, in the simple and the extended protocol.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use pgwire::api::Type;
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, Close, CloseComplete, Describe, Execute, Parse, ParseComplete,
    PortalSuspended, TARGET_TYPE_BYTE_STATEMENT,
};
use pgwire::messages::response::{
    CommandComplete, EmptyQueryResponse, ReadyForQuery, TransactionStatus,
};
use pgwire::messages::startup::ParameterStatus;
use pgwire::messages::{PgWireBackendMessage as Out, PgWireFrontendMessage as In};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::backend::Backend;
use super::command::Command;
use super::failure::{
    CANCELLED, ClientFailure, ClientResult, OVER_LIMIT, PROTOCOL_VIOLATION, refuse,
};
use super::parameters::Prepared;
use super::portal::Portal;
use super::server::ServerState;
use super::types::Formats;
use super::wire::Wire;
use crate::sql::script::split_statements;

const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);
const HANG_UP_POLL: Duration = Duration::from_secs(1);
/// A little more than the longest statement.
const MOST_MESSAGE_BYTES: usize = 17 << 20;
const MOST_PREPARED: usize = 1000;
const MOST_PORTALS: usize = 64;

pub struct ClientConnection {
    wire: Wire,
    backend: Backend,
    prepared: HashMap<String, Prepared>,
    portals: HashMap<String, Portal>,
    /// After an error in the extended protocol, messages are dropped up to the next Sync.
    awaits_sync: bool,
}

impl ClientConnection {
    pub async fn serve(socket: std::net::TcpStream, shared: Arc<ServerState>) -> io::Result<()> {
        let watched = TcpStream::from_std(socket.try_clone()?)?;
        let opened = shared.login.open(TcpStream::from_std(socket)?);
        let Some(mut wire) = timeout(LOGIN_TIMEOUT, opened).await?? else {
            return Ok(());
        };
        let admitted = async {
            let Some(parameters) = shared.login.authenticate(&mut wire).await? else {
                return Ok(None);
            };
            let Ok(place) = Arc::clone(&shared.places).try_acquire_owned() else {
                return refuse(
                    "53300",
                    "too many connections: close one, or raise --max-connections",
                );
            };
            Ok(Some((Backend::start(Arc::clone(&shared), parameters).await?, place)))
        };
        let (backend, _place) = match timeout(LOGIN_TIMEOUT, admitted).await? {
            Ok(Some(admitted)) => admitted,
            Ok(None) => return Ok(()),
            Err(failure) => return hang_up(&mut wire, failure).await,
        };
        let (cancellation, key) = shared.login.register();
        wire.send(Out::BackendKeyData(key)).await?;
        let (prepared, portals) = Default::default();
        let connection = Self { wire, backend, prepared, portals, awaits_sync: false };
        tokio::select! {
            ended = connection.answer_messages(&cancellation) => ended,
            ended = wait_for_hang_up(&watched) => ended,
        }
    }

    async fn answer_messages(mut self, cancellation: &Notify) -> io::Result<()> {
        self.ready().await?;
        loop {
            let message = match self.wire.receive(MOST_MESSAGE_BYTES).await {
                Ok(None | Some(In::Terminate(_))) => return Ok(()),
                Ok(Some(message)) => message,
                Err(failure) => return hang_up(&mut self.wire, failure).await,
            };
            if self.awaits_sync && !matches!(message, In::Sync(_)) {
                continue;
            }
            let (ends, limit) =
                (matches!(message, In::Query(_) | In::Sync(_)), self.backend.settings.timeout());
            let outcome = tokio::select! {
                biased;
                () = cancellation.notified() => refuse(CANCELLED, "canceling statement due to user request"),
                () = sleep(limit) => refuse(CANCELLED, "canceling statement due to statement timeout"),
                outcome = Box::pin(self.answer(message)) => outcome,
            };
            self.awaits_sync = outcome.is_err() && !ends;
            if let Err(failure) = outcome {
                self.portals.clear();
                self.backend.fail();
                self.wire.send(failure.into_message("ERROR")?).await?;
                self.wire.flush().await?;
            }
            if ends {
                self.ready().await?;
            }
        }
    }

    async fn ready(&mut self) -> io::Result<()> {
        if self.backend.status == TransactionStatus::Idle {
            self.portals.retain(|_, portal| portal.is_held);
        }
        for (name, value) in self.backend.settings.take_unreported() {
            self.wire.send(Out::ParameterStatus(ParameterStatus::new(name, value))).await?;
        }
        self.wire.send(Out::ReadyForQuery(ReadyForQuery::new(self.backend.status))).await?;
        self.wire.flush().await
    }

    async fn answer(&mut self, message: In) -> ClientResult<()> {
        match message {
            In::Query(query) => self.query(&query.query).await,
            In::Parse(parse) => self.parse(parse).await,
            In::Bind(bind) => self.bind(bind).await,
            In::Describe(describe) => self.describe(describe).await,
            In::Execute(execute) => self.execute(execute).await,
            In::Close(close) => self.close(close).await,
            In::Flush(_) => Ok(self.wire.flush().await?),
            In::Sync(_) => Ok(()),
            _ => refuse(PROTOCOL_VIOLATION, "this message has no place here"),
        }
    }

    async fn query(&mut self, script: &str) -> ClientResult<()> {
        let statements = split_statements(script);
        if statements.is_empty() {
            self.wire.send(Out::EmptyQueryResponse(EmptyQueryResponse::new())).await?;
        }
        for statement in statements {
            let mut portal = Portal::new(statement.text.to_owned(), Formats::default());
            self.run(&mut portal, None, true).await?;
        }
        Ok(())
    }

    async fn parse(&mut self, Parse { name, query, type_oids, .. }: Parse) -> ClientResult<()> {
        let text = match split_statements(&query)[..] {
            [] => "",
            [only] => only.text,
            _ => {
                return refuse(
                    "42601",
                    "cannot insert multiple commands into a prepared statement",
                );
            }
        };
        if self.prepared.len() >= MOST_PREPARED {
            return refuse(
                OVER_LIMIT,
                format!("a connection may prepare at most {MOST_PREPARED} statements"),
            );
        }
        self.prepared.insert(name.unwrap_or_default(), Prepared::new(text, &type_oids)?);
        Ok(self.wire.send(Out::ParseComplete(ParseComplete::new())).await?)
    }

    async fn bind(&mut self, bind: Bind) -> ClientResult<()> {
        let prepared = find(&mut self.prepared, &bind.statement_name.unwrap_or_default(), "26000")?;
        prepared.resolve_types(&mut self.backend).await;
        let text = prepared.with_values(&bind.parameters, &Formats(bind.parameter_format_codes))?;
        let mut portal = Portal::new(text, Formats(bind.result_column_format_codes));
        portal.promised = prepared.described.clone();
        self.keep(bind.portal_name.unwrap_or_default(), portal)?;
        Ok(self.wire.send(Out::BindComplete(BindComplete::new())).await?)
    }

    fn keep(&mut self, name: String, portal: Portal) -> ClientResult<()> {
        if self.portals.len() >= MOST_PORTALS {
            return refuse(
                OVER_LIMIT,
                format!("a connection may have at most {MOST_PORTALS} open cursors"),
            );
        }
        self.portals.insert(name, portal);
        Ok(())
    }

    async fn describe(&mut self, Describe { target_type, name, .. }: Describe) -> ClientResult<()> {
        let name = name.unwrap_or_default();
        let mut portal = match target_type {
            TARGET_TYPE_BYTE_STATEMENT => {
                let prepared = find(&mut self.prepared, &name, "26000")?;
                prepared.resolve_types(&mut self.backend).await;
                let types = prepared.types().iter().map(Type::oid).collect();
                self.wire.send(Out::ParameterDescription(ParameterDescription::new(types))).await?;
                Portal::new(prepared.with_nulls()?, Formats::default())
            }
            _ => take(&mut self.portals, &name)?,
        };
        let columns = match Command::parse(&portal.text)? {
            Some(Command::Fetch { cursor, .. }) => {
                find(&mut self.portals, &cursor, "34000")?.columns()
            }
            _ => portal.open(&mut self.backend).await?,
        };
        let description =
            columns.as_ref().map(|columns| portal.formats.describe(columns)).transpose()?;
        self.wire.send(description.map_or(Out::NoData(NoData::new()), Out::RowDescription)).await?;
        match self.prepared.get_mut(&name).filter(|_| target_type == TARGET_TYPE_BYTE_STATEMENT) {
            Some(prepared) => prepared.described = columns,
            None => _ = self.portals.insert(name, portal),
        }
        Ok(())
    }

    async fn execute(&mut self, Execute { name, max_rows, .. }: Execute) -> ClientResult<()> {
        let name = name.unwrap_or_default();
        let mut portal = take(&mut self.portals, &name)?;
        match portal.text.is_empty() {
            true => self.wire.send(Out::EmptyQueryResponse(EmptyQueryResponse::new())).await?,
            false => {
                self.run(&mut portal, u64::try_from(max_rows).ok().filter(|&it| it > 0), false)
                    .await?
            }
        }
        self.portals.insert(name, portal);
        Ok(())
    }

    async fn close(&mut self, Close { target_type, name, .. }: Close) -> ClientResult<()> {
        match target_type {
            TARGET_TYPE_BYTE_STATEMENT => _ = self.prepared.remove(&name.unwrap_or_default()),
            _ => _ = self.portals.remove(&name.unwrap_or_default()),
        }
        Ok(self.wire.send(Out::CloseComplete(CloseComplete::new())).await?)
    }

    /// Runs a portal, and sends at most `most` rows. `is_described` sends the description of the
    /// columns first, as the simple protocol does.
    async fn run(
        &mut self,
        portal: &mut Portal,
        most: Option<u64>,
        is_described: bool,
    ) -> ClientResult<()> {
        let command = Command::parse(&portal.text)?;
        self.backend.check_usable(command.as_ref())?;
        let tag = match command {
            Some(Command::Declare { cursor, query, is_held }) => {
                let mut declared = Portal::new(query, Formats::default());
                declared.is_held = is_held;
                if declared.open(&mut self.backend).await?.is_none() {
                    return refuse("42P11", "a cursor needs a query");
                }
                self.keep(cursor, declared).map(|()| "DECLARE CURSOR".to_owned())?
            }
            Some(Command::Fetch { cursor, count }) => {
                let cursor = find(&mut self.portals, &cursor, "34000")?;
                let (rows, _) =
                    cursor.send(&mut self.wire, &portal.formats, count, is_described).await?;
                format!("FETCH {rows}")
            }
            Some(Command::Close(cursor)) => {
                self.portals.retain(|name, _| cursor.as_ref().is_some_and(|it| it != name));
                "CLOSE CURSOR".to_owned()
            }
            Some(Command::Deallocate(statement)) => {
                self.prepared.retain(|name, _| statement.as_ref().is_some_and(|it| it != name));
                if statement.is_some() { "DEALLOCATE" } else { "DEALLOCATE ALL" }.to_owned()
            }
            command => {
                if matches!(command, Some(Command::Discard)) {
                    (self.prepared, self.portals) = Default::default();
                }
                match portal.start(&mut self.backend, is_described).await? {
                    Some(tag) => tag,
                    None => {
                        let formats = portal.formats.clone();
                        let (rows, is_suspended) =
                            portal.send(&mut self.wire, &formats, most, is_described).await?;
                        if is_suspended {
                            let suspended = Out::PortalSuspended(PortalSuspended::new());
                            return Ok(self.wire.send(suspended).await?);
                        }
                        format!("SELECT {rows}")
                    }
                }
            }
        };
        Ok(self.wire.send(Out::CommandComplete(CommandComplete::new(tag))).await?)
    }
}

fn find<'a, T>(
    all: &'a mut HashMap<String, T>,
    name: &str,
    state: &'static str,
) -> ClientResult<&'a mut T> {
    all.get_mut(name)
        .map_or_else(|| refuse(state, format!("there is no statement or cursor \"{name}\"")), Ok)
}

fn take(portals: &mut HashMap<String, Portal>, name: &str) -> ClientResult<Portal> {
    portals
        .remove(name)
        .map_or_else(|| refuse("34000", format!("there is no portal \"{name}\"")), Ok)
}

/// Ends once the client has closed its socket, so that no statement runs on for nobody.
async fn wait_for_hang_up(socket: &TcpStream) -> io::Result<()> {
    while !socket.ready(Interest::READABLE).await?.is_read_closed() {
        sleep(HANG_UP_POLL).await;
    }
    // The client's last messages may still be running, and get a moment to finish.
    sleep(HANG_UP_POLL).await;
    Ok(())
}

async fn hang_up(wire: &mut Wire, failure: ClientFailure) -> io::Result<()> {
    wire.send(failure.into_message("FATAL")?).await?;
    wire.flush().await
}
