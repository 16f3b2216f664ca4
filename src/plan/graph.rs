//! Works out what each resource needs, and an order that meets all needs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::precedence::order_units;
use super::{Call, Directory, File, Id, Image, ImageSource, Kind, Resource, Spec, Unpack};
use crate::problem::{Code, Problem, Result};

type Resources = BTreeMap<Id, Resource>;

pub(super) fn order(mut resources: Resources) -> Result<Vec<Resource>> {
    let implied: Vec<_> = resources.values().map(|resource| implied_needs(resource, &resources)).collect();
    for (resource, needs) in resources.values_mut().zip(implied) {
        resource.needs.extend(needs);
    }
    let mut graph = Graph::new(&resources)?;
    let ids: Vec<Id> = resources.keys().cloned().collect();
    order_units(&resources.values().collect::<Vec<_>>(), &mut graph);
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

/// The needs of each resource, by position, and what needs it.
pub(super) struct Graph {
    needs: Vec<BTreeSet<usize>>,
    needed_by: Vec<Vec<usize>>,
}

impl Graph {
    fn new(resources: &Resources) -> Result<Self> {
        let positions: BTreeMap<_, _> = resources.keys().zip(0..).collect();
        let mut graph =
            Self { needs: vec![BTreeSet::new(); positions.len()], needed_by: vec![Vec::new(); positions.len()] };
        for (position, resource) in resources.values().enumerate() {
            for need in &resource.needs {
                let missing =
                    || Problem::new(Code::PlanConflict, format!("{} needs {need}, which is not planned", resource.id));
                graph.add_need(position, *positions.get(need).ok_or_else(missing)?);
            }
        }
        Ok(graph)
    }

    fn needs_of(&self, position: usize) -> impl Iterator<Item = usize> {
        self.needs.get(position).into_iter().flatten().copied()
    }

    pub fn needing(&self, position: usize) -> &[usize] {
        self.needed_by.get(position).map_or(&[], Vec::as_slice)
    }

    pub fn add_need(&mut self, position: usize, need: usize) {
        if let (Some(needs), Some(needed_by)) = (self.needs.get_mut(position), self.needed_by.get_mut(need))
            && needs.insert(need)
        {
            needed_by.push(position);
        }
    }

    /// These resources, and all that waits for them, however indirectly.
    pub fn dependents(&self, mut open: Vec<usize>) -> BTreeSet<usize> {
        let mut found: BTreeSet<_> = open.iter().copied().collect();
        while let Some(next) = open.pop() {
            open.extend(self.needing(next).iter().filter(|other| found.insert(**other)));
        }
        found
    }

    /// The positions in an order that meets all needs, or else a cycle. It sweeps over the positions again and again,
    /// and takes each as soon as it can.
    fn sort(&self) -> Result<Vec<usize>, Vec<usize>> {
        let mut unmet: Vec<_> = self.needs.iter().map(BTreeSet::len).collect();
        let mut ready: BTreeSet<_> =
            (0..).zip(&unmet).filter(|(_, count)| **count == 0).map(|(at, _)| (0, at)).collect();
        let mut sorted = Vec::new();
        while let Some((sweep, position)) = ready.pop_first() {
            sorted.push(position);
            for &other in self.needing(position) {
                let Some(count) = unmet.get_mut(other) else { continue };
                *count -= 1;
                ready.extend((*count == 0).then_some((sweep + usize::from(other < position), other)));
            }
        }
        match unmet.iter().position(|count| *count > 0) {
            Some(first) => Err(self.cycle_from(first, &sorted.into_iter().collect())),
            None => Ok(sorted),
        }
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
