//! `detect-warm-pool`: reads the state that Auto Scaling is taking the instance to.

use crate::cloud::Provider;
use crate::cloud::aws::LifecycleState;
use crate::daemon::pass::{Halt, Pass};
use crate::daemon::schedule::Urgency;
use crate::report::status::Finding;
use crate::source::kops::schema::BootConfig;
use crate::source::kops::snapshot::Snapshot;
use crate::state::phases::{Phase, Summary};

pub fn applies_to(boot: &BootConfig) -> bool {
    boot.cloud_provider == Provider::Aws && boot.instance_group_role.can_be_warm()
}

pub fn is_warm(state: Option<&LifecycleState>) -> bool {
    state.is_some_and(LifecycleState::is_warm)
}

pub async fn run(pass: &mut Pass<'_>, snapshot: &Snapshot) -> Result<(), Halt> {
    let running = pass.begin(Phase::DetectWarmPool);
    let (boot, _) = pass.or_halt(snapshot.boot.as_boot_config())?;
    if !applies_to(&boot) {
        pass.node.phases.lifecycle = None;
        return pass.finish(running, pass.key(&()), Summary::skipped("this node has no warm pool"));
    }
    pass.node.board.waiting_for("the metadata service");
    let seen_before = pass.node.phases.finished.contains_key(&Phase::DetectWarmPool);
    let (state, warning) = match running.traced(pass.node.aws().lifecycle_state()).await {
        Ok(state) => (state, None),
        Err(problem) if seen_before => {
            pass.retry(Urgency::Low);
            (pass.node.phases.lifecycle.clone(), Some(problem))
        }
        // Guessing could start kubelet on a warm instance, which would then linger as a NotReady Node.
        Err(problem) => return Err(pass.fail(running, [Finding::error(problem)])),
    };
    pass.node.phases.lifecycle.clone_from(&state);
    pass.node.inputs.send_modify(|inputs| inputs.lifecycle = Some(state.clone()));
    let detail = state.as_ref().map_or_else(|| "not in an Auto Scaling group".to_owned(), ToString::to_string);
    pass.finish(running, pass.key(&[state]), Summary::done(detail).warning(warning))
}
