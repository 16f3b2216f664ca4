//! One pass over a plan: what its parts share, and the ledger's way to the disk.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use tokio::sync::{OwnedMutexGuard, Semaphore};

use super::finding::{Finding, Weight};
use super::ledger::{Ledger, Tracked};
use super::resources::assets::Assets;
use super::resources::unit_states::Was;
use super::resources::units::Due;
use super::undo::Transaction;
use super::{Engine, OnFailure, Outcome, Policy, order};
use crate::guarded::Guarded;
use crate::host::selinux;
use crate::host::systemd::Systemd;
use crate::pki::Credential;
use crate::plan::{Check, Id, Plan, Resource, Spec};
use crate::problem::{Code, OrProblem, Problem, Result};
use crate::progress::{Event, Progress};

/// Hundreds of files become ready at once, and a thread for each would only cost memory.
const THREADS: usize = 8;

pub struct Pass {
    pub engine: Engine,
    /// The plan's, followed by the restarts and commands that are called for although the plan does not name them.
    pub resources: Vec<Arc<Resource>>,
    /// How many of those are the plan's.
    planned: usize,
    /// Whether they are a whole plan. If not, nothing is removed, and the last good plan stays the same.
    pub is_whole: bool,
    pub checks: Vec<Check>,
    /// `None` if nothing is to be undone, whatever happens.
    pub transaction: Option<Transaction>,
    pub policy: Policy,
    pub progress: Progress,
    pub systemd: Arc<Systemd>,
    pub ledger: Mutex<Ledger>,
    pub assets: Assets,
    /// The usable ones, by name.
    pub credentials: Mutex<BTreeMap<String, Credential>>,
    pub apt_keys: Mutex<BTreeMap<Id, Vec<u8>>>,
    pub missing_packages: Mutex<BTreeSet<Id>>,
    /// Where the members of each archive go, once that is known.
    pub members: Mutex<BTreeMap<Id, Vec<PathBuf>>>,
    /// Files that this pass has claimed as absent, and has yet to write.
    pub unwritten: Mutex<BTreeSet<PathBuf>>,
    pub units_first_seen: Mutex<BTreeMap<Id, Was>>,
    pub due: Mutex<Due>,
    /// Held while systemd is brought up to date, and says whether all units have been enabled in this pass.
    pub units_enabled: tokio::sync::Mutex<bool>,
    pub outcome: Mutex<Outcome>,
    /// The ledger as it is on disk.
    saved: Mutex<Ledger>,
    /// A write is on its way, and has yet to take its copy.
    save_is_queued: AtomicBool,
    threads: Semaphore,
    _turn: Option<Arc<OwnedMutexGuard<()>>>,
}

impl Pass {
    /// For a preview, which never saves what it notes.
    pub fn looking(engine: &Engine, plan: &Plan) -> Result<Arc<Self>> {
        Ok(Arc::new(Self::new(engine, plan, Policy::default(), Ledger::read(&engine.state_dir)?.0)))
    }

    pub fn changing(
        engine: &Engine,
        plan: &Plan,
        policy: &Policy,
        progress: &Progress,
        turn: Arc<OwnedMutexGuard<()>>,
    ) -> Result<Arc<Self>> {
        let (ledger, damage) = Ledger::open(&engine.state_dir)?;
        let pass = Self::new(engine, plan, policy.clone(), ledger);
        pass.outcome.held().warnings.extend(damage);
        let can_go_back = policy.on_failure == OnFailure::RollBack && !pass.is_repair() && pass.has_succeeded_before();
        let transaction = can_go_back.then(|| Transaction::new(&pass.ledger.held()));
        Ok(Arc::new(Self { transaction, progress: progress.clone(), _turn: Some(turn), ..pass }))
    }

    fn new(engine: &Engine, plan: &Plan, policy: Policy, ledger: Ledger) -> Self {
        // A new boot alone is no reason to write.
        let ledger = ledger.in_boot(&engine.boot_id);
        let mut resources: Vec<_> = plan.resources().iter().cloned().chain(order::unplanned(plan, &ledger)).collect();
        if let Some(repair) = &policy.repair {
            resources = repair.narrow(resources);
        }
        Self {
            engine: engine.clone(),
            resources: resources.into_iter().map(Arc::new).collect(),
            planned: plan.resources().len(),
            is_whole: !plan.is_partial() && policy.repair.is_none(),
            checks: plan.checks().to_vec(),
            transaction: None,
            members: Mutex::default(),
            unwritten: Mutex::default(),
            units_first_seen: Mutex::default(),
            policy,
            progress: Progress::default(),
            systemd: engine.memory.systemd.clone(),
            assets: Assets::new(plan),
            credentials: Mutex::default(),
            apt_keys: Mutex::default(),
            missing_packages: Mutex::default(),
            due: Mutex::new(Due::left_in(&ledger)),
            units_enabled: tokio::sync::Mutex::default(),
            outcome: Mutex::default(),
            saved: Mutex::new(ledger.clone()),
            save_is_queued: AtomicBool::new(false),
            ledger: Mutex::new(ledger),
            threads: Semaphore::new(THREADS),
            _turn: None,
        }
    }

    /// Not for a repair, which has only a part of the plan.
    pub fn planned(&self) -> impl Iterator<Item = &Resource> {
        self.resources.iter().take(self.planned).map(Arc::as_ref)
    }

    pub fn is_repair(&self) -> bool {
        self.policy.repair.is_some()
    }

    pub fn has_succeeded_before(&self) -> bool {
        self.ledger.held().last_good.is_some()
    }

    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _thread = self.threads.acquire().await;
        let pass = self.clone();
        tokio::task::spawn_blocking(move || work(&pass)).await.or_problem(Code::FileFailed, "a worker thread")?
    }

    /// Notes what a change will make due. Gives whether that is news, and so has to be saved before the change is made.
    pub fn owe(&self, resource: &Resource, finding: &Finding) -> bool {
        let mut ledger = self.ledger.held();
        let mut news = false;
        if !finding.edits.is_empty() && selinux::is_on() {
            news |= !std::mem::replace(&mut ledger.owes_relabel, true);
        }
        if finding.weight == Weight::Quiet {
            return news;
        }
        if resource.spec.is_unit_file() {
            news |= !std::mem::replace(&mut ledger.boot.owes_reload, true);
        }
        for unit in &resource.restarts {
            news |= ledger.boot.owed_restarts.insert(unit.clone());
        }
        for container in &resource.read_by {
            news |= ledger.boot.owed_containers.insert(container.clone());
        }
        for other in &self.resources {
            if let Spec::Command(command) = &other.spec
                && command.after_change_of.contains(&resource.id)
            {
                news |= ledger.owed_commands.insert(other.id(), command.steps.clone()).is_none();
            }
        }
        // Claimed in advance, or a file written just before a crash could pass for another program's.
        for edit in finding.edits.iter().filter(|edit| edit.makes_a_file()) {
            if !ledger.files.contains_key(&edit.path) {
                let secret = matches!(&resource.spec, Spec::File(file) if file.secret);
                ledger.files.insert(edit.path.clone(), Tracked::Written { secret });
                news = true;
            }
        }
        news
    }

    /// Writes the ledger durably, if it has changed.
    pub async fn save(self: &Arc<Self>) -> Result<()> {
        self.blocking(Self::write_ledger).await
    }

    /// For what has been paid off: losing that only repeats it, so nothing waits. The last save reports any failure.
    pub fn save_soon(self: &Arc<Self>) {
        if !self.save_is_queued.swap(true, Ordering::SeqCst) {
            let pass = self.clone();
            tokio::task::spawn_blocking(move || pass.write_ledger());
        }
    }

    /// No write that is under way can come after `put_on_disk`. Unless `is_exact`, that stores only an earlier form.
    pub fn replace_ledger(
        &self,
        ledger: Ledger,
        is_exact: bool,
        put_on_disk: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let mut saved = self.saved.held();
        put_on_disk()?;
        *saved = if is_exact { ledger.clone() } else { Ledger::default() };
        *self.ledger.held() = ledger;
        Ok(())
    }

    /// Blocks.
    pub fn write_ledger(&self) -> Result<()> {
        let mut saved = self.saved.held();
        self.save_is_queued.store(false, Ordering::SeqCst);
        let ledger = self.ledger.held().clone();
        if ledger != *saved {
            ledger.save(&self.engine.state_dir)?;
            *saved = ledger;
        }
        Ok(())
    }

    /// Tells the listener that some work has begun, and then that it has ended.
    pub async fn tracked<T>(&self, id: &Id, action: String, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.progress.tell(Event::Started { resource: id.to_string(), action });
        let result = work.await;
        self.progress.tell(Event::Finished { resource: id.to_string(), ok: result.is_ok() });
        result
    }

    pub fn blocked(&self, id: &Id, reason: String) {
        tracing::info!(resource = %id, "waiting: {reason}");
        self.progress.tell(Event::Blocked { resource: id.to_string(), reason });
    }

    pub fn changed(&self, id: &Id, finding: &Finding) {
        let Finding { action, detail, .. } = finding;
        tracing::info!(resource = %id, "{action} {id}{}{detail}", if detail.is_empty() { "" } else { ": " });
        let mut outcome = self.outcome.held();
        if !outcome.changed.contains(id) {
            outcome.changed.push(id.clone());
        }
    }

    pub fn warn(&self, problem: Problem) {
        let mut outcome = self.outcome.held();
        if !outcome.warnings.contains(&problem) {
            outcome.warnings.push(problem);
        }
    }

    /// Records an error, once however many resources it strikes. Gives whether there was none.
    pub fn check(&self, id: Option<&Id>, result: Result<()>) -> bool {
        let Err(problem) = result else { return true };
        let mut outcome = self.outcome.held();
        if !outcome.errors.iter().any(|(_, known)| *known == problem) {
            outcome.errors.push((id.cloned(), problem));
        }
        false
    }

    pub fn has_failed(&self) -> bool {
        !self.outcome.held().errors.is_empty()
    }
}
