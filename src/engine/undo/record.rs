//! What is about to change, and how that enters the undo record.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::journal::{Prior, Undo};
use crate::digest::Digest;
use crate::engine::edit::{Edit, What};
use crate::engine::finding::Weight;
use crate::engine::owned::{Effects, Names};
use crate::engine::pass::Pass;
use crate::host::files::{self, Attributes, aside};
use crate::host::hosts;
use crate::plan::{Container, Hosts, Id, Resource, Spec};
use crate::problem::Result;

#[derive(Default)]
pub struct Record {
    /// Each with the digest, if it is to be removed again only while it has that.
    replaced: Vec<(PathBuf, Option<Digest>)>,
    attributes: Vec<PathBuf>,
    sysctls: Vec<(PathBuf, String)>,
    hosts: Vec<Hosts>,
    causes: Vec<(Id, Effects)>,
    containers: BTreeSet<Container>,
    reload: bool,
}

impl Record {
    pub fn of(resource: &Resource, weight: Weight) -> Self {
        let mut record = Self { reload: resource.spec.is_unit_file(), ..Self::default() };
        if weight != Weight::Quiet {
            record.cause(&resource.id, Effects::of(resource));
        }
        record
    }

    pub fn cause(&mut self, id: &Id, effects: Effects) {
        self.causes.push((id.clone(), effects));
    }

    pub fn edit(&mut self, resource: &Resource, edit: &Edit) {
        let is_seed = matches!(&resource.spec, Spec::File(file) if file.only_if_absent);
        match edit.what {
            // A file with other names gets a copy, which is a replacement.
            What::Access if fs::metadata(&edit.path).is_ok_and(|found| found.nlink() == 1) => {
                self.attributes(&edit.path)
            }
            What::Directory if edit.path.is_dir() => self.attributes(&edit.path),
            _ => self.replaced.push((edit.path.clone(), is_seed.then(|| edit.digest()).flatten())),
        }
    }

    pub fn path(&mut self, path: &Path) {
        self.replaced.push((path.to_owned(), None));
    }

    pub fn attributes(&mut self, path: &Path) {
        self.attributes.push(path.to_owned());
    }

    pub fn sysctls(&mut self, values: impl IntoIterator<Item = (PathBuf, String)>) {
        self.sysctls.extend(values);
    }

    pub fn hosts(&mut self, hosts: Hosts) {
        self.hosts.push(hosts);
    }

    pub fn containers(&mut self, containers: BTreeSet<Container>) {
        self.containers.extend(containers);
    }

    pub fn reload(&mut self) {
        self.reload = true;
    }

    /// The first record of each thing stands. Gives the paths that need a backup.
    pub(super) fn add_to(self, undo: &mut Undo, pass: &Pass) -> Result<Vec<PathBuf>> {
        let mut to_keep = Vec::new();
        for (path, seed) in self.replaced {
            let path = aside::resolved(&path);
            for folder in aside::missing_folders(&path) {
                undo.paths.entry(folder.to_owned()).or_insert(Prior::Nothing);
            }
            if undo.paths.contains_key(&path) {
                continue;
            }
            let prior = if files::inspect(&path)?.is_some() {
                // One from an earlier apply would be taken for this one's.
                aside::discard(&path)?;
                to_keep.push(path.clone());
                Prior::Kept
            } else {
                seed.map_or(Prior::Nothing, Prior::Seeded)
            };
            undo.paths.insert(path, prior);
        }
        for path in self.attributes {
            if let Ok(found) = fs::metadata(&path) {
                undo.attributes.entry(path).or_insert(Attributes::of(&found));
            }
        }
        for (path, value) in self.sysctls {
            undo.sysctls.entry(path).or_insert(value);
        }
        for planned in self.hosts {
            undo.hosts.push(Names::of(&hosts::found(&hosts::read(&pass.engine.hosts_file)?, &planned)));
        }
        for (id, effects) in self.causes {
            undo.changed.insert(id);
            undo.restarts.extend(effects.restarts);
        }
        undo.containers.extend(self.containers);
        undo.reload |= self.reload;
        Ok(to_keep)
    }
}
