//! EKS user data, and a NodeConfig by itself.

use serde_json::Value;

use super::Machine;
use super::locate::Spelling;
use super::machine::texts;
use super::search::{Document, Found, Search};
use crate::input::limits;
use crate::input::yaml::{self, LeadingZero};
use crate::node::env;
use crate::problem::{Code, Problem, Result};
use crate::secret::Secret;
use crate::source::eks::{self, Input};
use crate::source::kubelet_rules::Given;
use crate::userdata::input::at;

const STAND_INS: &str = r#"{"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig"}"#;

pub fn check(name: &str, plain: &[u8], machine: Machine) -> Result<Found> {
    let input = Input::given(name, plain)?;
    let (mut documents, mut surplus, mut taken) = (Vec::new(), Vec::new(), (0, 0));
    for document in &input.documents {
        // Past the limits the reader refuses them all.
        let is_within = taken.0 <= limits::VALUES && taken.1 <= limits::EXPANDED;
        let found = is_within.then(|| yaml::documents(document.text.expose(), LeadingZero::Octal).ok()).flatten();
        for (_, tree) in found.iter().flatten() {
            taken = (taken.0 + tree.size(), taken.1 + tree.bytes());
        }
        let mut found = found.into_iter().flatten();
        documents.push(
            Document::new(&document.origin, found.next().map(|(_, tree)| tree)).after_lines(document.lines_before),
        );
        surplus.extend(
            found.map(|(line, _)| Problem::new(Code::ConfigUnknownKey, eks::ONLY_THE_FIRST).at(document.place(line))),
        );
    }
    Ok(Search::new(documents, Spelling::Exact, STAND_INS).run(&|documents, warnings| {
        let (mut left, mut given) = (input.clone(), Given::default());
        for (document, original) in documents.iter().zip(&mut left.documents) {
            original.text = Secret::new(document.yaml_or(original.text.expose())?);
            add_to(&mut given, &format!("{}: ", original.origin), &document.value());
        }
        warnings.extend(surplus.iter().cloned().chain(given.problems(machine)));
        eks::check(&left, warnings)
    }))
}

/// What a NodeConfig gives kubelet. `prefix` is its place.
pub fn add_to(given: &mut Given, prefix: &str, config: &Value) {
    let kubelet = at(config, "/spec/kubelet");
    if let Some(memory) = at(kubelet, "/maxPodsExpression").as_str().and_then(eks::least_reserved_memory) {
        given.reserve_memory(format!("{prefix}spec.kubelet.maxPodsExpression"), &memory);
    }
    given.config(&format!("{prefix}spec.kubelet.config."), at(kubelet, "/config"));
    // One entry may hold several flags.
    let words = texts(at(kubelet, "/flags")).flat_map(|(index, entry)| {
        env::split(entry).into_iter().map(move |word| (format!("{prefix}spec.kubelet.flags[{index}]"), word))
    });
    given.words(words.collect());
}
