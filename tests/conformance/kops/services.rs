//! Compares the `services` section: each unit's state, what it waits for and what restarts it.

use std::collections::BTreeSet;

use anyhow::Result;
use nodeupd::plan::{Activity, Enablement, Id, Kind, Resource, Unit, UnitName};

use super::expected::Service;
use super::files::unit_path;
use super::{Comparison, Matched, effects};
use crate::diff::Differences;
use crate::formats::sections;

pub fn compare(comparison: &Comparison, found: &mut Differences, matched: &mut Matched) -> Result<()> {
    for service in &comparison.expected.services {
        let planned = comparison.planned.unit(&service.name);
        compare_state(comparison, service, planned.map(|(_, unit)| unit), found)?;
        compare_restarts(comparison, service, found);
        if let Some((resource, unit)) = planned {
            matched.push(resource.id());
            compare_order(comparison, service, unit, &comparison.planned.awaited_by(resource), found);
        }
    }
    Ok(())
}

fn compare_state(
    comparison: &Comparison,
    service: &Service,
    unit: Option<&Unit>,
    found: &mut Differences,
) -> Result<()> {
    let held_back = comparison.inputs.warming && service.name == "kubelet.service";
    let managed = |flag: Option<bool>| flag.filter(|_| service.manage_state).map(|on| on && !held_back);
    let running = unit.and_then(|unit| match unit.activity {
        Activity::Running | Activity::Once => Some(true),
        Activity::Stopped => Some(false),
        Activity::Unmanaged => None,
    });
    found.equal(format_args!("{} running", service.name), managed(service.running), running);
    let enablement = match managed(service.enabled) {
        Some(true) => Enablement::Enabled,
        Some(false) if effects::masks(comparison, &service.name)? => Enablement::Masked,
        Some(false) => Enablement::Disabled,
        None => Enablement::Unmanaged,
    };
    found.equal(&service.name, enablement, unit.map_or(Enablement::Unmanaged, |unit| unit.enablement));
    Ok(())
}

/// Where kops compares the ages of the unit, its program and its environment files, a plan declares restarts.
fn compare_restarts(comparison: &Comparison, service: &Service, found: &mut Differences) {
    let Some(definition) = service.definition.as_ref().filter(|_| service.running == Some(true)) else { return };
    let keys = sections(definition);
    let named = ["Service.EnvironmentFile", "Service.ExecStart"].into_iter().filter_map(|key| keys.get(key)).flatten();
    let paths = named.filter_map(|words| words.first()).map(Into::into).chain([unit_path(comparison, &service.name)]);
    for maker in paths.filter_map(|path| comparison.planned.maker(path)) {
        let restarts = maker.restarts.contains(&UnitName::from(service.name.as_str()));
        found.equal(format_args!("{} restarts {}", maker.id, service.name), service.smart_restart, restarts);
    }
}

fn compare_order(
    comparison: &Comparison,
    service: &Service,
    unit: &Unit,
    awaited: &BTreeSet<&Id>,
    found: &mut Differences,
) {
    let name = &service.name;
    let mut check = |resource: &Resource, should_wait: bool| {
        found.equal(format_args!("{name} waits for {}", resource.id), should_wait, awaited.contains(&resource.id));
    };
    if let Some(definition) = comparison.planned.maker(unit_path(comparison, name)) {
        check(definition, true);
    }
    // An awaited mount unit is one of the mounts that services wait for.
    if unit.awaited && name.ends_with(".mount") {
        return;
    }
    for file in comparison.expected.files.iter().filter(|file| !file.incidental) {
        if let Some(maker) = comparison.planned.maker(&file.path) {
            check(maker, file.before_services.is_empty() || file.before_services.contains(name));
        }
    }
    for resource in comparison.planned.resources.iter().filter(|resource| !resource.extra) {
        if matches!(resource.id.kind, Kind::Package | Kind::User | Kind::Mount | Kind::Volume | Kind::Hosts) {
            check(resource, true);
        }
    }
}
