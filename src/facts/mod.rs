//! What planning needs to know of the machine and its cloud, as it was observed.

mod eks;
pub mod file;
mod gather;
mod hardware;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;

pub use eks::{AddressLimits, Eks, ProgramVersion};
pub use gather::{arch, network, with_local};
pub use hardware::Hardware;
use serde::{Deserialize, Serialize};

use crate::secret::Secret;

/// The file that `plan --facts` reads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Facts {
    pub arch: Arch,
    pub os_release: OsRelease,
    #[serde(default)]
    pub hostname: String,
    #[serde(default)]
    pub hostname_resolves_to: Vec<IpAddr>,
    /// The wanted variables that are set. Some are credentials.
    #[serde(default)]
    pub env: BTreeMap<String, Secret<String>>,
    #[serde(default)]
    pub users: Vec<Account>,
    /// The primary network interface.
    #[serde(default)]
    pub interface: Option<Interface>,
    /// Whether something other than nodeupd mounts `/sys/fs/bpf`.
    #[serde(default)]
    pub bpffs_mounted: bool,
    /// The wanted files that exist.
    #[serde(default)]
    pub files: BTreeMap<PathBuf, String>,
    #[serde(default)]
    pub metadata: Metadata,
    #[serde(default)]
    pub ec2_instance_type: Option<InstanceType>,
    /// The kops release, where a setting or the user data gives it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kops_version: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hardware: Option<Hardware>,
    #[serde(default, skip_serializing_if = "Eks::is_empty")]
    pub eks: Eks,
}

impl Facts {
    pub fn env(&self, name: &str) -> Option<&str> {
        self.env.get(name).map(|value| value.expose().as_str()).filter(|value| !value.is_empty())
    }

    pub fn user(&self, name: &str) -> Option<&Account> {
        self.users.iter().find(|user| user.name == name)
    }
}

/// The facts that cost something or hold secrets, and so are gathered only when a config needs them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wanted {
    pub env: BTreeSet<String>,
    /// Files whose contents matter.
    pub files: BTreeSet<PathBuf>,
    /// Files whose existence alone matters. Their contents are given as empty.
    pub paths: BTreeSet<PathBuf>,
    pub hostname_addresses: bool,
    pub instance_type: bool,
}

/// Replies of the cloud's metadata service, by request path without the query. A path that gave 404 is absent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Metadata(pub BTreeMap<String, String>);

impl Metadata {
    pub fn get(&self, path: &str) -> Option<&str> {
        self.0.get(path).map(String::as_str)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Arch {
    #[default]
    Amd64,
    Arm64,
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OsRelease {
    #[serde(rename = "ID")]
    pub id: String,
    /// Empty on rolling releases.
    #[serde(rename = "VERSION_ID", default)]
    pub version_id: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub name: String,
    pub uid: u32,
    pub group: String,
    pub gid: u32,
    pub home: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interface {
    pub name: String,
    pub mac: String,
    pub addresses: Vec<IpAddr>,
}

/// What EC2's `DescribeInstanceTypes` says of this machine's type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InstanceType {
    pub name: String,
    pub maximum_network_interfaces: u32,
    pub ipv4_addresses_per_interface: u32,
    pub gpu: bool,
}
