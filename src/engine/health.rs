//! Sees that units answer, and stay up.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use tokio::time::{Instant, sleep};

use super::pass::Pass;
use super::pods;
use crate::guarded::Guarded;
use crate::host::probe;
use crate::host::program::{Program, with_tail};
use crate::host::systemd::{Process, UnitState, monotonic_now};
use crate::plan::{Check, Id, Kind, UnitName};
use crate::problem::{Code, Problem, Result};

/// kubelet serves its health endpoint a moment before it finds that it cannot run.
pub const STEADY: Duration = Duration::from_secs(3);
const ANSWER_LIMIT: Duration = Duration::from_secs(120);
/// In a transaction, where a node that worked is down for as long as this takes.
pub const GATE_LIMIT: Duration = Duration::from_secs(30);
/// At boot, a unit's job may be queued behind a user's hook.
const QUEUE_LIMIT: Duration = Duration::from_mins(15);
/// One is forgiven: a unit may have started a moment before something that it needs.
const CRASHES: usize = 2;

/// Gives the failures. Where a rollback waits for the verdict, the first is enough.
pub(super) async fn check_all(pass: &Pass, checks: &[Check]) -> Vec<(Id, Problem)> {
    let one = async |check: &Check| {
        let id = Id::new(Kind::Unit, &check.unit);
        verify(pass, &id, check).await.map_err(|problem| (id, problem))
    };
    if pass.transaction.is_some() {
        return try_join_all(checks.iter().map(one)).await.err().into_iter().collect();
    }
    join_all(checks.iter().map(one)).await.into_iter().filter_map(Result::err).collect()
}

/// Restarts the containers that are owed that, and waits for those that ran before.
pub(super) async fn settle_pods(pass: &Pass, before: &pods::Before) -> Result<()> {
    let owed = pass.ledger.held().boot.owed_containers.clone();
    pods::settle(before, &owed).await?;
    pass.ledger.held().boot.owed_containers.clear();
    Ok(())
}

/// One look, without waiting.
pub(super) async fn all_are_up(pass: &Pass) -> bool {
    let one = async |check: &Check| matches!(Watch::default().look(pass, check).await, Ok(Verdict::Healthy));
    join_all(pass.checks.iter().map(one)).await.into_iter().all(|is_up| is_up)
}

enum Verdict {
    Healthy,
    Queued,
    NotYet(String),
    Dead(String),
}

async fn verify(pass: &Pass, id: &Id, check: &Check) -> Result<()> {
    let mut watch = Watch::default();
    // A unit that has long been up is not worth a progress event.
    if matches!(watch.look(pass, check).await?, Verdict::Healthy) {
        return Ok(());
    }
    pass.tracked(id, format!("{} to be healthy", check.unit), watch.until_healthy(pass, id, check)).await
}

#[derive(Default)]
struct Watch {
    /// The start times of the main processes seen, and of those among them that have ended.
    seen: BTreeSet<Duration>,
    ended: BTreeSet<Duration>,
    last_ending: Option<String>,
}

impl Watch {
    async fn until_healthy(&mut self, pass: &Pass, id: &Id, check: &Check) -> Result<()> {
        let began = Instant::now();
        let limit = if pass.transaction.is_some() { GATE_LIMIT } else { ANSWER_LIMIT };
        let (mut deadline, mut told) = (began + limit, false);
        let cause = loop {
            sleep((began.elapsed() / 20).clamp(Duration::from_millis(50), Duration::from_millis(500))).await;
            match self.look(pass, check).await? {
                Verdict::Healthy => return Ok(()),
                Verdict::Dead(cause) => break cause,
                Verdict::NotYet(cause) if Instant::now() >= deadline => break cause,
                Verdict::NotYet(_) => {}
                Verdict::Queued if began.elapsed() >= QUEUE_LIMIT => break "still waits for other units".to_owned(),
                Verdict::Queued => {
                    deadline = Instant::now() + limit;
                    if began.elapsed() >= Duration::from_secs(1) && !std::mem::replace(&mut told, true) {
                        pass.blocked(id, format!("{} is queued behind other units", check.unit));
                    }
                }
            }
        };
        let message = with_tail(format!("{} {cause}", check.unit), &journal(&check.unit).await);
        Err(Problem::new(Code::Unhealthy, message))
    }

    async fn look(&mut self, pass: &Pass, check: &Check) -> Result<Verdict> {
        let state = pass.systemd.state(&check.unit).await?;
        let is_service = check.unit.suffix() == "service" && state.exists;
        let process = if is_service { pass.systemd.process(&state).await? } else { Process::default() };
        if let Some(verdict) = self.judge(&state, &process) {
            return Ok(verdict);
        }
        if let Some(probe) = &check.probe
            && let Err(error) = probe::ask(probe, &pass.engine.http).await
        {
            return Ok(Verdict::NotYet(format!("runs, but is not well: {error:#}")));
        }
        let is_steady = process.pid == 0 || monotonic_now().saturating_sub(process.started) >= STEADY;
        Ok(if is_steady { Verdict::Healthy } else { Verdict::NotYet("has only just started".to_owned()) })
    }

    /// `None` if the unit is up.
    fn judge(&mut self, state: &UnitState, process: &Process) -> Option<Verdict> {
        let awaits_restart = state.sub.starts_with("auto-restart");
        self.ended.extend(self.seen.iter().filter(|started| **started != process.started));
        if awaits_restart {
            self.ended.insert(process.started);
        } else if process.pid != 0 {
            self.seen.insert(process.started);
        }
        self.last_ending = process.ending().or(self.last_ending.take());
        let ending = self.last_ending.as_ref().map(|ending| format!(" ({ending})")).unwrap_or_default();
        if self.ended.len() >= CRASHES || (awaits_restart && process.restarts > 0 && has_just_started(process)) {
            return Some(Verdict::Dead(format!("keeps exiting{ending}")));
        }
        match state.active.as_str() {
            "inactive" | "failed" if state.will_start() => Some(Verdict::Queued),
            "inactive" | "failed" if !state.sub.ends_with("auto-restart") => {
                Some(Verdict::Dead(format!("is not running{ending}")))
            }
            "active" | "reloading" => None,
            other => Some(Verdict::NotYet(format!("is still {other}{ending}"))),
        }
    }
}

fn has_just_started(process: &Process) -> bool {
    monotonic_now().saturating_sub(process.started) < ANSWER_LIMIT
}

/// The last words of the unit's own processes, or nothing.
pub async fn journal(unit: &UnitName) -> String {
    let options = ["--boot", "--quiet", "--no-pager", "--output=cat", "--lines=100"];
    let program = Program::new(Code::Unhealthy, "journalctl").args(options).arg(format!("_SYSTEMD_UNIT={unit}"));
    let output = program.limit(Duration::from_secs(3)).run().await.unwrap_or_default();
    let lines: Vec<_> = without_go_trace(&output).trim_end().lines().collect();
    lines.rchunks(3).next().unwrap_or_default().join("\n")
}

/// A Go program that panics ends with a stack trace, and gives its reason before that.
fn without_go_trace(output: &str) -> &str {
    let ends_with_trace = output.trim_end().lines().next_back().is_some_and(|line| line.contains(" +0x"));
    output.rsplit_once("\ngoroutine ").filter(|_| ends_with_trace).map_or(output, |(before, _)| before)
}
