//! Has Auto Scaling replace a new node that is not healthy by its deadline.

use std::path::Path;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::survey::{self, Survey};
use crate::cloud::Provider;
use crate::cloud::aws::{Completion, LifecycleState};
use crate::daemon::handle::Handle;
use crate::daemon::phases::hook;
use crate::daemon::schedule::{self, Urgency};
use crate::host::systemd::monotonic_now;
use crate::node::admission::Joined;
use crate::problem::{Code, Problem, Result};
use crate::report::joining::Joining;
use crate::report::status::{Finding, PhaseState, State, Status};
use crate::source::kops::{self, schema::BootConfig};
use crate::source::{Entry, Hook, native};
use crate::state::phases::Phase;
use crate::state::{self, Record};

const ORIGIN: &str = "deadline";
/// For this boot, so that restarting the daemon does not put the deadline off.
const CLOCK: &str = "/run/nodeupd/deadline.json";

#[derive(Serialize, Deserialize)]
struct Clock {
    /// In seconds since the boot.
    began: f64,
}

impl Record for Clock {
    const VERSION: u32 = 1;
}

pub async fn run(mut handle: Handle) {
    let mut statuses = handle.board.subscribe();
    // From the daemon's start, even if the setting arrives only with the config.
    let mut began = monotonic_now();
    loop {
        let deadline = handle.settings.borrow_and_update().daemon.abandon_after_seconds;
        let Some(seconds) = deadline else {
            if handle.settings.changed().await.is_err() {
                return;
            }
            continue;
        };
        let due = earliest(began) + Duration::from_secs(seconds.get().into());
        let overdue = async {
            sleep(due.saturating_sub(monotonic_now())).await;
            abandon(&handle, seconds.get()).await;
            std::future::pending().await
        };
        let mut settings = handle.settings.clone();
        let is_healthy = tokio::select! {
            () = overdue => false,
            _ = settings.changed() => false,
            _ = statuses.wait_for(is_healthy) => true,
        };
        if is_healthy {
            state::remove(Path::new(CLOCK)).ok();
            // An instance that leaves its warm pool has the whole time again.
            statuses.wait_for(|status| !self::is_healthy(status)).await.ok();
            began = monotonic_now();
        }
    }
}

fn earliest(began: Duration) -> Duration {
    let saved = state::load::<Clock>(Path::new(CLOCK)).ok().flatten();
    let began = saved.and_then(|clock| Duration::try_from_secs_f64(clock.began).ok()).unwrap_or(began).min(began);
    state::save(Path::new(CLOCK), &Clock { began: began.as_secs_f64() }).ok();
    began
}

fn is_healthy(status: &Status) -> bool {
    let is_applied = status.phase(Phase::Apply).is_some_and(|phase| phase.state == PhaseState::Done);
    let is_warm =
        status.phase(Phase::DetectWarmPool).is_some_and(|it| LifecycleState::from(it.detail.as_str()).is_warm());
    status.state == State::Warm
        || is_applied && (is_warm || status.node.as_ref().is_some_and(Joining::may_be_registered))
}

/// Returns once it is done, or there is nothing to do.
async fn abandon(handle: &Handle, seconds: u32) {
    let began = Instant::now();
    while !has_served(&handle.board.status()) {
        let (finding, urgency) = match attempt().await {
            Ok(Completion::Completed) => {
                let cause =
                    format!("the node was not healthy within {seconds} s, and has abandoned its lifecycle action");
                let finding = Finding::error(Problem::new(Code::LifecycleAbandoned, cause));
                return handle.board.set_findings(ORIGIN, vec![finding]);
            }
            // The hook, or the config that names it, may still come.
            Ok(Completion::NoHook) => (None, Urgency::Low),
            Ok(Completion::NothingPending) => (None, Urgency::Medium),
            Err(problem) => (Some(Finding::warning(problem.at("abandoning the lifecycle action"))), Urgency::High),
        };
        handle.board.set_findings(ORIGIN, finding.into_iter().collect());
        sleep(schedule::retry(urgency, began.elapsed())).await;
    }
}

fn has_served(status: &Status) -> bool {
    Joined::ever()
        || hook::has_let_into_service(&survey::phases())
        || status.problems.iter().any(|finding| finding.code == Code::AlreadyRegistered)
}

async fn attempt() -> Result<Completion> {
    let survey = Survey::take().await;
    let (aws, mut outcome) = (&survey.clients.aws, Completion::NoHook);
    for Hook { group, name } in hooks(&survey).await {
        let group = if group.is_some() { group } else { aws.auto_scaling_group().await? };
        let Some(group) = group else { continue };
        match aws.abandon_lifecycle_action(&group, &name).await? {
            Completion::Completed => return Ok(Completion::Completed),
            Completion::NothingPending => outcome = Completion::NothingPending,
            Completion::NoHook => {}
        }
    }
    Ok(outcome)
}

/// The config's. Without one: the settings', and the one that kops gives a group.
async fn hooks(survey: &Survey) -> Vec<Hook> {
    let Survey { clients, settings, saved, entry, .. } = survey;
    if let Some(planned) = saved.as_ref().and_then(|saved| saved.on_this_machine().ok()?.plan(false).ok()) {
        return planned.hooks;
    }
    let mut hooks = Vec::new();
    if let Some(name) = settings.aws.lifecycle_hook.clone() {
        // Its name may be made of facts.
        let filled =
            native::Snapshot::load(clients, settings, Provider::Aws, None).await.ok().and_then(|own| own.hook());
        let (group, name) = filled.unwrap_or((settings.aws.auto_scaling_group.clone(), name));
        hooks.push(Hook { group, name });
    }
    if let Ok(Entry::Kops(boot)) = entry
        && let BootConfig { cloud_provider: Provider::Aws, instance_group_name, cluster_name, .. } = &boot.config
    {
        hooks.push(Hook { group: Some(format!("{instance_group_name}.{cluster_name}")), name: kops::HOOK.to_owned() });
    }
    hooks
}
