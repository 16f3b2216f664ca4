//! AKS' node config.

use serde_json::Value;

use super::Machine;
use super::locate::Spelling;
use super::machine::{self, field};
use super::search::{Document, Found, Search};
use crate::input::yaml::LeadingZero;
use crate::problem::Problem;
use crate::source::aks;
use crate::source::kubelet_rules::Given;

pub fn check(origin: &str, text: &str, machine: Machine) -> Found {
    let documents = vec![Document::of_yaml(origin, text, LeadingZero::Text)];
    Search::new(documents, Spelling::Loose, r#"{"version": "v1"}"#).run(&|documents, warnings| {
        documents.iter().try_for_each(|document| {
            warnings.extend(for_kubelet(&document.value(), machine));
            let changed = document.changed().map(|value| value.to_string());
            aks::check(origin, changed.as_deref().unwrap_or(text).as_bytes(), warnings)
        })
    })
}

fn for_kubelet(config: &Value, machine: Machine) -> impl Iterator<Item = Problem> + use<> {
    let (kubelet, mut given) = (field(config, "kubelet_config"), Given::default());
    for (name, value) in field(kubelet, "kubelet_flags").as_object().into_iter().flatten() {
        if let Some(value) = value.as_str().filter(|_| name.starts_with("--")) {
            given.flag(format!("kubelet_config.kubelet_flags.{}", name.escape_debug()), name, value);
        }
    }
    // The reader checks the types of the file's keys, by protobuf's rules.
    let file = field(kubelet, "kubelet_config_file_config");
    for key in ["kubeReserved", "systemReserved", "evictionHard", "evictionSoft"] {
        if *field(kubelet, "enable_kubelet_config_file") == true {
            given.key(format!("kubelet_config.kubelet_config_file_config.{key}"), key, field(file, key));
        }
    }
    given.problems(machine.or(machine::described(field(config, "kubernetes_version"), field(config, "vm_size"))))
}
