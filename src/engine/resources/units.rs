//! Units: what has to happen before any of them starts, and the job that each one needs.

use std::collections::BTreeMap;
use std::mem::take;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::unit_states::{self, Was};
use crate::engine::Action;
use crate::engine::finding::{Finding, Weight};
use crate::engine::health::GATE_LIMIT;
use crate::engine::ledger::Ledger;
use crate::engine::pass::Pass;
use crate::guarded::Guarded;
use crate::host::systemd::{FileState, Job, UnitState, monotonic_now};
use crate::host::{files, selinux};
use crate::plan::{Activity, Enablement, Id, Resource, Spec, Unit, UnitName};
use crate::problem::Result;

/// What the changes so far call for before the next job.
#[derive(Default)]
pub struct Due {
    pub sync: Vec<PathBuf>,
    relabel: bool,
    reload: bool,
    /// When the last change that restarts each unit was made, and when systemd last reloaded.
    changed_at: BTreeMap<UnitName, Duration>,
    reloaded_at: Duration,
}

impl Due {
    pub fn left_in(ledger: &Ledger) -> Self {
        Self { relabel: ledger.owes_relabel, reload: ledger.boot.owes_reload, ..Self::default() }
    }

    pub fn note_removal<'a>(&mut self, restarts: impl Iterator<Item = &'a UnitName>, reload: bool) {
        self.reload |= reload;
        self.changed_at.extend(restarts.map(|unit| (unit.clone(), monotonic_now())));
    }

    pub fn note(&mut self, resource: &Resource, weight: Weight, touched_files: bool) {
        self.relabel |= touched_files && selinux::is_on();
        if weight == Weight::Real {
            self.reload |= resource.spec.is_unit_file();
            self.changed_at.extend(resource.restarts.iter().map(|unit| (unit.clone(), monotonic_now())));
        }
    }
}

/// All that the choice of a job rests on.
#[derive(Clone, Copy, Debug, Default)]
struct Situation {
    active: bool,
    queued: bool,
    /// It last started before a change that restarts it.
    stale: bool,
    /// In this boot, and without failing if that matters.
    has_run: bool,
}

fn choose(activity: Activity, now: Situation) -> Option<Job> {
    match activity {
        Activity::Stopped => (now.active || now.queued).then_some(Job::Stop),
        _ if now.active => now.stale.then_some(Job::Restart),
        // A job that has not begun will see the changes.
        _ if now.queued => None,
        Activity::Running => Some(Job::Start),
        Activity::Once => (now.stale || !now.has_run).then_some(Job::Start),
        Activity::Unmanaged => None,
    }
}

async fn job(pass: &Pass, id: &Id, unit: &Unit, state: &UnitState) -> Result<Option<Job>> {
    let (owed, done) = {
        let ledger = pass.ledger.held();
        (ledger.boot.owed_restarts.contains(&unit.name), ledger.is_done(id, id))
    };
    let is_open = unit.activity == Activity::Once && !done;
    let started = if state.exists && (owed || is_open) { pass.systemd.last_start(state).await? } else { None };
    // Another unit may have pulled it in since the changes, and a restart would take that one down with it.
    let outdated_at = {
        let due = pass.due.held();
        due.changed_at.get(&unit.name).filter(|_| !due.reload).map(|changed| due.reloaded_at.max(*changed))
    };
    let is_fresh = started.zip(outdated_at).is_some_and(|(started, outdated)| started > outdated);
    let is_fresh = is_fresh || pass.policy.repair.as_ref().is_some_and(|it| it.spares(pass, &unit.name, started));
    let has_run = done || (started.is_some() && !(unit.awaited && state.is_failed()));
    if is_open && has_run && state.job.is_empty() {
        // systemd forgets a unit that has ended, if nothing refers to it.
        pass.ledger.held().set_done(id, id, None);
    }
    let (active, queued, stale) = (state.is_active(), state.will_start(), owed && !is_fresh);
    if is_open && unit.awaited && queued && !stale {
        // The boot has started it. Asking again joins that job, and so tells how it ends.
        return Ok(Some(Job::Start));
    }
    Ok(choose(unit.activity, Situation { active, queued, stale, has_run }))
}

pub fn enablement_change(wanted: Enablement, found: FileState) -> Option<Action> {
    match (wanted, found) {
        (Enablement::Enabled, FileState::Disabled | FileState::Masked | FileState::Missing) => Some(Action::Enable),
        (Enablement::Disabled, FileState::Enabled) => Some(Action::Disable),
        (Enablement::Masked, found) if found != FileState::Masked => Some(Action::Mask),
        _ => None,
    }
}

fn finding(job: Option<Job>, enablement: Option<Action>) -> Option<Finding> {
    let action = match job {
        Some(Job::Start) => Action::Start,
        Some(Job::Restart) => Action::Restart,
        Some(Job::Stop) => Action::Stop,
        None => return enablement.map(|action| Finding::new(action, "").weight(Weight::Quiet)),
    };
    Some(Finding::new(action, enablement.map(|also| format!("and {also}")).unwrap_or_default()))
}

pub fn on_blank(unit: &Unit) -> Option<Finding> {
    finding(choose(unit.activity, Situation::default()), enablement_change(unit.enablement, FileState::Missing))
}

pub async fn observe(pass: &Pass, id: &Id, unit: &Unit) -> Result<Option<Finding>> {
    let state = pass.systemd.state(&unit.name).await?;
    let file = match unit.enablement {
        Enablement::Unmanaged => None,
        _ => Some(pass.systemd.loaded_file_state(&state).await?),
    };
    pass.units_first_seen.held().entry(id.clone()).or_insert_with(|| Was::before(unit, &state, file));
    let enablement = file.and_then(|file| enablement_change(unit.enablement, file));
    Ok(finding(job(pass, id, unit, &state).await?, enablement))
}

pub async fn apply(pass: &Arc<Pass>, id: &Id, unit: &Unit) -> Result<()> {
    settle(pass, Settling::Enablement).await?;
    let mut state = pass.systemd.state(&unit.name).await?;
    // Only if the batch failed for this unit, which is how its error comes to be reported, or the unit came later.
    if enablement_change(unit.enablement, pass.systemd.loaded_file_state(&state).await?).is_some() {
        set_enablement(pass, id, unit).await?;
        pass.due.held().reload = true;
        settle(pass, Settling::Enablement).await?;
        state = pass.systemd.state(&unit.name).await?;
    }
    let Some(job) = job(pass, id, unit, &state).await? else { return Ok(()) };
    pass.progress.timeline.lap(&id.to_string(), "syncing files, enabling units, reloading");
    carry_out(pass, unit, &state, job).await
}

/// Starts it with no reload, and leaves its enabling for later. Gives `false` for a unit that needs [`apply`].
pub async fn start_ahead(pass: &Arc<Pass>, id: &Id, unit: &Unit) -> Result<bool> {
    if unit.activity != Activity::Running {
        return Ok(false);
    }
    settle(pass, Settling::Files).await?;
    let state = pass.systemd.state(&unit.name).await?;
    if !state.is_loaded {
        return Ok(false);
    }
    let job = job(pass, id, unit, &state).await?;
    if let Some((job, finding)) = job.zip(finding(job, None)) {
        pass.progress.timeline.lap(&id.to_string(), "syncing files");
        pass.tracked(id, format!("{} to {job}", unit.name), carry_out(pass, unit, &state, job)).await?;
        pass.changed(id, &finding);
    }
    Ok(true)
}

async fn carry_out(pass: &Pass, unit: &Unit, state: &UnitState, job: Job) -> Result<()> {
    if job != Job::Stop && (state.is_active() || state.is_failed()) {
        pass.systemd.reset_failed(&unit.name).await?;
    }
    if !unit.awaited {
        return pass.systemd.queue(job, &unit.name).await;
    }
    let is_gated = pass.transaction.is_some() && pass.checks.iter().any(|check| check.unit == unit.name);
    unit_states::run(pass, job, &unit.name, is_gated.then_some(GATE_LIMIT)).await
}

/// The unit is as planned: no restart is owed to it any more, and one that runs once has had its turn.
pub fn paid(pass: &Arc<Pass>, id: &Id, unit: &Unit) {
    let mut ledger = pass.ledger.held();
    let has_just_run = unit.activity == Activity::Once && !ledger.is_done(id, id);
    if has_just_run {
        ledger.set_done(id, id, None);
    }
    if ledger.boot.owed_restarts.remove(&unit.name) || has_just_run {
        pass.save_soon();
    }
}

async fn set_enablement(pass: &Pass, id: &Id, unit: &Unit) -> Result<()> {
    if unit.enablement == Enablement::Unmanaged {
        return Ok(());
    }
    // systemd refuses to enable a unit by an alias.
    let systemd = &pass.systemd;
    let name = &UnitName::from(systemd.state(&unit.name).await?.name.as_str());
    let found = systemd.file_state(name).await?;
    let Some(action) = enablement_change(unit.enablement, found) else { return Ok(()) };
    match found {
        FileState::Masked => systemd.unmask(name).await?,
        FileState::Enabled => systemd.disable(name).await?,
        _ => {}
    }
    match action {
        Action::Enable => systemd.enable(name).await?,
        Action::Mask => systemd.mask(name).await?,
        _ => {}
    }
    pass.due.held().reload = true;
    pass.changed(id, &Finding::new(action, ""));
    Ok(())
}

/// Each includes those before it.
#[derive(Clone, Copy, PartialEq)]
enum Settling {
    /// Makes the files so far durable and labelled.
    Files,
    /// Reloads, if that is due.
    Definitions,
    /// Enables all units together, before the one reload.
    Enablement,
}

async fn settle(pass: &Arc<Pass>, extent: Settling) -> Result<()> {
    let mut enabled = pass.units_enabled.lock().await;
    let (paths, relabel) = {
        let mut due = pass.due.held();
        (take(&mut due.sync), take(&mut due.relabel))
    };
    let batch = extent == Settling::Enablement && !std::mem::replace(&mut *enabled, true);
    let copy = paths.clone();
    let update_systemd = async {
        if relabel {
            selinux::relabel(&managed_paths(pass)).await?;
        }
        if batch {
            let units = pass.resources.iter().filter_map(|resource| match &resource.spec {
                Spec::Unit(unit) => Some(set_enablement(pass, &resource.id, unit)),
                _ => None,
            });
            join_all(units).await;
        }
        if extent == Settling::Files { Ok(()) } else { reload_if_due(pass).await }
    };
    let (synced, updated) = tokio::join!(pass.blocking(move |_| files::sync(&copy)), update_systemd);
    synced.and(updated).inspect_err(|_| {
        // The next unit must not find it all done.
        let mut due = pass.due.held();
        due.sync.extend(paths);
        due.relabel |= relabel;
    })
}

async fn reload_if_due(pass: &Pass) -> Result<()> {
    if !take(&mut pass.due.held().reload) {
        return Ok(());
    }
    // Until it ends, no unit can count as started with its new definition.
    pass.due.held().reloaded_at = Duration::MAX;
    pass.systemd.reload().await.inspect_err(|_| pass.due.held().reload = true)?;
    pass.due.held().reloaded_at = monotonic_now();
    Ok(())
}

/// With the folders above them, which nodeupd may have made.
fn managed_paths(pass: &Pass) -> Vec<PathBuf> {
    let files: Vec<_> = pass.ledger.held().files.keys().cloned().collect();
    let planned = pass.resources.iter().filter_map(|resource| resource.spec.path());
    let all = files.iter().map(PathBuf::as_path).chain(planned).flat_map(|path| path.ancestors());
    all.collect::<std::collections::BTreeSet<_>>().into_iter().map(PathBuf::from).collect()
}

/// Does what is due although no unit needed a job.
pub async fn finish(pass: &Arc<Pass>) -> Result<()> {
    // A changed unit file may have gained an `[Install]` section.
    let enable = pass.due.held().reload && !pass.has_failed();
    settle(pass, if enable { Settling::Enablement } else { Settling::Definitions }).await?;
    let mut ledger = pass.ledger.held();
    (ledger.owes_relabel, ledger.boot.owes_reload) = (false, false);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_gets_only_the_job_that_it_needs() {
        let idle = Situation::default();
        let (active, ran) = (Situation { active: true, ..idle }, Situation { has_run: true, ..idle });
        let stale = |situation| Situation { stale: true, ..situation };
        for (activity, situation, expected) in [
            (Activity::Running, active, None),
            (Activity::Running, stale(active), Some(Job::Restart)),
            (Activity::Running, ran, Some(Job::Start)),
            (Activity::Once, idle, Some(Job::Start)),
            (Activity::Once, ran, None),
            (Activity::Once, stale(ran), Some(Job::Start)),
            (Activity::Once, stale(Situation { queued: true, ..idle }), None),
            (Activity::Unmanaged, stale(idle), None),
            (Activity::Unmanaged, stale(active), Some(Job::Restart)),
            (Activity::Stopped, stale(active), Some(Job::Stop)),
            (Activity::Stopped, stale(idle), None),
        ] {
            assert_eq!(choose(activity, situation), expected, "{activity:?} {situation:?}");
        }
    }
}
