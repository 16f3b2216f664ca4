//! `apply`: plans, has the engine change the machine, and records the config as the last good one.

use std::path::Path;

use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::warm_pool::is_warm;
use crate::daemon::pass::{Cause, Halt, Pass, Standing};
use crate::daemon::remote::Services;
use crate::engine::Outcome;
use crate::problem::Code;
use crate::report::status::{Finding, State};
use crate::report::text;
use crate::source::Saved;
use crate::source::kops::snapshot::{Planned, Snapshot};
use crate::state::phases::{LastChange, Phase, Summary};
use crate::state::{self, paths};

/// Gives the group whose lifecycle hook is now due, if any.
pub async fn run(pass: &mut Pass<'_>, snapshot: &Snapshot) -> Result<Option<String>, Halt> {
    let here = pass.or_halt(snapshot.on_this_machine())?;
    let lifecycle = &pass.node.phases.lifecycle;
    let warm = is_warm(lifecycle.as_ref());
    // Not the accounts and files among the facts, since an apply changes those itself.
    let facts = (&snapshot.facts, &here.facts.env, &here.facts.os_release);
    let key = pass.key(&(env!("CARGO_PKG_VERSION"), snapshot.config_hash(), facts, lifecycle));
    let planned = pass.or_halt(here.plan(warm))?;
    pass.findings.extend(planned.warnings.iter().cloned().map(Finding::warning));
    let healthy = if warm { Standing::Warm } else { Standing::Running };
    let must_look = match pass.cause {
        Cause::Operator { .. } => true,
        Cause::Start | Cause::Poll => pass.node.engine.has_certificate_due(&planned.plan).await,
        _ => false,
    };
    if !must_look && pass.resume(Phase::Apply, key) {
        pass.standing = healthy;
        pass.node.inputs.send_modify(|inputs| inputs.managed = Some(planned.plan.clone().into()));
        crate::daemon::drift::look(pass, &planned, true).await?;
        return Ok(planned.hook_group);
    }

    if pass.node.phases.result(Phase::Apply, key).is_none() {
        pass.forget(Phase::Apply)?;
        // While the same thing is tried again, its failure stays in view.
        if !matches!(pass.cause, Cause::Retry | Cause::Poll) || pass.node.board.status().state.is_good() {
            pass.node.board.edit(|status| status.state = State::Working);
        }
    }
    let running = pass.begin(Phase::Apply);
    let outcome = running.traced(carry_out(pass, &planned)).await;
    note_changes(pass, &outcome)?;
    if outcome.errors.is_empty() {
        pass.standing = healthy;
        pass.or_halt(state::save(Path::new(paths::APPLIED), &Saved { kops: snapshot.clone() }))?;
        pass.node.phases.applied_hash = Some(snapshot.config_hash());
        let summary = Summary::done(text::changes(outcome.changed.len())).warning(outcome.warnings);
        pass.finish(running, key, summary)?;
        pass.node.inputs.send_modify(|inputs| inputs.managed = Some(planned.plan.clone().into()));
        return Ok(planned.hook_group);
    }

    let (untouched, is_unhealthy) =
        (outcome.untouched, outcome.errors.iter().any(|(_, it)| it.code == Code::Unhealthy));
    let halt = pass.fail(running, findings(outcome));
    pass.forget(Phase::Apply)?;
    if untouched && let Ok(group) = keep_last_good(pass, snapshot, warm).await {
        pass.standing = healthy;
        return Ok(group);
    }
    // A node that has been up, and still answers, is degraded rather than failed.
    if pass.node.phases.applied_hash.is_some() && !is_unhealthy && pass.node.engine.is_healthy(&planned.plan).await {
        pass.standing = healthy;
    }
    Err(halt)
}

pub async fn carry_out(pass: &Pass<'_>, planned: &Planned) -> Outcome {
    let node = &pass.node;
    let cloud = node.clients.cloud(planned.boot.cloud_provider, &node.settings);
    let services = Services { boot: &planned.boot, cloud, aws: &node.clients.aws };
    node.engine.apply(&planned.plan, &services, &node.board.progress()).await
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
    let at = OffsetDateTime::now_utc().truncate_to_second().format(&Rfc3339).unwrap_or_default();
    pass.node.phases.last_change = Some(LastChange { at, changed: pass.changed.clone() });
    pass.persist()
}

/// A new config that cannot be had must not keep the node from what the old one needs after a boot or a wake-up.
async fn keep_last_good(pass: &mut Pass<'_>, failed: &Snapshot, warm: bool) -> Result<Option<String>, Halt> {
    let applied = state::load_or_set_aside::<Saved>(Path::new(paths::APPLIED), &mut pass.node.lasting);
    let applied = pass.or_halt(applied)?.filter(|applied| applied.kops != *failed).ok_or(Halt)?;
    let planned = pass.or_halt(applied.kops.on_this_machine().and_then(|here| here.plan(warm)))?;
    let outcome = carry_out(pass, &planned).await;
    note_changes(pass, &outcome)?;
    let healthy = outcome.errors.is_empty();
    pass.findings.extend(findings(outcome));
    if healthy { Ok(planned.hook_group) } else { Err(Halt) }
}
