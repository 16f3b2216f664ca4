//! Karpenter's NodePool and NodeClaim, and the AKSNodeClass that one refers to.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::class::NodeClass;
use super::size::Arch;
use crate::node::labels::{Label, Taint};
use crate::problem::Result;
use crate::userdata::input::{self, TaintFields, Text, at, invalid, keys, only_keys, require};

pub const SIZE_LABELS: [&str; 2] = ["node.kubernetes.io/instance-type", "karpenter.azure.com/sku-name"];
const CLASS: &str = "AKSNodeClass";
const UNUSED: &str = "expireAfter terminationGracePeriod resources nodeClassRef.group nodeClassRef.kind \
    nodeClassRef.apiVersion";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSpec {
    taints: Vec<TaintFields>,
    startup_taints: Vec<TaintFields>,
    requirements: Vec<Requirement>,
    node_class_ref: Reference,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reference {
    name: Option<String>,
}

#[derive(Deserialize)]
struct Requirement {
    key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<Text>,
    #[serde(default, rename = "minValues")]
    _min_values: Option<u32>,
}

#[derive(Deserialize, PartialEq)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
    Gte,
    Lte,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Capacity {
    pub cpu: Option<String>,
    pub memory: Option<String>,
}

pub struct Pool {
    /// With those that a requirement fixes.
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<TaintFields>,
    pub startup_taints: Vec<TaintFields>,
    pub capacity: Capacity,
    requirements: Vec<Requirement>,
    class_name: Option<String>,
}

pub struct Manifests {
    pub class: NodeClass,
    pub pool: Pool,
}

struct Object<'a> {
    origin: &'a str,
    value: Value,
}

impl Manifests {
    /// Takes each file's name and text. `name` picks among several pools or claims.
    pub fn parse(files: &[(String, String)], name: Option<&str>) -> Result<Self> {
        let mut objects = Vec::new();
        for (origin, text) in files {
            for document in input::documents(text).map_err(|problem| problem.at(origin))? {
                // `kubectl get` wraps several objects in a List.
                let items = document.get("items").and_then(Value::as_array).cloned();
                objects
                    .extend(items.unwrap_or_else(|| vec![document]).into_iter().map(|value| Object { origin, value }));
            }
        }
        let pool = pick(&objects, &["NodePool", "NodeClaim"], name, "--name")?.read(Pool::parse)?;
        let class = pick(&objects, &[CLASS], pool.class_name.as_deref(), "nodeClassRef.name")?;
        Ok(Self { class: class.read(NodeClass::parse)?, pool })
    }
}

impl Object<'_> {
    fn text(&self, pointer: &str) -> &str {
        at(&self.value, pointer).as_str().unwrap_or_default()
    }

    fn read<T>(&self, parse: fn(&Value) -> Result<T>) -> Result<T> {
        let (kind, name) = (self.text("/kind"), self.text("/metadata/name"));
        parse(&self.value).map_err(|problem| problem.at(format_args!("{}: {kind} {name:?}", self.origin)))
    }
}

fn pick<'a>(objects: &'a [Object<'a>], kinds: &[&str], name: Option<&str>, place: &str) -> Result<&'a Object<'a>> {
    let of_kind: Vec<_> = objects.iter().filter(|object| kinds.contains(&object.text("/kind"))).collect();
    let kinds = kinds.join(" or ");
    require(!of_kind.is_empty(), "kind", format_args!("no manifest is of kind {kinds}"))?;
    let mut meant = of_kind.iter().filter(|object| name.is_none_or(|name| object.text("/metadata/name") == name));
    if let (Some(object), None) = (meant.next(), meant.next()) {
        return Ok(object);
    }
    let names: Vec<_> = of_kind.iter().map(|object| object.text("/metadata/name")).collect();
    let given = name.map(|name| format!(", and is {name:?}")).unwrap_or_default();
    Err(invalid(place, format_args!("must name exactly one {kinds} of {names:?}{given}")))
}

impl Pool {
    fn parse(document: &Value) -> Result<Self> {
        only_keys(keys(document), "", "apiVersion kind metadata spec status")?;
        let (claim, prefix) = if *at(document, "/kind") == "NodePool" {
            let template = at(document, "/spec/template");
            only_keys(keys(at(document, "/spec")), "spec", "template disruption limits weight replicas")?;
            only_keys(keys(template), "spec.template", "metadata spec")?;
            only_keys(keys(at(template, "/metadata")), "spec.template.metadata", "labels annotations")?;
            (template, "spec.template.")
        } else {
            (document, "")
        };
        let spec: ClaimSpec = input::strict(at(claim, "/spec"), &format!("{prefix}spec"), UNUSED)?;
        for (list, taints) in [("taints", &spec.taints), ("startupTaints", &spec.startup_taints)] {
            for (index, taint) in taints.iter().enumerate() {
                Taint::new(&taint.key, &taint.value, &taint.effect)
                    .map_err(|problem| problem.at(format_args!("{prefix}spec.{list}[{index}]")))?;
            }
        }

        let own_place = format!("{prefix}metadata.labels");
        let own: BTreeMap<String, Text> = input::lenient(at(claim, "/metadata/labels"), &own_place)?;
        let required_place = format!("{prefix}spec.requirements");
        let fixed = spec.requirements.iter().filter_map(|requirement| match &requirement.values[..] {
            [value] if requirement.operator == Operator::In => Some((&required_place, (&requirement.key, value))),
            _ => None,
        });
        let mut labels = BTreeMap::new();
        for (place, (key, value)) in fixed.chain(own.iter().map(|label| (&own_place, label))) {
            Label::new(key, value).map_err(|problem| problem.at(place))?;
            labels.insert(key.clone(), value.0.clone());
        }
        let pool = Self {
            labels,
            taints: spec.taints,
            startup_taints: spec.startup_taints,
            capacity: input::lenient(at(claim, "/status/capacity"), "status.capacity")?,
            requirements: spec.requirements,
            class_name: spec.node_class_ref.name,
        };
        let cause = "it rules out linux, and Windows is not supported";
        require(pool.allows("kubernetes.io/os", "linux"), "kubernetes.io/os", cause).map(|()| pool)
    }

    /// Refuses a machine that the requirements or labels rule out.
    pub fn admits(&self, size: &str, arch: Arch) -> Result<()> {
        let mut facts = SIZE_LABELS.map(|key| (key, size)).into_iter().chain([("kubernetes.io/arch", arch.name())]);
        facts.try_for_each(|(key, value)| {
            require(self.allows(key, value), key, format_args!("this VM has {value}, which the manifest rules out"))
        })
    }

    fn allows(&self, key: &str, value: &str) -> bool {
        let meets = |requirement: &Requirement| {
            let listed = requirement.values.iter().any(|listed| listed.eq_ignore_ascii_case(value));
            match requirement.operator {
                Operator::In => listed,
                Operator::NotIn => !listed,
                _ => requirement.operator == Operator::Exists,
            }
        };
        self.labels.get(key).is_none_or(|label| label.eq_ignore_ascii_case(value))
            && self.requirements.iter().filter(|requirement| requirement.key == key).all(meets)
    }
}
