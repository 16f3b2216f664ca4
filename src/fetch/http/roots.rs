//! Trust in the system's CA certificates, which are read at the first handshake and not before.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WantsClientCert, WebPkiServerVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use crate::guarded::Guarded;

/// A CA may be installed or withdrawn while the daemon runs, so the roots are read again now and then.
const FRESH_FOR: Duration = Duration::from_secs(3600);

pub fn client_config() -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, Error> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let roots = SystemRoots { provider: provider.clone(), loaded: Mutex::default() };
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(roots)))
}

/// Leaves every decision to rustls' own verifier, and only puts off building it.
#[derive(Debug)]
struct SystemRoots {
    provider: Arc<CryptoProvider>,
    loaded: Mutex<Option<(Instant, Arc<WebPkiServerVerifier>)>>,
}

impl SystemRoots {
    fn verifier(&self) -> Result<Arc<WebPkiServerVerifier>, Error> {
        let mut loaded = self.loaded.held();
        if let Some((_, verifier)) = loaded.as_ref().filter(|(at, _)| at.elapsed() < FRESH_FOR) {
            return Ok(verifier.clone());
        }
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        let verifier = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), self.provider.clone())
            .build()
            .map_err(|_| Error::General("no CA certificates: install ca-certificates, or set SSL_CERT_FILE".into()))?;
        *loaded = Some((Instant::now(), verifier.clone()));
        Ok(verifier)
    }
}

impl ServerCertVerifier for SystemRoots {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        // After a refusal the next handshake reads the roots again, so installing the missing CA is enough.
        self.verifier()?
            .verify_server_cert(leaf, intermediates, name, ocsp, now)
            .inspect_err(|_| *self.loaded.held() = None)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.provider.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.provider.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
