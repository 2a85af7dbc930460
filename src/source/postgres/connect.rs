//! Opens connections, and turns the clients' errors into ones that name a cure.

use std::error::Error as _;
use std::io::ErrorKind;

use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use pgwire_replication::PgWireError;
use tokio::time::timeout;
use tokio_postgres::config::SslMode as QueryMode;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Config, Row};

use super::tls;
use super::watchdog::{BACKEND_ID, Watchdog};
use crate::source::endpoint::{CONNECT_TIMEOUT, Endpoint, KEEPALIVE, SslMode};
use crate::source::{SourceName, transient};

pub const APPLICATION: &str = "datafusion-paimon";

/// The settings of both query and replication connections, so that they print values alike. With
/// row security off, a policy that would hide rows from a read is an error.
pub const SESSION: &str = "-c DateStyle=ISO -c TimeZone=UTC -c IntervalStyle=postgres \
    -c extra_float_digits=3 -c bytea_output=hex -c search_path=pg_catalog -c row_security=off \
    -c statement_timeout=0 -c idle_in_transaction_session_timeout=0 -c lock_timeout=0 -c jit=off \
    -c standard_conforming_strings=on -c default_transaction_isolation=read\\ committed";

/// Run after connecting, since a server refuses a connection that names a setting that it lacks.
pub const NO_TIMEOUTS: &str = "SELECT set_config(name, '0', false) FROM pg_settings \
    WHERE name IN ('transaction_timeout', 'idle_session_timeout')";

/// One database of a server.
#[derive(Clone, Debug)]
pub struct PostgresDatabase {
    pub endpoint: Endpoint,
    pub name: String,
    pub certified_name: tls::CertifiedName,
}

impl PostgresDatabase {
    pub async fn connect(&self) -> Result<PostgresConnection> {
        let client = self.client().await?;
        let backend = timeout(CONNECT_TIMEOUT, client.query_one(BACKEND_ID, &[])).await;
        let backend = backend.map_err(|_| self.silence())?.and_then(|row| row.try_get(0));
        let watchdog = Watchdog::new(self, backend.map_err(failure)?);
        let connection = PostgresConnection { client, watchdog };
        connection.run(NO_TIMEOUTS).await.map(|()| connection)
    }

    pub fn silence(&self) -> DataFusionError {
        transient(format!("PostgreSQL at {} does not answer", self.endpoint))
    }

    /// Connects without a [`Watchdog`].
    pub async fn client(&self) -> Result<Client> {
        let endpoint = &self.endpoint;
        let mut config = Config::new();
        config
            .host(&endpoint.hostname)
            .port(endpoint.port)
            .user(&endpoint.username)
            .password(endpoint.password.expose())
            .dbname(&self.name)
            .application_name(APPLICATION)
            .options(SESSION)
            .keepalives_idle(KEEPALIVE)
            .tcp_user_timeout(2 * KEEPALIVE)
            .ssl_mode(match endpoint.ssl_mode {
                SslMode::Disabled => QueryMode::Disable,
                SslMode::Preferred => QueryMode::Prefer,
                _ => QueryMode::Require,
            });
        let attempt = timeout(
            CONNECT_TIMEOUT,
            config.connect(tls::for_queries(endpoint, &self.certified_name)?),
        );
        let (client, driver) = attempt.await.map_err(|_| self.silence())?.map_err(|error| {
            explain(&format!("cannot connect to PostgreSQL at {endpoint}"), &error)
        })?;
        // The task ends when the client is dropped, and its errors reach the client's queries.
        tokio::spawn(driver);
        Ok(client)
    }
}

/// A connection whose queries fail, rather than hang, if it is lost.
pub struct PostgresConnection {
    pub client: Client,
    pub watchdog: Watchdog,
}

impl PostgresConnection {
    pub async fn run(&self, statements: &str) -> Result<()> {
        self.watchdog.guard(self.client.batch_execute(statements)).await?.map_err(failure)
    }

    /// Runs a query. Names go in `parameters`, so that they stay text.
    pub async fn select<T>(
        &self,
        query: &str,
        parameters: &[&(dyn ToSql + Sync)],
        read: impl Fn(&Row) -> Result<T, tokio_postgres::Error>,
    ) -> Result<Vec<T>> {
        let rows =
            self.watchdog.guard(self.client.query(query, parameters)).await?.map_err(failure)?;
        rows.iter().map(read).collect::<Result<_, _>>().map_err(failure)
    }

    /// Whether the query gives any row.
    pub async fn finds(&self, query: &str, parameters: &[&(dyn ToSql + Sync)]) -> Result<bool> {
        Ok(!self.select(query, parameters, |_| Ok(())).await?.is_empty())
    }
}

pub fn failure(error: tokio_postgres::Error) -> DataFusionError {
    explain("PostgreSQL", &error)
}

fn explain(subject: &str, error: &tokio_postgres::Error) -> DataFusionError {
    if let Some(refusal) = error.as_db_error() {
        return by_state(format!("{subject}: {}", refusal.message()), refusal.code().code());
    }
    let cause = error.source().map(|cause| format!(": {cause}")).unwrap_or_default();
    let message = format!("{subject}: {error}{cause}");
    let io = error.source().and_then(|cause| cause.downcast_ref::<std::io::Error>());
    if error.is_closed() || io.is_some_and(|io| io.kind() != ErrorKind::InvalidData) {
        transient(message)
    } else if message.contains("TLS") {
        exec_datafusion_err!("{message}: check 'ssl-mode', 'ssl-ca' and the server's certificate")
    } else {
        exec_datafusion_err!("{message}")
    }
}

pub fn replication_failure(error: impl Into<PgWireError>) -> DataFusionError {
    match error.into() {
        error if error.is_transient() => transient(format!("PostgreSQL replication: {error}")),
        error => exec_datafusion_err!("PostgreSQL replication: {error}"),
    }
}

pub fn by_state(message: String, sql_state: &str) -> DataFusionError {
    let cure = match sql_state {
        "28P01" => "check 'username' and 'password'",
        "28000" => "check 'username', 'ssl-mode' and the server's pg_hba.conf",
        "3D000" => "check 'database-name'",
        "42501" if message.contains("row-level security") => {
            "a sync must see every row, which takes ALTER ROLE ... BYPASSRLS"
        }
        "42501" => {
            "a sync needs ALTER ROLE ... REPLICATION and GRANT SELECT on its tables. Unless \
             'publication.name' names a publication that has them, it also needs to own them, and \
             GRANT CREATE ON DATABASE"
        }
        "53400" => {
            let cure = "raise max_replication_slots, since reading a table without a key takes a second slot for a moment";
            return transient(format!("{message}: {cure}"));
        }
        // A lost connection, a shutdown or start-up, too many connections, a deadlock, a slot in
        // use.
        _ if ["08", "57P", "53300", "40", "55006"]
            .iter()
            .any(|class| sql_state.starts_with(class)) =>
        {
            return transient(message);
        }
        // A DDL overtook us: a schema, a column or a table has gone since it was listed.
        "3F000" | "42703" | "42P01" => return transient(message),
        _ => return exec_datafusion_err!("{message}"),
    };
    exec_datafusion_err!("{message}: {cure}")
}

pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub fn quote_table(name: &SourceName) -> String {
    format!("{}.{}", quote(&name.database), quote(&name.table))
}
