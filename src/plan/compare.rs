//! What going from one plan to another would disturb, and what of it cannot be undone.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Activity, Certificate, Guard, Id, Issuer, Kind, Plan, Resource, Spec};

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

/// Both plans must come from the same facts. Changed values come first, since they explain the rest.
pub fn compare(old: &Plan, new: &Plan) -> Vec<Concern> {
    let before: BTreeMap<_, _> = old.resources().iter().map(|resource| (&resource.id, resource)).collect();
    let mut concerns = changed_guards(old, new);
    let mut changed = BTreeSet::new();
    for resource in new.resources() {
        let earlier = before.get(&resource.id).copied();
        if earlier.is_none_or(|earlier| earlier.spec != resource.spec) || follows(resource, &changed, new) {
            changed.insert(&resource.id);
            concerns.extend(of_change(earlier, resource));
        }
    }
    let kept: BTreeSet<_> = new.resources().iter().map(|resource| &resource.id).collect();
    concerns.extend(old.resources().iter().filter(|resource| !kept.contains(&resource.id)).filter_map(of_removal));
    concerns
}

/// Guards are matched by name, since a value may move to another file.
fn changed_guards(old: &Plan, new: &Plan) -> Vec<Concern> {
    let (old, new) = (guards(old), guards(new));
    let concern = |name: &str| {
        let (id, guard) = new.get(name).or(old.get(name))?;
        let [from, to] = [&old, &new].map(|side| side.get(name).map(|(_, it)| &it.value).or(guard.otherwise.as_ref()));
        let (from, to) = from.zip(to).filter(|(from, to)| from != to)?;
        Some(Concern::disruptive(id, format!("{name} goes from {from:?} to {to:?}: {}", guard.reason), guard.one_way))
    };
    old.keys().chain(new.keys()).copied().collect::<BTreeSet<_>>().into_iter().filter_map(concern).collect()
}

fn guards(plan: &Plan) -> BTreeMap<&str, (&Id, &Guard)> {
    let resources = plan.resources().iter();
    resources.flat_map(|it| it.guards.iter().map(|(name, guard)| (name.as_str(), (&it.id, guard)))).collect()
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

fn of_change(earlier: Option<&Resource>, resource: &Resource) -> Option<Concern> {
    let id = &resource.id;
    if let (Some(Spec::Certificate(old)), Spec::Certificate(new)) = (earlier.map(|it| &it.spec), &resource.spec)
        && authority(old) != authority(new)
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

/// Which keypair signs, and which CAs are trusted.
fn authority(certificate: &Certificate) -> [&str; 3] {
    let trusted = match &certificate.issuer {
        Issuer::Local(issuer) => &issuer.signer_certificate,
        Issuer::Remote(issuer) => &issuer.signer_certificates,
    };
    [&certificate.signer, &certificate.keypair, trusted.trim()]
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

fn of_removal(resource: &Resource) -> Option<Concern> {
    // Dropping one of these does nothing to the machine.
    if resource.lasting || matches!(resource.id.kind, Kind::Package | Kind::Command) {
        return None;
    }
    let reason = resource.disruption.as_ref()?;
    Some(Concern::disruptive(&resource.id, format!("it is removed, and {reason}"), false))
}
