//! Brings the machine in line with a plan. Knows resources, and nothing of Kubernetes or clouds.
//!
//! An apply observes, prepares all that can fail without touching the machine, observes again, records what its
//! changes will make due, changes the machine, and checks its health. If that fails, it undoes its changes.

mod apply;
mod change;
mod diff;
mod drift;
mod edit;
mod finding;
mod head_start;
pub mod health;
mod keys;
mod ledger;
mod meaning;
mod memory;
mod order;
mod owned;
mod pass;
mod pods;
mod policy;
mod prepare;
mod preview;
mod remote;
mod removal;
mod resources;
mod schedule;
mod steps;
mod survey;
#[cfg(test)]
mod tests;
mod undo;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use change::{Action, Change, Outcome};
pub use drift::{Drift, Repair, Sighting, UnitLinks};
use ledger::Ledger;
pub use meaning::is_same as is_same_meaning;
use pass::Pass;
pub use policy::{OnFailure, Policy, assets_of};
pub use preview::preview_blank;
pub use remote::Remote;
use tokio::sync::OwnedMutexGuard;

use crate::fetch::assets::Cache;
use crate::fetch::http::Http;
use crate::pki::Credential;
use crate::plan::Plan;
use crate::problem::Result;
use crate::progress::Progress;

#[derive(Clone)]
pub struct Engine {
    state_dir: PathBuf,
    hosts_file: PathBuf,
    cache: Cache,
    http: Http,
    boot_id: String,
    keys: keys::Keys,
    memory: Arc<memory::Memory>,
    /// Held by an apply and by all its threads, which may outlive it if it is cancelled.
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl Engine {
    pub fn new(state_dir: PathBuf, cache: Cache, http: Http, boot_id: String) -> Self {
        let hosts_file = crate::host::hosts::PATH.into();
        Self {
            state_dir,
            hosts_file,
            cache,
            http,
            boot_id,
            keys: keys::Keys::default(),
            memory: Arc::default(),
            turn: Arc::default(),
        }
    }

    /// The disk came from another instance: drops its keys and what it did in its boot, and keeps what describes the
    /// disk. Can be repeated if it is interrupted. Blocks.
    pub fn forget_instance(state_dir: &Path) -> Result<()> {
        // A rollback would bring that instance's keys back.
        undo::commit(state_dir)?;
        undo::discard_backups(state_dir)?;
        let (ledger, _damage) = Ledger::open(state_dir)?;
        Ledger { has_foreign_keys: true, last_good: None, ..ledger.in_boot("") }.save(state_dir)?;
        resources::certificates::forget_all(state_dir)
    }

    /// The key and certificate of this name that the last apply left.
    pub fn credential(state_dir: &Path, name: &str) -> Option<Credential> {
        resources::certificates::stored(state_dir, name)
    }

    /// When the certificate of this name is due, an apply takes this one in place of asking its server. Blocks.
    pub fn offer_credential(state_dir: &Path, name: &str, credential: Credential) -> Result<()> {
        resources::certificates::offer(state_dir, name, credential)
    }

    /// Begins to make keys that the next apply is expected to need.
    pub fn make_keys_ahead(&self, count: usize) {
        self.keys.make_ahead(count);
    }

    /// What [`Self::apply`] would change. Writes nothing, and uses no network.
    pub async fn preview(&self, plan: &Plan) -> Result<Vec<Change>> {
        preview::preview(&Pass::looking(self, plan)?).await
    }

    /// Whether the plan's checks pass right now.
    pub async fn is_healthy(&self, plan: &Plan) -> bool {
        let Ok(pass) = Pass::looking(self, plan) else { return false };
        health::all_are_up(&pass).await
    }

    /// Undoes an apply that was interrupted, if there is one. Needs neither a plan nor the network.
    pub async fn recover(&self, progress: &Progress) -> Outcome {
        self.recover_in(Arc::new(self.turn.clone().lock_owned().await), progress).await
    }

    async fn recover_in(&self, turn: Arc<OwnedMutexGuard<()>>, progress: &Progress) -> Outcome {
        if !undo::is_pending(&self.state_dir) {
            return Outcome { untouched: true, ..Outcome::default() };
        }
        let policy = Policy { on_failure: OnFailure::Stay, ..Policy::default() };
        match Pass::changing(self, &Plan::default(), &policy, progress, turn) {
            Ok(pass) => apply::recover(&pass).await,
            Err(problem) => Outcome { errors: vec![(None, problem)], ..Outcome::default() },
        }
    }

    /// Safe to cancel, or to kill, at any point. Begins with [`Self::recover`].
    pub async fn apply(&self, plan: &Plan, remote: &dyn Remote, progress: &Progress, policy: &Policy) -> Outcome {
        let turn = Arc::new(self.turn.clone().lock_owned().await);
        let recovery = self.recover_in(turn.clone(), progress).await;
        if undo::is_pending(&self.state_dir) {
            return recovery;
        }
        let mut outcome = match Pass::changing(self, plan, policy, progress, turn) {
            Ok(pass) => apply::apply(&pass, remote).await,
            Err(problem) => Outcome { errors: vec![(None, problem)], ..Outcome::default() },
        };
        outcome.warnings.extend(recovery.errors.into_iter().map(|(_, problem)| problem).chain(recovery.warnings));
        outcome
    }
}
