//! All that a settings file can hold.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde::Deserialize;
use serde_json::Value;

use super::flaw::{Flaw, Place};
use super::node::{Assets, Cluster, Containerd, Images, Kubelet, Node};
use super::placeholders::{self, Fact};
use super::system::{File, Hook, Mount, System, Unit};
use super::tree::{self, Tree};
use super::values::{Parsed, SysctlKey, SysctlValue};
use super::{Aws, Daemon, Eks, Fleet, Gce, Kops, Report};
use crate::problem::{Code, Problem};

/// The sections that are needed before any fact is known, and change nothing on the node.
pub const ABOUT_THE_DAEMON: [&str; 6] = ["daemon", "eks", "fleet", "gce", "kops", "report"];

/// /etc/nodeupd/config.toml, or a drop-in in /etc/nodeupd/config.d.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "nodeupd settings")]
pub struct Document {
    pub daemon: Daemon,
    pub kops: Kops,
    pub eks: Eks,
    pub aws: Aws,
    pub gce: Gce,
    pub fleet: Fleet,
    pub report: Report,
    pub cluster: Cluster,
    pub node: Node,
    pub kubelet: Kubelet,
    pub containerd: Containerd,
    pub assets: Assets,
    pub images: Images,
    pub system: System,
    /// Kernel settings, by their names in sysctl.d.
    #[schemars(with = "BTreeMap<String, SysctlValue>")]
    pub sysctl: BTreeMap<Parsed<SysctlKey>, SysctlValue>,
    pub file: Vec<File>,
    pub unit: Vec<Unit>,
    pub mount: Vec<Mount>,
    pub hook: Vec<Hook>,
}

impl Document {
    /// With these facts filled in.
    pub fn read(tree: &Tree, facts: &BTreeMap<Fact, String>) -> Result<Self, Problem> {
        let filled = placeholders::fill(tree, &mut |fact| facts.get(&fact).cloned())
            .map_err(|flaw| Problem { code: Code::FactsUnavailable, ..flaw.problem() })?;
        Self::decode(filled).map_err(|flaw| flaw.problem())
    }

    /// With likely values for the facts, which shows most mistakes before any fact is known.
    pub(super) fn with_samples(tree: &Tree) -> Result<Self, Flaw> {
        let early = tree.iter().filter(|(key, _)| ABOUT_THE_DAEMON.contains(&key.as_str()));
        placeholders::fill(&early.map(|(key, value)| (key.clone(), value.clone())).collect(), &mut |_| None)
            .map_err(|flaw| flaw.place.flaw("facts cannot be used in this section"))?;
        Self::decode(placeholders::fill(tree, &mut |fact| Some(fact.sample().to_owned()))?)
    }

    fn decode(tree: Value) -> Result<Self, Flaw> {
        serde_path_to_error::deserialize(tree).map_err(|error| Flaw::from_serde(&error))
    }

    /// The rules that types do not express, for one file.
    pub(super) fn validate(&self, tree: &Tree) -> Result<(), Flaw> {
        let root = Place::default();
        if self.cluster.ca.is_some() && self.cluster.ca_file.is_some() {
            return Err(root.key("cluster").key("ca_file").flaw("give either ca or ca_file"));
        }
        for (key, value) in &self.node.labels {
            Node::label(key, value).map_err(|p| root.key("node").key("labels").key(key).flaw(p.message))?;
        }
        for (registry, mirrors) in &self.containerd.mirrors {
            let place = root.key("containerd").key("mirrors").key(registry);
            Containerd::mirror_file(registry, mirrors).map_err(|problem| place.flaw(problem.message))?;
        }
        let causes: [(&str, Vec<_>); 3] = [
            ("file", self.file.iter().map(File::flaw).collect()),
            ("unit", self.unit.iter().map(Unit::flaw).collect()),
            ("mount", self.mount.iter().map(Mount::flaw).collect()),
        ];
        for (list, causes) in causes {
            if let Some((index, cause)) = (0..).zip(causes).find_map(|(index, cause)| Some((index, cause?))) {
                return Err(root.key(list).index(index).flaw(cause));
            }
        }
        for (list, key) in tree::NAMED_LISTS {
            let mut seen = BTreeSet::new();
            let mut entries = tree.get(list).and_then(Value::as_array).into_iter().flatten();
            if let Some(index) = entries.position(|entry| !seen.insert(tree::name_of(list, key, entry))) {
                return Err(root.key(list).index(index).key(key).flaw("an earlier entry has the same"));
            }
        }
        Ok(())
    }
}

/// The JSON Schema of a settings file.
pub fn schema() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let generator = settings.with_transform(RecursiveTransform(without_null)).into_generator();
    generator.into_root_schema_for::<Document>().to_value()
}

/// TOML has no null. A table's default would only repeat those of its keys.
fn without_null(schema: &mut schemars::Schema) {
    if schema.get("default").is_some_and(|default| default.is_null() || default.is_object()) {
        schema.remove("default");
    }
    if let Some(Value::Array(values)) = schema.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    let Some(Value::Array(types)) = schema.get_mut("type") else { return };
    types.retain(|name| name != "null");
    if let [only] = types.as_slice() {
        let only = only.clone();
        schema.insert("type".to_owned(), only);
    }
}
