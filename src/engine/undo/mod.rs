//! Makes an apply a transaction: what each change replaces is on disk before the change is made.
//!
//! A replaced file stays beside its path under a hidden name, and the journal is the earlier ledger with the undo
//! record added. So undoing takes only renames and removals, which work on a full disk and can be repeated.

mod journal;
mod rollback;
mod units;

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use journal::{Journal, Prior, Undo};
pub use journal::{LastGood, commit, discard_backups, is_pending};
pub use rollback::{recover, roll_back};

use super::edit::{Edit, What};
use super::finding::Weight;
use super::ledger::Ledger;
use super::owned::{Effects, Names};
use super::pass::Pass;
use super::pods;
use crate::digest::Digest;
use crate::guarded::Guarded;
use crate::host::files::{self, Attributes, aside};
use crate::host::hosts;
use crate::host::systemd::monotonic_now;
use crate::plan::{Container, Hosts, Id, Resource, Spec, UnitName};
use crate::problem::Result;

/// Nothing is written until the first record.
pub struct Transaction(Mutex<Journal>);

impl Transaction {
    pub fn new(ledger: &Ledger) -> Self {
        Self(Mutex::new(Journal { ledger: ledger.clone(), undo: Undo::new(&ledger.boot.id) }))
    }
}

/// What is about to change.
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

    /// Returns once all of it is durable. Does nothing outside a transaction. Blocks.
    pub fn write(self, pass: &Pass) -> Result<()> {
        let Some(Transaction(journal)) = &pass.transaction else { return Ok(()) };
        let mut journal = journal.held();
        let mut undo = journal.undo.clone();
        let to_keep = self.add_to(&mut undo, pass)?;
        journal.save_with(undo, &pass.engine.state_dir)?;
        // After the journal, so that no backup exists which it does not name.
        let backups = to_keep.iter().map(|path| aside::keep(path)).collect::<Result<Vec<_>>>()?;
        files::sync(&backups)
    }

    /// The first record of each thing stands. Gives the paths that need a backup.
    fn add_to(self, undo: &mut Undo, pass: &Pass) -> Result<Vec<PathBuf>> {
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

/// Records how the plan's units are now, and these others, before anything can have moved them.
pub async fn begin(pass: &Arc<Pass>, leftover_units: BTreeSet<UnitName>, pods: pods::Before) -> Result<()> {
    if pass.transaction.is_none() {
        return Ok(());
    }
    let units = units::as_they_are(pass, leftover_units).await?;
    let write = move |pass: &Pass| {
        let Some(Transaction(journal)) = &pass.transaction else { return Ok(()) };
        let mut journal = journal.held();
        let undo = Undo { units, pods, began: monotonic_now(), has_begun: true, ..journal.undo.clone() };
        journal.save_with(undo, &pass.engine.state_dir)
    };
    pass.blocking(write).await
}
