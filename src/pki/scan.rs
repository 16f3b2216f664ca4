//! Finds the credentials that another program left in a node's files.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use time::OffsetDateTime;

use super::key::is_key;
use super::{CERTIFICATE, Credential, Key, blocks, certificates, encode, parse};

/// `-----BEGIN`, as far as its base64 does not depend on what follows.
const ENCODED_PEM: &str = "LS0tLS1CRUdJT";

/// Every certificate in `files` whose key is there too, as plain PEM or in base64 as a kubeconfig has it.
pub fn scan(files: &[&[u8]]) -> Vec<Credential> {
    let texts: Vec<_> = files.iter().flat_map(|file| with_decoded(&String::from_utf8_lossy(file))).collect();
    let (keys, others): (Vec<_>, Vec<_>) = texts.iter().flat_map(|text| blocks(text)).partition(is_key);
    let keys: Vec<_> = keys.iter().filter_map(|block| Key::from_block(block).ok()).collect();
    let mut found = Vec::new();
    for block in others.iter().filter(|block| block.tag() == CERTIFICATE) {
        let Some(certificate) = parse(block.contents()) else { continue };
        let Some(key) = keys.iter().find(|key| key.public_der() == certificate.public_key().raw) else { continue };
        let credential = Credential { certificate: encode(CERTIFICATE, block.contents()), key: key.pem() };
        if !found.contains(&credential) {
            found.push(credential);
        }
    }
    found
}

#[derive(Clone, Copy, Debug)]
pub struct Validity {
    pub start: OffsetDateTime,
    pub end: OffsetDateTime,
    pub is_ca: bool,
}

/// Of every certificate in a file, in either form.
pub fn validities(file: &[u8]) -> Vec<Validity> {
    let validity = |der: Vec<u8>| {
        let certificate = parse(&der)?;
        let (start, end) = (certificate.validity().not_before, certificate.validity().not_after);
        Some(Validity { start: start.to_datetime(), end: end.to_datetime(), is_ca: certificate.is_ca() })
    };
    with_decoded(&String::from_utf8_lossy(file))
        .iter()
        .flat_map(|text| certificates(text))
        .filter_map(validity)
        .collect()
}

fn with_decoded(text: &str) -> Vec<String> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"+/=".contains(c));
    let decoded =
        words.filter(|word| word.starts_with(ENCODED_PEM)).filter_map(|word| BASE64_STANDARD.decode(word).ok());
    decoded.filter_map(|bytes| String::from_utf8(bytes).ok()).chain([text.to_owned()]).collect()
}
