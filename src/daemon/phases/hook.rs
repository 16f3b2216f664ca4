//! `complete-lifecycle-hook`: tells Auto Scaling that the instance may go on.

use std::time::{Duration, Instant};

use crate::cloud::aws::{Aws, Completion};
use crate::daemon::pass::{Halt, Pass};
use crate::daemon::schedule::Urgency;
use crate::digest::Digest;
use crate::problem::{Code, Problem, Result};
use crate::report::joining::Joining;
use crate::report::status::{Finding, PhaseState, PhaseStatus};
use crate::source::Hook;
use crate::state::phases::{Phase, Phases, Summary};

const PHASE: Phase = Phase::CompleteLifecycleHook;
/// The metadata can show the new state before Auto Scaling has opened the action for it.
const ACTION_MAY_LAG: Duration = Duration::from_secs(120);

pub async fn run(pass: &mut Pass<'_>, hooks: &[Hook]) -> Result<(), Halt> {
    let lifecycle = pass.node.phases.lifecycle.as_ref().map(ToString::to_string);
    let key = pass.key(&(hooks, &lifecycle));
    if pass.resume(PHASE, key) {
        return Ok(());
    }
    let running = pass.begin(PHASE);
    if hooks.is_empty() {
        pass.finish(running, key, Summary::skipped("not enabled"));
        return Ok(());
    }
    let transition = Digest::of(lifecycle.unwrap_or_default());
    let is_new_transition = pass.node.phases.hook_completed_for != Some(transition);
    if !pass.node.instance_confirmed {
        // What was applied may be another instance's config. A retry is due already.
        pass.node.board.set_phase(PhaseStatus::pending(PHASE));
        return Ok(());
    }
    if is_new_transition && awaits_registration(pass) {
        let detail = "waits for the Node to be registered".to_owned();
        pass.node.board.set_phase(PhaseStatus { detail, ..PhaseStatus::pending(PHASE) });
        pass.retry(Urgency::High);
        return Ok(());
    }
    pass.node.hook_tried.take_if(|(tried, _)| *tried != key);
    let (_, first_tried) = *pass.node.hook_tried.get_or_insert((key, Instant::now()));
    pass.node.board.waiting_for("Auto Scaling");
    let detail = match running.traced(complete(pass.node.aws(), hooks)).await {
        Ok((_, true)) if is_new_transition && first_tried.elapsed() < ACTION_MAY_LAG => {
            // Success so far, but not persisted, so that it is asked again.
            let (state, detail) = (PhaseState::Done, "no action is pending yet".to_owned());
            pass.node.board.set_phase(PhaseStatus { state, detail, ..PhaseStatus::pending(PHASE) });
            pass.retry(Urgency::Medium);
            return Ok(());
        }
        Ok((detail, _)) => detail,
        Err(problem) => {
            let code = if problem.code == Code::CloudApiFailed { Code::LifecycleHookFailed } else { problem.code };
            let problem = Problem { code, ..problem };
            // After a plain reboot no action is waiting, so the instance is in no danger.
            pass.retry(if is_new_transition { Urgency::High } else { Urgency::Low });
            let finding = if is_new_transition { Finding::error(problem) } else { Finding::warning(problem) };
            return Err(pass.fail(running, [finding]));
        }
    };
    pass.node.phases.hook_completed_for = Some(transition);
    pass.finish(running, key, Summary::done(detail));
    Ok(())
}

/// Where there is a deadline, the action stays open for as long as it may have to be abandoned.
fn awaits_registration(pass: &Pass<'_>) -> bool {
    pass.node.settings.daemon.abandon_after_seconds.is_some() && !pass.node.is_warm() && {
        let status = pass.node.board.status();
        status.daemon_running && !status.node.as_ref().is_some_and(Joining::may_be_registered)
    }
}

/// In whichever boot.
pub fn has_let_into_service(phases: &Phases) -> bool {
    phases.hook_completed_for == Some(Digest::of("InService"))
}

/// What happened, and whether one of the hooks had no action pending.
async fn complete(aws: &Aws, hooks: &[Hook]) -> Result<(String, bool)> {
    let (mut details, mut was_idle) = (Vec::new(), false);
    for Hook { group, name } in hooks {
        let group = if group.is_some() { group.clone() } else { aws.auto_scaling_group().await? };
        let completion = match group {
            Some(group) => Some(aws.complete_lifecycle_action(&group, name).await?),
            None => None,
        };
        was_idle |= matches!(completion, Some(Completion::NothingPending));
        details.push(match completion {
            Some(Completion::Completed) => format!("completed {name}"),
            Some(Completion::NoHook) => format!("the group has no hook {name}"),
            Some(Completion::NothingPending) => "no action was pending".to_owned(),
            None => "not in an Auto Scaling group".to_owned(),
        });
    }
    Ok((details.join("; "), was_idle))
}
