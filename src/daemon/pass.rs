//! One pass through the phases, and the record of each phase's result.

use std::path::Path;
use std::time::{Duration, Instant};

use serde::Serialize;
use tracing::Instrument;

pub use super::cause::Cause;
pub(super) use super::conclusion::Standing;
pub use super::conclusion::{Next, Report};
use super::inputs::Inputs;
use super::node::Node;
use super::phases::{apply, hook, seed, warm_pool};
use super::schedule::Urgency;
use super::{diagnose, lead, upgrade};
use crate::cloud::Provider;
use crate::digest::{Digest, Hasher};
use crate::fetch::store::Location;
use crate::plan::Id;
use crate::problem::{Code, Result};
use crate::report::status::{Finding, PhaseStatus, State};
use crate::state::phases::{Finished, Phase, Summary};
use crate::state::{self, paths, pause};

/// The pass cannot go on. The reason is among its findings.
pub(super) struct Halt;

pub(super) struct Pass<'a> {
    pub node: &'a mut Node,
    pub cause: Cause,
    pub retry: Option<Urgency>,
    pub findings: Vec<Finding>,
    pub changed: Vec<Id>,
    pub change_due_in: Option<Duration>,
    pub paused: bool,
    /// Once the source has named it.
    pub provider: Option<Provider>,
    /// What the state is if no error is found, and `Degraded` or `Failed` if one is.
    pub standing: Standing,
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
            self.node.earlier = upgrade::earlier(self.node.build, &mut self.node.lasting);
            self.node.started = true;
        }
        self.recover().await;
        let lead = lead::find(self).await?;
        self.provider = Some(lead.provider);
        let config = seed::run_with_fetch(self, lead).await?;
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

    pub fn finish(&mut self, running: Running, key: Digest, summary: Summary) {
        self.record(running.phase, running.finished(key, summary));
    }

    /// Persists the result if its key is new. Otherwise the first run's time stands, and nothing is written.
    pub fn record(&mut self, phase: Phase, finished: Finished) {
        let earlier = self.node.phases.result(phase, finished.key).map(|finished| finished.seconds);
        let finished = Finished { seconds: earlier.unwrap_or(finished.seconds), ..finished };
        self.node.phases.finished.insert(phase, finished.clone());
        if earlier.is_none() {
            tracing::info!(phase = %phase, "{phase}: {} ({:.2} s)", finished.summary.detail, finished.seconds);
            self.persist();
        }
        self.show(phase, &finished);
    }

    pub fn fail(&mut self, running: Running, findings: impl IntoIterator<Item = Finding>) -> Halt {
        self.node.board.set_phase(PhaseStatus::failed(running.phase, seconds_since(running.began)));
        self.findings.extend(findings.into_iter().map(|finding| finding.in_phase(running.phase)));
        Halt
    }

    /// Makes the phase run again, even after a crash, whatever its key then is. Gives whether that is on disk.
    pub fn forget(&mut self, phase: Phase) -> bool {
        self.node.phases.finished.remove(&phase).is_none() || self.persist()
    }

    pub fn persist(&mut self) -> bool {
        self.wrote(state::save(Path::new(paths::PHASES), &self.node.phases))
    }

    /// Whether a write of state succeeded. A failure is among the findings, and does not end the pass: a node with a
    /// full disk must still come up, and go back.
    pub fn wrote(&mut self, result: Result<()>) -> bool {
        self.or_halt(result).is_ok()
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
}

/// A phase that has begun.
pub(super) struct Running {
    phase: Phase,
    began: Instant,
}

impl Running {
    pub fn finished(&self, key: Digest, summary: Summary) -> Finished {
        Finished { key, seconds: seconds_since(self.began), summary }
    }

    /// What the work logs carries the phase.
    pub fn traced<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        work.instrument(tracing::info_span!("phase", phase = %self.phase))
    }
}

fn seconds_since(began: Instant) -> f64 {
    (began.elapsed().as_secs_f64() * 1000.0).round() / 1000.0
}
