//! A key made on the node, and the certificate for it.

use std::net::IpAddr;

use serde::Serialize;
use url::Url;

use crate::secret::Secret;

/// Files refer to it by name, through [`super::Part`].
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Certificate {
    pub name: String,
    /// The name of the signing keyset, and which of its keypairs signs.
    pub signer: String,
    pub keypair: String,
    pub issuer: Issuer,
}

impl Certificate {
    /// For a server of this name, whose clients do not verify it.
    pub fn self_signed(name: &str, host: &str, lifetime_hours: u32) -> Self {
        let issuer = LocalIssuer {
            signer_certificate: String::new(),
            signer_key: Secret::default(),
            common_name: host.to_owned(),
            organization: Vec::new(),
            dns_names: vec![host.to_owned()],
            addresses: Vec::new(),
            purpose: Purpose::Server,
            lifetime_hours,
        };
        let (name, signer) = (name.to_owned(), "its own key".to_owned());
        Self { name, signer, keypair: String::new(), issuer: Issuer::Local(issuer) }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Issuer {
    Local(LocalIssuer),
    Remote(RemoteIssuer),
}

/// The node holds the signer's key.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LocalIssuer {
    /// PEM.
    #[serde(skip)]
    pub signer_certificate: String,
    /// PEM.
    #[serde(skip)]
    pub signer_key: Secret<String>,
    pub common_name: String,
    pub organization: Vec<String>,
    pub dns_names: Vec<String>,
    pub addresses: Vec<IpAddr>,
    pub purpose: Purpose,
    pub lifetime_hours: u32,
}

impl LocalIssuer {
    pub fn is_self_signed(&self) -> bool {
        self.signer_certificate.is_empty() && self.signer_key.expose().is_empty()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Purpose {
    Client,
    Server,
    ClientAndServer,
}

/// A server signs the node's public key, and chooses the subject.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RemoteIssuer {
    pub server: Url,
    /// PEM: the only CAs that the server's own certificate may come from.
    #[serde(skip)]
    pub server_trust: String,
    /// PEM: the CAs that the issued certificate must come from.
    #[serde(skip)]
    pub signer_certificates: String,
    /// The common name that the certificate must have, where that is known. It keeps a copied disk from reusing one.
    pub common_name: Option<String>,
    /// Whether the server calls the node back before it answers.
    pub callback: bool,
}
