//! Notices and repairs what others change.

mod cases;
mod lookout;
mod pause;
mod repair;
mod sentry;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use cases::Cases;
use lookout::{Lookout, View};
pub(super) use sentry::Sentry;
use tokio::sync::watch;
use tokio::time::Instant;

use super::pass::{Cause, Pass};
use crate::engine::{Sighting, UnitLinks};
use crate::host::images::Presence;
use crate::plan::{Id, Plan};
use crate::problem::{Code, Result};
use crate::report::status::Finding;
use crate::source::Planned;
use crate::state::phases::Phase;

const BETWEEN_REPAIRS: Duration = Duration::from_secs(1);
const AFTER_FAILED_LOOK: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Memory {
    cases: Cases,
    /// When the last look began, in a pass or between passes. Zero before the first.
    last_look: watch::Sender<Duration>,
}

/// What a pass leaves to the [`Sentry`].
pub struct Managed {
    lookout: Lookout,
    /// What the status reflects.
    reported: View,
    /// When a repair that was put off may be tried.
    due: Option<Instant>,
    sweep: Duration,
    last_look: watch::Sender<Duration>,
}

impl Managed {
    pub(super) fn is_of(&self, plan: &Arc<Plan>) -> bool {
        Arc::ptr_eq(&self.lookout.plan, plan)
    }

    pub(super) fn sighting(&self) -> &Sighting {
        &self.reported.sighting
    }
}

/// Repairs what it may, reports the rest, and has the applied plan watched until the next pass.
pub(super) async fn look(pass: &mut Pass<'_>, planned: &Planned, may_repair: bool) {
    pass.findings.retain(|finding| !matches!(finding.code, Code::DriftFound | Code::DriftContested));
    if may_repair && pass.cause.request().is_some() {
        pass.node.drift.cases.forgive();
    }
    let lookout = Lookout::new(pass.node.engine.clone(), planned.plan.clone());
    let mut found = take_in(pass, &lookout).await;
    if let Ok(view) = &found {
        let now = Instant::now();
        let due = attempts(&pass.node.drift.cases, view, now).filter(|(_, time)| may_repair && *time <= now);
        let due: BTreeSet<_> = due.map(|(id, _)| id.clone()).collect();
        if !due.is_empty() {
            repair::run(pass, planned, &lookout, &view.sighting.drift, due).await;
            found = take_in(pass, &lookout).await;
        }
    }
    let (reported, due) = match found {
        Ok(mut view) => {
            look_after_pause_image(pass, &lookout, &mut view, may_repair).await;
            let cases = &pass.node.drift.cases;
            pass.findings.extend(view.sighting.drift.iter().map(|(id, drift)| Finding {
                resource: Some(id.clone()),
                ..Finding::error(cases.problem(id, drift)).in_phase(Phase::Apply)
            }));
            let due = attempts(cases, &view, Instant::now() + BETWEEN_REPAIRS).map(|(_, time)| time).min();
            (view, due.filter(|_| may_repair))
        }
        Err(problem) => {
            pass.findings.push(Finding::warning(problem.at("cannot look for drift")).in_phase(Phase::Apply));
            (View::default(), Some(Instant::now() + AFTER_FAILED_LOOK))
        }
    };
    let (sweep, last_look) = (pass.node.settings.daemon.sweep_interval(), pass.node.drift.last_look.clone());
    let managed = Managed { lookout, reported, due, sweep, last_look };
    pass.node.inputs.send_modify(|inputs| inputs.managed = Some(managed.into()));
}

async fn take_in(pass: &mut Pass<'_>, lookout: &Lookout) -> Result<View> {
    let memory = &mut pass.node.drift;
    // At other times the sentry has been watching the links, and has found nothing.
    let is_in_doubt = matches!(pass.cause, Cause::Start | Cause::Drift) || memory.cases.any_open();
    let view = lookout.view(if is_in_doubt { UnitLinks::OnDisk } else { UnitLinks::AsLoaded }).await?;
    memory.cases.update(&view.sighting.drift, memory.last_look.send_replace(view.began), Instant::now());
    Ok(view)
}

/// When each repair may be tried.
fn attempts<'a>(cases: &'a Cases, view: &'a View, soonest: Instant) -> impl Iterator<Item = (&'a Id, Instant)> {
    let repairable = view.sighting.drift.iter().filter(|(_, drift)| !drift.needs_operator());
    repairable.map(move |(id, _)| (id, cases.next_attempt(id).unwrap_or(soonest).max(soonest)))
}

/// Precautions, so a failure is only logged.
async fn look_after_pause_image(pass: &Pass<'_>, lookout: &Lookout, view: &mut View, may_change: bool) {
    let (Some(image), Some(presence @ (Presence::Present | Presence::Pinned))) = (&lookout.pause, view.readings.pause)
    else {
        return;
    };
    let id = image.id();
    if presence == Presence::Present && may_change {
        match image.pin().await {
            Ok(()) => view.readings.pause = Some(Presence::Pinned),
            Err(problem) => tracing::warn!(resource = %id, "cannot pin the pause image: {problem}"),
        }
    }
    let tries_again = matches!(pass.cause, Cause::Start | Cause::Operator(_));
    if (!image.has_been_here() || (tries_again && !image.has_copy()))
        && let Err(problem) = image.keep_copy().await
    {
        tracing::warn!(resource = %id, "cannot keep a copy of the pause image: {problem}");
    }
}
