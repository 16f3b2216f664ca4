//! Puts back what has drifted, and notes how each attempt went.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::lookout::Lookout;
use crate::daemon::enact;
use crate::daemon::pass::Pass;
use crate::engine::{Drift, OnFailure, Outcome, Policy, Repair};
use crate::host::systemd::Systemd;
use crate::plan::{Id, Kind};
use crate::problem::Code;
use crate::source::Planned;

pub async fn run(
    pass: &mut Pass<'_>,
    planned: &Planned,
    lookout: &Lookout,
    found: &BTreeMap<Id, Drift>,
    mut due: BTreeSet<Id>,
) {
    let mut is_systemd_behind = false;
    for (id, drift) in found.iter().filter(|(id, _)| due.contains(id)) {
        tracing::warn!(problem = %Code::DriftFound, resource = %id, "{id} {drift}: putting it back");
        is_systemd_behind |= matches!(drift, Drift::Enablement(_));
    }
    // Putting a unit's file back ends in a reload anyway, and one before that would load the wrong file.
    if is_systemd_behind && !due.iter().any(|id| planned.plan.get(id).is_some_and(|it| it.spec.is_unit_file())) {
        // An apply goes by what systemd has loaded. If this fails, so does the apply, and says why.
        Systemd::default().reload().await.ok();
    }
    let image = lookout.pause.as_ref().filter(|image| due.remove(&image.id()));
    if !due.is_empty() && through_engine(pass, planned, found, &due).await.untouched {
        // A program that cannot be downloaded must not hold up the rest.
        let needs_asset = |id: &Id| {
            planned.plan.get(id).is_some_and(|resource| resource.needs.iter().any(|need| need.kind == Kind::Asset))
        };
        let rest: BTreeSet<_> = due.iter().filter(|id| !needs_asset(id)).cloned().collect();
        if !rest.is_empty() && rest != due {
            through_engine(pass, planned, found, &rest).await;
        }
    }
    if let Some(image) = image {
        let result = image.restore().await;
        let changed = result.iter().map(|()| image.id()).collect();
        pass.node.drift.cases.note_attempt(&image.id(), result, Instant::now());
        enact::note_changes(pass, &Outcome { changed, ..Outcome::default() });
    }
}

async fn through_engine(
    pass: &mut Pass<'_>,
    planned: &Planned,
    found: &BTreeMap<Id, Drift>,
    due: &BTreeSet<Id>,
) -> Outcome {
    let repair = Repair {
        intact_at: due.iter().map(|id| (id.clone(), pass.node.drift.cases.intact_at(id))).collect(),
        left_alone: found.keys().filter(|id| !due.contains(id)).cloned().collect(),
    };
    let policy = Policy { repair: Some(repair), on_failure: OnFailure::Stay, ..Policy::default() };
    let outcome = enact::carry_out(pass, planned, &policy).await;
    for id in due {
        let own_error = outcome.errors.iter().find(|(resource, _)| resource.as_ref() == Some(id));
        let error = own_error.or(outcome.errors.first().filter(|_| !outcome.changed.contains(id)));
        let result = error.map_or(Ok(()), |(_, problem)| Err(problem.clone()));
        pass.node.drift.cases.note_attempt(id, result, Instant::now());
    }
    for (_, problem) in &outcome.errors {
        tracing::warn!(problem = %problem.code, "while repairing drift: {problem}");
    }
    enact::note_changes(pass, &outcome);
    outcome
}
