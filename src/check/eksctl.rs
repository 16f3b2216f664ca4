//! eksctl's ClusterConfig, as far as it bears on the user data of its node groups.

use serde_json::Value;

use super::locate::Spelling;
use super::search::{Document, Found, Search};
use super::{Machine, eks, machine};
use crate::input::yaml::LeadingZero;
use crate::problem::Problem;
use crate::source::kubelet_rules::Given;
use crate::userdata::eks::ClusterConfig;
use crate::userdata::input::{self, at};

const STAND_INS: &str = r#"{"apiVersion": "eksctl.io/v1alpha5", "kind": "ClusterConfig", "metadata": {"name": "a"}}"#;

pub fn check(origin: &str, text: &str, machine: Machine) -> Found {
    let documents = vec![Document::of_yaml(origin, text, LeadingZero::Octal)];
    Search::new(documents, Spelling::Exact, STAND_INS).run(&|documents, warnings| {
        documents.iter().try_for_each(|document| {
            warnings.extend(for_kubelet(&document.value(), machine));
            ClusterConfig::parse(&document.yaml_or(text)?)?.check(warnings)
        })
    })
}

fn for_kubelet(config: &Value, machine: Machine) -> Vec<Problem> {
    let mut problems = Vec::new();
    for list in ["nodeGroups", "managedNodeGroups"] {
        for (index, group) in config.get(list).and_then(Value::as_array).into_iter().flatten().enumerate() {
            let (place, mut given) = (format!("{list}[{index}]"), Given::default());
            given.config(&format!("{place}.kubeletExtraConfig."), at(group, "/kubeletExtraConfig"));
            if let Some(Ok(own)) = at(group, "/overrideBootstrapCommand").as_str().map(input::document) {
                eks::add_to(&mut given, &format!("{place}.overrideBootstrapCommand."), &own);
            }
            let described = machine::described(at(config, "/metadata/version"), at(group, "/instanceType"));
            problems.extend(given.problems(machine.or(described)));
        }
    }
    problems
}
