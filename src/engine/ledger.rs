//! What the engine has to remember, because the machine does not show it, or not cheaply.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::owned::Owned;
use super::undo::LastGood;
use crate::digest::Digest;
use crate::host::files::Stamp;
use crate::plan::{Container, Id, UnitName};
use crate::problem::{Code, OrProblem, Problem, Result};
use crate::state::{self, Record};

pub const FILE: &str = "ledger.json";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    /// `None` until an apply has succeeded.
    pub last_good: Option<LastGood>,
    pub owned: Owned,
    pub files: BTreeMap<PathBuf, Tracked>,
    pub unpacked: BTreeMap<Id, Unpacked>,
    pub images: BTreeSet<Id>,
    /// Saves running `rpm` while its database is unchanged.
    pub rpm: Option<RpmPackages>,
    /// Commands that a change made due, with their steps, since the next plan may no longer have them.
    pub owed_commands: BTreeMap<Id, Vec<Vec<String>>>,
    pub owes_relabel: bool,
    /// Files may hold another instance's keys, so none is taken over.
    pub has_foreign_keys: bool,
    /// A first boot has started its units, or is about to, and its late programs have not been seen in place.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub went_ahead: bool,
    pub boot: Boot,
}

impl Record for Ledger {
    const VERSION: u32 = 1;
}

/// What a reboot settles, or makes void.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Boot {
    pub id: String,
    pub done: BTreeMap<Id, Done>,
    pub owed_restarts: BTreeSet<UnitName>,
    pub owed_containers: BTreeSet<Container>,
    pub owes_reload: bool,
    /// Sysctls that did not read back as they were set, so that reading them tells nothing.
    pub inexact: BTreeSet<Id>,
    /// Installed files that a power cut could leave empty under a good stamp.
    pub unsynced: BTreeSet<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Tracked {
    /// nodeupd wrote it, or began to. It must match the plan byte for byte.
    Written { secret: bool },
    /// Another program wrote it, to the same effect. It stays while neither it nor the plan for it changes.
    Adopted { planned: Digest, found: Digest, secret: bool },
    /// It came from an asset. Without a stamp, it has to be hashed.
    Installed { origin: Origin, digest: Digest, stamp: Option<Stamp> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub checksum: String,
    /// A member's path, or the pattern that picks it.
    pub member: String,
}

/// What came out of an archive, so that checking it does not need the archive.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unpacked {
    pub fingerprint: Digest,
    /// With the mode of each regular file.
    pub paths: BTreeMap<PathBuf, Option<u32>>,
    /// Members that were left out, since the plan had files of its own there.
    pub overridden: BTreeSet<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RpmPackages {
    pub database: Stamp,
    pub installed: Vec<String>,
}

/// Work that is not repeated in this boot unless what it was done for changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Done {
    pub fingerprint: Digest,
    /// Why it failed, which each later pass reports again.
    pub warning: Option<Problem>,
    /// In seconds since 1970.
    pub retry_at: Option<u64>,
}

/// Stands for a resource's spec.
pub fn fingerprint(spec: &impl Serialize) -> Digest {
    Digest::of(serde_json::to_vec(spec).unwrap_or_default())
}

pub fn save(path: &Path, record: &impl Record) -> Result<()> {
    #[cfg(test)]
    {
        use crate::host::files::faults::{Needs, step};
        step(path, Needs::Space).or_problem(Code::StateUnwritable, path.display())?;
    }
    state::save(path, record)
}

fn seconds_from_now(delay: Duration) -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_add(delay).as_secs()
}

impl Ledger {
    /// A damaged one counts as empty, and comes with a warning.
    pub fn read(state_dir: &Path) -> Result<(Self, Option<Problem>)> {
        match state::load(&state_dir.join(FILE)) {
            Err(problem) if problem.code == Code::StateDamaged => Ok((Self::default(), Some(problem))),
            loaded => Ok((loaded?.unwrap_or_default(), None)),
        }
    }

    /// Like [`Self::read`], and sets a damaged one aside.
    pub fn open(state_dir: &Path) -> Result<(Self, Option<Problem>)> {
        let (ledger, damage) = Self::read(state_dir)?;
        if damage.is_some() {
            let path = state_dir.join(FILE);
            fs::rename(&path, path.with_added_extension("damaged"))
                .or_problem(Code::StateUnwritable, path.display())?;
        }
        Ok((ledger, damage))
    }

    pub fn save(&self, state_dir: &Path) -> Result<()> {
        save(&state_dir.join(FILE), self)
    }

    /// Without what held only for another boot.
    pub fn in_boot(mut self, id: &str) -> Self {
        if self.boot.id == id {
            return self;
        }
        let earlier = std::mem::replace(&mut self.boot, Boot { id: id.to_owned(), ..Boot::default() });
        for path in &earlier.unsynced {
            if let Some(Tracked::Installed { stamp, .. }) = self.files.get_mut(path) {
                *stamp = None;
            }
        }
        self
    }

    pub fn owes_anything(&self) -> bool {
        self.owes_steps() || !self.boot.owed_containers.is_empty()
    }

    /// All but the restarts of containers, which wait for the health check.
    pub fn owes_steps(&self) -> bool {
        self.owes_relabel
            || self.boot.owes_reload
            || !self.owed_commands.is_empty()
            || !self.boot.owed_restarts.is_empty()
    }

    pub fn is_done(&self, id: &Id, spec: &impl Serialize) -> bool {
        let is_due = |done: &Done| done.retry_at.is_some_and(|time| time <= seconds_from_now(Duration::ZERO));
        self.boot.done.get(id).is_some_and(|done| done.fingerprint == fingerprint(spec) && !is_due(done))
    }

    pub fn set_done(&mut self, id: &Id, spec: &impl Serialize, warning: Option<Problem>) {
        self.boot.done.insert(id.clone(), Done { fingerprint: fingerprint(spec), warning, retry_at: None });
    }

    pub fn postpone(&mut self, id: &Id, spec: &impl Serialize, warning: Problem, delay: Duration) {
        let (warning, retry_at) = (Some(warning), Some(seconds_from_now(delay)));
        self.boot.done.insert(id.clone(), Done { fingerprint: fingerprint(spec), warning, retry_at });
    }

    pub fn set_installed(&mut self, path: PathBuf, origin: Origin, digest: Digest, stamp: Stamp) {
        let tracked = Tracked::Installed { origin, digest, stamp: Some(stamp) };
        if self.files.get(&path) != Some(&tracked) {
            self.boot.unsynced.insert(path.clone());
            self.files.insert(path, tracked);
        }
    }
}
