//! Diagnosis on this machine: for a pass that failed, beside the passes, and for `nodeupd doctor`.

pub(super) mod abandon;
pub mod doctor;
mod examine_node;
mod examine_source;
mod survey;
mod wait;
pub(super) mod watch;

use futures_util::future::join_all;

use super::pass::Pass;
use crate::diagnosis::causes::{self, Clues};
use crate::problem::Problem;
use crate::report::status::Finding;
use crate::source::{Base, Config};

/// One outage can fail every asset, and the first few tell all that there is to know.
const MOST_PROBED: usize = 4;

/// Puts the true cause in front of each finding that only tells where it showed. A pass without errors waits for nothing.
pub(super) async fn name_causes(pass: &mut Pass<'_>) {
    let needs_plan = pass.findings.iter().any(|it| causes::is_about_daemon(it.code, it.resource.as_ref()));
    let planned = needs_plan.then(|| pass.node.plan(survey::running_config()?.on_this_machine().ok()?).ok()).flatten();
    let clues = Clues { provider: pass.provider, plan: planned.as_ref().map(|planned| &*planned.plan) };
    let mut errors = 0;
    let causes = join_all(pass.findings.iter().map(|finding| {
        errors += usize::from(finding.is_error());
        cause_of(finding, (finding.is_error() && errors <= MOST_PROBED).then_some(clues))
    }));
    let causes = causes.await;
    for (finding, cause) in std::mem::take(&mut pass.findings).into_iter().zip(causes) {
        if let Some(Problem { code, message, .. }) = cause {
            pass.findings.push(Finding { code, message, hint: code.hint().to_owned(), ..finding.clone() });
        }
        pass.findings.push(finding);
    }
}

async fn cause_of(finding: &Finding, clues: Option<Clues<'_>>) -> Option<Problem> {
    let problem = Problem::new(finding.code, &finding.message);
    match clues {
        Some(clues) => causes::find(&problem, finding.resource.as_ref(), clues).await,
        None => causes::evident(&problem),
    }
}

/// Before an apply, which removes them.
pub(super) fn name_leftovers(pass: &mut Pass<'_>, config: &Config) {
    let Base::Eks(snapshot) = &config.base else { return };
    for (_, problem) in snapshot.foreign_certificates() {
        if !pass.node.lasting.contains(&problem) {
            pass.node.lasting.push(problem);
        }
    }
}
