//! What going from one plan to another would disturb, and what of it cannot be undone.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::outline::{Entry, authority};
use super::{Activity, Guard, Id, Kind, Outline, Plan, Resource, Spec};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Concern {
    pub id: Id,
    pub reason: String,
    /// It disturbs running pods or the cluster.
    pub disruptive: bool,
    /// Its effect stays, even if the old plan is applied again.
    pub irreversible: bool,
    /// Applying the old plan again would itself do harm. Such a concern is disruptive and irreversible too.
    pub one_way: bool,
}

impl Concern {
    fn disruptive(id: &Id, reason: impl Into<String>, one_way: bool) -> Self {
        Self { id: id.clone(), reason: reason.into(), disruptive: true, irreversible: one_way, one_way }
    }
}

impl fmt::Display for Concern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.id, self.reason)
    }
}

/// Both plans must come from the same facts.
pub fn compare(old: &Plan, new: &Plan) -> Vec<Concern> {
    Outline::of(old).compare(new)
}

impl Outline {
    /// Changed values come first, since they explain the rest.
    pub fn compare(&self, new: &Plan) -> Vec<Concern> {
        let mut concerns = changed_guards(self, new);
        let mut changed = BTreeSet::new();
        for resource in new.resources() {
            if !self.has(resource) || follows(resource, &changed, new) {
                changed.insert(&resource.id);
                concerns.extend(of_change(self.0.get(&resource.id), resource));
            }
        }
        for (id, reason) in self.0.iter().filter_map(|(id, entry)| Some((id, entry.removal.as_ref()?))) {
            if new.get(id).is_none() {
                concerns.push(Concern::disruptive(id, format!("it is removed, and {reason}"), false));
            }
        }
        concerns
    }
}

/// Guards are matched by name, since a value may move to another file.
fn changed_guards(old: &Outline, new: &Plan) -> Vec<Concern> {
    let old = guards(old.0.iter().map(|(id, entry)| (id, &entry.guards)));
    let new = guards(new.resources().iter().map(|resource| (&resource.id, &resource.guards)));
    let concern = |name: &str| {
        let (id, guard) = new.get(name).or(old.get(name))?;
        let [from, to] = [&old, &new].map(|side| side.get(name).map(|(_, it)| &it.value).or(guard.otherwise.as_ref()));
        let (from, to) = from.zip(to).filter(|(from, to)| from != to)?;
        Some(Concern::disruptive(id, format!("{name} goes from {from:?} to {to:?}: {}", guard.reason), guard.one_way))
    };
    old.keys().chain(new.keys()).copied().collect::<BTreeSet<_>>().into_iter().filter_map(concern).collect()
}

fn guards<'a>(
    holders: impl Iterator<Item = (&'a Id, &'a BTreeMap<String, Guard>)>,
) -> BTreeMap<&'a str, (&'a Id, &'a Guard)> {
    holders.flat_map(|(id, guards)| guards.iter().map(move |(name, guard)| (name.as_str(), (id, guard)))).collect()
}

/// Whether these changes have it written or run again, although it is the same.
fn follows(resource: &Resource, changed: &BTreeSet<&Id>, plan: &Plan) -> bool {
    match &resource.spec {
        Spec::File(file) => {
            file.content.sources().iter().any(|id| id.kind == Kind::Certificate && changed.contains(id))
        }
        Spec::Command(command) => command.after_change_of.iter().any(|id| changed.contains(id)),
        Spec::Unit(unit) if unit.activity == Activity::Once => {
            plan.resources().iter().any(|other| other.restarts.contains(&unit.name) && changed.contains(&other.id))
        }
        _ => false,
    }
}

fn of_change(earlier: Option<&Entry>, resource: &Resource) -> Option<Concern> {
    let id = &resource.id;
    if let (Some(old), Spec::Certificate(new)) = (earlier.and_then(|it| it.authority), &resource.spec)
        && old != authority(new)
    {
        return Some(Concern::disruptive(id, format!("its CA, {}, is rotated or replaced", new.signer), true));
    }
    if let Some(reason) = &resource.one_way {
        return Some(Concern::disruptive(id, reason, true));
    }
    let lasting = lasting_effect(&resource.spec);
    let reason = resource.disruption.as_deref().or(lasting)?.to_owned();
    let (disruptive, irreversible) = (resource.disruption.is_some(), lasting.is_some());
    Some(Concern { id: id.clone(), reason, disruptive, irreversible, one_way: false })
}

fn lasting_effect(spec: &Spec) -> Option<&'static str> {
    match spec {
        Spec::Package(_) => Some("a package is never uninstalled"),
        Spec::Volume(_) => Some("a blank device is formatted"),
        Spec::Command(_) => Some("what a command does cannot be undone"),
        Spec::Unit(unit) if unit.activity == Activity::Once => Some("what a one-shot unit does cannot be undone"),
        _ => None,
    }
}
