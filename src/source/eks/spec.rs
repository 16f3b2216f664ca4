//! The `spec` of a NodeConfig. It is written as nodeadm writes it.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub const INSTANCE_ID_NODE_NAME: &str = "InstanceIdNodeName";
pub const FAST_IMAGE_PULL: &str = "FastImagePull";

pub type Variables = BTreeMap<String, String>;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub cluster: Cluster,
    pub containerd: Containerd,
    pub instance: Instance,
    pub kubelet: Kubelet,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub feature_gates: BTreeMap<String, bool>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Cluster {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub api_server_endpoint: String,
    /// Base64.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub certificate_authority: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub cidr: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enable_outpost: Option<bool>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub id: String,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Containerd {
    /// TOML.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub config: String,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub base_runtime_spec: Map<String, Value>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Instance {
    pub local_storage: LocalStorage,
    /// By service, or under `default` for all.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub environment: BTreeMap<String, Variables>,
    pub network: Network,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LocalStorage {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub strategy: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub mount_path: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub disabled_mounts: Vec<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Network {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nameservers: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub domains: Vec<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Kubelet {
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub config: Map<String, Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub flags: Vec<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub max_pods_expression: String,
}

/// The mounts that can be disabled, each with the flag of `local-disks` that does so.
pub const MOUNTS: [(&str, &str); 3] =
    [("Containerd", "--no-bind-containerd"), ("PodLogs", "--no-bind-pods-logs"), ("SOCI", "--no-bind-soci")];

impl Spec {
    pub fn is_on(&self, gate: &str) -> bool {
        self.feature_gates.get(gate) == Some(&true)
    }

    pub fn default_environment(&self) -> Option<&Variables> {
        self.instance.environment.get("default")
    }
}

impl Cluster {
    pub fn is_outpost(&self) -> bool {
        self.enable_outpost == Some(true)
    }

    /// The API server's host, unless it is given as an address.
    pub fn host_name(&self) -> Option<String> {
        url::Url::parse(&self.api_server_endpoint).ok()?.domain().map(str::to_owned)
    }

    /// The service range's address with its last byte set to 10, or else the tenth address of the range.
    pub fn dns_address(&self) -> Option<IpAddr> {
        let range: IpNet = self.cidr.parse().ok()?;
        let (usual, tenth): (IpAddr, IpAddr) = match range {
            IpNet::V4(range) => (
                Ipv4Addr::from_bits(range.addr().to_bits() & !0xff | 10).into(),
                Ipv4Addr::from_bits(range.network().to_bits() | 10).into(),
            ),
            IpNet::V6(range) => (
                Ipv6Addr::from_bits(range.addr().to_bits() & !0xff | 10).into(),
                Ipv6Addr::from_bits(range.network().to_bits() | 10).into(),
            ),
        };
        Some(if range.contains(&usual) { usual } else { tenth })
    }

    pub fn is_ipv6(&self) -> bool {
        self.dns_address().is_some_and(|address| address.is_ipv6())
    }
}
