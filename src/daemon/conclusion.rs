//! The state that a pass leaves the node in, and what it leaves to do.

use std::path::Path;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::pass::{Cause, Pass};
use super::schedule::Urgency;
use crate::plan::Id;
use crate::problem::{Code, Problem};
use crate::report::status::{Finding, PhaseState, PhaseStatus, State, Status};
use crate::source::aks;
use crate::state::phases::Phase;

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
    pub(super) fn conclude(mut self, halted: bool, began: Instant) -> (Report, Next) {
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
