//! Issues a certificate from a CA whose key the node holds, or one that signs itself.
//!
//! The DER is written here because rcgen rebuilds the issuer's name from a map. That drops repeated attributes, and
//! verifiers compare the name byte for byte. It could not write two organizations in a subject either.

use std::net::IpAddr;
use std::time::SystemTime;

use time::{Duration, OffsetDateTime};
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::ParsedExtension;
use yasna::models::{GeneralizedTime, ObjectIdentifier, UTCTime};
use yasna::{DERWriter, Tag, construct_der};

use super::{CERTIFICATE, Credential, Key, certificates, encode, parse};
use crate::plan::{LocalIssuer, Purpose};
use crate::problem::{Code, Problem, Result};

/// So that a peer whose clock is behind accepts a new certificate.
const BACKDATING: Duration = Duration::hours(48);

const COMMON_NAME: &[u64] = &[2, 5, 4, 3];
const ORGANIZATION: &[u64] = &[2, 5, 4, 10];
const KEY_USAGE: &[u64] = &[2, 5, 29, 15];
const ALTERNATIVE_NAMES: &[u64] = &[2, 5, 29, 17];
const BASIC_CONSTRAINTS: &[u64] = &[2, 5, 29, 19];
const AUTHORITY_KEY_ID: &[u64] = &[2, 5, 29, 35];
const EXTENDED_KEY_USAGE: &[u64] = &[2, 5, 29, 37];
const SERVER_AUTH: &[u64] = &[1, 3, 6, 1, 5, 5, 7, 3, 1];
const CLIENT_AUTH: &[u64] = &[1, 3, 6, 1, 5, 5, 7, 3, 2];

pub fn issue(request: &LocalIssuer, key: &Key) -> Result<Credential> {
    let signer_key = if request.is_self_signed() { key.pem() } else { request.signer_key.clone() };
    let signer_key = Key::parse(signer_key.expose()).map_err(|problem| problem.at("the signer's key"))?;
    let (bundle, public) = (certificates(&request.signer_certificate), signer_key.public_der());
    let signer = bundle.iter().filter_map(|der| parse(der)).find(|ca| ca.public_key().raw == public);
    if signer.is_none() && !request.is_self_signed() {
        return Err(failed("the signer's certificate is unreadable, or is not for its key"));
    }
    if let Some(name) = request.dns_names.iter().find(|name| name.is_empty() || !name.is_ascii()) {
        return Err(failed(format!("{name:?} cannot be a DNS name in a certificate")));
    }

    let algorithm = signature_algorithm(&signer_key)?;
    let validity = validity(request.lifetime_hours)?;
    let mut serial = [0; 16];
    aws_lc_rs::rand::fill(&mut serial).map_err(|_| failed("the system gave no random bytes"))?;
    let body = sequence(&[
        construct_der(|der| der.write_tagged(Tag::context(0), |version| version.write_u8(2))),
        construct_der(|der| der.write_bigint_bytes(&serial, true)),
        algorithm.clone(),
        signer.as_ref().map_or_else(|| subject(request), |ca| ca.subject().as_raw().to_vec()),
        validity,
        subject(request),
        key.public_der(),
        construct_der(|der| {
            der.write_tagged(Tag::context(3), |list| list.write_der(&extensions(request, signer.as_ref())))
        }),
    ]);
    let signature = signer_key.sign(&body)?;
    let signature = construct_der(|der| der.write_bitvec_bytes(&signature, signature.len() * 8));
    Ok(Credential { certificate: encode(CERTIFICATE, &sequence(&[body, algorithm, signature])), key: key.pem() })
}

fn failed(message: impl Into<String>) -> Problem {
    Problem::new(Code::CertificateFailed, message)
}

fn sequence(fields: &[Vec<u8>]) -> Vec<u8> {
    construct_der(|der| der.write_sequence(|list| fields.iter().for_each(|field| list.next().write_der(field))))
}

fn oid(arcs: &[u64]) -> Vec<u8> {
    construct_der(|der| der.write_oid(&ObjectIdentifier::from_slice(arcs)))
}

fn signature_algorithm(signer: &Key) -> Result<Vec<u8>> {
    let ecdsa = |hash| vec![oid(&[1, 2, 840, 10045, 4, 3, hash])];
    let known = [
        (&rcgen::PKCS_RSA_SHA256, vec![oid(&[1, 2, 840, 113549, 1, 1, 11]), construct_der(|der| der.write_null())]),
        (&rcgen::PKCS_ECDSA_P256_SHA256, ecdsa(2)),
        (&rcgen::PKCS_ECDSA_P384_SHA384, ecdsa(3)),
        (&rcgen::PKCS_ECDSA_P521_SHA512, ecdsa(4)),
        (&rcgen::PKCS_ED25519, vec![oid(&[1, 3, 101, 112])]),
    ];
    let found = known.iter().find(|(algorithm, _)| *algorithm == signer.algorithm());
    found.map(|(_, fields)| sequence(fields)).ok_or_else(|| failed("the signer's key is not RSA, ECDSA or Ed25519"))
}

fn validity(lifetime_hours: u32) -> Result<Vec<u8>> {
    let now = OffsetDateTime::from(SystemTime::now());
    let bound = |offset: Duration| {
        let time = now.checked_add(offset)?.replace_nanosecond(0).ok()?;
        // RFC 5280 wants two-digit years for as long as they last.
        if (1950..2050).contains(&time.year()) {
            UTCTime::from_datetime_opt(time).map(|time| construct_der(|der| der.write_utctime(&time)))
        } else {
            GeneralizedTime::from_datetime_opt(time).map(|time| construct_der(|der| der.write_generalized_time(&time)))
        }
    };
    let bounds = bound(-BACKDATING).zip(bound(Duration::hours(lifetime_hours.into())));
    let (start, end) = bounds.ok_or_else(|| failed(format!("a lifetime of {lifetime_hours} hours is too long")))?;
    Ok(sequence(&[start, end]))
}

/// As Go writes one: the organizations in one set, then the common name.
fn subject(request: &LocalIssuer) -> Vec<u8> {
    let attribute = |kind, value: &String| sequence(&[oid(kind), construct_der(|der| der.write_utf8_string(value))]);
    let set = |kind, values: &[String]| {
        construct_der(|der| {
            der.write_set_of(|set| values.iter().for_each(|value| set.next().write_der(&attribute(kind, value))))
        })
    };
    let parts = [(ORGANIZATION, &request.organization[..]), (COMMON_NAME, std::slice::from_ref(&request.common_name))];
    let filled = parts.into_iter().filter(|(_, values)| !values.is_empty());
    sequence(&filled.map(|(kind, values)| set(kind, values)).collect::<Vec<_>>())
}

fn extensions(request: &LocalIssuer, signer: Option<&X509Certificate>) -> Vec<u8> {
    // Digital signature alone, or with key encipherment.
    let (signs, signs_and_enciphers) = ((0x80, 1), (0xa0, 3));
    let ((usage, bits), purposes) = match request.purpose {
        Purpose::Client => (signs, vec![oid(CLIENT_AUTH)]),
        Purpose::Server => (signs_and_enciphers, vec![oid(SERVER_AUTH)]),
        Purpose::ClientAndServer => (signs_and_enciphers, vec![oid(CLIENT_AUTH), oid(SERVER_AUTH)]),
    };
    let mut list = vec![
        extension(KEY_USAGE, true, &construct_der(|der| der.write_bitvec_bytes(&[usage], bits))),
        extension(EXTENDED_KEY_USAGE, false, &sequence(&purposes)),
        extension(BASIC_CONSTRAINTS, true, &sequence(&[])),
    ];
    list.extend(signer.into_iter().flat_map(|ca| ca.iter_extensions()).find_map(
        |found| match found.parsed_extension() {
            ParsedExtension::SubjectKeyIdentifier(id) => {
                Some(extension(AUTHORITY_KEY_ID, false, &sequence(&[tagged(0, id.0)])))
            }
            _ => None,
        },
    ));
    let names = request.dns_names.iter().map(|name| tagged(2, name.as_bytes()));
    let names: Vec<_> = names.chain(request.addresses.iter().map(|address| tagged(7, &octets(*address)))).collect();
    if !names.is_empty() {
        list.push(extension(ALTERNATIVE_NAMES, false, &sequence(&names)));
    }
    sequence(&list)
}

fn extension(kind: &[u64], critical: bool, value: &[u8]) -> Vec<u8> {
    let mut fields = vec![oid(kind)];
    fields.extend(critical.then(|| construct_der(|der| der.write_bool(true))));
    fields.push(construct_der(|der| der.write_bytes(value)));
    sequence(&fields)
}

fn tagged(number: u64, bytes: &[u8]) -> Vec<u8> {
    construct_der(|der| der.write_tagged_implicit(Tag::context(number), |value: DERWriter| value.write_bytes(bytes)))
}

pub(super) fn octets(address: IpAddr) -> Vec<u8> {
    match address.to_canonical() {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    }
}
