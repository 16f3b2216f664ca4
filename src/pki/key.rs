//! Private keys: made as kops makes them, and read in any usual encoding.

use std::fmt;

use rcgen::{KeyPair, PKCS_RSA_SHA256, PublicKeyData, RsaKeySize, SigningKey};
use rustls::pki_types::PrivateKeyDer;

use super::{blocks, encode};
use crate::problem::{Code, OrProblem, Problem, Result};
use crate::secret::Secret;

const PKCS1: &str = "RSA PRIVATE KEY";
const SEC1: &str = "EC PRIVATE KEY";
const PKCS8: &str = "PRIVATE KEY";

pub struct Key {
    pair: KeyPair,
    pem: Secret<String>,
}

impl Key {
    /// RSA-2048, which is all that kops-controller signs. Blocks for about a tenth of a second.
    pub fn generate() -> Result<Self> {
        let failed = Code::CertificateFailed;
        let pair = KeyPair::generate_rsa_for(&PKCS_RSA_SHA256, RsaKeySize::_2048).or_problem(failed, "making a key")?;
        let pkcs1 = unwrap_pkcs8(pair.serialized_der()).or_problem(failed, "encoding a new key")?;
        Ok(Self { pair, pem: Secret::new(encode(PKCS1, &pkcs1)) })
    }

    /// The first private key in `text`: PKCS#1, SEC1 or PKCS#8.
    pub fn parse(text: &str) -> Result<Self> {
        let block = blocks(text).find(is_key);
        Self::from_block(&block.ok_or_else(|| Problem::new(Code::CertificateFailed, "no PEM private key was found"))?)
    }

    pub(super) fn from_block(block: &pem::Pem) -> Result<Self> {
        let der = match block.tag() {
            PKCS1 => PrivateKeyDer::Pkcs1(block.contents().into()),
            SEC1 => PrivateKeyDer::Sec1(block.contents().into()),
            _ => PrivateKeyDer::Pkcs8(block.contents().into()),
        };
        let pair = KeyPair::try_from(&der).map_err(|_| {
            let message = "the private key is damaged, or is neither RSA of 2048 to 8192 bits, ECDSA nor Ed25519";
            Problem::new(Code::CertificateFailed, message)
        })?;
        Ok(Self { pair, pem: Secret::new(encode(block.tag(), block.contents())) })
    }

    pub fn pem(&self) -> Secret<String> {
        self.pem.clone()
    }

    /// SubjectPublicKeyInfo.
    pub fn public_pem(&self) -> String {
        encode("PUBLIC KEY", &self.public_der())
    }

    pub(super) fn pair(&self) -> &KeyPair {
        &self.pair
    }

    pub(super) fn public_der(&self) -> Vec<u8> {
        self.pair.subject_public_key_info()
    }

    pub fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        self.pair.algorithm()
    }

    /// Hashes and signs by [`Self::algorithm`]. An ECDSA signature is in ASN.1.
    pub fn sign(&self, message: &[u8]) -> Result<Vec<u8>> {
        self.pair.sign(message).or_problem(Code::CertificateFailed, "signing")
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pem.fmt(f)
    }
}

pub(super) fn is_key(block: &pem::Pem) -> bool {
    [PKCS1, SEC1, PKCS8].contains(&block.tag())
}

/// PKCS#8 is a version, an algorithm, and the algorithm's own encoding of the key.
fn unwrap_pkcs8(der: &[u8]) -> yasna::ASN1Result<Vec<u8>> {
    yasna::parse_der(der, |reader| {
        reader.read_sequence(|fields| {
            fields.next().read_u8()?;
            fields.next().read_der()?;
            fields.next().read_bytes()
        })
    })
}
