//! The settings that describe the Kubernetes side of a node.

use std::collections::BTreeMap;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::Deserialize;

use super::tree::Tree;
use super::values::{
    AbsolutePath, Certificates, Checksums, DnsName, Flag, Parsed, Release, Scalar, Server, WebUrl, Word,
};
use crate::cloud::Provider;
use crate::node::containerd;
use crate::node::join::Token;
use crate::node::labels::{Label, Taint};
use crate::problem::Result;

/// The cluster to join. With this table the settings describe a whole node, and need no other source.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Cluster {
    /// The API server, as an https:// URL or HOST:PORT.
    pub server: Option<Parsed<Server>>,
    /// The cluster's CA, as PEM or the base64 of that.
    pub ca: Option<Parsed<Certificates>>,
    /// A file on the machine that holds the CA.
    pub ca_file: Option<Parsed<AbsolutePath>>,
    /// A bootstrap token.
    pub token: Option<Parsed<Token>>,
    /// The address of the cluster's DNS service.
    pub dns: Option<Parsed<IpAddr>>,
    /// The cluster's DNS domain, if it is not cluster.local.
    pub domain: Option<Parsed<DnsName>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Node {
    /// The Node's name, if it is not the host name. Only for a whole node.
    pub name: Option<Parsed<DnsName>>,
    /// The cloud whose metadata service gives the facts.
    #[schemars(extend("enum" = Provider::ALL))]
    pub cloud: Option<Parsed<Provider>>,
    /// Labels with which the Node registers.
    pub labels: BTreeMap<String, Scalar>,
    /// Taints with which the Node registers, each as key=value:Effect.
    pub taints: Vec<Parsed<Taint>>,
}

impl Node {
    pub fn label(key: &str, value: &Scalar) -> Result<Label> {
        Label::new(key, &value.0)?.for_kubelet()
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Kubelet {
    /// Flags, each as --name=value.
    pub flags: Vec<Parsed<Flag>>,
    /// Keys of a `KubeletConfiguration`.
    pub config: Tree,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Containerd {
    /// Keys of containerd's config.toml.
    pub config: Tree,
    /// For each registry, or "*" for any, the mirrors to try first.
    pub mirrors: BTreeMap<String, Vec<Parsed<WebUrl>>>,
}

impl Containerd {
    pub fn mirror_file(registry: &str, mirrors: &[Parsed<WebUrl>]) -> Result<(String, String)> {
        containerd::mirror_file(registry, &Self::endpoints(mirrors))
    }

    pub fn endpoints(mirrors: &[Parsed<WebUrl>]) -> Vec<String> {
        mirrors.iter().map(|url| url.as_str().trim_end_matches('/').to_owned()).collect()
    }
}

/// Programs to install. One that is not named comes from the other source, or with the machine's image.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Assets {
    /// The program, or an archive that holds it.
    pub kubelet: Option<Download>,
    /// A release archive.
    pub containerd: Option<Download>,
    /// The program, or an archive that holds it.
    pub runc: Option<Download>,
    /// An archive of CNI plugins.
    pub cni: Option<Download>,
    /// For EKS: the program that logs kubelet in to ECR.
    pub ecr_credential_provider: Option<Download>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Download {
    pub url: Parsed<WebUrl>,
    /// The hash of the download, or a table with one for each architecture.
    pub sha256: Checksums,
    /// Further URLs of the same bytes.
    #[serde(default)]
    pub mirrors: Vec<Parsed<WebUrl>>,
    /// The program's version, if the URL does not have it.
    pub version: Option<Parsed<Release>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Images {
    /// The image of every pod's sandbox.
    pub pause: Option<Parsed<Word>>,
    /// Images to pull ahead.
    pub pull: Vec<Parsed<Word>>,
    /// Image archives to import before kubelet starts.
    pub archives: Vec<Download>,
}
