//! Provisioning data for an AKS node, requested as Karpenter requests it.

pub mod class;
pub mod client;
pub mod cluster;
pub mod convert;
pub mod image;
mod local_dns;
mod os_config;
pub mod pool;
pub mod reply;
pub mod request;
pub mod size;

use std::collections::BTreeMap;

use self::cluster::{Cluster, Network};
use self::image::{Family, Generation, Image};
use self::pool::Manifests;
use self::request::{Node, Storage};
use self::size::{Arch, SizeOptions};
use super::input::{invalid, warning};
use crate::node::labels::Label;
use crate::node::version::Version;
use crate::problem::{Problem, Result};

/// What Karpenter learns from Azure's lists of sizes and images.
pub struct Machine {
    pub size: SizeOptions,
    pub arch: Option<Arch>,
    pub generation: Generation,
    pub distro: Option<String>,
    pub storage: Storage,
}

/// Fills in the defaults, and refuses what would not give a working node.
pub fn resolve(manifests: Manifests, cluster: &Cluster, machine: Machine, warnings: &mut Vec<Problem>) -> Result<Node> {
    let Manifests { class, pool } = manifests;
    let size = machine.size.resolve(&pool)?;
    let arch = machine.arch.unwrap_or_else(|| Arch::of_size(&size.name));
    pool.admits(&size.name, arch)?;

    let (kubernetes_version, version) = cluster.version(class.status.kubernetes_version.as_deref())?;
    let spec = class.spec;
    let family = Family::resolve(&spec, version)?;
    let image = Image { family, arch, generation: machine.generation, spec: &spec };
    let subnet = spec.subnet.as_ref().or(cluster.subnet.as_ref());
    let subnet = subnet.ok_or_else(|| invalid("spec.vnetSubnetID", "set it in the AKSNodeClass, or give --subnet"))?;
    let subnet_name = cluster::subnet_name(subnet)?;
    let node_resource_group = cluster.node_resource_group()?;

    let mut labels = image_labels(&image, &pool.labels);
    labels.extend(cluster_labels(cluster, subnet_name, version));
    labels.extend(pool.labels);
    let mut kept = BTreeMap::new();
    for (key, value) in labels {
        match Label::new(&key, &value)?.kubelet_may_set() {
            true => drop(kept.insert(key, value)),
            false => warnings.push(warning(format_args!("label {key:?}"), "left out, as a kubelet may not set it")),
        }
    }
    Ok(Node {
        cluster: cluster.id()?,
        node_resource_group,
        kubernetes_version,
        subnet: subnet.clone(),
        distro: machine.distro.map_or_else(|| image.distro(), Ok)?,
        max_pods: spec.max_pods.unwrap_or_else(|| cluster.network.max_pods()),
        storage: machine.storage,
        labels: kept,
        taints: pool.taints,
        startup_taints: pool.startup_taints,
        size,
        arch,
        family,
        spec,
    })
}

/// The labels that Karpenter derives from the node class. The pool's own replace them.
fn image_labels(image: &Image, own: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    let spec = image.spec;
    let is_spot = own.get("karpenter.sh/capacity-type").is_some_and(|capacity| capacity == "spot");
    let priority = Some(if is_spot { "spot" } else { "regular" });
    let has_local_dns = spec.local_dns.as_ref().is_some_and(local_dns::LocalDns::is_on);
    aks_labels([
        ("mode", Some("user")),
        ("priority", priority),
        ("scalesetpriority", priority),
        ("os-sku", Some(if image.family.is_ubuntu() { "Ubuntu" } else { "AzureLinux" })),
        ("os-sku-requested", Some(spec.image_family())),
        ("os-sku-effective", Some(image.family.name())),
        ("fips_enabled", spec.is_fips().then_some("true")),
        ("localdns-state", Some(if has_local_dns { "enabled" } else { "disabled" })),
        ("artifactstreaming-enabled", spec.streams_artifacts(image.arch).then_some("true")),
    ])
    .collect()
}

/// The cluster's network plugin and its other DaemonSets select nodes by these.
fn cluster_labels(cluster: &Cluster, subnet_name: &str, version: Version) -> Vec<(String, String)> {
    let overlay = aks_labels([
        ("azure-cni-overlay", Some("true")),
        ("podnetwork-type", Some("overlay")),
        ("network-subnet", Some(subnet_name)),
        ("nodenetwork-vnetguid", cluster.vnet_guid.as_deref()),
        ("network-stateless-cni", Some(if version >= Version(1, 34) { "true" } else { "false" })),
    ]);
    let always = aks_labels([
        ("kubelet-identity-client-id", cluster.kubelet_identity.as_deref()),
        ("ebpf-dataplane", cluster.cilium.then_some("cilium")),
    ]);
    always.chain(overlay.filter(|_| cluster.network == Network::Overlay)).collect()
}

fn aks_labels<const N: usize>(labels: [(&str, Option<&str>); N]) -> impl Iterator<Item = (String, String)> {
    labels.into_iter().filter_map(|(name, value)| Some((format!("kubernetes.azure.com/{name}"), value?.to_owned())))
}
