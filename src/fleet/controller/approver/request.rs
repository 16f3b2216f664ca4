//! What a node may ask for: one of three certificates, and nothing beside it.

use std::net::IpAddr;

use k8s_openapi::api::certificates::v1::CertificateSigningRequestSpec as Spec;
use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::cri_attributes::ParsedCriAttribute;
use x509_parser::extensions::{GeneralName, ParsedExtension};
use x509_parser::oid_registry::{OID_X509_COMMON_NAME, OID_X509_ORGANIZATION_NAME};
use x509_parser::prelude::FromDer;

use crate::fleet::identity::Identity;
use crate::problem::{Code, Problem, Result};

const NODES: &str = "system:nodes";
const NODE_PREFIX: &str = "system:node:";
const KUBE_PROXY: &str = "system:kube-proxy";
const LONGEST: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    KubeletClient,
    KubeletServing,
    KubeProxy,
}

/// The names and addresses that a request is for. Only a serving certificate has any.
#[derive(Default)]
pub struct Request {
    names: Vec<String>,
    addresses: Vec<IpAddr>,
}

/// The node that made the request, if one did. The API server fills these fields in from the caller's credential.
pub fn requester(spec: &Spec) -> Option<&str> {
    let is_node = spec.groups.iter().flatten().any(|group| group == NODES);
    spec.username.as_deref()?.strip_prefix(NODE_PREFIX).filter(|_| is_node)
}

impl Request {
    /// `None` if it is for a signer that is none of the controller's business.
    pub fn read(spec: &Spec, node_name: &str, kube_proxy: bool) -> Result<Option<Self>> {
        let kind = match spec.signer_name.as_str() {
            "kubernetes.io/kube-apiserver-client-kubelet" => Kind::KubeletClient,
            "kubernetes.io/kubelet-serving" => Kind::KubeletServing,
            "kubernetes.io/kube-apiserver-client" if kube_proxy => Kind::KubeProxy,
            "kubernetes.io/kube-apiserver-client" => return Err(refusal("its signer needs --approve-kube-proxy")),
            _ => return Ok(None),
        };
        check_usages(kind, spec.usages.as_deref().unwrap_or_default())?;
        let der = only_block(&spec.request.0).ok_or_else(|| refusal("it is not one PEM block of at most 16 KiB"))?;
        let Ok(([], parsed)) = X509CertificationRequest::from_der(&der) else {
            return Err(refusal("it cannot be read"));
        };
        parsed.verify_signature().map_err(|_| refusal("its key is too weak, or its signature is wrong"))?;
        check_subject(kind, &parsed, node_name)?;
        let request = Self::alternative_names(&parsed)?;
        match (kind == Kind::KubeletServing, request.names.is_empty() && request.addresses.is_empty()) {
            (true, true) => Err(refusal("a serving certificate needs a name or an address")),
            (false, false) => Err(refusal("a client certificate may have no alternative names")),
            _ => Ok(Some(request)),
        }
    }

    pub fn confirm(&self, identity: &Identity) -> Result<()> {
        let name = self.names.iter().find(|name| !identity.names.iter().any(|own| own.eq_ignore_ascii_case(name)));
        let address = self.addresses.iter().find(|address| !identity.addresses.contains(address));
        match name.map(|name| format!("the name {name:?}")).or(address.map(|it| format!("the address {it}"))) {
            Some(unconfirmed) => Err(refusal(format!("EC2 does not give {} {unconfirmed}", identity.instance_id))),
            None => Ok(()),
        }
    }

    fn alternative_names(parsed: &X509CertificationRequest) -> Result<Self> {
        let mut request = Self::default();
        for attribute in parsed.certification_request_info.attributes() {
            let ParsedCriAttribute::ExtensionRequest(asked) = attribute.parsed_attribute() else {
                return Err(refusal(format!("it has the attribute {}", attribute.oid)));
            };
            for extension in &asked.extensions {
                let ParsedExtension::SubjectAlternativeName(names) = extension.parsed_extension() else {
                    return Err(refusal(format!("it asks for the extension {}", extension.oid)));
                };
                for name in &names.general_names {
                    request.add(name).ok_or_else(|| refusal("an alternative name is no DNS name or IP address"))?;
                }
            }
        }
        Ok(request)
    }

    fn add(&mut self, name: &GeneralName) -> Option<()> {
        match *name {
            GeneralName::DNSName(name) => self.names.push(name.to_owned()),
            GeneralName::IPAddress(bytes) => {
                let four = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
                self.addresses.push(four.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()?);
            }
            _ => return None,
        }
        Some(())
    }
}

/// With two blocks, the signer might read another than the one that was checked.
fn only_block(text: &[u8]) -> Option<Vec<u8>> {
    let text = str::from_utf8(text).ok().filter(|text| text.len() <= LONGEST)?;
    let block = pem::parse(text).ok().filter(|_| text.matches("-----BEGIN").count() == 1)?;
    (block.tag() == "CERTIFICATE REQUEST").then(|| block.into_contents())
}

fn check_usages(kind: Kind, usages: &[String]) -> Result<()> {
    let purpose = if kind == Kind::KubeletServing { "server auth" } else { "client auth" };
    let mut given: Vec<_> = usages.iter().map(String::as_str).filter(|usage| *usage != "key encipherment").collect();
    given.sort_by_key(|usage| *usage == purpose);
    match given == ["digital signature", purpose] {
        true => Ok(()),
        false => Err(refusal(format!("its usages must be digital signature, {purpose}, and at most key encipherment"))),
    }
}

fn check_subject(kind: Kind, parsed: &X509CertificationRequest, node_name: &str) -> Result<()> {
    let user = format!("{NODE_PREFIX}{node_name}");
    let (wanted, shown) = match kind {
        Kind::KubeProxy => (vec![(OID_X509_COMMON_NAME, KUBE_PROXY)], format!("CN={KUBE_PROXY}")),
        _ => {
            (vec![(OID_X509_COMMON_NAME, &*user), (OID_X509_ORGANIZATION_NAME, NODES)], format!("O={NODES},CN={user}"))
        }
    };
    let given: Vec<_> = parsed.certification_request_info.subject.iter_attributes().collect();
    let has = |(oid, value): &(_, &str)| given.iter().any(|it| it.attr_type() == oid && it.as_str() == Ok(value));
    match given.len() == wanted.len() && wanted.iter().all(has) {
        true => Ok(()),
        false => Err(refusal(format!("its subject is not exactly {shown}"))),
    }
}

fn refusal(cause: impl Into<String>) -> Problem {
    Problem::new(Code::RenewalFailed, cause)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;
    use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};

    use super::*;

    fn client_request(common_name: &str, damage: fn(&mut Vec<u8>)) -> Result<Option<Request>> {
        let mut parameters = CertificateParams::default();
        parameters.distinguished_name = DistinguishedName::new();
        parameters.distinguished_name.push(DnType::OrganizationName, NODES);
        parameters.distinguished_name.push(DnType::CommonName, common_name);
        let mut der = parameters.serialize_request(&KeyPair::generate().unwrap()).unwrap().der().to_vec();
        damage(&mut der);
        let spec = Spec {
            request: ByteString(crate::pki::encode("CERTIFICATE REQUEST", &der).into_bytes()),
            signer_name: "kubernetes.io/kube-apiserver-client-kubelet".to_owned(),
            usages: Some(vec!["client auth".to_owned(), "digital signature".to_owned()]),
            ..Spec::default()
        };
        Request::read(&spec, "a", false)
    }

    /// Recent API servers refuse these themselves.
    #[test]
    fn a_request_is_whole_and_for_the_node_itself() {
        assert!(client_request("system:node:a", |_| ()).unwrap().is_some());
        let cause = |name, damage| client_request(name, damage).err().unwrap().message;
        for name in ["system:node:b", "system:node:ab", "system:node:A", "a", KUBE_PROXY] {
            assert!(cause(name, |_| ()).contains("subject"), "{name}");
        }
        assert!(cause("system:node:a", |der| *der.last_mut().unwrap() ^= 1).contains("signature"));
        assert!(cause("system:node:a", |der| der.push(0)).contains("cannot be read"));
    }
}
