//! Reservations and eviction thresholds, which together must leave the pods some of the machine.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Given, Machine, Objection};
use crate::input::Quantity;
use crate::problem::Code;
use crate::settings::closest;

const MIB: f64 = (1 << 20) as f64;
/// A node that keeps this share of anything from its pods is starved.
const STARVED: f64 = 0.8;
/// Of a machine whose size is not known, keeping back more than this is taken for a slip of the unit.
const MOST_MEMORY: f64 = 64.0 * 1024.0 * MIB;
const MOST_CPUS: f64 = 32.0;

const RESOURCES: &str = "cpu ephemeral-storage memory pid";
const SIGNALS: &str = "allocatableMemory.available containerfs.available containerfs.inodesFree imagefs.available \
    imagefs.inodesFree memory.available nodefs.available nodefs.inodesFree pid.available";

/// Each flag, its key, and what stands between a name and its amount in the flag.
const TABLES: [(&str, &str, char); 4] = [
    ("kube-reserved", "kubeReserved", '='),
    ("system-reserved", "systemReserved", '='),
    ("eviction-hard", "evictionHard", '<'),
    ("eviction-soft", "evictionSoft", '<'),
];

#[derive(Clone, Copy)]
enum Amount {
    Absolute(f64),
    Share(f64),
}

pub(super) fn judge(given: &Given, machine: Machine) -> Vec<Objection> {
    let (mut objections, mut memory, mut cpus) = (Vec::new(), Vec::new(), Vec::new());
    for (flag, key, between) in TABLES {
        let is_threshold = between == '<';
        let known = if is_threshold { SIGNALS } else { RESOURCES };
        for (name, (place, text)) in entries(given, flag, key, between) {
            let Some(amount) = text.and_then(|text| amount(text, is_threshold)) else {
                let example = if is_threshold { "\"100Mi\" or \"10%\"" } else { "\"250m\" or \"1Gi\"" };
                let cause = format!("expected an amount of {}, as text such as {example}", name.escape_debug());
                objections.push(Objection::fatal(&place, cause));
                continue;
            };
            match (name, amount) {
                _ if !known.split(' ').any(|known| known == name) => {
                    let near = closest(name, known.split(' ')).map(|near| format!("; did you mean {near}?"));
                    let cause = format!("kubelet knows no {name:?} here{}", near.unwrap_or_default());
                    objections.push(Objection::doubt(Code::ConfigUnknownKey, &place, cause));
                }
                ("memory" | "memory.available", _) if flag != "eviction-soft" => memory.push((place, amount)),
                ("cpu", _) => cpus.push((place, amount)),
                (_, Amount::Share(share)) if share >= STARVED => {
                    let cause = format!(
                        "pods are evicted unless {:.0}% of {name} is left, which starves the node",
                        share * 100.0
                    );
                    objections.push(Objection::doubt(Code::ConfigInvalid, &place, cause));
                }
                _ => {}
            }
        }
    }
    objections
        .extend(starvation(&memory, machine.memory, MOST_MEMORY, |bytes| format!("{:.0} MiB of memory", bytes / MIB)));
    // A list of CPUs takes the place of the amounts.
    if !given.has_flag("reserved-cpus") && !given.keys.iter().any(|key| key.name == "reservedSystemCPUs") {
        objections
            .extend(starvation(&cpus, machine.cpus, MOST_CPUS, |cpus| format!("{} CPUs", (cpus * 1e3).round() / 1e3)));
    }
    objections
}

/// By name, each with its place and its text, if it is text. A flag takes the place of the whole table.
fn entries<'a>(
    given: &'a Given,
    flag: &'a str,
    key: &str,
    between: char,
) -> BTreeMap<&'a str, (String, Option<&'a str>)> {
    let derived = given.derived_memory.iter().filter(|_| key == "kubeReserved" && !given.has_flag(flag));
    let mut entries: BTreeMap<_, _> = derived.map(|it| (&*it.name, (it.place.clone(), Some(&*it.value)))).collect();
    for (place, item) in given.items(flag) {
        let (name, text) = item.split_once(between).unwrap_or((item, ""));
        entries.insert(name.trim(), (place.to_owned(), Some(text.trim())));
    }
    for table in given.keys.iter().filter(|table| table.name == key && !given.has_flag(flag)) {
        for (name, value) in table.value.as_object().into_iter().flatten() {
            match value {
                Value::Null => entries.remove(name.as_str()),
                value => entries.insert(name, (format!("{}.{}", table.place, name.escape_debug()), value.as_str())),
            };
        }
    }
    entries
}

fn amount(text: &str, is_threshold: bool) -> Option<Amount> {
    match text.strip_suffix('%').filter(|_| is_threshold) {
        // This is how a threshold is turned off.
        Some("100") => Some(Amount::Share(0.0)),
        Some(percent) => {
            percent.parse().ok().filter(|it| (0.0..=100.0).contains(it)).map(|it: f64| Amount::Share(it / 100.0))
        }
        None => Some(Quantity::parse(text)?.approximately()).filter(|number| *number >= 0.0).map(Amount::Absolute),
    }
}

/// It names the place that keeps back the most.
fn starvation(
    kept: &[(String, Amount)],
    capacity: Option<f64>,
    most: f64,
    words: fn(f64) -> String,
) -> Option<Objection> {
    let whole = capacity.unwrap_or(most / STARVED);
    let size = |(_, amount): &(String, Amount)| match *amount {
        Amount::Absolute(number) => number,
        Amount::Share(share) => share * whole,
    };
    let (place, largest) = kept.iter().max_by(|a, b| size(a).total_cmp(&size(b)))?;
    let total = Some(kept.iter().map(size).sum::<f64>()).filter(|total| *total >= STARVED * whole)?;
    let cause = match (capacity, largest) {
        (Some(_), _) => format!("the machine has {}, and kubelet is to reserve {}", words(whole), words(total)),
        (None, Amount::Share(share)) => format!("kubelet is to reserve {:.0}% of the memory", share * 100.0),
        (None, _) => {
            format!("kubelet is to reserve {} (check with --memory and --cpus if the machine has more)", words(total))
        }
    };
    Some(match capacity.is_some() && total > whole {
        true => Objection::fatal(place, format!("{cause}, which starves the node so that kubelet does not start")),
        false => Objection::doubt(Code::ConfigInvalid, place, format!("{cause}, which starves the node")),
    })
}
