//! One node group, checked by eksctl's rules for all that bears on user data.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::config::{ClusterConfig, Entry};
use crate::node::labels::{Label, Taint};
use crate::problem::{Code, Problem, Result};
use crate::userdata::input::{self, TaintFields, Text, at, invalid, require};

const FAMILY: &str = "AmazonLinux2023";
const FIXED_KUBELET_KEYS: [&str; 7] =
    ["kind", "apiVersion", "address", "clusterDomain", "authentication", "authorization", "serverTLSBootstrap"];
/// A group that brings its own launch template leaves these to it.
const TEMPLATE_KEYS: &str = "ami maxPodsPerNode preBootstrapCommands overrideBootstrapCommand instanceType \
    instanceName instancePrefix volumeSize placement disablePodIMDS ssh/allow securityGroups/attachIDs";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Fields {
    ami: String,
    ami_family: String,
    labels: BTreeMap<String, Text>,
    taints: Value,
    max_pods_per_node: i32,
    #[serde(rename = "clusterDNS")]
    cluster_dns: String,
    kubelet_extra_config: Map<String, Value>,
    pre_bootstrap_commands: Vec<Text>,
    override_bootstrap_command: Option<Text>,
    container_runtime: Option<String>,
    efa_enabled: bool,
    availability_zones: Vec<String>,
    subnets: Vec<String>,
    launch_template: Option<LaunchTemplate>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LaunchTemplate {
    id: String,
}

pub struct Group {
    /// Such as `nodeGroups[0]`.
    pub(super) place: String,
    pub(super) cluster_name: String,
    pub(super) outpost: Option<String>,
    pub(super) managed: bool,
    custom_ami: bool,
    pub(super) labels: Vec<Label>,
    pub(super) taints: Vec<Taint>,
    pub(super) max_pods: i32,
    pub(super) cluster_dns: Option<String>,
    pub(super) kubelet_config: Map<String, Value>,
    pub(super) commands: Vec<String>,
    pub(super) override_config: Option<String>,
    pub(super) efa: bool,
}

impl Group {
    pub(super) fn new(config: &ClusterConfig, entry: &Entry) -> Result<Self> {
        let fields: Fields = input::lenient(&entry.value, &entry.place)?;
        let rules = Rules { entry, fields: &fields };
        rules.for_all()?;
        if entry.managed { rules.for_managed() } else { rules.for_unmanaged() }?;
        Ok(Self {
            place: entry.place.clone(),
            cluster_name: config.name.clone(),
            outpost: config.outpost.clone(),
            managed: entry.managed,
            custom_ami: !fields.ami.is_empty(),
            labels: labels(fields.labels, &config.name, entry)?,
            taints: taints(&fields.taints, entry)?,
            max_pods: fields.max_pods_per_node,
            cluster_dns: Some(fields.cluster_dns).filter(|address| !address.is_empty()),
            kubelet_config: fields.kubelet_extra_config,
            commands: fields.pre_bootstrap_commands.into_iter().map(|command| command.0).collect(),
            override_config: fields.override_bootstrap_command.map(|text| text.0),
            efa: fields.efa_enabled,
        })
    }

    /// Gives the group's own NodeConfig. Of a group of another family, only what every kubelet gets is judged.
    pub(super) fn check(config: &ClusterConfig, entry: &Entry, warnings: &mut Vec<Problem>) -> Result<Option<String>> {
        let fields: Fields = input::lenient(&entry.value, &entry.place)?;
        if fields.ami_family.is_empty() || fields.ami_family.eq_ignore_ascii_case(FAMILY) {
            return Ok(Self::new(config, entry)?.override_config);
        }
        let cause = format!("{}.amiFamily: nodeupd writes user data only for {FAMILY}", entry.place);
        warnings.push(Problem::new(Code::ConfigUnsupported, cause));
        labels(fields.labels, &config.name, entry)?;
        taints(&fields.taints, entry).map(|_| None)
    }

    /// For a managed group on its own AMIs, EKS appends the cluster's details, the labels and the taints.
    pub fn needs_cluster(&self) -> bool {
        !self.managed || self.custom_ami
    }
}

struct Rules<'a> {
    entry: &'a Entry,
    fields: &'a Fields,
}

impl Rules<'_> {
    fn require(&self, holds: bool, key: &str, otherwise: &str) -> Result<()> {
        require(holds, format_args!("{}.{}", self.entry.place, key.replace('/', ".")), otherwise)
    }

    /// Go cannot tell a zero value from none.
    fn forbid(&self, key: &str, cause: &str) -> Result<()> {
        let value = at(&self.entry.value, &format!("/{key}"));
        let is_empty = value.as_array().is_some_and(Vec::is_empty) || value.as_str().is_some_and(str::is_empty);
        self.require(value.is_null() || is_empty || *value == 0 || *value == false, key, cause)
    }

    fn for_all(&self) -> Result<()> {
        let Fields { ami, ami_family, availability_zones: zones, subnets, .. } = self.fields;
        if let Some(template) = &self.fields.launch_template {
            self.require(!template.id.is_empty(), "launchTemplate.id", "must be set")?;
            let cause = "cannot be set together with launchTemplate";
            TEMPLATE_KEYS.split_whitespace().try_for_each(|key| self.forbid(key, cause))?;
        }
        self.require(ami.is_empty() || !ami_family.is_empty(), "amiFamily", "must be set when ami is")?;
        let is_al2023 = ami_family.is_empty() || ami_family.eq_ignore_ascii_case(FAMILY);
        self.require(is_al2023, "amiFamily", "only AmazonLinux2023 takes this kind of user data")?;
        self.forbid("bottlerocket", "is not for AmazonLinux2023")?;
        self.require(self.fields.max_pods_per_node >= 0, "maxPodsPerNode", "cannot be negative")?;
        self.require(zones.is_empty() || subnets.is_empty(), "subnets", "cannot be set with availabilityZones")?;
        let in_one_place = zones.len() <= 1 && subnets.len() <= 1;
        self.require(!self.fields.efa_enabled || in_one_place, "efaEnabled", "needs a single subnet or zone")
    }

    fn for_unmanaged(&self) -> Result<()> {
        let Fields { cluster_dns, container_runtime, kubelet_extra_config, .. } = self.fields;
        let is_plain = self.entry.name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        self.require(is_plain, "name", "may have only letters, digits and '-'")?;
        let is_address = cluster_dns.is_empty() || cluster_dns.parse::<IpAddr>().is_ok();
        self.require(is_address, "clusterDNS", "expected an IP address")?;
        for key in FIXED_KUBELET_KEYS {
            let place = format!("kubeletExtraConfig.{key}");
            self.require(!kubelet_extra_config.contains_key(key), &place, "the node needs its own value for this")?;
        }
        let Some(runtime) = container_runtime else { return Ok(()) };
        self.require(runtime == "containerd", "containerRuntime", "AmazonLinux2023 has only containerd")?;
        let has_override = self.fields.override_bootstrap_command.is_some();
        self.require(!has_override, "overrideBootstrapCommand", "cannot be set together with containerRuntime")
    }

    fn for_managed(&self) -> Result<()> {
        self.forbid("outpostARN", "a managed group cannot be on an Outpost")?;
        if self.fields.ami.is_empty() {
            return Ok(());
        }
        self.require(self.fields.ami.starts_with("ami-"), "ami", "expected an ID that starts with ami-")?;
        let cause = "cannot be set in a managed group with a custom ami";
        ["maxPodsPerNode", "releaseVersion"].iter().try_for_each(|key| self.forbid(key, cause))
    }
}

fn labels(mut labels: BTreeMap<String, Text>, cluster_name: &str, entry: &Entry) -> Result<Vec<Label>> {
    labels.insert("alpha.eksctl.io/cluster-name".to_owned(), Text(cluster_name.to_owned()));
    labels.insert("alpha.eksctl.io/nodegroup-name".to_owned(), Text(entry.name.clone()));
    let labels: Result<_> = labels.iter().map(|(key, value)| Label::new(key, value)?.for_kubelet()).collect();
    labels.map_err(|problem| problem.at(format_args!("{}.labels", entry.place)))
}

fn taints(value: &Value, entry: &Entry) -> Result<Vec<Taint>> {
    let place = format!("{}.taints", entry.place);
    let taints: Result<_> = match value {
        Value::Object(_) if entry.managed => return Err(invalid(place, "a managed group takes a list, not a map")),
        Value::Object(_) => {
            let taint = |(key, text): (&String, &Text)| {
                let (value, effect) = text.split_once(':').unwrap_or(("", text));
                Taint::new(key, value, effect)
            };
            input::strict::<BTreeMap<String, Text>>(value, &place, "")?.iter().map(taint).collect()
        }
        _ => {
            let list: Vec<TaintFields> = input::strict(value, &place, "")?;
            list.iter().map(|taint| Taint::new(&taint.key, &taint.value, &taint.effect)).collect()
        }
    };
    taints.map_err(|problem| problem.at(place))
}
