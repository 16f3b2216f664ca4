//! `apply`: has the engine bring the machine to the chosen revision, and records how that ended.

use crate::daemon::cause::Order;
use crate::daemon::pass::{Cause, Halt, Pass, Running, Standing};
use crate::daemon::target::{self, Step, Target};
use crate::daemon::{enact, revisions, setback, upgrade, upkeep};
use crate::digest::Digest;
use crate::engine::{OnFailure, Outcome, Policy};
use crate::problem::{Code, Problem};
use crate::report::status::{Finding, State};
use crate::report::text;
use crate::source::{Config, Planned};
use crate::state::history::Rejected;
use crate::state::phases::{Phase, Summary};

/// Gives the plan that the node now runs on.
pub async fn run(pass: &mut Pass<'_>, fetched: Config) -> Result<Planned, Halt> {
    let Some(target) = target::choose(pass, fetched)? else {
        pass.standing = Standing::Reporting;
        return Err(Halt);
    };
    pass.findings.extend(target.planned.warnings.iter().cloned().map(Finding::warning));
    if matches!(target.step, Step::First) {
        pass.node.shared_plan.send_replace(Some(target.planned.plan.clone()));
    }
    let key = pass.key(&(target.config.hash(), target.facts, &pass.node.phases.lifecycle));
    let stays = matches!(target.step, Step::Stay);
    let is_ordered = pass.cause.request().is_some_and(|request| request.order == Order::Apply);
    let is_done = stays && pass.node.phases.result(Phase::Apply, key).is_some();
    if is_done && (is_ordered || pass.resume(Phase::Apply, key)) {
        // Even before an apply, which would restart more for the same drift than a repair does.
        upkeep::watch_over(pass, &target.planned).await;
        if !is_ordered {
            upkeep::renew_certificates(pass, &target.planned).await;
            return Ok(target.planned);
        }
        pass.findings.retain(|finding| finding.phase != Some(Phase::Apply) || finding.is_error());
        pass.standing = Standing::Down;
    } else {
        // A full disk must not keep the running revision from what a boot or a wake-up needs.
        if !pass.forget(Phase::Apply) && !stays {
            return Err(Halt);
        }
        // While the same thing is tried again, its failure stays in view.
        if !matches!(pass.cause, Cause::Retry | Cause::Poll) || pass.node.board.status().state.is_good() {
            pass.node.board.edit(|status| status.state = State::Working);
        }
    }
    apply(pass, target, key).await
}

async fn apply(pass: &mut Pass<'_>, target: Target, key: Digest) -> Result<Planned, Halt> {
    let step = if let Step::Move(step) = &target.step { Some(step) } else { None };
    for planned in step.map(|step| &step.from.planned).into_iter().chain([&target.planned]) {
        pass.node.inputs.send_modify(|inputs| inputs.expect_writes(&planned.plan));
    }
    let running = pass.begin(Phase::Apply);
    let policy = Policy {
        on_failure: if step.is_some_and(|step| step.is_reversible) { OnFailure::RollBack } else { OnFailure::Stay },
        keep_assets: Some(revisions::assets_to_keep(pass, target.config.hash())),
        ..Policy::default()
    };
    let mut outcome = running.traced(enact::carry_out(pass, &target.planned, &policy)).await;
    let refusal = running.traced(enact::refusal(pass, &target.planned, &outcome)).await;
    let is_refused = refusal.is_some();
    outcome.errors.splice(0..0, refusal.map(|problem| (None, problem)));
    if outcome.errors.is_empty() {
        succeed(pass, running, key, target, outcome).await
    } else {
        enact::note_changes(pass, &outcome);
        pass.fail(running, enact::findings(outcome.clone()));
        pass.forget(Phase::Apply);
        setback::handle(pass, target, &outcome, is_refused).await
    }
}

async fn succeed(
    pass: &mut Pass<'_>,
    running: Running,
    key: Digest,
    target: Target,
    outcome: Outcome,
) -> Result<Planned, Halt> {
    pass.standing = Standing::Running;
    let restores = if let Step::Move(step) = &target.step { step.restores } else { None };
    if !target.planned.plan.is_partial() {
        if pass.node.phases.result(Phase::Apply, key).is_none() || !outcome.changed.is_empty() {
            upgrade::record(pass, &target.config);
        }
        revisions::note_success(pass, &target.config, outcome.changed.len(), restores)?;
    }
    pass.node.board.edit(|status| status.counts.rollbacks += u64::from(restores.is_some()));
    pass.node.restored = restores.map(|(number, _)| number).or(pass.node.restored);
    enact::note_changes(pass, &outcome);
    pass.finish(running, key, Summary::done(text::changes(outcome.changed.len())).warning(outcome.warnings));
    if let Some(Rejected { reason, .. }) = pass.node.history.rejected.as_ref().filter(|_| restores.is_some())
        && restores.is_some_and(|(_, fetched)| fetched != target.config.hash())
    {
        pass.findings.push(Finding::error(Problem::new(Code::RolledBack, reason)).in_phase(Phase::Apply));
    }
    upkeep::watch_over(pass, &target.planned).await;
    Ok(target.planned)
}
