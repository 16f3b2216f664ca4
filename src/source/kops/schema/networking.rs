//! The cluster's network, and which plugin runs it.

use ipnet::Ipv6Net;
use serde::Deserialize;

use crate::secret::Secret;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Networking {
    pub network_id: String,
    pub non_masquerade_cidr: String,
    pub service_cluster_ip_range: String,
    pub egress_proxy: Option<EgressProxy>,

    pub amazon_vpc: Option<Selected>,
    pub calico: Option<Calico>,
    pub cilium: Option<Cilium>,
    pub cni: Option<Cni>,
    pub flannel: Option<Selected>,
    pub kindnet: Option<Selected>,
    pub kube_router: Option<Selected>,
}

impl Networking {
    pub fn is_ipv6_only(&self) -> bool {
        self.non_masquerade_cidr.parse::<Ipv6Net>().is_ok()
    }

    pub fn uses_cilium_eni(&self) -> bool {
        self.cilium.as_ref().is_some_and(|cilium| cilium.ipam == "eni")
    }

    /// Whether pods get their addresses from the instance's EC2 network interfaces.
    pub fn uses_enis(&self) -> bool {
        self.amazon_vpc.is_some() || self.uses_cilium_eni()
    }
}

/// A plugin none of whose settings concern the node.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Selected {}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Calico {
    pub wireguard_enabled: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Cilium {
    pub ipam: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Cni {
    pub uses_secondary_ip: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EgressProxy {
    pub http_proxy: HttpProxy,
    pub excludes: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct HttpProxy {
    /// It may begin with a login.
    pub host: Secret<String>,
    pub port: u16,
}
