//! What would keep kubelet from starting, or leave its pods no room.
//!
//! `nodeupd check` judges what one file gives kubelet, and the daemon what the whole plan does, by these same rules.

mod amounts;
pub mod flags;
mod kinds;
mod planned;

use serde_json::Value;

use crate::input::limits;
use crate::node::labels::{Label, Taint};
use crate::node::version::Version;
use crate::problem::{Code, Problem, Result};
pub use planned::judge_plan;

const TAINTS: &str = "register-with-taints";

/// What is known of the node.
#[derive(Clone, Copy, Debug, Default)]
pub struct Machine {
    pub kubelet: Option<Version>,
    /// In bytes.
    pub memory: Option<f64>,
    pub cpus: Option<f64>,
}

impl Machine {
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        Self {
            kubelet: self.kubelet.or(other.kubelet),
            memory: self.memory.or(other.memory),
            cpus: self.cpus.or(other.cpus),
        }
    }
}

pub struct Objection {
    pub problem: Problem,
    /// kubelet is certain not to start.
    pub is_fatal: bool,
}

impl Objection {
    fn fatal(place: &str, cause: impl Into<String>) -> Self {
        Self { is_fatal: true, ..Self::doubt(Code::ConfigInvalid, place, cause) }
    }

    fn doubt(code: Code, place: &str, cause: impl Into<String>) -> Self {
        Self { problem: Problem::new(code, cause).at(place), is_fatal: false }
    }
}

/// A flag or a key of the config file, and where it was given.
struct Setting<T> {
    place: String,
    name: String,
    value: T,
}

/// kubelet's flags and config. What is added later wins.
#[derive(Default)]
pub struct Given {
    flags: Vec<Setting<String>>,
    keys: Vec<Setting<Value>>,
    derived_memory: Option<Setting<String>>,
}

impl Given {
    pub fn flag(&mut self, place: String, name: &str, value: &str) {
        self.flags.push(Setting { place, name: name.trim_start_matches('-').replace('_', "-"), value: value.into() });
    }

    /// A command line, with the place of each word.
    pub fn words(&mut self, words: Vec<(String, String)>) {
        let is_value = |word: &str| !word.starts_with('-') || word.parse::<f64>().is_ok();
        for flag in words.chunk_by(|_, (_, next)| is_value(next)) {
            let Some(((place, word), rest)) = flag.split_first().filter(|((_, word), _)| !is_value(word)) else {
                continue;
            };
            match (word.split_once('='), rest.first()) {
                (Some((name, value)), _) => self.flag(place.clone(), name, value),
                (None, Some((place, value))) => self.flag(place.clone(), word, value),
                (None, None) => self.flag(place.clone(), word, "true"),
            }
        }
    }

    pub fn key(&mut self, place: String, name: &str, value: &Value) {
        self.keys.push(Setting { place, name: name.to_owned(), value: value.clone() });
    }

    /// As `kubeReserved.memory` does, for a source that works the amount out.
    pub fn reserve_memory(&mut self, place: String, amount: &str) {
        self.derived_memory = Some(Setting { place, name: "memory".to_owned(), value: amount.to_owned() });
    }

    /// A `KubeletConfiguration`. The place of each key is `prefix` and its name.
    pub fn config(&mut self, prefix: &str, config: &Value) {
        for (name, value) in config.as_object().into_iter().flatten() {
            self.key(format!("{prefix}{}", name.escape_debug()), name, value);
        }
    }

    /// Each problem's message begins with the place.
    pub fn judge(&self, machine: Machine) -> Vec<Objection> {
        let flags =
            self.flags.iter().filter_map(|flag| flags::judge(flag, machine.kubelet).or_else(|| kinds::of_flag(flag)));
        let keys = self.keys.iter().filter_map(kinds::of_key);
        let all = flags.chain(keys).chain(self.labels()).chain(self.taints()).chain(amounts::judge(self, machine));
        all.take(limits::PROBLEMS).collect()
    }

    pub fn problems(&self, machine: Machine) -> impl Iterator<Item = Problem> + use<> {
        self.judge(machine).into_iter().map(|objection| objection.problem)
    }

    /// What the flags of this name list, between commas.
    fn items(&self, name: &str) -> impl Iterator<Item = (&str, &str)> {
        let named = self.flags.iter().filter(move |flag| flag.name == name);
        let items = named.flat_map(|flag| flag.value.split(',').map(|item| (flag.place.as_str(), item)));
        items.filter(|(_, item)| !item.trim().is_empty())
    }

    fn has_flag(&self, name: &str) -> bool {
        self.flags.iter().any(|flag| flag.name == name)
    }

    fn labels(&self) -> impl Iterator<Item = Objection> {
        self.items("node-labels").filter_map(|(place, item)| refusal(place, item.parse().and_then(Label::for_kubelet)))
    }

    fn taints(&self) -> impl Iterator<Item = Objection> {
        let key = self.keys.iter().rfind(|key| key.name == "registerWithTaints").filter(|_| !self.has_flag(TAINTS));
        let listed = key.into_iter().flat_map(|key| {
            key.value.as_array().into_iter().flatten().enumerate().filter_map(|(index, entry)| {
                let [name, value, effect] =
                    ["key", "value", "effect"].map(|field| entry.get(field).and_then(Value::as_str));
                let taint = Taint::new(name.unwrap_or_default(), value.unwrap_or_default(), effect.unwrap_or_default());
                refusal(&format!("{}[{index}]", key.place), taint)
            })
        });
        self.items(TAINTS).filter_map(|(place, item)| refusal(place, item.parse::<Taint>())).chain(listed)
    }
}

fn refusal<T>(place: &str, outcome: Result<T>) -> Option<Objection> {
    outcome.err().map(|problem| Objection { problem: problem.at(place), is_fatal: true })
}
