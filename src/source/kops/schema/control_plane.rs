//! The parts of the node config that only control-plane, API-server and gossip nodes use.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::networking::Selected;
use crate::secret::Secret;

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ApiServerConfig {
    pub cluster_dns_domain: String,
    pub kube_api_server: Map<String, Value>,
    pub api: Api,
    pub authentication: Authentication,
    /// Empty if secrets are not encrypted.
    pub encryption_config_secret_hash: String,
    /// PEM.
    pub service_account_public_keys: String,
}

/// The API server's settings are left out, since its environment may hold credentials.
impl fmt::Debug for ApiServerConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ApiServerConfig").field("api", &self.api).finish_non_exhaustive()
    }
}

/// How clients reach the API server.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Api {
    pub dns: Option<Selected>,
    pub load_balancer: ApiLoadBalancer,
    pub public_name: String,
    pub additional_sans: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ApiLoadBalancer {
    pub use_for_internal_api: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Authentication {
    pub kopeio: Option<Selected>,
    pub aws: Option<Selected>,
    pub oidc: Oidc,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Oidc {
    pub client_id: String,
    pub issuer_url: String,
    pub username_claim: String,
    pub username_prefix: String,
    pub groups_claims: Vec<String>,
    pub groups_prefix: String,
    pub required_claims: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ControlPlaneConfig {
    pub kube_controller_manager: Map<String, Value>,
    pub kube_scheduler: Map<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct StaticManifest {
    pub key: String,
    /// Below `ConfigBase`.
    pub path: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Gossip {
    pub protocol: Option<String>,
    pub listen: String,
    pub secret: Secret<String>,
    /// A second network, for moving from one protocol to another.
    pub secondary: Option<Box<Self>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct DiscoveryService {
    pub url: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Openstack {
    pub loadbalancer: Option<OpenstackLoadBalancer>,
    pub monitor: Option<OpenstackMonitor>,
    pub block_storage: Option<OpenstackBlockStorage>,
    pub network: OpenstackNetwork,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OpenstackLoadBalancer {
    pub method: String,
    pub provider: String,
    pub use_octavia: bool,
    pub floating_network_id: String,
    pub manage_security_groups: bool,
    pub enable_ingress_hostname: bool,
    pub ingress_hostname_suffix: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OpenstackMonitor {
    pub delay: String,
    pub timeout: String,
    pub max_retries: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct OpenstackBlockStorage {
    pub bs_version: String,
    pub ignore_volume_az: bool,
    pub ignore_volume_microversion: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OpenstackNetwork {
    pub ipv6_support_disabled: Option<bool>,
    pub public_network_names: Vec<String>,
    pub internal_network_names: Vec<String>,
    pub address_sort_order: Option<String>,
}
