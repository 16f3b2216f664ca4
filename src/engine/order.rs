//! What the engine adds to a plan's graph, because of how packages, the kernel and systemd behave.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::ledger::Ledger;
use super::schedule::{self, Waits};
use crate::host::{packages, sysctl};
use crate::plan::{Activity, Command, Enablement, Id, Kind, Plan, Resource, Spec, Unit};

/// Units that are only to be restarted, and commands that an earlier plan left owed.
pub fn unplanned(plan: &Plan, ledger: &Ledger) -> Vec<Resource> {
    // A removal may call for these restarts.
    let removable = ledger.owned.effects.values().flat_map(|effects| &effects.restarts);
    let mut causes: BTreeMap<_, _> =
        ledger.boot.owed_restarts.iter().chain(removable).map(|name| (name, BTreeSet::new())).collect();
    for resource in plan.resources() {
        resource.restarts.iter().for_each(|name| _ = causes.entry(name).or_default().insert(resource.id()));
    }
    let units = causes
        .into_iter()
        .map(|(name, causes)| bare(Unit::new(name, Activity::Unmanaged, Enablement::Unmanaged).into(), causes));
    // Tried just once, or dropping a broken command from the config would never get rid of it.
    let commands = ledger.owed_commands.iter().map(|(id, steps)| {
        let (name, steps) = (id.name.clone(), steps.clone());
        bare(Command { name, steps, after_change_of: BTreeSet::new(), best_effort: true }.into(), BTreeSet::new())
    });
    units.chain(commands).filter(|resource| plan.get(&resource.id).is_none()).collect()
}

fn bare(spec: Spec, needs: BTreeSet<Id>) -> Resource {
    Resource { needs, ..Resource::new(spec) }
}

type Test<'a> = &'a dyn Fn(&Resource) -> bool;

pub fn graph(resources: &[Arc<Resource>]) -> Vec<Waits> {
    let positions: BTreeMap<_, _> = resources.iter().map(|resource| &resource.id).zip(0..).collect();
    let needs = |resource: &Resource| resource.needs.iter().filter_map(|need| positions.get(need)).copied().collect();
    let mut graph: Vec<_> =
        resources.iter().map(|resource| Waits { needs: needs(resource), ..Waits::default() }).collect();
    let select = |test: Test| -> Vec<_> { (0..).zip(resources).filter(|(_, it)| test(it)).map(|(at, _)| at).collect() };
    let mut order = |earlier: Test, later: Test| schedule::order(&mut graph, &select(earlier), &select(later));
    let is = |kind: Kind| move |resource: &Resource| resource.id.kind == kind;

    // A package may bring a file that the plan has too, and the plan's must win. Only the manager's own settings go first.
    order(&|resource| lies_in(resource, &packages::SETTINGS), &is(Kind::Package));
    order(&is(Kind::Package), &|resource| matches!(resource.id.kind, Kind::File | Kind::Link | Kind::Unpack));
    // A planned file may override a planned value.
    order(&|resource| lies_in(resource, &sysctl::FOLDERS), &is(Kind::Sysctl));
    order(&|resource| resource.spec.is_unit_file(), &is(Kind::Unit));
    // `Before=` holds only among queued jobs, so a hook has to be queued before the unit that it is to precede.
    let is_awaited = |resource: &Resource| matches!(&resource.spec, Spec::Unit(unit) if unit.awaited);
    order(&|resource| is(Kind::Unit)(resource) && !is_awaited(resource), &is_awaited);
    graph
}

fn lies_in(resource: &Resource, folders: &[&str]) -> bool {
    resource.spec.path().is_some_and(|path| folders.iter().any(|folder| path.starts_with(folder)))
}
