//! Keeps a node on the plan that it runs: drift, and certificates.

use std::sync::Arc;
use std::time::SystemTime;

use super::cause::Order;
use super::pass::{Cause, Pass, Standing};
use super::{drift, enact, target};
use crate::engine::{Drift, OnFailure, Policy};
use crate::plan::{Id, Kind};
use crate::problem::Code;
use crate::report::certificates;
use crate::report::status::Finding;
use crate::settings;
use crate::source::Planned;
use crate::state::phases::Phase;

fn may_repair(pass: &Pass<'_>) -> bool {
    let is_ordered = pass.cause.request().is_some_and(|request| request.order == Order::Apply);
    is_ordered || pass.node.settings.daemon.drift == settings::Drift::Repair && target::standstill(pass).is_none()
}

/// The node runs on this plan, and is to stay so.
pub async fn watch_over(pass: &mut Pass<'_>, planned: &Planned) {
    pass.standing = if pass.node.is_warm() { Standing::Warm } else { Standing::Running };
    // A pass may look both before and after an apply, and the first look stands if that changed nothing.
    let has_looked = pass.node.inputs.borrow().managed.as_ref().is_some_and(|managed| managed.is_of(&planned.plan));
    if has_looked && pass.changed.is_empty() {
        return;
    }
    pass.node.shared_plan.send_if_modified(|shared| {
        shared.replace(planned.plan.clone()).is_none_or(|earlier| !Arc::ptr_eq(&earlier, &planned.plan))
    });
    // First, since a repair may renew a certificate.
    drift::look(pass, planned, may_repair(pass)).await;
    let (certificates, warnings) = certificates::review(&planned.plan, SystemTime::now());
    pass.node.board.edit(|status| status.certificates = certificates);
    pass.findings.retain(|finding| finding.code != Code::CertificateExpiring);
    pass.findings.extend(warnings.into_iter().map(Finding::warning));
}

/// Renews those that [`watch_over`] found due, and changes only what follows from that. So it may run while nodeupd
/// is paused, as it must: a certificate that runs out would lose the node.
pub async fn renew_certificates(pass: &mut Pass<'_>, planned: &Planned) {
    // A repair must not wait for the network.
    let managed = pass.node.inputs.borrow().managed.clone().filter(|_| pass.cause != Cause::Drift);
    let Some(found) = managed.as_ref().map(|it| it.sighting()).filter(|it| !it.certificates_due.is_empty()) else {
        return;
    };
    let mut plan = planned.plan.following(found.certificates_due.keys().cloned().collect());
    // It stays stopped, and reads the new files when it starts.
    plan.check_only(|unit| found.drift.get(&Id::new(Kind::Unit, unit)) != Some(&Drift::Stopped));
    let policy = Policy { on_failure: OnFailure::Stay, ..Policy::default() };
    let outcome = enact::carry_out(pass, &Planned { plan: plan.into(), ..planned.clone() }, &policy).await;
    enact::note_changes(pass, &outcome);

    // Later passes show the phase's warnings again, so a failed renewal takes the place of the one before.
    let outdated: Vec<_> = found.certificates_due.values().flatten().collect();
    pass.findings.retain(|finding| outdated.iter().all(|problem| problem.message != finding.message));
    if let Some(finished) = pass.node.phases.finished.get_mut(&Phase::Apply) {
        let warnings = &mut finished.summary.warnings;
        warnings.retain(|warning| !outdated.contains(&warning) && !outcome.warnings.contains(warning));
        warnings.extend(outcome.warnings.iter().cloned());
        pass.persist();
    }
    if !outcome.errors.is_empty() && may_repair(pass) {
        pass.forget(Phase::Apply);
    }
    pass.findings.extend(enact::findings(outcome).map(|finding| finding.in_phase(Phase::Apply)));
    watch_over(pass, planned).await;
}
