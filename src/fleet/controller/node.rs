//! The little that the controller keeps of a Node. The rest, such as its images, is skipped while it is read.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{Arc, LazyLock};

use k8s_openapi::ClusterResourceScope;
use kube::api::ObjectMeta;
use serde::Deserialize;

use crate::fleet::identity::{ROLE_PREFIX, is_own_label};
use crate::fleet::objects::{REPORT_ANNOTATION, label};

/// A kubelet could fill its Node with 256 KiB of annotations.
const LONGEST_REPORT: usize = 16 << 10;
const LONGEST_PROVIDER_ID: usize = 512;

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    /// The kubelet's own choice.
    pub provider_id: Option<String>,
    /// Only nodeupd's own, and roles.
    pub labels: BTreeMap<String, String>,
    /// As the node wrote it. `None` if it is absent or too long.
    pub report: Option<String>,
    pub unschedulable: bool,
    pub ready: bool,
    /// Changes with the provider ID, labels and others' annotations, but not in the course of a rollout.
    pub fingerprint: u64,
    /// Of each label with its value. A Node may have a hundred, and their text would outweigh all else.
    label_hashes: Box<[u64]>,
}

impl Node {
    pub fn has_label(&self, key: &str, value: &str) -> bool {
        self.label_hashes.contains(&hash((key, value)))
    }

    /// Whether this is known to be a later state of the same Node.
    pub(super) fn is_after(&self, other: &Self) -> bool {
        let versions = self.resource_version.parse::<u128>().ok().zip(other.resource_version.parse::<u128>().ok());
        self.uid == other.uid && versions.is_some_and(|(own, other)| own > other)
    }

    /// Whether nothing that is kept differs, as after a heartbeat.
    pub(super) fn says_the_same(&self, other: &Self) -> bool {
        *other == Self { resource_version: other.resource_version.clone(), ..self.clone() }
    }
}

/// With a random key, so that no node can choose labels that collide.
fn hash(value: impl Hash) -> u64 {
    static KEYED: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KEYED.hash_one(value)
}

/// A Node as `kube` needs it for lists and watches.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Wire")]
pub(super) struct Object {
    metadata: ObjectMeta,
    pub node: Arc<Node>,
}

#[derive(Deserialize)]
struct Wire {
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    uid: String,
    resource_version: String,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
    unschedulable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

impl From<Wire> for Object {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let Metadata { name, uid, resource_version, mut labels, mut annotations } = metadata;
        let report = annotations.remove(REPORT_ANNOTATION).filter(|report| report.len() <= LONGEST_REPORT);
        // Kubernetes rewrites some of its own on every Node as the cluster grows.
        annotations.retain(|key, _| !key.contains("kubernetes.io/"));
        let lasting = labels.iter().filter(|(key, _)| *key == label::GROUP || !is_own_label(key));
        let label_hashes: Box<[u64]> = lasting.map(hash).collect();
        labels.retain(|key, _| is_own_label(key) || key.starts_with(ROLE_PREFIX));
        let metadata = ObjectMeta { resource_version: Some(resource_version.clone()), ..ObjectMeta::default() };
        let node = Node {
            fingerprint: hash((&uid, &spec.provider_id, &label_hashes, &annotations)),
            name,
            uid,
            resource_version,
            provider_id: spec.provider_id.map(|id| id.chars().take(LONGEST_PROVIDER_ID).collect()),
            labels,
            report,
            unschedulable: spec.unschedulable,
            ready: status.conditions.iter().any(|it| it.r#type == "Ready" && it.status == "True"),
            label_hashes,
        };
        Self { metadata, node: Arc::new(node) }
    }
}

impl kube::Resource for Object {
    type DynamicType = ();
    type Scope = ClusterResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        "Node".into()
    }

    fn group((): &()) -> Cow<'_, str> {
        "".into()
    }

    fn version((): &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        "nodes".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
