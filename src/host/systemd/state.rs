//! What systemd knows about a unit.

use std::path::Path;
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::time::{ClockId, clock_gettime};
use zbus::wire::OwnedObjectPath;

use super::bus::problem;
use super::{FileState, Systemd};
use crate::plan::UnitName;
use crate::problem::{Code, Problem, Result};

/// Name, description, load state, active state, sub-state, leader, path, and the job's number, type and path.
type Listing = (String, String, String, String, String, String, OwnedObjectPath, u32, String, OwnedObjectPath);

#[derive(Clone, Debug, Default)]
pub struct UnitState {
    /// The unit's own name, if it was asked for by an alias.
    pub name: String,
    pub exists: bool,
    /// It exists, is not masked, and its definition could be read.
    pub is_loaded: bool,
    /// `active`, `reloading`, `activating`, `deactivating`, `inactive` or `failed`.
    pub active: String,
    pub sub: String,
    /// The type of its job, or empty.
    pub job: String,
    path: String,
}

impl UnitState {
    /// Running, or on its way there.
    pub fn is_active(&self) -> bool {
        matches!(self.active.as_str(), "active" | "reloading" | "refreshing" | "activating")
    }

    pub fn is_failed(&self) -> bool {
        self.active == "failed"
    }

    /// It has a job, or is on its way down.
    pub fn is_changing(&self) -> bool {
        !self.job.is_empty() || self.active == "deactivating"
    }

    pub fn will_start(&self) -> bool {
        matches!(self.job.as_str(), "start" | "restart")
    }
}

/// A service's main process, running or ended.
#[derive(Clone, Debug, Default)]
pub struct Process {
    /// Zero if it is not running.
    pub pid: u32,
    /// On the clock of [`monotonic_now`]. Zero if it never was started.
    pub started: Duration,
    /// How often systemd has started it again since it was last started by hand.
    pub restarts: u32,
    result: String,
    code: i32,
    status: i32,
}

impl Process {
    /// How it ended, if it has.
    pub fn ending(&self) -> Option<String> {
        let result = &self.result;
        match self.code {
            nix::libc::CLD_EXITED => Some(format!("result {result}, exit status {}", self.status)),
            nix::libc::CLD_KILLED | nix::libc::CLD_DUMPED => {
                let signal = Signal::try_from(self.status).map_or("a signal", Signal::as_str);
                Some(format!("result {result}, killed by {signal}"))
            }
            _ => (result != "success").then(|| format!("result {result}")),
        }
    }
}

/// The clock of systemd's time stamps.
pub fn monotonic_now() -> Duration {
    clock_gettime(ClockId::CLOCK_MONOTONIC).map(Duration::from).unwrap_or_default()
}

impl Systemd {
    pub async fn state(&self, unit: &UnitName) -> Result<UnitState> {
        let listed = self.bus.manager::<Vec<Listing>>("ListUnitsByNames", &(vec![unit.as_str()],)).await;
        let listing = listed.map_err(|error| problem(&error, unit))?.pop();
        let (name, _, load, active, sub, _, path, _, job, _) =
            listing.ok_or_else(|| Problem::new(Code::UnitFailed, "systemd does not accept this name").at(unit))?;
        Ok(UnitState {
            name,
            exists: load != "not-found",
            is_loaded: load == "loaded",
            active,
            sub,
            job,
            path: path.to_string(),
        })
    }

    /// As of the last reload, which is much cheaper to ask than [`Self::file_state`].
    pub async fn loaded_file_state(&self, unit: &UnitState) -> Result<FileState> {
        let state = self.bus.property::<String>(&unit.path, "Unit", "UnitFileState").await;
        Ok(state.map_err(|error| problem(&error, &unit.name))?.as_str().into())
    }

    /// The unit that a definition or a drop-in is for.
    async fn unit_of(&self, file: &Path) -> Option<UnitState> {
        fn name(path: &Path) -> Option<&str> {
            path.file_name()?.to_str()
        }
        let unit = file.parent().and_then(name).and_then(|folder| folder.strip_suffix(".d")).or(name(file))?;
        self.state(&unit.into()).await.ok()
    }

    pub async fn lacks_unit_of(&self, file: &Path) -> bool {
        self.unit_of(file).await.is_some_and(|state| !state.exists)
    }

    /// Whether this is among the files that systemd has for its unit. It may have read an earlier text.
    pub async fn has_read(&self, file: &Path) -> bool {
        let look = async {
            let state = self.unit_of(file).await.filter(|state| state.is_loaded)?;
            let definition = self.bus.property::<String>(&state.path, "Unit", "FragmentPath");
            let drop_ins = self.bus.property::<Vec<String>>(&state.path, "Unit", "DropInPaths");
            let (definition, drop_ins) = tokio::try_join!(definition, drop_ins).ok()?;
            // /lib may be a link to /usr/lib.
            let file = file.canonicalize().ok()?;
            drop_ins
                .iter()
                .chain([&definition])
                .find(|known| Path::new(known).canonicalize().is_ok_and(|it| it == file))
                .map(drop)
        };
        look.await.is_some()
    }

    /// When it last began to start in this boot, as far as systemd remembers.
    pub async fn last_start(&self, unit: &UnitState) -> Result<Option<Duration>> {
        let time = self.bus.property::<u64>(&unit.path, "Unit", "InactiveExitTimestampMonotonic").await;
        let time = time.map_err(|error| problem(&error, &unit.name))?;
        Ok((time != 0).then(|| Duration::from_micros(time)))
    }

    /// Whether starting it leaves it inactive: its conditions are not met, or it is a service that ends by design.
    pub async fn never_stays_active(&self, unit: &UnitState) -> Result<bool> {
        let (bus, path) = (&self.bus, unit.path.as_str());
        let answer = async {
            let was_checked = bus.property::<u64>(path, "Unit", "ConditionTimestampMonotonic").await? != 0;
            if was_checked && !bus.property::<bool>(path, "Unit", "ConditionResult").await? {
                return Ok(true);
            }
            Ok(unit.name.ends_with(".service")
                && bus.property::<String>(path, "Service", "Type").await? == "oneshot"
                && !bus.property::<bool>(path, "Service", "RemainAfterExit").await?)
        };
        answer.await.map_err(|error| problem(&error, &unit.name))
    }

    /// Only a service has one.
    pub async fn process(&self, unit: &UnitState) -> Result<Process> {
        let (bus, path) = (&self.bus, unit.path.as_str());
        let properties = tokio::try_join!(
            bus.property(path, "Service", "MainPID"),
            bus.property(path, "Service", "ExecMainStartTimestampMonotonic"),
            bus.property(path, "Service", "NRestarts"),
            bus.property(path, "Service", "Result"),
            bus.property(path, "Service", "ExecMainCode"),
            bus.property(path, "Service", "ExecMainStatus"),
        );
        let (pid, started, restarts, result, code, status) = properties.map_err(|error| problem(&error, &unit.name))?;
        Ok(Process { pid, started: Duration::from_micros(started), restarts, result, code, status })
    }

    /// Why a unit of any type failed.
    pub(super) async fn failure(&self, unit: &UnitName) -> Option<String> {
        let state = self.state(unit).await.ok()?;
        if unit.suffix() == "service" {
            return self.process(&state).await.ok()?.ending();
        }
        let (initial, rest) = unit.suffix().split_at_checked(1)?;
        let kind = initial.to_uppercase() + rest;
        self.bus.property::<String>(&state.path, &kind, "Result").await.ok().map(|result| format!("result {result}"))
    }
}
