//! Parts of a plan. Applying one removes nothing, and does not make it the last good plan.

use std::collections::BTreeSet;

use super::{Id, Kind, Plan, Resource, Spec, UnitName, graph};

impl Plan {
    pub fn is_partial(&self) -> bool {
        self.is_partial
    }

    /// What is made from something that is left out is left out too.
    pub(super) fn part(&self, choose: &mut dyn FnMut(&Resource) -> Option<Resource>) -> Self {
        let (mut resources, mut kept) = (Vec::new(), BTreeSet::new());
        for mut resource in self.resources.iter().filter_map(choose) {
            if graph::sources(&resource.spec).iter().all(|source| kept.contains(source)) {
                resource.needs.retain(|need| kept.contains(need));
                kept.insert(resource.id());
                resources.push(resource);
            }
        }
        Self { resources, checks: self.checks.clone(), warnings: Vec::new(), is_partial: true }
    }

    /// These certificates, the files that hold them, and the commands that follow those.
    pub fn following(&self, mut ids: BTreeSet<Id>) -> Self {
        // A file may hold others as well.
        let mut others = BTreeSet::new();
        for resource in &self.resources {
            let causes = match &resource.spec {
                Spec::File(file) => file.content.sources(),
                Spec::Command(command) => command.after_change_of.iter().cloned().collect(),
                _ => continue,
            };
            if causes.iter().any(|cause| ids.contains(cause)) {
                ids.insert(resource.id());
                others.extend(causes.into_iter().filter(|cause| cause.kind == Kind::Certificate));
            }
        }
        ids.append(&mut others);
        self.part(&mut |resource| ids.contains(&resource.id).then(|| resource.clone()))
    }

    pub fn check_only(&mut self, is_checked: impl Fn(&UnitName) -> bool) {
        self.checks.retain(|check| is_checked(&check.unit));
    }
}
