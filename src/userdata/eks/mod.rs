//! User data for Amazon Linux 2023 nodes, as eksctl writes it.

mod cluster;
mod config;
mod group;
mod mime;
mod node_config;
mod scripts;
mod yaml;

pub use cluster::Cluster;
pub use config::ClusterConfig;
pub use group::Group;
pub use scripts::{Download, Install};
use serde_json::json;

use self::mime::Part;
use self::node_config::NodeConfig;
use super::input::invalid;
use crate::node::labels::{self, Taint};
use crate::problem::{Code, Problem, Result};

/// What EC2 takes, before base64.
const LIMIT: usize = 16 * 1024;

/// The eksctl whose output is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    Current,
    V0_199,
}

/// The MIME document, which is empty if there is nothing to say.
pub fn generate(
    group: &Group,
    cluster: &Cluster,
    release: Release,
    install: &Install,
    warnings: &mut Vec<Problem>,
) -> Result<String> {
    let old = release == Release::V0_199;
    let efa = old && group.efa;
    let mut parts = Vec::new();
    parts.extend(old.then(|| Part::Script(scripts::XTABLES_LOCK.to_owned())));
    parts.extend((efa && !group.managed).then(|| Part::Script(scripts::efa_script())));
    parts.extend(group.commands.iter().map(|command| Part::Script(format!("#!/bin/bash\n{command}"))));
    parts.extend(install.script().map(Part::Script));
    parts.extend((efa && group.managed).then(|| Part::Boothook(scripts::efa_boothook())));

    let mut configs = Vec::new();
    if group.needs_cluster() {
        configs.push(base_config(group, cluster, release, warnings)?);
    } else if cluster.has_service_range() {
        cluster.dns(release, warnings)?;
    }
    if group.max_pods > 0 {
        let mut config = NodeConfig::new();
        config.spec.kubelet.config.insert("maxPods".to_owned(), json!(group.max_pods));
        configs.push(config);
    }
    if let Some(text) = &group.override_config {
        let place = format!("{}.overrideBootstrapCommand", group.place);
        configs.push(NodeConfig::read(text, &place, release, warnings)?);
    }
    parts.extend(configs.iter().map(|config| Part::NodeConfig(yaml::to_string(&config.to_value(release)))));
    Ok(mime::document(&parts))
}

fn base_config(group: &Group, cluster: &Cluster, release: Release, warnings: &mut Vec<Problem>) -> Result<NodeConfig> {
    let mut config = NodeConfig::new();
    config.spec.cluster = cluster.details(group, release)?;
    let dns = match &group.cluster_dns {
        Some(own) => {
            // eksctl does not look at the range then, but the node will.
            let doubt = cluster.dns(release, &mut Vec::new()).err();
            warnings.extend(doubt.map(|problem| Problem { code: Code::InputDoubtful, ..problem }));
            own.clone()
        }
        None => cluster.dns(release, warnings)?.to_string(),
    };
    let kubelet = &mut config.spec.kubelet;
    kubelet.config.clone_from(&group.kubelet_config);
    if kubelet.config.insert("clusterDNS".to_owned(), json!([dns])).is_some_and(|own| own != json!([dns])) {
        let place = format_args!("{}.kubeletExtraConfig.clusterDNS", group.place);
        warnings.push(super::input::warning(place, "has no effect; set the group's clusterDNS"));
    }
    kubelet.flags.push(format!("--node-labels={}", labels::to_flag(&group.labels)));
    if !group.taints.is_empty() {
        // With `=` even before an empty value.
        let spelt = |taint: &Taint| format!("{}={}:{}", taint.key(), taint.value(), taint.effect().name());
        kubelet.flags.push(format!("--register-with-taints={}", labels::to_flag(group.taints.iter().map(spelt))));
    }
    Ok(config)
}

pub fn compress(document: &str, group: &Group) -> Result<Vec<u8>> {
    if !group.needs_cluster() {
        return Err(invalid("--gzip", "EKS adds a part to this group's user data, so it must stay plain MIME"));
    }
    super::gzip(document.as_bytes())
}

/// Refuses what EC2 would refuse. `sent` is the document, or its compressed form.
pub fn check_size(sent: &[u8], document: &str, group: &Group) -> Result<()> {
    if sent.len() <= LIMIT {
        return Ok(());
    }
    let advice = match compress(document, group).map(|compressed| compressed.len()) {
        Ok(size) if size <= LIMIT => format!("with --gzip it has {size}"),
        _ => "--gzip cannot help, so have a command download the long ones".to_owned(),
    };
    let message = format!("the user data has {} bytes and EC2 takes {LIMIT}; {advice}", sent.len());
    Err(Problem::new(Code::UserDataTooLarge, message))
}
