//! The undo record on disk, and the two ways in which it ends.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::engine::ledger::{self, Ledger};
use crate::engine::owned::Names;
use crate::engine::pass::Pass;
use crate::engine::pods;
use crate::engine::resources::unit_states::Was;
use crate::host::files::{self, Attributes, aside};
use crate::host::systemd::monotonic_now;
use crate::plan::{Activity, Check, Container, Id, Spec, UnitName};
use crate::problem::{Code, Problem, Result};
use crate::state::{self, Record};

const OPEN: &str = "undo.json";
/// The apply stands, and only its backups have yet to go.
const COMMITTED: &str = "committed.json";

/// Also reads as a ledger, so that one rename both restores the ledger and ends the rollback.
#[derive(Clone, Serialize, Deserialize)]
pub struct Journal {
    #[serde(flatten)]
    pub ledger: Ledger,
    pub undo: Undo,
}

impl Record for Journal {
    const VERSION: u32 = Ledger::VERSION;
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Undo {
    pub boot: String,
    /// On systemd's clock. A unit that has not started since has seen none of the changes.
    pub began: Duration,
    /// Until then, only nodeupd's own state has changed.
    pub has_begun: bool,
    pub paths: BTreeMap<PathBuf, Prior>,
    pub attributes: BTreeMap<PathBuf, Attributes>,
    pub sysctls: BTreeMap<PathBuf, String>,
    /// To be undone from last to first.
    pub hosts: Vec<Names>,
    pub units: BTreeMap<UnitName, Was>,
    pub changed: BTreeSet<Id>,
    pub restarts: BTreeSet<UnitName>,
    pub reload: bool,
    pub pods: pods::Before,
    /// Those that have been restarted, or were about to be.
    pub containers: BTreeSet<Container>,
}

impl Undo {
    pub fn new(boot: &str) -> Self {
        Self { boot: boot.to_owned(), began: monotonic_now(), ..Self::default() }
    }
}

/// What was at a path.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Prior {
    Nothing,
    /// Nothing, and the file is for others to fill, as a log is. It goes only while it has this digest.
    Seeded(Digest),
    /// A file or a link, which has a backup unless the path is still, or again, as it was.
    Kept,
}

/// What a rollback needs to know of the plan that it returns to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LastGood {
    pub checks: Vec<Check>,
    /// Those that it starts.
    pub units: BTreeMap<UnitName, Started>,
    /// Those that follow a change.
    pub commands: Vec<Follower>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Started {
    pub once: bool,
    pub awaited: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Follower {
    pub id: Id,
    pub steps: Vec<Vec<String>>,
    pub after: BTreeSet<Id>,
}

impl LastGood {
    pub fn of(pass: &Pass) -> Self {
        let mut good = Self { checks: pass.checks.clone(), ..Self::default() };
        for resource in pass.planned() {
            match &resource.spec {
                Spec::Unit(unit) if matches!(unit.activity, Activity::Running | Activity::Once) => {
                    let started = Started { once: unit.activity == Activity::Once, awaited: unit.awaited };
                    good.units.insert(unit.name.clone(), started);
                }
                Spec::Command(command) if !command.after_change_of.is_empty() => {
                    let (steps, after) = (command.steps.clone(), command.after_change_of.clone());
                    good.commands.push(Follower { id: resource.id(), steps, after });
                }
                _ => {}
            }
        }
        good
    }
}

impl Journal {
    /// A damaged one is set aside, and is a warning. The ledger then still leads to whichever plan comes next.
    pub fn open(state_dir: &Path, warnings: &mut Vec<Problem>) -> Result<Option<Self>> {
        state::load_or_set_aside(&state_dir.join(OPEN), warnings)
    }

    pub fn save(&self, state_dir: &Path) -> Result<()> {
        ledger::save(&state_dir.join(OPEN), self)
    }

    /// Takes this record only if it reaches the disk.
    pub fn save_with(&mut self, undo: Undo, state_dir: &Path) -> Result<()> {
        if undo == self.undo {
            return Ok(());
        }
        let earlier = std::mem::replace(&mut self.undo, undo);
        self.save(state_dir).inspect_err(|_| self.undo = earlier)
    }

    pub fn become_the_ledger(state_dir: &Path) -> Result<()> {
        let ledger = state_dir.join(ledger::FILE);
        aside::rename(&state_dir.join(OPEN), &ledger)?;
        files::sync(&[ledger])
    }
}

/// Whether an apply was interrupted before it had ended one way or the other.
pub fn is_pending(state_dir: &Path) -> bool {
    [OPEN, COMMITTED].iter().any(|name| state_dir.join(name).exists())
}

/// From here on the changes stand, also after a crash. Blocks.
pub fn commit(state_dir: &Path) -> Result<()> {
    let (open, committed) = (state_dir.join(OPEN), state_dir.join(COMMITTED));
    if open.exists() { aside::rename(&open, &committed) } else { Ok(()) }
}

/// Removes the backups of a committed apply. Blocks.
pub fn discard_backups(state_dir: &Path) -> Result<()> {
    let committed = state_dir.join(COMMITTED);
    let paths = match state::load::<Journal>(&committed) {
        Ok(None) => return Ok(()),
        Ok(Some(journal)) => journal.undo.paths,
        Err(problem) if problem.code == Code::StateDamaged => BTreeMap::new(),
        Err(problem) => return Err(problem),
    };
    // A journal that came back after a power cut would find only some of its backups.
    files::sync(std::slice::from_ref(&committed))?;
    let kept: Vec<_> = paths.into_iter().filter(|(_, prior)| *prior == Prior::Kept).map(|(path, _)| path).collect();
    for problem in kept.iter().filter_map(|path| aside::discard(path).err()) {
        tracing::warn!(problem = %problem.code, "a backup stays: {problem}");
    }
    files::sync(&kept)?;
    aside::remove(&committed)
}
