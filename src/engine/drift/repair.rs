//! What sets a repair apart from an apply: it puts things back, and repeats nothing that came of them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use crate::engine::pass::Pass;
use crate::guarded::Guarded;
use crate::host::sysctl;
use crate::plan::{Activity, Enablement, Id, Kind, Resource, Spec, UnitName};

/// Network plugins, name services and programs that log own what is in these.
const SHARED: [&str; 4] = ["/etc/cni", "/opt/cni", "/etc/hosts", "/var/log"];

#[derive(Clone, Debug, Default)]
pub struct Repair {
    /// When each resource that is to be put back was last seen as planned, on the clock of systemd's time stamps.
    pub intact_at: BTreeMap<Id, Duration>,
    /// These stay as they are.
    pub left_alone: BTreeSet<Id>,
}

/// Whether a difference from the plan is drift, rather than another program's rightful work or one-time work.
pub(super) fn is_guarded(spec: &Spec) -> bool {
    let is_own = |path: &Path| !SHARED.iter().any(|shared| path.starts_with(shared));
    match spec {
        Spec::File(file) => !file.only_if_absent && is_own(&file.path),
        Spec::Unpack(unpack) => !unpack.shared && is_own(&unpack.into),
        Spec::Directory(_) | Spec::Link(_) => spec.path().is_some_and(is_own),
        // A pattern matches the interfaces of pods, which come and go.
        Spec::Sysctl(planned) => !sysctl::is_pattern(&planned.key),
        Spec::Mount(_) | Spec::Volume(_) | Spec::Unit(_) => true,
        _ => false,
    }
}

impl Repair {
    /// The part of a plan that a repair may act on. It runs no command or hook, and restarts a container only for a
    /// new certificate.
    pub(in crate::engine) fn narrow(&self, resources: Vec<Resource>) -> Vec<Resource> {
        let runs_once = |resource: &Resource| match &resource.spec {
            Spec::Unit(unit) if unit.activity == Activity::Once => Some(unit.name.clone()),
            _ => None,
        };
        let hooks: BTreeSet<_> = resources.iter().filter_map(runs_once).collect();
        let narrow = |mut resource: Resource| {
            let (is_due, is_left_alone) = (self.intact_at.contains_key(&resource.id), self.leaves_alone(&resource));
            match &mut resource.spec {
                Spec::Unit(unit) if is_left_alone => {
                    (unit.activity, unit.enablement) = (Activity::Unmanaged, Enablement::Unmanaged);
                }
                Spec::Unit(unit) if unit.activity == Activity::Once || !is_due => unit.activity = Activity::Unmanaged,
                // Files are made from these.
                Spec::Asset(_) | Spec::Certificate(_) => {}
                spec if is_left_alone || !is_guarded(spec) => return None,
                _ => {}
            }
            let disturbs_pods = resource.disruption.is_some();
            resource.restarts.retain(|unit| !disturbs_pods && !hooks.contains(unit));
            if resource.id.kind != Kind::Certificate {
                resource.read_by.clear();
            }
            Some(resource)
        };
        resources.into_iter().filter_map(narrow).collect()
    }

    /// Also what belongs on a file system that stays unmounted, or it would be written beneath the mount point.
    fn leaves_alone(&self, resource: &Resource) -> bool {
        let stays_unmounted = |id: &Id| matches!(id.kind, Kind::Mount | Kind::Volume) && self.left_alone.contains(id);
        self.left_alone.contains(&resource.id) || resource.needs.iter().any(stays_unmounted)
    }

    /// Whether the unit started while all that has been put back was still intact, and so never read anything else.
    pub(in crate::engine) fn spares(&self, pass: &Pass, unit: &UnitName, started: Option<Duration>) -> bool {
        let changed = pass.outcome.held().changed.clone();
        let causes = pass.resources.iter().filter(|it| it.restarts.contains(unit) && changed.contains(&it.id));
        let earliest = causes.map(|cause| self.intact_at.get(&cause.id).copied().unwrap_or_default()).min();
        started.zip(earliest).is_some_and(|(started, intact_at)| started < intact_at)
    }
}
