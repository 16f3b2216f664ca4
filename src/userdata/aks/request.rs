//! The request to the node bootstrapping API, version 2024-10-01.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde_json::{Value, json};

use super::class::{Kubelet, Spec};
use super::cluster::{CLUSTER_LABEL, ClusterId};
use super::convert;
use super::image::Family;
use super::local_dns::LocalDns;
use super::os_config::OsConfig;
use super::size::{Arch, GpuDriver, Size};
use crate::problem::Result;
use crate::userdata::input::TaintFields;

const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

// The API's numbers.
const OS_TYPE_LINUX: u8 = 2;
const OS_SKU_UBUNTU: u8 = 1;
const OS_SKU_AZURE_LINUX: u8 = 7;
const MODE_SYSTEM: u8 = 1;
const MODE_USER: u8 = 2;
const SSH_LOCAL_USER: u8 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, serde::Deserialize, clap::ValueEnum)]
pub enum Storage {
    ManagedDisks,
    Ephemeral,
}

/// A node about which nothing is left to decide.
pub struct Node {
    pub cluster: ClusterId,
    pub node_resource_group: String,
    pub kubernetes_version: String,
    pub subnet: String,
    pub size: Size,
    pub arch: Arch,
    pub family: Family,
    pub distro: String,
    pub storage: Storage,
    pub max_pods: i32,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<TaintFields>,
    pub startup_taints: Vec<TaintFields>,
    pub spec: Spec,
}

#[derive(Serialize)]
pub struct Request {
    pub method: &'static str,
    pub path: String,
    pub body: Value,
}

impl Node {
    pub fn request(&self) -> Result<Request> {
        let ClusterId { subscription, resource_group, name } = &self.cluster;
        let [subscription, group, name] =
            [subscription, resource_group, name].map(|it| utf8_percent_encode(it, SEGMENT));
        let cluster = format!("providers/Microsoft.ContainerService/managedclusters/{name}");
        let path = format!("/subscriptions/{subscription}/resourceGroups/{group}/{cluster}/nodeBootstrapping");
        let mut body = json!({
            "provisionProfile": self.profile()?,
            "provisionHelperValues": {"skuCPU": self.size.cpus, "skuMemory": self.size.memory_gib},
        });
        drop_unset(&mut body);
        Ok(Request { method: "GET", path, body })
    }

    fn profile(&self) -> Result<Value> {
        let spec = &self.spec;
        let mut labels = self.labels.clone();
        labels.insert("kubernetes.azure.com/role".to_owned(), "agent".to_owned());
        labels.insert(CLUSTER_LABEL.to_owned(), convert::resource_group_label(&self.node_resource_group));
        let is_system = labels.get("kubernetes.azure.com/mode").is_some_and(|mode| mode == "system");
        let gpu = GpuDriver::of_size(&self.size.name)
            .map(|driver| json!({"driverType": driver as u8, "installGPUDriver": spec.installs_gpu_driver()}));
        let launch = &spec.security.trusted_launch;
        let security =
            json!({"sshAccess": SSH_LOCAL_USER, "enableVTPM": launch.vtpm, "enableSecureBoot": launch.secure_boot});
        let taints = |taints: &[TaintFields]| taints.iter().map(convert::taint).collect::<Vec<_>>();
        Ok(json!({
            "name": "",
            "vmSize": self.size.name,
            "architecture": if self.arch == Arch::Arm64 { "Arm64" } else { "x64" },
            "osType": OS_TYPE_LINUX,
            "osSku": if self.family.is_ubuntu() { OS_SKU_UBUNTU } else { OS_SKU_AZURE_LINUX },
            "distro": self.distro,
            "mode": if is_system { MODE_SYSTEM } else { MODE_USER },
            "orchestratorVersion": self.kubernetes_version,
            "storageProfile": self.storage,
            "vnetSubnetID": self.subnet,
            "vnetCidrs": [],
            "maxPods": self.max_pods,
            "customNodeLabels": labels,
            "nodeTaints": taints(&self.taints),
            "nodeInitializationTaints": taints(&self.startup_taints),
            "securityProfile": security,
            "gpuProfile": gpu,
            "enableFIPS": spec.is_fips(),
            "artifactStreamingProfile": {"enabled": spec.streams_artifacts(self.arch)},
            "customKubeletConfig": spec.kubelet.as_ref().unwrap_or(&Kubelet::default()).to_wire()?,
            "customLinuxOSConfig": spec.os_config.as_ref().map(OsConfig::to_wire).transpose()?,
            "localDNSProfile": spec.local_dns.as_ref().map(LocalDns::to_wire).transpose()?,
        }))
    }
}

/// Karpenter sends one field even when it is null.
fn drop_unset(value: &mut Value) {
    if let Some(entries) = value.as_object_mut() {
        entries.retain(|key, value| !value.is_null() || key == "allowedUnsafeSysctls");
        entries.values_mut().for_each(drop_unset);
    }
}
