//! Certificate signing requests, and the names in a certificate that a new one is to have again.

use std::collections::BTreeSet;
use std::net::IpAddr;

use rcgen::{CertificateParams, DistinguishedName, DnType};
use x509_parser::extensions::GeneralName;

use super::{Key, certificates, encode, parse};
use crate::problem::{Code, OrProblem, Result};

/// PKCS#10, as PEM. Each of `names` is an IP address or a DNS name.
pub fn request(key: &Key, common_name: &str, organization: Option<&str>, names: &BTreeSet<String>) -> Result<String> {
    let make = || {
        let mut wanted = CertificateParams::new(names.iter().cloned().collect::<Vec<_>>())?;
        wanted.distinguished_name = DistinguishedName::new();
        if let Some(organization) = organization {
            wanted.distinguished_name.push(DnType::OrganizationName, organization);
        }
        wanted.distinguished_name.push(DnType::CommonName, common_name);
        wanted.serialize_request(key.pair())
    };
    let request = make().or_problem(Code::CertificateFailed, "making a signing request")?;
    Ok(encode("CERTIFICATE REQUEST", request.der()))
}

/// The DNS names and IP addresses of the first certificate in some PEM.
pub fn alternative_names(certificate: &str) -> BTreeSet<String> {
    let text = |name: &GeneralName| match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(octets) => {
            let address = <[u8; 4]>::try_from(octets).map(IpAddr::from);
            address.or_else(|_| <[u8; 16]>::try_from(octets).map(IpAddr::from)).ok().map(|it| it.to_string())
        }
        _ => None,
    };
    let chain = certificates(certificate);
    let Some(certificate) = chain.first().and_then(|der| parse(der)) else { return BTreeSet::new() };
    let extension = certificate.subject_alternative_name().ok().flatten();
    extension.iter().flat_map(|extension| &extension.value.general_names).filter_map(text).collect()
}
