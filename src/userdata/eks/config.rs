//! eksctl's ClusterConfig: which keys it may have, and which node group is meant.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;

use super::node_config::NodeConfig;
use super::{Group, Release};
use crate::problem::{Problem, Result};
use crate::userdata::input::{self, at, invalid, keys, only_keys, require};

const API_VERSION: &str = "eksctl.io/v1alpha5";

// The keys of eksctl 0.230's schema.
const TOP_KEYS: &str = "accessConfig addons addonsConfig apiVersion autoModeConfig availabilityZones capabilities \
    cloudWatch controlPlaneScalingConfig fargateProfiles gitops iam iamIdentityMappings identityProviders karpenter \
    kind kubeAPIServerConfig kubeControllerManagerConfig kubeSchedulerConfig kubernetesNetworkConfig localZones \
    managedNodeGroups metadata nodeGroups outpost privateCluster remoteNetworkConfig secretsEncryption upgradePolicy \
    vpc zonalShiftConfig";
const SECTION_KEYS: [(&str, &str); 3] = [
    ("metadata", "annotations forceUpdateVersion name region rollbackConfig tags version"),
    ("kubernetesNetworkConfig", "ipFamily serviceIPv4CIDR serviceIPv6CIDR"),
    ("outpost", "controlPlaneInstanceType controlPlaneOutpostARN controlPlanePlacement etcdInstanceType etcdPlacement"),
];
const GROUP_KEYS: &str = "additionalVolumes ami amiFamily asgSuspendProcesses availabilityZones bottlerocket \
    capacityReservation desiredCapacity disableIMDSv1 disablePodIMDS ebsOptimized efaEnabled enableDetailedMonitoring \
    iam instanceMarketOptions instanceName instancePrefix instanceSelector instanceType labels maxPodsPerNode maxSize \
    minSize name outpostARN overrideBootstrapCommand placement preBootstrapCommands privateNetworking \
    propagateASGTags securityGroups ssh subnets tags taints updateConfig volumeEncrypted volumeIOPS volumeKmsKeyID \
    volumeName volumeSize volumeThroughput volumeType";
const UNMANAGED_KEYS: &str = "asgMetricsCollection classicLoadBalancerNames clusterDNS containerRuntime cpuCredits \
    enclaveEnabled instancesDistribution kubeletExtraConfig localZones maxInstanceLifetime targetGroupARNs";
const MANAGED_KEYS: &str = "instanceTypes launchTemplate nodeRepairConfig releaseVersion spot";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Fields {
    api_version: String,
    kind: String,
    metadata: Metadata,
    outpost: Outpost,
    node_groups: Vec<Value>,
    managed_node_groups: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
    region: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Outpost {
    #[serde(rename = "controlPlaneOutpostARN")]
    arn: String,
}

pub struct ClusterConfig {
    pub name: String,
    pub region: Option<String>,
    /// The ARN of the Outpost that holds the control plane.
    pub(super) outpost: Option<String>,
    entries: Vec<Entry>,
}

/// A node group of any family, of which only the keys have been checked.
pub(super) struct Entry {
    pub name: String,
    pub place: String,
    pub managed: bool,
    pub value: Value,
}

impl ClusterConfig {
    pub fn parse(text: &str) -> Result<Self> {
        let document = input::document(text)?;
        let fields: Fields = input::lenient(&document, "")?;
        require(fields.kind == "ClusterConfig", "kind", "expected ClusterConfig")?;
        require(fields.api_version == API_VERSION, "apiVersion", format_args!("expected {API_VERSION}"))?;
        only_keys(keys(&document), "", TOP_KEYS)?;
        for (section, known) in SECTION_KEYS {
            only_keys(keys(at(&document, &format!("/{section}"))), section, known)?;
        }
        require(!fields.metadata.name.is_empty(), "metadata.name", "must be set")?;

        let (mut entries, mut names) = (Vec::new(), BTreeSet::new());
        for (managed, groups) in [(false, fields.node_groups), (true, fields.managed_node_groups)] {
            for (index, value) in groups.into_iter().enumerate() {
                let entry = Entry::new(value, managed, index)?;
                let is_new = names.insert(entry.name.clone());
                require(is_new, format_args!("{}.name", entry.place), "another node group has this name")?;
                entries.push(entry);
            }
        }
        let outpost = Some(fields.outpost.arn).filter(|arn| !arn.is_empty());
        Ok(Self { name: fields.metadata.name, region: fields.metadata.region, outpost, entries })
    }

    /// Judges every group. Adds the warnings, also if one is not valid.
    pub fn check(&self, warnings: &mut Vec<Problem>) -> Result<()> {
        for entry in &self.entries {
            if let Some(text) = Group::check(self, entry, warnings)? {
                let place = format!("{}.overrideBootstrapCommand", entry.place);
                NodeConfig::read(&text, &place, Release::Current, warnings)?;
            }
        }
        Ok(())
    }

    /// The name may be left out if there is one group.
    pub fn group(&self, name: Option<&str>) -> Result<Group> {
        let mut meant = self.entries.iter().filter(|entry| name.is_none_or(|name| entry.name == name));
        if let (Some(entry), None) = (meant.next(), meant.next()) {
            return Group::new(self, entry);
        }
        require(!self.entries.is_empty(), "nodeGroups", "there are none, and no managedNodeGroups")?;
        let names: Vec<_> = self.entries.iter().map(|entry| &entry.name).collect();
        Err(invalid("--node-group", format_args!("name one of {names:?}")))
    }
}

impl Entry {
    fn new(value: Value, managed: bool, index: usize) -> Result<Self> {
        let (list, own, others) = match managed {
            true => ("managedNodeGroups", MANAGED_KEYS, UNMANAGED_KEYS),
            false => ("nodeGroups", UNMANAGED_KEYS, MANAGED_KEYS),
        };
        let place = format!("{list}[{index}]");
        let Metadata { name, .. } = input::lenient(&value, &place)?;
        if let Some(key) = keys(&value).find(|key| others.split_whitespace().any(|other| other == *key)) {
            return Err(invalid(format_args!("{place}.{key}"), format_args!("{list} have no such key")));
        }
        only_keys(keys(&value), &place, &format!("{GROUP_KEYS} {own}"))?;
        require(!name.is_empty(), format_args!("{place}.name"), "must be set")?;
        Ok(Self { name, place, managed, value })
    }
}
