//! Units in a rollback.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};

use super::journal::{LastGood, Undo};
use super::rollback::report;
use crate::engine::pass::Pass;
use crate::engine::resources::unit_states::{self, Was};
use crate::guarded::Guarded;
use crate::host::systemd::Job;
use crate::plan::{Activity, Enablement, Spec, UnitName};
use crate::problem::{Code, Result};

/// A job that takes longer goes on by itself, and the health check judges it.
const PATIENCE: Duration = Duration::from_secs(10);

/// Only what the apply may move is recorded, so that a rollback moves nothing else.
pub async fn as_they_are(pass: &Pass, leftovers: BTreeSet<UnitName>) -> Result<BTreeMap<UnitName, Was>> {
    let mut managed = BTreeMap::new();
    for resource in pass.planned() {
        if let Spec::Unit(unit) = &resource.spec {
            managed.insert(
                unit.name.clone(),
                (unit.activity != Activity::Unmanaged, unit.enablement != Enablement::Unmanaged),
            );
        }
    }
    managed.extend(leftovers.into_iter().map(|name| (name, (true, true))));
    let good = &pass.ledger.held().last_good.clone().unwrap_or_default();
    let look = |(name, (activity, enablement)): (UnitName, (bool, bool))| async move {
        let state = pass.systemd.state(&name).await?;
        let mut was = Was::of(&state, Some(pass.systemd.loaded_file_state(&state).await?).filter(|_| enablement));
        // What the last good plan starts is never stopped, and a hook of its own that has ended is not started.
        let is_running_hook = good.units.get(&name).is_some_and(|unit| unit.once) && state.active != "active";
        was.active =
            was.active.filter(|active| activity && !is_running_hook && (*active || !good.units.contains_key(&name)));
        Ok((name, was))
    };
    try_join_all(managed.into_iter().map(look)).await.map(BTreeMap::from_iter)
}

/// While their definitions are still there. Gives whether systemd has to reload.
pub async fn lower(pass: &Pass, undo: &Undo) -> Result<bool> {
    let mut reload = undo.reload;
    for (name, was) in &undo.units {
        reload |= tolerated(pass, unit_states::unlink(pass, name, was).await)?.unwrap_or(false);
    }
    let stops = undo.units.iter().map(|(name, was)| tokio::time::timeout(PATIENCE, unit_states::stop(pass, name, was)));
    for result in join_all(stops).await.into_iter().flatten() {
        tolerated(pass, result)?;
    }
    Ok(reload)
}

/// Gives the units whose restart is still owed.
pub async fn raise(pass: &Pass, good: &LastGood, undo: &Undo, mut reload: bool) -> Result<Vec<UnitName>> {
    for (name, was) in &undo.units {
        reload |= tolerated(pass, unit_states::link(pass, name, was).await)?.unwrap_or(false);
    }
    if reload {
        tolerated(pass, pass.systemd.reload().await)?;
    }
    let names: BTreeSet<_> = undo.units.keys().chain(&undo.restarts).collect();
    let is_hook = |name: &&UnitName| good.units.get(*name).is_some_and(|unit| !unit.awaited);
    let (hooks, others): (Vec<_>, Vec<_>) = names.into_iter().partition(is_hook);
    let mut owed = Vec::new();
    // `Before=` holds only among queued jobs.
    for (names, awaited) in [(hooks, false), (others, true)] {
        let results = join_all(names.iter().map(|name| revive(pass, good, undo, name, awaited))).await;
        for (name, result) in names.into_iter().zip(results) {
            owed.extend(tolerated(pass, result)?.is_none().then(|| name.clone()));
        }
    }
    Ok(owed)
}

async fn revive(pass: &Pass, good: &LastGood, undo: &Undo, name: &UnitName, awaited: bool) -> Result<()> {
    let state = pass.systemd.state(name).await?;
    let was_active = undo.units.get(name).and_then(|was| was.active);
    if !state.exists || was_active == Some(false) {
        return Ok(());
    }
    let is_since = |started| undo.boot != pass.engine.boot_id || started > undo.began;
    let is_stale = undo.restarts.contains(name) && pass.systemd.last_start(&state).await?.is_some_and(is_since);
    let runs_once = good.units.get(name).is_some_and(|unit| unit.once);
    let job = match state.is_active() {
        true if is_stale => Job::Restart,
        // It may be on its way down.
        true if state.job == "stop" && was_active == Some(true) => Job::Start,
        false if was_active == Some(true) || (is_stale && runs_once) => Job::Start,
        _ => return Ok(()),
    };
    pass.systemd.reset_failed(name).await?;
    if !awaited {
        return pass.systemd.queue(job, name).await;
    }
    tokio::time::timeout(PATIENCE, unit_states::run(pass, job, name, None)).await.unwrap_or(Ok(()))
}

/// Without systemd the rollback has to be tried again. One unit that fails is reported, and holds up no other.
fn tolerated<T>(pass: &Pass, result: Result<T>) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(problem) if problem.code == Code::SystemdUnreachable => Err(problem),
        Err(problem) => {
            report(pass, Err(problem));
            Ok(None)
        }
    }
}
