//! Collects resources, and refuses a set that contradicts itself.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path};

use super::{Check, Id, Kind, Plan, Resource, Spec, graph};
use crate::problem::{Code, Problem, Result};

#[derive(Debug, Default)]
pub struct Builder {
    resources: BTreeMap<Id, Resource>,
    conflicts: Vec<Id>,
    checks: Vec<Check>,
    warnings: Vec<Problem>,
}

/// Opens a plan again, to lay more over it.
impl From<Plan> for Builder {
    fn from(plan: Plan) -> Self {
        let resources = plan.resources.into_iter().map(|resource| (resource.id(), resource)).collect();
        Self { resources, conflicts: Vec::new(), checks: plan.checks, warnings: plan.warnings }
    }
}

impl Builder {
    /// Adding the very same resource again gives the first. Another with the same ID makes [`Self::finish`] fail.
    pub fn add(&mut self, spec: impl Into<Spec>) -> &mut Resource {
        let resource = Resource::new(spec.into());
        match self.resources.entry(resource.id()) {
            Entry::Vacant(entry) => entry.insert(resource),
            Entry::Occupied(entry) => {
                if entry.get().spec != resource.spec {
                    self.conflicts.push(resource.id);
                }
                entry.into_mut()
            }
        }
    }

    /// Takes the place of any resource with the same ID, and keeps what that one needs and restarts.
    pub fn replace(&mut self, spec: impl Into<Spec>) -> &mut Resource {
        let spec = spec.into();
        let resource = self.resources.entry(spec.id()).or_insert_with(|| Resource::new(spec.clone()));
        resource.spec = spec;
        resource
    }

    /// What needed it no longer does.
    pub fn remove(&mut self, id: &Id) {
        self.resources.remove(id);
        for resource in self.resources.values_mut() {
            resource.needs.remove(id);
        }
    }

    /// Removes the downloads that only replaced resources were made from.
    pub fn remove_unused_assets(&mut self) {
        let used: BTreeSet<_> = self.iter().flat_map(|resource| graph::sources(&resource.spec)).collect();
        let unused = self.resources.keys().filter(|id| id.kind == Kind::Asset && !used.contains(id));
        unused.cloned().collect::<Vec<_>>().iter().for_each(|id| self.remove(id));
    }

    /// For a plan with users' own units or scripts, which may call any program that it installs.
    pub fn let_nothing_be_late(&mut self) {
        self.resources.values_mut().for_each(|resource| resource.may_be_late = false);
    }

    pub fn get(&self, id: &Id) -> Option<&Resource> {
        self.resources.get(id)
    }

    pub fn get_mut(&mut self, id: &Id) -> Option<&mut Resource> {
        self.resources.get_mut(id)
    }

    pub fn contains(&self, id: &Id) -> bool {
        self.resources.contains_key(id)
    }

    /// The resources so far.
    pub fn iter(&self) -> impl Iterator<Item = &Resource> {
        self.resources.values()
    }

    pub fn check(&mut self, check: Check) {
        self.checks.push(check);
    }

    pub fn checks_mut(&mut self) -> &mut [Check] {
        &mut self.checks
    }

    pub fn warn(&mut self, problem: Problem) {
        if !self.warnings.contains(&problem) {
            self.warnings.push(problem);
        }
    }

    pub fn finish(self) -> Result<Plan> {
        if let Some(id) = self.conflicts.first() {
            return Err(Problem::new(Code::PlanConflict, format!("{id} is asked for twice, in different ways")));
        }
        for resource in self.resources.values() {
            validate(resource).map_err(|cause| Problem::new(Code::ConfigInvalid, cause).at(escaped(&resource.id)))?;
            self.check_owner(resource)?;
        }
        let resources = graph::order(self.resources)?;
        Ok(Plan { resources, checks: self.checks, warnings: self.warnings, is_partial: false })
    }

    /// A path is one of a file, a link and a folder, and nothing lies below a file.
    fn check_owner(&self, resource: &Resource) -> Result<()> {
        let Some(path) = resource.spec.path() else { return Ok(()) };
        let same_path = matches!(resource.id.kind, Kind::File | Kind::Directory).then(|| Id::of_path(Kind::Link, path));
        let above = path.ancestors().skip(usize::from(matches!(resource.id.kind, Kind::File | Kind::Mount)));
        let mut rivals = same_path.into_iter().chain(above.map(|path| Id::of_path(Kind::File, path)));
        match rivals.find(|id| self.contains(id)) {
            Some(rival) => Err(Problem::new(Code::PlanConflict, format!("{} and {rival} claim one path", resource.id))),
            None => Ok(()),
        }
    }
}

fn escaped(id: &Id) -> String {
    id.to_string().escape_debug().to_string()
}

/// Names come from users, and end up in paths, on command lines and in line-based files.
fn validate(resource: &Resource) -> Result<(), String> {
    if resource.id.name.is_empty() || resource.id.name.contains(char::is_control) {
        return Err("the name is empty or has a control character".to_owned());
    }
    // The root folder always exists, so this asks for no change to it.
    let is_kept_root =
        matches!(&resource.spec, Spec::Directory(folder) if folder.only_if_absent && folder.path == Path::new("/"));
    if !is_kept_root && resource.spec.path().is_some_and(|path| !is_plain(path)) {
        return Err("the path must be absolute, and without \"..\"".to_owned());
    }
    let is_word = |name: &str| !name.starts_with('-') && !name.contains(char::is_whitespace);
    let name = resource.id.name.as_str();
    let valid = match &resource.spec {
        Spec::Unit(unit) => unit.name.is_valid(),
        Spec::Package(_) | Spec::Image(_) => is_word(name),
        Spec::Module(_) | Spec::User(_) | Spec::AptSource(_) | Spec::Certificate(_) => {
            is_word(name) && !name.contains('/')
        }
        Spec::Hosts(hosts) => hosts.records.keys().all(|name| is_word(name) && !name.contains('#')),
        Spec::File(file) if file.mode > 0o7777 => return Err(format!("{:o} is not a file mode", file.mode)),
        _ => true,
    };
    if valid { Ok(()) } else { Err("the name has a character that is not allowed there".to_owned()) }
}

fn is_plain(path: &Path) -> bool {
    path.is_absolute() && path.file_name().is_some() && !path.components().any(|part| part == Component::ParentDir)
}
