//! The node config, `nodeupconfig.yaml`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    ApiServerConfig, Containerd, ControlPlaneConfig, DiscoveryService, GVisor, Gossip, Networking, NvidiaGpu,
    Openstack, StaticManifest, unused,
};
use crate::input::typed::{Parsed, parse};
use crate::problem::{Code, Problem, Result};
use crate::secret::Secret;
use crate::source::kops::settings::Component;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeupConfig {
    pub cluster_name: String,
    /// A version, or the URL of a build.
    pub kubernetes_version: String,
    /// By architecture, each as `hash@url,url`.
    pub assets: BTreeMap<String, Vec<String>>,
    /// By architecture.
    pub images: BTreeMap<String, Vec<ImageArchive>>,
    pub packages: Vec<String>,
    pub config_store: ConfigStore,
    /// PEM, by keyset.
    pub cas: BTreeMap<String, String>,
    /// By keyset.
    pub keypair_ids: BTreeMap<String, String>,
    pub default_machine_type: Option<String>,
    pub enable_lifecycle_hook: bool,
    pub warm_pool_images: Vec<String>,

    pub kubelet_config: Map<String, Value>,
    pub kube_proxy: Option<Map<String, Value>>,
    pub containerd_config: Containerd,
    pub nvidia_gpu: NvidiaGpu,
    pub gvisor: GVisor,

    pub networking: Networking,
    pub install_cni_assets: bool,
    pub use_cilium_etcd: bool,
    pub uses_kubenet: bool,
    pub uses_legacy_gossip: bool,
    pub uses_none_dns: bool,
    pub service_node_port_range: String,

    pub ntp_unmanaged: bool,
    pub sysctl_parameters: Vec<String>,
    pub update_policy: String,
    pub volume_mounts: Vec<VolumeMount>,
    pub file_assets: Vec<FileAsset>,
    /// The instance group's, then the cluster's.
    pub hooks: Vec<Vec<Hook>>,

    pub api_server_config: Option<ApiServerConfig>,
    pub control_plane_config: Option<ControlPlaneConfig>,
    pub apiserver_additional_ips: Vec<String>,
    pub etcd_cluster_names: Vec<String>,
    pub etcd_manifests: Vec<String>,
    pub static_manifests: Vec<StaticManifest>,
    pub channels: Vec<String>,
    pub channels_manifest: String,
    pub gossip_config: Gossip,
    pub dns_zone: String,
    pub discovery_service_with_universe: Option<DiscoveryService>,

    pub disable_security_group_ingress: Option<bool>,
    pub elb_security_group: Option<String>,
    pub nlb_security_group_mode: Option<String>,
    pub node_ip_families: Vec<String>,
    pub multizone: Option<bool>,
    pub node_tags: Option<String>,
    pub node_instance_prefix: Option<String>,
    pub azure_admin_user: String,
    pub azure_location: String,
    pub azure_subscription_id: String,
    pub azure_tenant_id: String,
    pub azure_resource_group: String,
    pub azure_route_table_name: String,
    pub openstack: Openstack,
}

impl NodeupConfig {
    /// The settings of those that run as static pods.
    pub fn components(&self) -> impl Iterator<Item = (Component, &Map<String, Value>)> {
        let proxy = self.kube_proxy.iter().map(|given| (Component::KubeProxy, given));
        let api_server = self.api_server_config.iter().map(|given| (Component::ApiServer, &given.kube_api_server));
        let others = self.control_plane_config.iter().flat_map(|given| {
            [
                (Component::ControllerManager, &given.kube_controller_manager),
                (Component::Scheduler, &given.kube_scheduler),
            ]
        });
        proxy.chain(api_server).chain(others)
    }

    /// Keys within a component's settings depend on the release, so it is planning that reports unknown ones there.
    pub fn parse(document: &[u8]) -> Result<Parsed<Self>> {
        let mut parsed = parse::<Self>(document)?;
        if parsed.value.kubernetes_version.is_empty() {
            return Err(Problem::new(Code::ConfigInvalid, "KubernetesVersion is missing"));
        }
        parsed.unknown_keys.retain(|path| !unused::contains(path));
        Ok(parsed)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ImageArchive {
    pub sources: Vec<String>,
    pub hash: String,
}

/// Folders of the state store. They are empty on a node that gets its config from kops-controller.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ConfigStore {
    pub keypairs: String,
    pub secrets: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeMount {
    pub device: String,
    pub path: String,
    pub filesystem: String,
    pub format_options: Vec<String>,
    pub mount_options: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FileAsset {
    pub name: String,
    pub path: String,
    pub content: Secret<String>,
    pub is_base64: bool,
    /// Octal.
    pub mode: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Hook {
    pub name: String,
    pub enabled: Option<bool>,
    pub requires: Vec<String>,
    pub before: Vec<String>,
    pub exec_container: Option<ExecContainer>,
    /// The lines of the `[Service]` section, or with `use_raw_manifest` the whole unit.
    pub manifest: Secret<String>,
    pub use_raw_manifest: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ExecContainer {
    pub image: String,
    pub command: Vec<String>,
    pub environment: BTreeMap<String, Secret<String>>,
}
