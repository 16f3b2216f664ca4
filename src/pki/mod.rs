//! Keys and certificates.

mod fitness;
mod issue;
mod key;
mod request;
mod scan;
#[cfg(test)]
mod tests;

pub use fitness::{Fitness, accept, expiry, fitness, is_issued_by, renewal_time};
pub use issue::issue;
pub use key::Key;
use pem::{EncodeConfig, LineEnding, Pem};
pub use request::{alternative_names, request};
pub use scan::{Validity, scan, validities};
use serde::{Deserialize, Serialize};
use x509_parser::certificate::X509Certificate;

use crate::plan::RemoteIssuer;
use crate::secret::Secret;

/// A certificate and its key, both PEM.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    pub certificate: String,
    pub key: Secret<String>,
}

/// A key for another machine to sign.
#[derive(Clone, Debug, PartialEq)]
pub struct SigningRequest {
    pub name: String,
    pub signer: String,
    pub keypair: String,
    pub issuer: RemoteIssuer,
    /// SubjectPublicKeyInfo, as PEM.
    pub public_key: String,
}

const CERTIFICATE: &str = "CERTIFICATE";

/// The DER of each certificate in a PEM bundle.
pub fn certificates(bundle: &str) -> Vec<Vec<u8>> {
    blocks(bundle).filter(|block| block.tag() == CERTIFICATE).map(Pem::into_contents).collect()
}

/// The common name of a DER certificate's subject, if it has just one.
pub fn common_name(certificate: &[u8]) -> Option<String> {
    let certificate = parse(certificate)?;
    let mut names = certificate.subject().iter_common_name();
    let name = names.next()?.as_str().ok()?;
    names.next().is_none().then(|| name.to_owned())
}

/// The common names in a PEM bundle, for people.
pub fn names(bundle: &str) -> String {
    let names = certificates(bundle).into_iter().map(|der| format!("{:?}", common_name(&der).unwrap_or_default()));
    names.collect::<Vec<_>>().join(" or ")
}

/// PEM with the line ends that Go writes.
pub fn encode(label: &str, der: &[u8]) -> String {
    pem::encode_config(&Pem::new(label, der), EncodeConfig::new().set_line_ending(LineEnding::LF))
}

/// Like Go, passes over a damaged block and reads on.
fn blocks(text: &str) -> impl Iterator<Item = Pem> {
    const BEGIN: &str = "-----BEGIN ";
    text.split(BEGIN).skip(1).filter_map(|rest| pem::parse(format!("{BEGIN}{rest}")).ok())
}

fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    x509_parser::parse_x509_certificate(der).ok().map(|(_, certificate)| certificate)
}
