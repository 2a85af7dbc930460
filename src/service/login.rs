//! From a new socket to a client that has proved its password, or to a request to cancel.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::Path;
use std::sync::{Arc, Weak};

use datafusion::common::{Result, plan_datafusion_err};
use parking_lot::Mutex;
use pgwire::api::auth::Password;
use pgwire::api::auth::sasl::SCRAM_SHA_256_METHOD;
use pgwire::api::auth::sasl::scram::{SCRAM_ITERATIONS, ScramServerAuth, gen_salted_password};
use pgwire::api::{ClientInfo, PgWireConnectionState};
use pgwire::error::PgWireResult;
use pgwire::messages::startup::{
    Authentication, BackendKeyData, NegotiateProtocolVersion, PasswordMessageFamily, SecretKey,
};
use pgwire::messages::{
    PgWireBackendMessage as Backend, PgWireFrontendMessage as Frontend, ProtocolVersion,
};
use pgwire::tokio::TlsAcceptor;
use pgwire::tokio::server::negotiate_tls;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::TcpStream;
use tokio::sync::Notify;

use super::failure::{ClientResult, NOT_SUPPORTED, PROTOCOL_VIOLATION, refuse};
use super::wire::Wire;
use super::{SqlServerOptions, USER};

const MOST_BYTES: usize = 16 << 10;

pub struct Login {
    tls: Option<TlsAcceptor>,
    password: Password,
    /// What cancels each connection's statement, by the process id and secret key that its client
    /// was given.
    cancellations: Mutex<HashMap<(i32, i32), Weak<Notify>>>,
}

impl Login {
    pub fn new(options: &SqlServerOptions) -> Result<Self> {
        let salt = rand::random::<[u8; 16]>().to_vec();
        let salted = gen_salted_password(&options.password, &salt, SCRAM_ITERATIONS);
        Ok(Self {
            tls: options.tls.as_ref().map(|(chain, key)| acceptor(chain, key)).transpose()?,
            password: Password::new(Some(salt), salted),
            cancellations: Mutex::default(),
        })
    }

    pub async fn open(&self, socket: TcpStream) -> io::Result<Option<Wire>> {
        Ok(negotiate_tls(socket, self.tls.clone()).await?.map(Wire))
    }

    /// Gives the parameters that the client starts with. `None` if it wants nothing more.
    pub async fn authenticate(
        &self,
        wire: &mut Wire,
    ) -> ClientResult<Option<BTreeMap<String, String>>> {
        let mut startup = match wire.receive(MOST_BYTES).await? {
            Some(Frontend::Startup(startup)) => startup,
            // As in PostgreSQL, a request to cancel needs no TLS, since libpq sends it without.
            Some(Frontend::CancelRequest(request)) => {
                let Some(key) = request.secret_key.as_i32() else { return Ok(None) };
                let found =
                    self.cancellations.lock().get(&(request.pid, key)).and_then(Weak::upgrade);
                found.iter().for_each(|cancellation| cancellation.notify_waiters());
                return Ok(None);
            }
            _ => return Ok(None),
        };
        if self.tls.is_some() && !wire.0.is_secure() {
            return refuse(
                "28000",
                "this server takes only connections with TLS: set sslmode to require or higher",
            );
        }
        if startup.protocol_number_major != 3 {
            return refuse(NOT_SUPPORTED, "this server speaks only version 3 of the protocol");
        }
        let unknown = startup.parameters.extract_if(.., |name, _| name.starts_with("_pq_."));
        let unknown: Vec<_> = unknown.map(|(name, _)| name).collect();
        if startup.protocol_number_minor > 0 || !unknown.is_empty() {
            let version = ProtocolVersion::PROTOCOL3_0.into();
            wire.send(Backend::NegotiateProtocolVersion(NegotiateProtocolVersion::new(
                version, unknown,
            )))
            .await?;
        }
        wire.0.set_state(PgWireConnectionState::AuthenticationInProgress);
        let methods = Authentication::SASL(vec![SCRAM_SHA_256_METHOD.to_owned()]);
        let Some(first) = ask(wire, methods).await? else { return Ok(None) };
        let first = checked(first.into_sasl_initial_response())?.data.unwrap_or_default();
        let (challenge, scram) =
            checked(ScramServerAuth::new().on_client_first_message(&first, self.password.clone()))?;
        let Some(last) = ask(wire, Authentication::SASLContinue(challenge.into())).await? else {
            return Ok(None);
        };
        let proof = scram.on_client_final_message(&checked(last.into_sasl_response())?.data);
        let Some(proof) =
            proof.ok().filter(|_| startup.parameters.get("user").is_some_and(|it| it == USER))
        else {
            log::info!("a client at {} gave a wrong user or password", wire.0.socket_addr().ip());
            return refuse(
                "28P01",
                format!("password authentication failed: the only user is {USER}"),
            );
        };
        wire.send(Backend::Authentication(Authentication::SASLFinal(proof.into()))).await?;
        wire.send(Backend::Authentication(Authentication::Ok)).await?;
        wire.0.set_state(PgWireConnectionState::ReadyForQuery);
        Ok(Some(startup.parameters))
    }

    /// What wakes when the client cancels, and the key that it needs for that.
    pub fn register(&self) -> (Arc<Notify>, BackendKeyData) {
        let (cancellation, pid, key) =
            (Arc::new(Notify::new()), rand::random_range(1..i32::MAX), rand::random());
        let mut all = self.cancellations.lock();
        all.retain(|_, other| other.strong_count() > 0);
        all.insert((pid, key), Arc::downgrade(&cancellation));
        (cancellation, BackendKeyData::new(pid, SecretKey::I32(key)))
    }
}

/// `None` if the client hangs up, as psql does in order to ask for the password.
async fn ask(
    wire: &mut Wire,
    question: Authentication,
) -> ClientResult<Option<PasswordMessageFamily>> {
    wire.send(Backend::Authentication(question)).await?;
    wire.flush().await?;
    match wire.receive(MOST_BYTES).await? {
        Some(Frontend::PasswordMessageFamily(answer)) => Ok(Some(answer)),
        Some(Frontend::Terminate(_)) | None => Ok(None),
        Some(_) => refuse(PROTOCOL_VIOLATION, "a password must come first"),
    }
}

fn checked<T>(message: PgWireResult<T>) -> ClientResult<T> {
    message.or_else(|_| refuse(PROTOCOL_VIOLATION, "the client's password message is not SCRAM"))
}

#[allow(deprecated, reason = "ring is the provider that pgwire is built with")]
fn acceptor(chain: &Path, key: &Path) -> Result<TlsAcceptor> {
    let certificates = CertificateDer::pem_file_iter(chain).and_then(Iterator::collect);
    let certificates = certificates.map_err(|error| {
        plan_datafusion_err!("cannot read the certificate {}: {error}", chain.display())
    })?;
    // The parser's error may quote a line of the key.
    let secret = PrivateKeyDer::from_pem_file(key).map_err(|_| {
        plan_datafusion_err!("cannot read {} as an unencrypted private key in PEM", key.display())
    })?;
    let config =
        ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .with_safe_default_protocol_versions()
            .and_then(|builder| {
                builder.with_no_client_auth().with_single_cert(certificates, secret)
            });
    let mut config = config.map_err(|error| {
        plan_datafusion_err!("cannot serve with {} and {}: {error}", chain.display(), key.display())
    })?;
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(Arc::new(config).into())
}
