//! What a status says about the fleet's revision.

use super::kept::Kept;
use crate::fleet::objects::{Certificate, Fault, Report, Step};
use crate::problem::Code;
use crate::report::status::{Finding, Status};
use crate::state::phases::Phase;

/// The status must be that of a pass which has read `kept`.
pub fn judge(kept: &mut Kept, status: &Status) {
    let Some(wanted) = kept.wanted_id() else { return };
    let gives = status.fleet.as_ref().filter(|fleet| fleet.revision == wanted.to_string());
    let is_there = gives.is_some_and(|fleet| fleet.config_hash.is_some() && fleet.config_hash == status.config_hash);
    if is_there {
        kept.running = kept.next.take().or(kept.running.take());
        kept.running_hash = status.config_hash;
    }
    let Some(answer) = kept.answer.as_mut().filter(|it| it.revision == wanted && it.step != Step::Applied) else {
        return;
    };
    let errors = || status.problems.iter().filter(|found| found.is_error() && !is_drift(found));
    let obstacle = errors().find(|found| found.code == Code::RolledBack);
    let obstacle =
        obstacle.or_else(|| errors().find(|found| matches!(found.phase, Some(Phase::FetchConfig | Phase::Apply))));
    answer.step = match obstacle.map(|found| found.code) {
        None if is_there => Step::Applied,
        Some(Code::RolledBack) => Step::RolledBack,
        Some(Code::ChangeHeld) => Step::NeedsDrain,
        Some(code) if code != Code::ChangePending && !code.is_circumstance() => Step::Failed,
        _ => Step::Working,
    };
    (answer.reasons, answer.problem) = match answer.step {
        Step::Applied => (Vec::new(), None),
        Step::NeedsDrain => {
            (obstacle.iter().flat_map(|it| it.message.lines().skip(1)).map(str::to_owned).collect(), None)
        }
        _ => (Vec::new(), obstacle.or_else(|| errors().next()).map(fault)),
    };
    kept.may_disrupt &= answer.step != Step::Applied;
}

pub fn report(kept: &Kept, status: &Status, only_reports: bool) -> Report {
    let soonest = status.certificates.first();
    Report {
        rollouts: true,
        paused: status.paused || only_reports,
        running: kept.running.as_ref().filter(|_| kept.running_hash == status.config_hash).map(|running| running.id),
        answer: kept.answer.clone(),
        drift: status.problems.iter().filter(|found| is_drift(found)).map(|found| found.message.clone()).collect(),
        problem: status.problems.iter().find(|found| found.is_error()).map(fault),
        certificate: soonest.map(|it| Certificate { name: it.name.clone(), expires: it.expires.clone() }),
    }
}

fn is_drift(finding: &Finding) -> bool {
    matches!(finding.code, Code::DriftFound | Code::DriftContested)
}

fn fault(finding: &Finding) -> Fault {
    Fault { code: finding.code.name().to_owned(), message: finding.message.clone() }
}
