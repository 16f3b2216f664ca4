//! Works out what each resource needs, and an order that meets all needs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::{Call, Directory, File, Id, Image, ImageSource, Kind, Resource, Spec, Unit, Unpack};
use crate::problem::{Code, Problem, Result};

type Resources = BTreeMap<Id, Resource>;

pub(super) fn order(mut resources: Resources) -> Result<Vec<Resource>> {
    let implied: Vec<_> = resources.values().map(|resource| implied_needs(resource, &resources)).collect();
    for (resource, needs) in resources.values_mut().zip(implied) {
        resource.needs.extend(needs);
    }
    let mut graph = Graph::new(&resources)?;
    let ids: Vec<Id> = resources.keys().cloned().collect();
    for (position, resource) in resources.values().enumerate() {
        if let Spec::Unit(unit) = &resource.spec {
            // What itself waits for the unit, as a certificate may wait for a name service, cannot come before it.
            let later = graph.dependents(position);
            let earlier = resources.values().enumerate().filter(|(_, other)| precedes(other, unit));
            graph.add_needs(position, earlier.map(|(other, _)| other).filter(|other| !later.contains(other)));
        }
    }
    let sorted = graph.sort().map_err(|cycle| {
        let names: Vec<_> = cycle.iter().filter_map(|position| ids.get(*position)).map(Id::to_string).collect();
        Problem::new(Code::PlanConflict, format!("each of these waits for the next: {}", names.join(", ")))
    })?;
    let mut slots: Vec<_> = resources.into_values().map(Some).collect();
    let take = |position: usize| {
        let mut resource = slots.get_mut(position)?.take()?;
        resource.needs = graph.needs_of(position).filter_map(|need| ids.get(need)).cloned().collect();
        Some(resource)
    };
    Ok(sorted.into_iter().filter_map(take).collect())
}

/// A unit starts once the machine is set up. An awaited mount unit is part of that set-up, so it waits only for unit
/// files. One in the background is a user's, and may need any package or file.
fn precedes(other: &Resource, unit: &Unit) -> bool {
    if other.restarts.contains(&unit.name) || other.spec.is_unit_file() {
        return true;
    }
    if !other.only_before.is_empty() {
        return other.only_before.contains(&unit.name);
    }
    let is_mount = |unit: &Unit| unit.awaited && unit.name.suffix() == "mount";
    match &other.spec {
        _ if is_mount(unit) => false,
        Spec::Unit(other) => is_mount(other),
        Spec::Asset(_) | Spec::Certificate(_) | Spec::Image(_) | Spec::Call(_) => false,
        _ => true,
    }
}

/// The assets and certificates that it is made from.
pub(super) fn sources(spec: &Spec) -> Vec<Id> {
    match spec {
        Spec::File(file) => file.content.sources(),
        Spec::Unpack(Unpack { asset, .. }) | Spec::Image(Image { source: ImageSource::Import(asset), .. }) => {
            vec![asset.clone()]
        }
        Spec::Call(Call::Discovery(call)) => vec![Id::new(Kind::Certificate, &call.client_certificate)],
        _ => Vec::new(),
    }
}

fn implied_needs(resource: &Resource, all: &Resources) -> BTreeSet<Id> {
    let of_kind = |kind: Kind| all.keys().filter(move |id| id.kind == kind).cloned();
    let mut required = sources(&resource.spec);
    let mut if_planned: Vec<_> = resource.spec.path().map(containers).unwrap_or_default();
    match &resource.spec {
        Spec::Command(command) => required.extend(command.after_change_of.iter().cloned()),
        Spec::Package(_) => required.extend(of_kind(Kind::AptSource)),
        // Some keys exist only once their module is loaded.
        Spec::Sysctl(sysctl) => if_planned.extend(of_kind(Kind::Module).chain([Id::of_path(Kind::File, &sysctl.file)])),
        Spec::Mount(mount) => {
            // A mount goes on its folder, whereas a volume's own folder is made on the volume.
            if_planned.extend(containers(&mount.source));
            for path in [&mount.source, &mount.path] {
                if_planned.extend([Kind::Directory, Kind::File].map(|kind| Id::of_path(kind, path)));
            }
        }
        _ => {}
    }
    if let Spec::File(File { owner, .. }) | Spec::Directory(Directory { owner, .. }) = &resource.spec {
        if_planned.extend([&owner.user, &owner.group].into_iter().flatten().map(|name| Id::new(Kind::User, name)));
    }
    match &resource.spec {
        Spec::Unpack(unpack) => {
            if_planned.extend([Kind::Directory, Kind::Mount, Kind::Volume].map(|kind| Id::of_path(kind, &unpack.into)));
        }
        Spec::Directory(directory) => if_planned.push(Id::of_path(Kind::Volume, &directory.path)),
        _ => {}
    }
    required.extend(if_planned.into_iter().filter(|id| *id != resource.id && all.contains_key(id)));
    required.into_iter().collect()
}

/// Whatever could hold this path.
fn containers(path: &Path) -> Vec<Id> {
    let kinds = [Kind::Directory, Kind::Link, Kind::Mount, Kind::Volume];
    path.ancestors().skip(1).flat_map(|above| kinds.map(|kind| Id::of_path(kind, above))).collect()
}

/// The needs of each resource, by position.
struct Graph(Vec<BTreeSet<usize>>);

impl Graph {
    fn new(resources: &Resources) -> Result<Self> {
        let positions: BTreeMap<_, _> = resources.keys().zip(0..).collect();
        let needs = resources.values().map(|resource| {
            let missing =
                |need| Problem::new(Code::PlanConflict, format!("{} needs {need}, which is not planned", resource.id));
            resource.needs.iter().map(|need| positions.get(need).copied().ok_or_else(|| missing(need))).collect()
        });
        needs.collect::<Result<_>>().map(Self)
    }

    fn needs_of(&self, position: usize) -> impl Iterator<Item = usize> {
        self.0.get(position).into_iter().flatten().copied()
    }

    fn add_needs(&mut self, position: usize, needs: impl Iterator<Item = usize>) {
        if let Some(existing) = self.0.get_mut(position) {
            existing.extend(needs);
        }
    }

    /// The resource itself, and all that waits for it, however indirectly.
    fn dependents(&self, position: usize) -> BTreeSet<usize> {
        let mut found = BTreeSet::from([position]);
        let mut open = vec![position];
        while let Some(next) = open.pop() {
            let direct = self.0.iter().enumerate().filter(|(_, needs)| needs.contains(&next));
            open.extend(direct.map(|(other, _)| other).filter(|other| found.insert(*other)));
        }
        found
    }

    /// The positions in an order that meets all needs, or else a cycle.
    fn sort(&self) -> Result<Vec<usize>, Vec<usize>> {
        let mut sorted = Vec::new();
        let mut placed = BTreeSet::new();
        let mut left: Vec<_> = (0..self.0.len()).collect();
        while let Some(&first) = left.first() {
            let before = left.len();
            left.retain(|&position| {
                let ready = self.needs_of(position).all(|need| placed.contains(&need));
                if ready {
                    placed.insert(position);
                    sorted.push(position);
                }
                !ready
            });
            if left.len() == before {
                return Err(self.cycle_from(first, &placed));
            }
        }
        Ok(sorted)
    }

    fn cycle_from(&self, start: usize, placed: &BTreeSet<usize>) -> Vec<usize> {
        let mut trail = Vec::new();
        let mut next = Some(start);
        while let Some(position) = next {
            if let Some(repeat) = trail.iter().position(|seen| *seen == position) {
                return trail.split_off(repeat);
            }
            trail.push(position);
            next = self.needs_of(position).find(|need| !placed.contains(need));
        }
        trail
    }
}
