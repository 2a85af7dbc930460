//! Opens connections, and turns the driver's errors into ones that name a cure.

use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use mysql_async::prelude::{FromRow, Queryable};
use mysql_async::{
    ClientIdentity, Conn, DriverError, Error, IoError, OptsBuilder, Params, SslOpts,
};

use crate::source::endpoint::{CONNECT_TIMEOUT, Endpoint, KEEPALIVE, SslMode};
use crate::source::{SourceName, transient};

/// The most that the protocol allows. A log event may exceed the server's own limit.
const MAX_PACKET: usize = 1 << 30;

/// Overrides the server's defaults, so that values always come in one form and a slow reader is not
/// cut off. MariaDB runs only the first of the two executable comments, and MySQL only the second.
const SESSION: &str = "SET NAMES utf8mb4, time_zone = '+00:00', sql_mode = '', sql_quote_show_create = 1, autocommit = 1, \
    sql_select_limit = 18446744073709551615, net_write_timeout = 86400, wait_timeout = 86400 \
    /*M! , max_statement_time = 0 */ /*!50708 , max_execution_time = 0 */";

pub async fn connect(endpoint: &Endpoint) -> Result<Conn> {
    let options = OptsBuilder::default()
        .ip_or_hostname(&endpoint.hostname)
        .tcp_port(endpoint.port)
        .user(Some(&endpoint.username))
        .pass(Some(endpoint.password.expose()))
        .prefer_socket(false)
        .tcp_keepalive(Some(KEEPALIVE))
        .max_allowed_packet(Some(MAX_PACKET))
        .init(vec![SESSION]);
    let encrypted = options.clone().ssl_opts(tls(endpoint)?);
    let attempt = async {
        match Conn::new(encrypted).await {
            Err(Error::Driver(DriverError::NoClientSslFlagFromServer))
                if endpoint.ssl_mode == SslMode::Preferred =>
            {
                Conn::new(options).await
            }
            outcome => outcome,
        }
    };
    match tokio::time::timeout(CONNECT_TIMEOUT, attempt).await {
        Ok(outcome) => outcome.map_err(|error| connect_error(endpoint, error)),
        Err(_) => Err(transient(format!("MySQL at {endpoint} does not answer"))),
    }
}

fn tls(endpoint: &Endpoint) -> Result<Option<SslOpts>> {
    endpoint.load_tls()?;
    let identity = endpoint.ssl_identity.clone();
    let options = SslOpts::default()
        .with_root_certs(endpoint.ssl_ca.iter().map(|path| path.clone().into()).collect())
        .with_disable_built_in_roots(endpoint.ssl_ca.is_some())
        .with_client_identity(
            identity.map(|(cert, key)| ClientIdentity::new(cert.into(), key.into())),
        );
    Ok(match endpoint.ssl_mode {
        SslMode::Disabled => None,
        SslMode::Preferred | SslMode::Required => {
            Some(options.with_danger_accept_invalid_certs(true))
        }
        // The driver skips the check of the name only if rustls's error contains "NotValidForName".
        // The error's text has that word only if it is the name that was expected, so we expect it.
        // The chain is verified before the name.
        SslMode::VerifyCa => Some(
            options
                .with_danger_skip_domain_validation(true)
                .with_danger_tls_hostname_override(Some("NotValidForName")),
        ),
        SslMode::VerifyIdentity => Some(options),
    })
}

fn connect_error(endpoint: &Endpoint, error: Error) -> DataFusionError {
    let cure = match &error {
        Error::Server(refused) if matches!(refused.code, 1045 | 1130 | 1698) => {
            "check 'username' and 'password', and that the account may connect from this host \
             under this 'ssl-mode'"
        }
        Error::Server(refused) if refused.code == 3159 => "set 'ssl-mode' = 'required'",
        Error::Driver(DriverError::NoClientSslFlagFromServer) => {
            "turn on TLS in the server, or lower 'ssl-mode'"
        }
        Error::Io(IoError::Io(cause)) if cause.kind() != std::io::ErrorKind::InvalidData => {
            return transient(format!(
                "cannot connect to MySQL at {endpoint}: {cause}: check 'hostname' and 'port'"
            ));
        }
        Error::Io(_) => "check 'ssl-mode', 'ssl-ca' and the server's certificate",
        _ => return failure(error),
    };
    exec_datafusion_err!("cannot connect to MySQL at {endpoint}: {}: {cure}", describe(&error))
}

/// The error of a query, marked as transient if a new connection may succeed.
pub fn failure(error: Error) -> DataFusionError {
    let message = format!("MySQL: {}", describe(&error));
    match (&error, code_of(&error)) {
        (Error::Io(_) | Error::Driver(DriverError::ConnectionClosed), _) => transient(message),
        // A server that sends an error as it hangs up causes a packet out of order.
        (Error::Driver(DriverError::PacketOutOfOrder), _) => transient(message),
        // Too many connections, a shutdown, a broken link, a lock wait, a deadlock, a kill.
        (_, Some(1040 | 1053 | 1152..=1161 | 1184 | 1205 | 1213 | 1317 | 1927 | 4031)) => {
            transient(message)
        }
        // A DDL overtook us: a database, a column or a table has gone or changed since it was
        // listed.
        (_, Some(1049 | 1054 | 1146 | 1412)) => transient(message),
        (_, Some(1044 | 1045 | 1142 | 1143 | 1227)) => exec_datafusion_err!(
            "{message}: a sync needs GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT \
             ON *.* for its user"
        ),
        _ => exec_datafusion_err!("{message}"),
    }
}

pub fn code_of(error: &Error) -> Option<u16> {
    match error {
        Error::Server(error) => Some(error.code),
        _ => None,
    }
}

pub fn describe(error: &Error) -> String {
    match error {
        Error::Server(error) => format!("{} (error {})", error.message, error.code),
        Error::Io(IoError::Io(error)) => error.to_string(),
        Error::Driver(error) => error.to_string(),
        other => other.to_string(),
    }
}

pub async fn run(connection: &mut Conn, statement: &str) -> Result<()> {
    connection.query_drop(statement).await.map_err(failure)
}

/// Runs a query. Names go in `parameters`, so that they stay text.
pub async fn select<T: FromRow>(
    connection: &mut Conn,
    query: &str,
    parameters: impl Into<Params>,
) -> Result<Vec<T>> {
    let rows: Vec<mysql_async::Row> = match parameters.into() {
        Params::Empty => connection.query(query).await,
        parameters => connection.exec(query, parameters).await,
    }
    .map_err(failure)?;
    let typed = rows.into_iter().map(T::from_row_opt).collect::<Result<_, _>>();
    typed.map_err(|_| exec_datafusion_err!("MySQL gave an unexpected answer to: {query}"))
}

pub fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub fn quote_table(name: &SourceName) -> String {
    format!("{}.{}", quote(&name.database), quote(&name.table))
}
