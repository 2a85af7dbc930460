//! What the database sources share: where the server is, who we are to it, and how far it is
//! trusted.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use datafusion::common::{Result, plan_datafusion_err, plan_err};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::{Secret, SourceOptions};

/// How long a server may take to accept a connection.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// After this much silence the operating system checks that the server is still there.
pub const KEEPALIVE: Duration = Duration::from_secs(30);
/// The way out when a server's log cannot be followed any further.
pub const RESET: &str = "read the table afresh with the hint 'sync.reset' = 'true'";

/// A server's address, with the login and the TLS options.
#[derive(Clone, Debug)]
pub struct Endpoint {
    pub hostname: String,
    pub port: u16,
    pub username: String,
    pub password: Secret,
    pub ssl_mode: SslMode,
    pub ssl_ca: Option<PathBuf>,
    /// The files of a client certificate and of its key.
    pub ssl_identity: Option<(PathBuf, PathBuf)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SslMode {
    Disabled,
    Preferred,
    Required,
    VerifyCa,
    VerifyIdentity,
}

const SSL_MODES: [(&str, SslMode); 5] = [
    ("disabled", SslMode::Disabled),
    ("preferred", SslMode::Preferred),
    ("required", SslMode::Required),
    ("verify-ca", SslMode::VerifyCa),
    ("verify-identity", SslMode::VerifyIdentity),
];

impl Endpoint {
    pub fn parse(options: &mut SourceOptions, default_port: u16) -> Result<Self> {
        let endpoint = Self {
            hostname: options.require("hostname")?,
            port: options.parse("port", "a number up to 65535")?.unwrap_or(default_port),
            username: options.require("username")?,
            password: options.password()?.unwrap_or_default(),
            ssl_mode: options.choose("ssl-mode", &SSL_MODES)?.unwrap_or(SslMode::Preferred),
            ssl_ca: options.take("ssl-ca").map(PathBuf::from),
            ssl_identity: match (options.take("ssl-cert"), options.take("ssl-key")) {
                (Some(certificate), Some(key)) => Some((certificate.into(), key.into())),
                (None, None) => None,
                _ => return plan_err!("set both 'ssl-cert' and 'ssl-key', or neither"),
            },
        };
        endpoint.check()?;
        Ok(endpoint)
    }

    fn check(&self) -> Result<()> {
        // The value is not shown, because a URL may hold a password.
        if self.hostname.is_empty() || self.hostname.contains(['/', '@']) {
            return plan_err!("'hostname' must be a host name or an address, not a URL or a path");
        }
        if self.ssl_ca.is_some() && self.ssl_mode < SslMode::VerifyCa {
            return plan_err!("'ssl-ca' needs 'ssl-mode' = 'verify-ca' or 'verify-identity'");
        }
        if self.ssl_ca.is_none() && self.ssl_mode == SslMode::VerifyCa {
            return plan_err!(
                "'ssl-mode' = 'verify-ca' needs 'ssl-ca': for a certificate from a public \
                 authority, use 'verify-identity'"
            );
        }
        if self.ssl_identity.is_some() && self.ssl_mode == SslMode::Disabled {
            return plan_err!("'ssl-cert' cannot be used with 'ssl-mode' = 'disabled'");
        }
        Ok(())
    }

    /// Readies TLS for the process, and reads the files that the options name.
    pub fn load_tls(&self) -> Result<TlsFiles> {
        // With two providers linked, rustls panics unless one is chosen. The first choice stays.
        _ = tls_provider().install_default();
        let authorities = self.ssl_ca.as_ref().map(|path| certificates("ssl-ca", path));
        let identity = self.ssl_identity.as_ref().map(|(certificate, key)| -> Result<_> {
            // Neither the value nor the parser's message is shown: either may be the key itself.
            let key = PrivateKeyDer::from_pem_file(key).map_err(|_| {
                plan_datafusion_err!("'ssl-key' must name a readable PEM file with a private key")
            })?;
            Ok((certificates("ssl-cert", certificate)?, key))
        });
        Ok(TlsFiles { authorities: authorities.transpose()?, identity: identity.transpose()? })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.hostname, self.port)
    }
}

#[allow(deprecated, reason = "ring is the provider that both replication clients are built with")]
pub fn tls_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// The certificates and the key that the options of an [`Endpoint`] name.
pub struct TlsFiles {
    pub authorities: Option<Vec<CertificateDer<'static>>>,
    pub identity: Option<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)>,
}

fn certificates(option: &str, path: &PathBuf) -> Result<Vec<CertificateDer<'static>>> {
    let found =
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    match found {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => plan_err!("'{option}' must name a readable PEM file with a certificate, not {path:?}"),
    }
}
