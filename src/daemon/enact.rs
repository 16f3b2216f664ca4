//! Has the engine apply a plan, and takes in what came of it.

use super::pass::Pass;
use super::remote::Services;
use crate::engine::{Outcome, Policy};
use crate::node::admission;
use crate::problem::{Code, Problem};
use crate::report::scrub::Scrubber;
use crate::report::status::Finding;
use crate::source::Planned;
use crate::state::history;
use crate::state::phases::LastChange;

pub async fn carry_out(pass: &Pass<'_>, planned: &Planned, policy: &Policy) -> Outcome {
    let node = &pass.node;
    let cloud = node.clients.cloud(planned.provider, &node.settings);
    let services = Services { kops: planned.kops.as_ref(), cloud, aws: &node.clients.aws };
    let mut outcome = node.engine.apply(&planned.plan, &services, &node.board.progress(), policy).await;
    Scrubber::clean_outcome(&planned.plan, &mut outcome);
    node.board.edit(|status| status.counts.note(&outcome, policy.repair.is_some()));
    outcome
}

/// A healthy kubelet has not joined yet, and one that exits may do so only because the cluster refuses it.
pub async fn refusal(pass: &Pass<'_>, planned: &Planned, outcome: &Outcome) -> Option<Problem> {
    let expected = planned.admission.as_ref()?;
    if outcome.errors.is_empty() {
        pass.node.board.waiting_for("the cluster to admit the node");
        admission::verify(expected).await.err()
    } else if outcome.has(Code::Unhealthy) && !outcome.rolled_back {
        admission::obstacle(expected).await
    } else {
        None
    }
}

pub fn findings(outcome: Outcome) -> impl Iterator<Item = Finding> {
    let errors = outcome.errors.into_iter().map(|(resource, problem)| Finding { resource, ..Finding::error(problem) });
    errors.chain(outcome.warnings.into_iter().map(Finding::warning))
}

pub fn note_changes(pass: &mut Pass<'_>, outcome: &Outcome) {
    if outcome.changed.is_empty() || outcome.untouched {
        return;
    }
    pass.changed.extend(outcome.changed.iter().cloned());
    pass.node.phases.last_change = Some(LastChange { at: history::now(), changed: pass.changed.clone() });
    pass.persist();
}
