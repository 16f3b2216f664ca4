//! One pass through the phases, and the state that it leaves the node in.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tracing::Instrument;

pub use super::cause::Cause;
use super::drift::Managed;
use super::node::Node;
use super::phases::{apply, fetch, hook, seed, warm_pool};
use super::schedule::Urgency;
use super::{diagnose, lead};
use crate::cloud::Provider;
use crate::cloud::aws::LifecycleState;
use crate::digest::{Digest, Hasher};
use crate::fetch::store::Location;
use crate::plan::Id;
use crate::problem::{Code, Problem, Result};
use crate::report::status::{Finding, PhaseState, PhaseStatus, Severity, State, Status};
use crate::settings;
use crate::source::{Entry, aks};
use crate::state::phases::{Finished, Phase, Summary};
use crate::state::{self, paths, pause};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub status: Status,
    pub changed: Vec<Id>,
    /// The revision that an operator's rollback made.
    pub restored: Option<u32>,
}

impl Report {
    /// Whether trying again at once is pointless.
    pub fn is_final(&self) -> bool {
        let is_settled = |found: &Finding| {
            found.is_error() && (found.code == Code::AlreadyRegistered || found.code.awaits_decision())
        };
        let Status { state, problems, .. } = &self.status;
        state.is_good() || *state == State::Degraded && problems.iter().any(is_settled)
    }
}

/// What a pass leaves to do.
pub struct Next {
    pub retry: Option<(Urgency, Cause)>,
    pub change_due_in: Option<Duration>,
}

/// What a pass has read, and so what a new one should follow a change of.
#[derive(Clone)]
pub struct Inputs {
    pub files: Vec<PathBuf>,
    /// Whether the plan that is being applied has some of those files, as a kops file asset with settings.
    pub are_written: bool,
    /// The lifecycle state, where there is one to poll.
    pub lifecycle: Option<Option<LifecycleState>>,
    /// The plan that the machine has been brought in line with.
    pub managed: Option<Arc<Managed>>,
}

impl Default for Inputs {
    fn default() -> Self {
        let mut files = Entry::discovered_at();
        files.extend([settings::MAIN_FILE, settings::DROP_INS].map(PathBuf::from));
        Self { files, are_written: false, lifecycle: None, managed: None }
    }
}

/// The pass cannot go on. The reason is among its findings.
pub(super) struct Halt;

pub(super) struct Pass<'a> {
    pub node: &'a mut Node,
    pub cause: Cause,
    retry: Option<Urgency>,
    pub findings: Vec<Finding>,
    pub changed: Vec<Id>,
    pub change_due_in: Option<Duration>,
    pub paused: bool,
    /// Once the source has named it.
    pub provider: Option<Provider>,
    /// What the state is if no error is found, and `Degraded` or `Failed` if one is.
    pub standing: Standing,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Standing {
    NoConfig,
    /// It has a config, which it may only report on.
    Reporting,
    Down,
    Warm,
    Running,
}

impl Pass<'_> {
    pub async fn run(node: &mut Node, cause: Cause) -> (Report, Next) {
        let began = Instant::now();
        node.inputs.send_replace(Inputs::default());
        let (retry, findings, changed, change_due_in) = Default::default();
        let (paused, standing) = (pause::is_set(), Standing::Down);
        let mut pass = Pass { node, cause, retry, findings, changed, change_due_in, paused, provider: None, standing };
        let halted = pass.phases().await.is_err();
        diagnose::name_causes(&mut pass).await;
        pass.conclude(halted, began)
    }

    async fn phases(&mut self) -> Result<(), Halt> {
        if !self.node.started {
            self.node.board.edit(|status| status.state = State::Working);
            let phases = state::load_or_set_aside(Path::new(paths::PHASES), &mut self.node.lasting);
            self.node.phases = self.or_halt(phases)?.unwrap_or_default();
            let history = state::load_or_set_aside(Path::new(paths::HISTORY), &mut self.node.lasting);
            self.node.history = self.or_halt(history)?.unwrap_or_default();
            self.node.started = true;
        }
        self.recover().await;
        let lead = lead::find(self).await?;
        self.provider = Some(lead.provider);
        seed::run(self, lead.provider).await?;
        let config = fetch::run(self, lead).await?;
        warm_pool::run(self, &config).await?;
        diagnose::name_leftovers(self, &config);
        let planned = apply::run(self, config).await?;
        hook::run(self, &planned.hooks).await
    }

    /// Undoes an apply that was cut short, which needs no source and so need not wait for one.
    async fn recover(&mut self) {
        if self.node.phases.finished.contains_key(&Phase::Apply) {
            return;
        }
        let outcome = self.node.engine.recover(&self.node.board.progress()).await;
        // The apply that follows tries again, and reports what is still wrong.
        for (_, problem) in &outcome.errors {
            tracing::warn!(problem = %problem.code, "{}", problem.message);
        }
        self.node.lasting.extend(outcome.warnings.into_iter().filter(|problem| problem.code == Code::StateDamaged));
    }

    /// A phase's key. All phases run again in a new boot.
    pub fn key(&self, inputs: &impl Serialize) -> Digest {
        let mut hasher = Hasher::default();
        hasher.field(&self.node.boot_id);
        hasher.field(serde_json::to_vec(inputs).unwrap_or_default());
        hasher.finish()
    }

    /// Shows the phase's earlier result, if that had this key.
    pub fn resume(&mut self, phase: Phase, key: Digest) -> bool {
        let Some(finished) = self.node.phases.result(phase, key).cloned() else { return false };
        self.show(phase, &finished);
        true
    }

    pub fn begin(&self, phase: Phase) -> Running {
        self.node.board.set_phase(PhaseStatus::running(phase));
        Running { phase, began: Instant::now() }
    }

    /// Persists the result if its key is new. Otherwise the first run's time stands, and nothing is written.
    pub fn finish(&mut self, running: Running, key: Digest, summary: Summary) {
        let Running { phase, began } = running;
        let earlier = self.node.phases.result(phase, key).map(|finished| finished.seconds);
        let finished = Finished { key, seconds: earlier.unwrap_or_else(|| seconds_since(began)), summary };
        self.node.phases.finished.insert(phase, finished.clone());
        if earlier.is_none() {
            tracing::info!(phase = %phase, "{phase}: {} ({:.2} s)", finished.summary.detail, finished.seconds);
            // The failure is among the findings. A node with a full disk must still come up.
            self.persist().ok();
        }
        self.show(phase, &finished);
    }

    pub fn fail(&mut self, running: Running, findings: impl IntoIterator<Item = Finding>) -> Halt {
        self.node.board.set_phase(PhaseStatus::failed(running.phase, seconds_since(running.began)));
        self.findings.extend(findings.into_iter().map(|finding| finding.in_phase(running.phase)));
        Halt
    }

    /// Makes the phase run again, even after a crash, whatever its key then is.
    pub fn forget(&mut self, phase: Phase) -> Result<(), Halt> {
        match self.node.phases.finished.remove(&phase) {
            Some(_) => self.persist(),
            None => Ok(()),
        }
    }

    pub fn persist(&mut self) -> Result<(), Halt> {
        self.or_halt(state::save(Path::new(paths::PHASES), &self.node.phases))
    }

    pub fn or_halt<T>(&mut self, result: Result<T>) -> Result<T, Halt> {
        result.map_err(|problem| {
            self.findings.push(Finding::error(problem));
            Halt
        })
    }

    /// Has a change to this location lead to another pass, if it is a local one.
    pub fn watch(&mut self, location: &Location) {
        let path = location.local_path().and_then(|path| std::path::absolute(path).ok());
        self.node.inputs.send_modify(|inputs| inputs.files.extend(path));
    }

    pub fn retry(&mut self, urgency: Urgency) {
        self.retry = self.retry.max(Some(urgency));
    }

    fn show(&mut self, phase: Phase, finished: &Finished) {
        self.node.board.set_phase(PhaseStatus::finished(phase, finished));
        let warnings = finished.summary.warnings.iter().cloned();
        self.findings.extend(warnings.map(|warning| Finding::warning(warning).in_phase(phase)));
    }

    fn conclude(mut self, halted: bool, began: Instant) -> (Report, Next) {
        let any_error = self.findings.iter().any(Finding::is_error);
        let state = match self.standing {
            Standing::NoConfig => State::Waiting,
            Standing::Reporting => State::Degraded,
            Standing::Down => State::Failed,
            _ if any_error => State::Degraded,
            Standing::Warm => State::Warm,
            Standing::Running => State::Ready,
        };
        let may_pass = |finding: &Finding| finding.is_error() && !finding.code.awaits_decision();
        match state {
            State::Failed => self.retry(Urgency::High),
            State::Degraded if self.retry.is_none() && self.findings.iter().any(may_pass) => {
                self.retry(Urgency::Medium)
            }
            _ => {}
        }
        let calls_for_fetch = |finding: &Finding| {
            finding.phase != Some(Phase::CompleteLifecycleHook) && (may_pass(finding) || finding.code.will_pass())
        };
        let cause = if self.findings.iter().any(calls_for_fetch) { Cause::Retry } else { Cause::Resume };
        let next = Next { retry: self.retry.map(|urgency| (urgency, cause)), change_due_in: self.change_due_in };
        if self.paused {
            let problem = Problem::new(Code::Paused, "new configs and drift are only reported");
            self.findings.push(Finding::warning(problem));
        }
        let mut problems: Vec<Finding> = Vec::new();
        for finding in self.findings.into_iter().chain(self.node.lasting.iter().cloned().map(Finding::warning)) {
            if !problems.iter().any(|seen| (seen.code, &seen.message) == (finding.code, &finding.message)) {
                problems.push(finding);
            }
        }
        problems.sort_by_key(|finding| finding.severity);
        let board = &self.node.board;
        log_news(&board.status(), state, &problems);
        board.edit(|status| {
            status.state = state;
            status.problems = problems;
            status.passes += 1;
            status.last_pass_seconds = Some(began.elapsed().as_micros() as f64 / 1e6);
            status.paused = self.paused;
            status.revision = self.node.history.current().map(|entry| entry.number);
            status.last_change.clone_from(&self.node.phases.last_change);
            status.config_hash = self.node.phases.applied_hash.or(status.config_hash);
            status.waiting_for = match state {
                State::Waiting => status.source.as_ref().map(|source| format!("a config at {source}")),
                State::Warm => Some("Auto Scaling to put the instance into service".to_owned()),
                State::Failed => Some("the next attempt, or a change to the input".to_owned()),
                _ => None,
            };
            for phase in status.phases.iter_mut().filter(|phase| halted && phase.state == PhaseState::Running) {
                phase.update_clock();
                *phase = PhaseStatus::failed(phase.name, phase.seconds);
            }
        });
        let status = board.status();
        if (self.node.follows_aks || Path::new(aks::CONFIG).exists())
            && let Err(problem) = aks::report(&status)
        {
            tracing::warn!(problem = %problem.code, "{}", problem.message);
        }
        (Report { status, changed: self.changed, restored: self.node.restored.take() }, next)
    }
}

/// A phase that has begun.
pub(super) struct Running {
    phase: Phase,
    began: Instant,
}

impl Running {
    /// What the work logs carries the phase.
    pub fn traced<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        work.instrument(tracing::info_span!("phase", phase = %self.phase))
    }
}

fn seconds_since(began: Instant) -> f64 {
    (began.elapsed().as_secs_f64() * 1000.0).round() / 1000.0
}

/// A problem that persists is logged once, not on every attempt.
fn log_news(before: &Status, state: State, problems: &[Finding]) {
    for finding in problems.iter().filter(|finding| !before.problems.contains(finding)) {
        let Finding { code, message, hint, .. } = finding;
        let phase = finding.phase.map(tracing::field::display);
        let resource = finding.resource.as_ref().map(tracing::field::display);
        match finding.severity {
            Severity::Error => tracing::error!(problem = %code, phase, resource, hint, "{message} [{code}]"),
            Severity::Warning => tracing::warn!(problem = %code, phase, resource, hint, "{message} [{code}]"),
        }
    }
    if state != before.state {
        tracing::info!("the node's state is now {state}");
    }
}
