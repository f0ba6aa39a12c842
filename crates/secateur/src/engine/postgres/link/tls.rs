//! TLS with libpq's modes, which differ in how much of the server's certificate they check.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::url::{Options, malformed};
use crate::error::{Error, Result};

const SYSTEM_ROOTS: &str = "system";

/// Takes the options about certificates out of `options`, and leaves an `sslmode` that the driver knows.
pub(super) fn configure(options: &mut Options, is_local_socket: bool) -> Result<MakeRustlsConnect> {
    let mut file = |option: &str, usual: &str| {
        let usual = env::home_dir().map(|home| home.join(".postgresql").join(usual)).filter(|file| file.exists());
        options.remove(option).map(PathBuf::from).or(usual)
    };
    let root_file = file("sslrootcert", "root.crt");
    let identity = (file("sslcert", "postgresql.crt"), file("sslkey", "postgresql.key"));
    let uses_system = root_file.as_deref() == Some(Path::new(SYSTEM_ROOTS));
    let mode = options.remove("sslmode").unwrap_or(if uses_system { "verify-full" } else { "prefer" }.into());
    let (driver_mode, trusted) = match (mode.to_ascii_lowercase().as_str(), root_file.filter(|_| !uses_system)) {
        _ if is_local_socket => ("disable", None),
        ("disable", _) => ("disable", None),
        ("verify-full", None) => ("require", Some(rustls_native_certs::load_native_certs().certs)),
        // Anyone can get a certificate from a public authority, so that proves nothing unless the name is checked.
        _ if uses_system => return Err(malformed("needs sslmode=verify-full to go with sslrootcert=system")),
        ("verify-ca", None) => return Err(malformed("needs an sslrootcert to go with sslmode=verify-ca")),
        ("require" | "verify-ca" | "verify-full", Some(file)) => ("require", Some(certificates_in(&file)?)),
        ("require", None) => ("require", None),
        ("allow" | "prefer", _) => ("prefer", None),
        _ => return Err(malformed("needs disable, allow, prefer, require, verify-ca or verify-full as its sslmode")),
    };
    options.insert("sslmode".into(), driver_mode.into());

    #[allow(deprecated, reason = "its successor adds post-quantum key exchange, but takes minutes to compile")]
    let provider = crypto::ring::default_provider();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().flatten().cloned());
    let checks_name = mode.eq_ignore_ascii_case("verify-full");
    let verifier = Verifier { trusted, roots, checks_name, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
    let builder = builder.map_err(malformed)?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match identity {
        (Some(certificate), Some(key_file)) => {
            let key = PrivateKeyDer::from_pem_file(&key_file).map_err(|error| unusable(&key_file, error))?;
            builder.with_client_auth_cert(certificates_in(&certificate)?, key).map_err(|it| unusable(&key_file, it))?
        }
        (Some(_), None) => return Err(malformed("needs an sslkey to go with its sslcert")),
        (None, _) => builder.with_no_client_auth(),
    };
    config.alpn_protocols.push(b"postgresql".into());
    Ok(MakeRustlsConnect::new(config))
}

fn certificates_in(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let certificates = CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    match certificates.map_err(|error| unusable(file, error))? {
        none if none.is_empty() => Err(unusable(file, "it has no certificate")),
        certificates => Ok(certificates),
    }
}

fn unusable(file: &Path, why: impl std::fmt::Display) -> Error {
    Error::invalid(format!("cannot use {} for TLS: {why}", file.display())).with_hint("name an unencrypted PEM file")
}

#[derive(Debug)]
struct Verifier {
    /// `None` if the mode checks no certificate.
    trusted: Option<Vec<CertificateDer<'static>>>,
    roots: RootCertStore,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(trusted) = &self.trusted {
            let parsed = ParsedCertificate::try_from(own)?;
            // A self-signed certificate is trusted by naming it as the root.
            if !trusted.contains(own) {
                verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, chain, now, self.algorithms.all)?;
            }
            if self.checks_name {
                verify_server_name(&parsed, name)?;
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
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
