//! `detect-warm-pool`: reads the state that Auto Scaling is taking the instance to.

use crate::daemon::pass::{Cause, Halt, Pass};
use crate::daemon::schedule::Urgency;
use crate::report::status::Finding;
use crate::source::Config;
use crate::state::phases::{Phase, Summary};

pub async fn run(pass: &mut Pass<'_>, config: &Config) -> Result<(), Halt> {
    let known = pass.node.phases.lifecycle.clone();
    // A repair must not wait for the network.
    if pass.cause == Cause::Drift && pass.resume(Phase::DetectWarmPool, pass.key(&[&known])) {
        pass.node.inputs.send_modify(|inputs| inputs.lifecycle = Some(known));
        return Ok(());
    }
    let running = pass.begin(Phase::DetectWarmPool);
    if !pass.or_halt(config.can_be_warm())? {
        pass.node.phases.lifecycle = None;
        pass.finish(running, pass.key(&()), Summary::skipped("this node has no warm pool"));
        return Ok(());
    }
    pass.node.board.waiting_for("the metadata service");
    let seen_before = pass.node.phases.finished.contains_key(&Phase::DetectWarmPool);
    let (state, warning) = match running.traced(pass.node.aws().lifecycle_state()).await {
        Ok(state) => (state, None),
        Err(problem) if seen_before => {
            pass.retry(Urgency::Low);
            (known, Some(problem))
        }
        // Guessing could start kubelet on a warm instance, which would then linger as a NotReady Node.
        Err(problem) => return Err(pass.fail(running, [Finding::error(problem)])),
    };
    pass.node.phases.lifecycle.clone_from(&state);
    pass.node.inputs.send_modify(|inputs| inputs.lifecycle = Some(state.clone()));
    let detail = state.as_ref().map_or_else(|| "not in an Auto Scaling group".to_owned(), ToString::to_string);
    pass.finish(running, pass.key(&[state]), Summary::done(detail).warning(warning));
    Ok(())
}
