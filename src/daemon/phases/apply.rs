//! `apply`: has the engine bring the machine to the chosen revision, and records how that ended.

use std::time::SystemTime;

use crate::daemon::cause::{Order, Request};
use crate::daemon::pass::{Cause, Halt, Pass, Running, Standing};
use crate::daemon::remote::Services;
use crate::daemon::target::{self, Step, Target};
use crate::daemon::{drift, revisions, setback};
use crate::digest::Digest;
use crate::engine::{OnFailure, Outcome, Policy};
use crate::node::admission;
use crate::plan::Kind;
use crate::problem::{Code, Problem};
use crate::report::status::{Finding, State};
use crate::report::{certificates, text};
use crate::settings::Drift;
use crate::source::{Config, Planned};
use crate::state::history::{self, Rejected};
use crate::state::phases::{LastChange, Phase, Summary};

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
    let key = key(pass, &target.config)?;
    if matches!(target.step, Step::Stay) && pass.resume(Phase::Apply, key) {
        watch_over(pass, &target.planned).await?;
        if !needs_full_look(pass, &target.planned).await {
            return Ok(target.planned);
        }
        pass.findings.retain(|finding| finding.phase != Some(Phase::Apply) || finding.is_error());
        pass.standing = Standing::Down;
    } else {
        // A full disk must not keep the running revision from what a boot or a wake-up needs.
        pass.forget(Phase::Apply).or_else(|halt| if matches!(target.step, Step::Stay) { Ok(()) } else { Err(halt) })?;
        // While the same thing is tried again, its failure stays in view.
        if !matches!(pass.cause, Cause::Retry | Cause::Poll) || pass.node.board.status().state.is_good() {
            pass.node.board.edit(|status| status.state = State::Working);
        }
    }

    let paths =
        || target.planned.plan.resources().iter().filter(|it| it.id.kind == Kind::File).filter_map(|it| it.spec.path());
    pass.node.inputs.send_modify(|inputs| {
        inputs.are_written = paths().any(|path| inputs.files.iter().any(|input| path.starts_with(input)));
    });
    let running = pass.begin(Phase::Apply);
    let can_go_back = matches!(&target.step, Step::Move(step) if step.is_reversible);
    let policy = Policy {
        on_failure: if can_go_back { OnFailure::RollBack } else { OnFailure::Stay },
        keep_assets: Some(revisions::assets_to_keep(pass, target.config.hash())),
        ..Policy::default()
    };
    let mut outcome = running.traced(carry_out(pass, &target.planned, &policy)).await;
    let refusal = running.traced(refusal(pass, &target.planned, &outcome)).await;
    let is_refused = refusal.is_some();
    outcome.errors.splice(0..0, refusal.map(|problem| (None, problem)));
    if outcome.errors.is_empty() {
        succeed(pass, running, key, target, outcome).await
    } else {
        note_changes(pass, &outcome).ok();
        pass.fail(running, findings(outcome.clone()));
        pass.forget(Phase::Apply).ok();
        setback::handle(pass, target, &outcome, is_refused).await
    }
}

fn key(pass: &mut Pass<'_>, config: &Config) -> Result<Digest, Halt> {
    let here = pass.or_halt(config.on_this_machine())?;
    // Not the accounts and files among the facts, since an apply changes those itself.
    let facts = (config.facts(), &config.own.facts, &here.facts().env, &here.facts().os_release);
    Ok(pass.key(&(env!("CARGO_PKG_VERSION"), config.hash(), facts, &pass.node.phases.lifecycle)))
}

fn may_repair(pass: &Pass<'_>) -> bool {
    let is_ordered = pass.cause.request().is_some_and(|request| request.order == Order::Apply);
    is_ordered || pass.node.settings.daemon.drift == Drift::Repair && target::standstill(pass).is_none()
}

async fn needs_full_look(pass: &Pass<'_>, planned: &Planned) -> bool {
    match pass.cause {
        Cause::Operator(Request { order: Order::Apply, .. }) => true,
        // Even while paused, since a certificate that runs out would lose the node.
        Cause::Start | Cause::Poll | Cause::Operator(_) => pass.node.engine.has_certificate_due(&planned.plan).await,
        _ => false,
    }
}

/// The node runs on this plan, and is to stay so.
pub async fn watch_over(pass: &mut Pass<'_>, planned: &Planned) -> Result<(), Halt> {
    pass.standing = if pass.node.is_warm() { Standing::Warm } else { Standing::Running };
    pass.node.shared_plan.send_replace(Some(planned.plan.clone()));
    // First, since a repair may renew a certificate.
    let looked = drift::look(pass, planned, may_repair(pass)).await;
    let (certificates, warnings) = certificates::review(&planned.plan, SystemTime::now());
    pass.node.board.edit(|status| status.certificates = certificates);
    pass.findings.retain(|finding| finding.code != Code::CertificateExpiring);
    pass.findings.extend(warnings.into_iter().map(Finding::warning));
    looked
}

pub async fn carry_out(pass: &Pass<'_>, planned: &Planned, policy: &Policy) -> Outcome {
    let node = &pass.node;
    let cloud = node.clients.cloud(planned.provider, &node.settings);
    let services = Services { kops: planned.kops.as_ref(), cloud, aws: &node.clients.aws };
    node.engine.apply(&planned.plan, &services, &node.board.progress(), policy).await
}

/// A healthy kubelet has not joined yet, and one that exits may do so only because the cluster refuses it.
pub async fn refusal(pass: &Pass<'_>, planned: &Planned, outcome: &Outcome) -> Option<Problem> {
    let expected = planned.admission.as_ref()?;
    if outcome.errors.is_empty() {
        pass.node.board.waiting_for("the cluster to admit the node");
        admission::verify(expected).await.err()
    } else if has(outcome, Code::Unhealthy) && !outcome.rolled_back {
        admission::obstacle(expected).await
    } else {
        None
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
    revisions::note_success(pass, &target.config, outcome.changed.len(), restores)?;
    pass.node.restored = restores.map(|(number, _)| number).or(pass.node.restored);
    note_changes(pass, &outcome).ok();
    pass.finish(running, key, Summary::done(text::changes(outcome.changed.len())).warning(outcome.warnings));
    if let Some(Rejected { reason, .. }) = pass.node.history.rejected.as_ref().filter(|_| restores.is_some())
        && restores.is_some_and(|(_, fetched)| fetched != target.config.hash())
    {
        pass.findings.push(Finding::error(Problem::new(Code::RolledBack, reason)).in_phase(Phase::Apply));
    }
    watch_over(pass, &target.planned).await?;
    Ok(target.planned)
}

pub fn has(outcome: &Outcome, code: Code) -> bool {
    outcome.errors.iter().any(|(_, problem)| problem.code == code)
}

pub fn findings(outcome: Outcome) -> impl Iterator<Item = Finding> {
    let errors = outcome.errors.into_iter().map(|(resource, problem)| Finding { resource, ..Finding::error(problem) });
    errors.chain(outcome.warnings.into_iter().map(Finding::warning))
}

pub fn note_changes(pass: &mut Pass<'_>, outcome: &Outcome) -> Result<(), Halt> {
    if outcome.changed.is_empty() || outcome.untouched {
        return Ok(());
    }
    pass.changed.extend(outcome.changed.iter().cloned());
    pass.node.phases.last_change = Some(LastChange { at: history::now(), changed: pass.changed.clone() });
    pass.persist()
}
