//! What follows an apply that failed: going back, and whether the config is tried again.

use super::enact::{carry_out, findings, note_changes, refusal};
use super::pass::{Halt, Pass, Standing};
use super::schedule::Urgency;
use super::target::{Move, Step, Target};
use super::{revisions, upkeep};
use crate::engine::{OnFailure, Outcome, Policy};
use crate::problem::{Code, Problem};
use crate::report::status::Finding;
use crate::source::{Config, Planned};
use crate::state::history::Verdict;
use crate::state::phases::Phase;

/// Gives the plan that the node runs on instead, if it does.
pub async fn handle(pass: &mut Pass<'_>, target: Target, outcome: &Outcome, is_refused: bool) -> Result<Planned, Halt> {
    let Target { config, planned, step, .. } = target;
    let Some((_, cause)) = outcome.errors.first() else { return Err(Halt) };
    match step {
        Step::Move(step) if outcome.untouched => {
            revisions::edit(pass, |history| history.attempt = None);
            return stay_on(pass, step.from.planned).await;
        }
        // Where the engine did not go back, as when only the cluster objects, applying the old plan does.
        Step::Move(step) if step.is_reversible => {
            judge(pass, &config, &step, outcome, cause);
            return stay_on(pass, step.from.planned).await;
        }
        Step::Move(_) => {
            revisions::note_failure(pass, &config, Verdict::Failed, outcome.changed.len(), cause);
            revisions::make_running(pass, &config);
        }
        Step::Stay if outcome.has(Code::Unhealthy) && !pass.node.is_warm() => give_up_if_untried(pass, &config, cause),
        Step::Stay | Step::First => {}
    }
    // A node that has been up, and still answers, is degraded rather than failed.
    if pass.node.phases.applied_hash.is_some()
        && !is_refused
        && !outcome.has(Code::Unhealthy)
        && pass.node.engine.is_healthy(&planned.plan).await
    {
        pass.standing = Standing::Running;
    }
    Err(Halt)
}

fn reason(number: u32, cause: &Problem) -> String {
    format!("revision {number} was rolled back: {} [{}]", cause.message, cause.code)
}

fn judge(pass: &mut Pass<'_>, config: &Config, step: &Move, outcome: &Outcome, cause: &Problem) {
    let reason =
        reason(revisions::note_failure(pass, config, Verdict::RolledBack, outcome.changed.len(), cause), cause);
    let is_blameless = cause.code.is_outage() || cause.code == Code::StateUnwritable || cause.is_disk_full;
    if step.restores.is_some() || is_blameless {
        revisions::edit(pass, |history| history.attempt = None);
    } else if outcome.errors.iter().all(|(_, problem)| problem.code.is_circumstance()) {
        revisions::edit(pass, |history| history.attempt.iter_mut().for_each(|attempt| attempt.allowed = false));
        // Each attempt may restart units twice.
        pass.retry(Urgency::Low);
    } else {
        revisions::reject(pass, config.hash(), &reason);
        // The reason has the cause, and the cause by itself would call for another attempt.
        pass.findings.retain(|finding| finding.message != cause.message);
    }
    pass.findings.insert(0, Finding::error(Problem::new(Code::RolledBack, reason)).in_phase(Phase::Apply));
}

/// A config that was taken while warm meets its health gate only when the instance goes into service.
fn give_up_if_untried(pass: &mut Pass<'_>, config: &Config, cause: &Problem) {
    let (history, hash) = (&pass.node.history, config.hash());
    let Some(number) = history.current().filter(|it| it.untried && it.config_hash == hash).map(|it| it.number) else {
        return;
    };
    let Some(older) = history.previous(hash).and_then(|older| revisions::load(older.config_hash).ok()) else { return };
    revisions::withdraw(pass, number, cause);
    revisions::reject(pass, hash, &reason(number, cause));
    revisions::make_running(pass, &older);
}

/// A new config that cannot be had must not keep the node from what the old one needs after a boot or a wake-up.
async fn stay_on(pass: &mut Pass<'_>, planned: Planned) -> Result<Planned, Halt> {
    let mut outcome = carry_out(pass, &planned, &Policy { on_failure: OnFailure::Stay, ..Policy::default() }).await;
    let refusal = refusal(pass, &planned, &outcome).await;
    outcome.errors.extend(refusal.map(|problem| (None, problem)));
    note_changes(pass, &outcome);
    let is_healthy = outcome.errors.is_empty();
    pass.findings.extend(findings(outcome));
    if !is_healthy {
        return Err(Halt);
    }
    upkeep::watch_over(pass, &planned).await;
    Ok(planned)
}
