//! One `ssl-mode`, in the terms of each of the two clients that talk to PostgreSQL.

use std::sync::Arc;

use datafusion::common::{Result, plan_datafusion_err};
use parking_lot::Mutex;
use pgwire_replication::{SslMode as ReplicationMode, TlsConfig};
use rustls::CertificateError::NotValidForNameContext;
use rustls::Error::InvalidCertificate;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::source::endpoint::{Endpoint, SslMode, tls_provider};

/// A name that the server's certificate has, if `hostname` is not one.
///
/// The replication client checks the name even under `verify-ca`, so it is told to expect one that
/// the query connection saw. It still verifies the chain itself.
pub type CertifiedName = Arc<Mutex<Option<String>>>;

pub fn for_replication(endpoint: &Endpoint, certified_name: &CertifiedName) -> TlsConfig {
    let (client_cert_pem_path, client_key_pem_path) = endpoint.ssl_identity.clone().unzip();
    TlsConfig {
        mode: match endpoint.ssl_mode {
            SslMode::Disabled => ReplicationMode::Disable,
            SslMode::Preferred => ReplicationMode::Prefer,
            SslMode::Required => ReplicationMode::Require,
            SslMode::VerifyCa => ReplicationMode::VerifyCa,
            SslMode::VerifyIdentity => ReplicationMode::VerifyFull,
        },
        ca_pem_path: endpoint.ssl_ca.clone(),
        // Unless it is given here, the client refuses to verify an IP address.
        sni_hostname: certified_name.lock().clone().or_else(|| Some(endpoint.hostname.clone())),
        client_cert_pem_path,
        client_key_pem_path,
    }
}

pub fn for_queries(
    endpoint: &Endpoint,
    certified_name: &CertifiedName,
) -> Result<MakeRustlsConnect> {
    let files = endpoint.load_tls()?;
    let mut roots = RootCertStore::empty();
    if endpoint.ssl_mode >= SslMode::VerifyCa {
        let system = || rustls_native_certs::load_native_certs().certs;
        roots.add_parsable_certificates(files.authorities.unwrap_or_else(system));
    }
    let provider = Arc::new(tls_provider());
    let algorithms = provider.signature_verification_algorithms;
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| plan_datafusion_err!("cannot set up TLS: {error}"))?;
    let verifier = Verifier {
        mode: endpoint.ssl_mode,
        roots,
        algorithms,
        certified_name: Arc::clone(certified_name),
    };
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let config = match files.identity {
        Some((chain, key)) => builder.with_client_auth_cert(chain, key).map_err(|error| {
            plan_datafusion_err!("'ssl-cert' and 'ssl-key' are not a usable pair: {error}")
        })?,
        None => builder.with_no_client_auth(),
    };
    Ok(MakeRustlsConnect::new(config))
}

/// Checks as much of the server's certificate as the mode asks for.
#[derive(Debug)]
struct Verifier {
    mode: SslMode,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
    certified_name: CertifiedName,
}

/// A name that the certificate is valid for, taken from the error about a name that it is not.
fn passing_name(error: &rustls::Error) -> Option<String> {
    let InvalidCertificate(NotValidForNameContext { presented, .. }) = error else { return None };
    presented.iter().find_map(|name| {
        let name = name.strip_prefix("DnsName(").or(name.strip_prefix("IpAddress("))?;
        Some(name.trim_matches(['"', ')']).replace('*', "any"))
    })
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.mode >= SslMode::VerifyCa {
            let parsed = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                chain,
                now,
                self.algorithms.all,
            )?;
            match verify_server_name(&parsed, name) {
                Err(error) if self.mode == SslMode::VerifyIdentity => return Err(error),
                outcome => {
                    *self.certified_name.lock() = outcome.err().as_ref().and_then(passing_name)
                }
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
