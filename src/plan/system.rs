//! The resources that are neither files, units, assets nor certificates.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::PathBuf;

use serde::Serialize;
use url::Url;

use super::Id;

/// Installed if it is missing, and never upgraded. All that are missing go into one transaction.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Package {
    pub name: String,
    pub manager: PackageManager,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum PackageManager {
    Apt,
    Dnf,
    Yum,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct AptSource {
    pub name: String,
    /// The signing key, which is trusted for these lines alone.
    pub key: Url,
    /// Lines in the form of `sources.list`.
    pub lines: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct User {
    pub name: String,
    pub uid: u32,
    pub shell: PathBuf,
    pub home: Option<PathBuf>,
}

/// A value in the running kernel. Failing to set it is a warning.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Sysctl {
    /// As written in `sysctl.d`, globs included.
    pub key: String,
    pub value: String,
    /// The file that makes it last. If a file that sorts after it sets the key too, that one wins, as it does at boot.
    pub file: PathBuf,
}

/// A kernel module. Failing to load it is a warning.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Module {
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct BindMount {
    pub source: PathBuf,
    pub path: PathBuf,
    /// Such as `ro`, `exec` or `rshared`.
    pub options: Vec<String>,
    pub recursive: bool,
}

/// A device that is formatted if it is blank, and mounted.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Volume {
    pub device: PathBuf,
    pub path: PathBuf,
    pub filesystem: String,
    /// The whole command line that formats it.
    pub format_command: Vec<String>,
    pub mount_options: Vec<String>,
}

/// Names in a marked block of `/etc/hosts`. Other programs keep names of their own in the same block.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Hosts {
    pub name: String,
    pub begin: String,
    pub end: String,
    pub records: BTreeMap<String, Vec<IpAddr>>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Image {
    pub source: ImageSource,
    pub runtime: ContainerRuntime,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ImageSource {
    /// An asset that is an image archive.
    Import(Id),
    /// A reference to pull. It only saves time later, so a failure is a warning.
    Pull(String),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ContainerRuntime {
    /// containerd's `ctr`, as a path or a name to look up.
    pub ctr: PathBuf,
    pub socket: PathBuf,
    pub namespace: String,
}

/// Programs to run in turn, without a shell. They stay owed, across crashes, until all have succeeded.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Command {
    pub name: String,
    pub steps: Vec<Vec<String>>,
    /// Run after any of these changed. If there are none: once in each boot, and when the steps change.
    pub after_change_of: BTreeSet<Id>,
    /// A failure is a warning, and is not repeated.
    pub best_effort: bool,
}

/// Something asked of a service outside the machine, once in each boot and whenever it changes.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Call {
    /// The primary interface gets an IPv6 prefix from the cloud, unless it has one.
    Ipv6Prefix,
    Discovery(Box<DiscoveryRegistration>),
}

/// Publishes the cluster's service-account keys to a discovery service.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DiscoveryRegistration {
    pub service: Url,
    pub namespace: String,
    pub name: String,
    /// The name of the certificate that the node presents.
    pub client_certificate: String,
    /// PEM: the CA that is presented along with it.
    #[serde(skip)]
    pub client_ca: String,
    /// JSON Web Keys.
    pub keys: Vec<BTreeMap<String, String>>,
}
