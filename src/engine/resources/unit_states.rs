//! Returns a unit to an earlier state, for a removal or a rollback.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::engine::pass::Pass;
use crate::host::systemd::{FileState, Job, UnitState};
use crate::plan::{Activity, Enablement, Id, Kind, Unit, UnitName};
use crate::problem::{Code, Problem, Result};

/// Stopping one of these would take data, or other units, away from running pods.
const NEVER_STOPPED: [&str; 6] = ["mount", "automount", "swap", "slice", "scope", "target"];

/// What is `None` is left as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Was {
    pub active: Option<bool>,
    pub at_boot: Option<AtBoot>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AtBoot {
    Enabled,
    Disabled,
    Masked,
}

impl Was {
    pub const OFF: Self = Self { active: Some(false), at_boot: Some(AtBoot::Disabled) };

    /// What a plan that drops this unit returns it to. One that a package brings later stays as it is.
    pub fn before(unit: &Unit, state: &UnitState, file: Option<FileState>) -> Self {
        let Self { active, at_boot } = Self::of(state, file);
        Self {
            active: active.filter(|_| state.exists && unit.activity != Activity::Unmanaged),
            at_boot: at_boot.filter(|_| state.exists || unit.enablement == Enablement::Masked),
        }
    }

    pub fn of(state: &UnitState, file: Option<FileState>) -> Self {
        let at_boot = file.map(|file| match file {
            FileState::Enabled => AtBoot::Enabled,
            FileState::Masked => AtBoot::Masked,
            _ => AtBoot::Disabled,
        });
        Self { active: Some(state.is_active() || state.will_start()), at_boot }
    }
}

/// The names of those among some paths that lie in a folder of units.
pub struct Definitions(BTreeSet<String>);

impl Definitions {
    pub fn among<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> Self {
        let in_unit_folder = paths.filter(|path| path.parent().is_some_and(|it| it.ends_with("systemd/system")));
        Self(in_unit_folder.filter_map(|path| path.file_name()?.to_str()).map(str::to_owned).collect())
    }

    /// Whether one is the unit's definition, or that of its template.
    pub fn define(&self, unit: &UnitName) -> bool {
        let template = unit.as_str().split_once('@').map(|(prefix, _)| format!("{prefix}@.{}", unit.suffix()));
        self.0.contains(unit.as_str()) || template.is_some_and(|template| self.0.contains(&template))
    }
}

pub fn may_stop(name: &UnitName) -> bool {
    !NEVER_STOPPED.contains(&name.suffix())
}

/// Disables or unmasks it, if it was not enabled or masked. Gives whether it did.
pub async fn unlink(pass: &Pass, name: &UnitName, was: &Was) -> Result<bool> {
    let Some(wanted) = was.at_boot else { return Ok(false) };
    let name = &own_name(pass, name).await?;
    match pass.systemd.file_state(name).await? {
        FileState::Enabled if wanted != AtBoot::Enabled => pass.systemd.disable(name).await?,
        FileState::Masked if wanted != AtBoot::Masked => pass.systemd.unmask(name).await?,
        _ => return Ok(false),
    }
    Ok(true)
}

/// Enables or masks it, if it was. Gives whether it did.
pub async fn link(pass: &Pass, name: &UnitName, was: &Was) -> Result<bool> {
    let Some(wanted @ (AtBoot::Enabled | AtBoot::Masked)) = was.at_boot else { return Ok(false) };
    let name = &own_name(pass, name).await?;
    match (wanted, pass.systemd.file_state(name).await?) {
        (AtBoot::Enabled, FileState::Disabled) => pass.systemd.enable(name).await?,
        (AtBoot::Masked, found) if found != FileState::Masked => pass.systemd.mask(name).await?,
        _ => return Ok(false),
    }
    Ok(true)
}

/// Stops it, if it was not active.
pub async fn stop(pass: &Pass, name: &UnitName, was: &Was) -> Result<()> {
    if was.active != Some(false) || !may_stop(name) {
        return Ok(());
    }
    let state = pass.systemd.state(name).await?;
    if state.is_active() || state.will_start() {
        run(pass, Job::Stop, name, None).await?;
    }
    // Or systemd would list it as failed long after its definition has gone.
    pass.systemd.reset_failed(name).await
}

/// The limit does not hold for a job that has to wait its turn, since that is no fault of this unit's.
pub async fn run(pass: &Pass, job: Job, name: &UnitName, limit: Option<Duration>) -> Result<()> {
    let was_queued = AtomicBool::new(false);
    let mut work = pin!(pass.systemd.run(job, name, || {
        was_queued.store(true, Ordering::Relaxed);
        pass.blocked(&Id::new(Kind::Unit, name), format!("{name} is queued behind other units"));
    }));
    let Some(limit) = limit else { return work.await };
    match tokio::time::timeout(limit, &mut work).await {
        Ok(result) => result,
        Err(_) if was_queued.load(Ordering::Relaxed) => work.await,
        Err(_) => Err(Problem::new(Code::Unhealthy, format!("{name} did not {job} within {} s", limit.as_secs()))),
    }
}

/// systemd refuses to enable a unit by an alias.
async fn own_name(pass: &Pass, name: &UnitName) -> Result<UnitName> {
    Ok(pass.systemd.state(name).await?.name.as_str().into())
}
