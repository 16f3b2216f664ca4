//! The node's status. Its JSON form is `status --output json`, so fields are only ever added.

use std::fmt;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::certificates::Expiry;
use super::joining::Joining;
use super::metrics::Counts;
use crate::digest::Digest;
use crate::plan::Id;
use crate::problem::{Code, Problem};
use crate::state::phases::{Finished, LastChange, Phase};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub version: u32,
    pub state: State,
    pub daemon_running: bool,
    /// The process that wrote this.
    pub pid: Option<u32>,
    pub source: Option<String>,
    /// Of the config that the node runs on, or that it is first being given.
    pub config_hash: Option<Digest>,
    /// Its number in the history.
    pub revision: Option<u32>,
    pub paused: bool,
    /// The fleet's revision that the node is to run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fleet: Option<FleetRevision>,
    pub kops_release: Option<ReleaseChoice>,
    pub waiting_for: Option<String>,
    /// How many passes that process has finished.
    pub passes: u64,
    pub last_pass_seconds: Option<f64>,
    #[serde(default)]
    pub counts: Counts,
    pub phases: Vec<PhaseStatus>,
    pub last_change: Option<LastChange>,
    pub certificates: Vec<Expiry>,
    pub problems: Vec<Finding>,
    /// From when kubelet starts.
    #[serde(default)]
    pub node: Option<Joining>,
}

impl Default for Status {
    fn default() -> Self {
        Self {
            version: 1,
            state: State::Waiting,
            daemon_running: false,
            pid: None,
            source: None,
            config_hash: None,
            revision: None,
            paused: false,
            fleet: None,
            kops_release: None,
            waiting_for: None,
            passes: 0,
            last_pass_seconds: None,
            counts: Counts::default(),
            phases: Phase::ALL.map(PhaseStatus::pending).into(),
            last_change: None,
            certificates: Vec::new(),
            problems: Vec::new(),
            node: None,
        }
    }
}

impl Status {
    /// The sentence that `systemctl status` shows.
    pub fn line(&self) -> String {
        let running = self.phases.iter().rfind(|phase| phase.state == PhaseState::Running);
        let detail = match (self.failures().next(), running, &self.waiting_for) {
            (Some(Finding { message, code, hint, .. }), ..) if self.state != State::Working => {
                format!(": {message} [{code}] {hint}")
            }
            (_, Some(phase), Some(what)) => format!(": {}, waiting for {what}", phase.name),
            (_, Some(phase), None) => format!(": {}", phase.name),
            (_, None, Some(what)) => format!(": waiting for {what}"),
            _ => String::new(),
        };
        format!("{}{detail}", self.state).replace(char::is_control, " ")
    }

    /// The errors, and the warning that says why the Node is not Ready.
    pub fn failures(&self) -> impl Iterator<Item = &Finding> {
        let stops_the_node = self.node.as_ref().and_then(|node| node.code);
        self.problems.iter().filter(move |finding| finding.is_error() || Some(finding.code) == stops_the_node)
    }

    pub fn phase(&self, name: Phase) -> Option<&PhaseStatus> {
        self.phases.iter().find(|phase| phase.name == name)
    }

    pub fn set_phase(&mut self, new: PhaseStatus) {
        if let Some(phase) = self.phases.iter_mut().find(|phase| phase.name == new.name) {
            *phase = new;
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// There is no config yet, or nothing has looked for one in this boot.
    Waiting,
    Working,
    /// Healthy, on the config that it should have.
    Ready,
    /// Installed, and waiting in a warm pool.
    Warm,
    /// Running, but on an older config or with something left undone.
    Degraded,
    Failed,
}

impl State {
    pub fn is_good(self) -> bool {
        matches!(self, Self::Ready | Self::Warm)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FleetRevision {
    pub revision: String,
    /// Of the config that it gives on this node. `None` if it gives none.
    pub config_hash: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReleaseChoice {
    pub release: String,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PhaseStatus {
    pub name: Phase,
    pub state: PhaseState,
    pub seconds: f64,
    pub detail: String,
    /// While it runs: when it began, in seconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started_at: Option<f64>,
}

impl PhaseStatus {
    pub fn pending(name: Phase) -> Self {
        Self { name, state: PhaseState::Pending, seconds: 0.0, detail: String::new(), started_at: None }
    }

    pub fn running(name: Phase) -> Self {
        Self { state: PhaseState::Running, started_at: Some(unix_now()), ..Self::pending(name) }
    }

    pub fn failed(name: Phase, seconds: f64) -> Self {
        Self { state: PhaseState::Failed, seconds, ..Self::pending(name) }
    }

    pub fn finished(name: Phase, finished: &Finished) -> Self {
        let state = if finished.summary.skipped { PhaseState::Skipped } else { PhaseState::Done };
        Self { state, seconds: finished.seconds, detail: finished.summary.detail.clone(), ..Self::pending(name) }
    }

    pub fn update_clock(&mut self) {
        if let Some(started) = self.started_at {
            self.seconds = (unix_now() - started).max(0.0);
        }
    }
}

pub fn unix_now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PhaseState {
    Pending,
    Running,
    Done,
    Skipped,
    Failed,
}

impl fmt::Display for PhaseState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A problem, with where it arose and how much it matters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub code: Code,
    pub severity: Severity,
    pub message: String,
    pub hint: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resource: Option<Id>,
}

impl Finding {
    pub fn error(problem: Problem) -> Self {
        let Problem { code, message, .. } = problem;
        Self { code, severity: Severity::Error, message, hint: code.hint().to_owned(), phase: None, resource: None }
    }

    pub fn warning(problem: Problem) -> Self {
        Self { severity: Severity::Warning, ..Self::error(problem) }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    #[must_use]
    pub fn in_phase(self, phase: Phase) -> Self {
        Self { phase: Some(phase), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// It keeps the node from being ready.
    Error,
    Warning,
}
