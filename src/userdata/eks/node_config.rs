//! A NodeConfig as eksctl reads and writes it: names in any case, and empty structures spelt out.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use serde_saphyr::options::DuplicateKeyPolicy;

use super::Release;
use crate::input::typed::{Parsed, from_tree};
use crate::problem::{Problem, Result};
use crate::userdata::input::{self, at, require, warning};

const API_VERSION: &str = "node.eks.aws/v1alpha1";
const KIND: &str = "NodeConfig";
/// What the schema in eksctl 0.199 lacks, by parent.
const LATER_FIELDS: [(&str, &str); 6] = [
    ("/spec/containerd", "baseRuntimeSpec"),
    ("/spec/instance", "environment"),
    ("/spec/instance", "network"),
    ("/spec/instance/localStorage", "disabledMounts"),
    ("/spec/instance/localStorage", "mountPath"),
    ("/spec/kubelet", "maxPodsExpression"),
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeConfig {
    api_version: String,
    kind: String,
    metadata: Metadata,
    pub spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
    namespace: String,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    #[serde(rename = "creationTimestamp")]
    created: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub cluster: ClusterDetails,
    pub kubelet: Kubelet,
    containerd: Containerd,
    instance: Instance,
    feature_gates: BTreeMap<String, bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterDetails {
    pub name: String,
    pub api_server_endpoint: String,
    pub certificate_authority: String,
    pub cidr: String,
    pub enable_outpost: Option<bool>,
    pub id: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Kubelet {
    pub config: Map<String, Value>,
    pub flags: Vec<String>,
    max_pods_expression: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Containerd {
    config: String,
    base_runtime_spec: Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Instance {
    local_storage: LocalStorage,
    environment: BTreeMap<String, Option<BTreeMap<String, String>>>,
    network: Network,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LocalStorage {
    strategy: String,
    mount_path: String,
    disabled_mounts: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Network {
    nameservers: Vec<String>,
    domains: Vec<String>,
}

impl NodeConfig {
    pub fn new() -> Self {
        Self { api_version: API_VERSION.to_owned(), kind: KIND.to_owned(), ..Self::default() }
    }

    /// Keeps what eksctl keeps, with a warning for each thing that it drops in silence.
    pub fn read(text: &str, place: &str, release: Release, warnings: &mut Vec<Problem>) -> Result<Self> {
        const NOT_A_COMMAND: &str = "for AmazonLinux2023 this is a NodeConfig; commands go in preBootstrapCommands";
        let documents = input::documents_with(text, DuplicateKeyPolicy::LastWins)
            .map_err(|problem| problem.at(format_args!("{place} (a NodeConfig)")))?;
        let first = documents.first().unwrap_or(&Value::Null);
        require(first.is_object() || first.is_null(), place, NOT_A_COMMAND)?;
        let Parsed::<Self> { value: mut config, unknown_keys } = from_tree(first, place)?;
        let authority = &mut config.spec.cluster.certificate_authority;
        let bytes = input::from_base64(authority, &format!("{place}.spec.cluster.certificateAuthority"))?;
        *authority = BASE64_STANDARD.encode(bytes);

        warnings.extend(unknown_keys.iter().map(|key| warning(key, "unknown key, left out")));
        if documents.len() > 1 {
            warnings.push(warning(place, "only its first YAML document is kept"));
        }
        if config.api_version != API_VERSION || config.kind != KIND {
            let cause = format_args!("a node will refuse it without apiVersion: {API_VERSION} and kind: {KIND}");
            warnings.push(warning(place, cause));
        }
        if release == Release::V0_199 {
            let whole = config.to_value(Release::Current);
            let paths = LATER_FIELDS.iter().map(|(parent, key)| format!("{parent}/{key}"));
            let lost = paths.filter(|path| !is_empty(at(&whole, path))).map(|path| path.replace('/', "."));
            warnings.extend(lost.map(|path| warning(format_args!("{place}{path}"), "eksctl 0.199 leaves it out")));
        }
        Ok(config)
    }

    pub fn to_value(&self, release: Release) -> Value {
        let Self { metadata, spec: Spec { cluster, kubelet, containerd, instance, feature_gates }, .. } = self;
        let Instance { local_storage: storage, environment, network } = instance;
        let cluster = set(json!({
            "name": cluster.name, "apiServerEndpoint": cluster.api_server_endpoint, "cidr": cluster.cidr,
            "certificateAuthority": cluster.certificate_authority, "enableOutpost": cluster.enable_outpost,
            "id": cluster.id,
        }));
        let kubelet = set(json!({
            "config": kubelet.config, "flags": kubelet.flags, "maxPodsExpression": kubelet.max_pods_expression,
        }));
        let containerd = set(json!({"config": containerd.config, "baseRuntimeSpec": containerd.base_runtime_spec}));
        let storage = set(json!({
            "strategy": storage.strategy, "mountPath": storage.mount_path, "disabledMounts": storage.disabled_mounts,
        }));
        let network = set(json!({"nameservers": network.nameservers, "domains": network.domains}));
        let instance =
            with(set(json!({"environment": environment})), [("localStorage", storage), ("network", network)]);
        let spec = with(
            set(json!({"featureGates": feature_gates})),
            [("cluster", cluster), ("containerd", containerd), ("instance", instance), ("kubelet", kubelet)],
        );
        let mut metadata = set(json!({
            "name": metadata.name, "namespace": metadata.namespace, "labels": metadata.labels,
            "annotations": metadata.annotations, "creationTimestamp": metadata.created,
        }));
        if release == Release::V0_199 && self.metadata.created.is_empty() {
            metadata = with(metadata, [("creationTimestamp", Value::Null)]);
        }
        let head = set(json!({"apiVersion": self.api_version, "kind": self.kind}));
        let mut whole = with(head, [("metadata", metadata), ("spec", spec)]);
        if release == Release::V0_199 {
            for (parent, key) in LATER_FIELDS {
                whole.pointer_mut(parent).and_then(Value::as_object_mut).and_then(|parent| parent.remove(key));
            }
        }
        whole
    }
}

fn is_empty(value: &Value) -> bool {
    [Value::Null, json!(""), json!([]), json!({})].contains(value)
}

/// The object without its empty entries.
fn set(mut object: Value) -> Value {
    if let Some(entries) = object.as_object_mut() {
        entries.retain(|_, value| !is_empty(value));
    }
    object
}

/// The object with more entries, empty or not.
fn with<const N: usize>(mut object: Value, more: [(&str, Value); N]) -> Value {
    if let Some(entries) = object.as_object_mut() {
        entries.extend(more.map(|(key, value)| (key.to_owned(), value)));
    }
    object
}
