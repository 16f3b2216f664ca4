//! What only a node of EKS needs to know.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Eks {
    /// As EC2 gives it.
    pub private_dns_name: Option<String>,
    /// From EC2, for an instance type that the built-in table lacks.
    pub limits: Option<AddressLimits>,
    /// Of kubelet and containerd, where no file gives them.
    pub versions: BTreeMap<String, ProgramVersion>,
    /// Of an Outpost's API server, by its name.
    pub addresses: BTreeMap<String, Vec<IpAddr>>,
    /// The image was made for nodeadm: it has the units and the kernel settings.
    pub prepared_image: bool,
    pub own_program: Option<PathBuf>,
}

impl Eks {
    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AddressLimits {
    /// On the default network card.
    pub interfaces: u32,
    /// IPv4.
    pub addresses_per_interface: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProgramVersion {
    /// Of `--version`.
    pub output: String,
    /// Changes when the file does.
    #[serde(default)]
    pub build: String,
}
