//! What each unit waits for, without a list of every file for every unit where there are many of both.

use std::collections::{BTreeMap, BTreeSet};

use super::graph::Graph;
use super::{Kind, Resource, Spec, Unit};

/// With more pairs of a unit and a file than this, the units wait for one file, and that for the others.
const MOST_PAIRS: usize = 4096;

pub(super) fn order_units(resources: &[&Resource], graph: &mut Graph) {
    let all = || resources.iter().copied().enumerate();
    let units: Vec<_> =
        all().filter_map(|(at, it)| if let Spec::Unit(unit) = &it.spec { Some((at, unit)) } else { None }).collect();
    let after_a_unit = graph.dependents(units.iter().map(|(position, _)| *position).collect());
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for (position, resource) in all() {
        resource
            .restarts
            .iter()
            .chain(&resource.only_before)
            .for_each(|name| by_name.entry(name).or_default().push(position));
    }
    let general: Vec<_> = all().filter(|(_, it)| it.spec.is_unit_file() || is_set_up(it)).collect();
    let is_plain = |(at, it): &(usize, &Resource)| {
        matches!(it.id.kind, Kind::File | Kind::Directory) && !after_a_unit.contains(at)
    };
    let (files, mut shortened): (Vec<_>, Vec<_>) = general.iter().copied().partition(is_plain);
    let last = files.iter().rfind(|(at, it)| it.spec.is_unit_file() && graph.needing(*at).is_empty());
    match last.filter(|_| files.len() * units.len() > MOST_PAIRS) {
        Some(&(last, resource)) => {
            files.iter().filter(|(at, _)| *at != last).for_each(|(at, _)| graph.add_need(last, *at));
            shortened.push((last, resource));
        }
        None => shortened.extend(files),
    }
    for (position, unit) in units {
        let named = by_name.get(&unit.name).into_iter().flatten().filter_map(|at| Some((*at, *resources.get(*at)?)));
        let earlier: Vec<_> =
            shortened.iter().copied().chain(named).filter(|(_, other)| precedes(other, unit)).collect();
        // What itself waits for the unit, as a certificate may wait for a name service, cannot come before it.
        let may_be_later = earlier.iter().any(|(other, _)| after_a_unit.contains(other));
        let later = if may_be_later { graph.dependents(vec![position]) } else { BTreeSet::new() };
        earlier
            .iter()
            .filter(|(other, _)| !later.contains(other))
            .for_each(|(other, _)| graph.add_need(position, *other));
    }
}

/// A unit starts once the machine is set up. An awaited mount unit is part of that set-up, so it waits only for unit
/// files. One in the background is a user's, and may need any package or file.
fn precedes(other: &Resource, unit: &Unit) -> bool {
    other.restarts.contains(&unit.name)
        || other.only_before.contains(&unit.name)
        || other.spec.is_unit_file()
        || (!is_mount(unit) && is_set_up(other))
}

fn is_set_up(resource: &Resource) -> bool {
    resource.only_before.is_empty()
        && match &resource.spec {
            Spec::Unit(unit) => is_mount(unit),
            Spec::Asset(_) | Spec::Certificate(_) | Spec::Image(_) | Spec::Call(_) => false,
            _ => true,
        }
}

fn is_mount(unit: &Unit) -> bool {
    unit.awaited && unit.name.suffix() == "mount"
}
