//! Judges whether a key and certificate can serve as the ones that a plan asks for.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use aws_lc_rs::signature::{ECDSA_P521_SHA512_ASN1, UnparsedPublicKey};
use time::OffsetDateTime;
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::GeneralName;

use super::issue::octets;
use super::{Credential, Key, certificates, common_name, parse};
use crate::plan::{Certificate, Issuer, LocalIssuer, Purpose, RemoteIssuer};
use crate::problem::{Code, Problem, Result};

/// Renewal starts in the last fifth of a certificate's life: about three months, for kops' lifetimes.
const RENEWAL_DIVISOR: i64 = 5;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fitness {
    Fit,
    /// Usable, but to be renewed if that is possible.
    Expiring,
    Unfit(String),
}

/// The reason why a credential is unfit.
type Verdict<T = ()> = Result<T, String>;

pub fn fitness(wanted: &Certificate, credential: &Credential, now: SystemTime) -> Fitness {
    judge(wanted, credential, OffsetDateTime::from(now).unix_timestamp()).unwrap_or_else(Fitness::Unfit)
}

/// Pairs a certificate that a server sent with the key that it was asked to sign.
pub fn accept(wanted: &Certificate, key: &Key, certificate: &str) -> Result<Credential> {
    let credential = Credential { certificate: certificate.to_owned(), key: key.pem() };
    match fitness(wanted, &credential, SystemTime::now()) {
        Fitness::Fit | Fitness::Expiring => Ok(credential),
        Fitness::Unfit(reason) => Err(Problem::new(
            Code::CertificateFailed,
            format!("the certificate issued for {} cannot be used: {reason}", wanted.name),
        )),
    }
}

/// When the first certificate in some PEM runs out.
pub fn expiry(certificate: &str) -> Option<SystemTime> {
    let seconds = parse(certificates(certificate).first()?)?.validity().not_after.timestamp();
    UNIX_EPOCH.checked_add(Duration::from_secs(seconds.try_into().ok()?))
}

/// From when a certificate that a server signed counts as expiring.
pub fn renewal_time(certificate: &str) -> Option<SystemTime> {
    let validity = parse(certificates(certificate).first()?)?.validity().clone();
    let (start, end) = (validity.not_before.timestamp(), validity.not_after.timestamp());
    let seconds = end.saturating_sub(end.saturating_sub(start) / RENEWAL_DIVISOR).saturating_add(1);
    UNIX_EPOCH.checked_add(Duration::from_secs(seconds.try_into().ok()?))
}

fn judge(wanted: &Certificate, credential: &Credential, now: i64) -> Verdict<Fitness> {
    let chain = certificates(&credential.certificate);
    let der = chain.first().ok_or("it is not a PEM certificate")?;
    let certificate = parse(der).ok_or("it is not an X.509 certificate")?;
    let key = Key::parse(credential.key.expose()).map_err(|problem| problem.message)?;
    require(certificate.public_key().raw == key.public_der(), "it is for another key")?;

    let validity = certificate.validity();
    let (start, end) = (validity.not_before.timestamp(), validity.not_after.timestamp());
    let name = common_name(der).unwrap_or_default();
    let life = match &wanted.issuer {
        Issuer::Local(issuer) => {
            let signer = if issuer.is_self_signed() { &credential.certificate } else { &issuer.signer_certificate };
            signed_by(&certificate, signer, &wanted.signer)?;
            local(&certificate, &name, issuer)?;
            // Not asked of a server's certificate: there it is this node's clock that is wrong, and a new one would not help.
            require(start <= now, format_args!("it is not valid before {}", validity.not_before))?;
            i64::from(issuer.lifetime_hours) * 3600
        }
        Issuer::Remote(issuer) => {
            signed_by(&certificate, &issuer.signer_certificates, &wanted.signer)?;
            remote(&certificate, &name, &wanted.name, issuer)?;
            end.saturating_sub(start)
        }
    };
    require(now < end, format_args!("it expired on {}", validity.not_after))?;
    Ok(if end.saturating_sub(now) < life / RENEWAL_DIVISOR { Fitness::Expiring } else { Fitness::Fit })
}

fn require(holds: bool, reason: impl ToString) -> Verdict {
    if holds { Ok(()) } else { Err(reason.to_string()) }
}

/// Whether a CA of the bundle signed the first certificate in this PEM text.
pub fn is_issued_by(certificate: &str, bundle: &str) -> bool {
    certificates(certificate).first().and_then(|der| parse(der)).is_some_and(|it| signed_by(&it, bundle, "CA").is_ok())
}

fn signed_by(certificate: &X509Certificate, bundle: &str, signer: &str) -> Verdict {
    let signed = certificates(bundle).iter().filter_map(|der| parse(der)).any(|ca| {
        ca.subject().as_raw() == certificate.issuer().as_raw()
            && (certificate.verify_signature(Some(ca.public_key())).is_ok() || signed_with_p521(certificate, &ca))
    });
    require(signed, format_args!("it was not signed by this cluster's {signer}"))
}

/// x509-parser does not know this curve.
fn signed_with_p521(certificate: &X509Certificate, ca: &X509Certificate) -> bool {
    let key = UnparsedPublicKey::new(&ECDSA_P521_SHA512_ASN1, &ca.public_key().subject_public_key.data);
    key.verify(certificate.tbs_certificate.as_ref(), &certificate.signature_value.data).is_ok()
}

fn local(certificate: &X509Certificate, name: &str, issuer: &LocalIssuer) -> Verdict {
    named(name, &issuer.common_name)?;
    let wanted: BTreeSet<_> = issuer.organization.iter().map(String::as_str).collect();
    require(organizations(certificate) == wanted, "its organizations differ")?;
    require(purpose(certificate) == Some(issuer.purpose), "its key usage differs")?;

    let (mut names, mut addresses) = (BTreeSet::new(), BTreeSet::new());
    let extension = certificate.subject_alternative_name().ok().flatten();
    for name in extension.iter().flat_map(|extension| &extension.value.general_names) {
        match name {
            GeneralName::DNSName(name) => names.insert(*name),
            GeneralName::IPAddress(address) => addresses.insert(address.to_vec()),
            _ => return Err("it has an alternative name of another kind".to_owned()),
        };
    }
    require(names == issuer.dns_names.iter().map(String::as_str).collect(), "its DNS names differ")?;
    require(addresses == issuer.addresses.iter().copied().map(octets).collect(), "its addresses differ")
}

/// The server chooses the subject. But all of a node's certificates come from one CA, so where the node's name is
/// not known beforehand, kubelet's two must still be told from the others.
fn remote(certificate: &X509Certificate, name: &str, role: &str, issuer: &RemoteIssuer) -> Verdict {
    let needed = if role == "kubelet-server" { Purpose::Server } else { Purpose::Client };
    if let Some(wanted) = &issuer.common_name {
        // kops gives a serving certificate the node's name, and Kubernetes' signer the node's user name.
        let bare = name.strip_prefix("system:node:").filter(|_| needed == Purpose::Server);
        named(bare.unwrap_or(name), wanted)?;
    }
    // A certificate that names no use may be put to any.
    let serves = matches!(certificate.extended_key_usage(), Ok(None))
        || purpose(certificate).is_some_and(|purpose| [needed, Purpose::ClientAndServer].contains(&purpose));
    require(serves, "its key usage differs")?;
    require(role != "kubelet" || organizations(certificate).contains("system:nodes"), "it is not a node's")
}

fn named(name: &str, wanted: &str) -> Verdict {
    require(name == wanted, format_args!("it names {name:?}, not {wanted:?}"))
}

fn organizations<'a>(certificate: &'a X509Certificate) -> BTreeSet<&'a str> {
    certificate.subject().iter_organization().filter_map(|organization| organization.as_str().ok()).collect()
}

fn purpose(certificate: &X509Certificate) -> Option<Purpose> {
    let usage = certificate.extended_key_usage().ok()??.value;
    match (usage.client_auth, usage.server_auth) {
        (true, true) => Some(Purpose::ClientAndServer),
        (true, false) => Some(Purpose::Client),
        (false, true) => Some(Purpose::Server),
        (false, false) => None,
    }
}
