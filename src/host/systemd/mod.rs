//! systemd, over D-Bus. Every call here exists in systemd 239.

mod bus;
mod jobs;
mod signals;
mod state;

use bus::{Bus, is_one_of, problem};
pub use jobs::Job;
pub use signals::follow;
pub use state::{Process, UnitState, monotonic_now};

use crate::plan::UnitName;
use crate::problem::Result;

/// What systemd did to which link.
type Edits = Vec<(String, String, String)>;

/// The default connects when it is first used.
#[derive(Default)]
pub struct Systemd {
    bus: Bus,
}

/// Whether a unit is started at boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileState {
    Enabled,
    /// It has no `[Install]` section, or is generated: neither enabling nor disabling would change it.
    Static,
    Disabled,
    Masked,
    Missing,
}

impl From<&str> for FileState {
    fn from(state: &str) -> Self {
        match state {
            "enabled" => Self::Enabled,
            "static" | "alias" | "indirect" | "generated" | "transient" => Self::Static,
            "masked" => Self::Masked,
            "" => Self::Missing,
            _ => Self::Disabled,
        }
    }
}

impl Systemd {
    pub async fn connect() -> Result<Self> {
        let systemd = Self::default();
        let version = systemd.bus.property::<String>(bus::MANAGER_PATH, "Manager", "Version").await;
        version.map_err(|error| problem(&error, "connect to systemd"))?;
        Ok(systemd)
    }

    /// Whether the machine is shutting down, or has been taken into rescue mode.
    pub async fn is_stopping(&self) -> Result<bool> {
        let state = self.bus.property::<String>(bus::MANAGER_PATH, "Manager", "SystemState").await;
        let state = state.map_err(|error| problem(&error, "the state of the system"))?;
        Ok(matches!(state.as_str(), "stopping" | "maintenance"))
    }

    /// Returns once systemd has read its units again.
    pub async fn reload(&self) -> Result<()> {
        self.bus.manager("Reload", &()).await.map_err(|error| problem(&error, "reload systemd"))
    }

    /// As the files on disk have it, even before a reload.
    pub async fn file_state(&self, unit: &UnitName) -> Result<FileState> {
        match self.bus.manager::<String>("GetUnitFileState", &(unit.as_str(),)).await {
            Ok(state) => Ok(state.as_str().into()),
            Err(error) if is_one_of(&error, &["FileNotFound", "NoSuchUnit"]) => Ok(FileState::Missing),
            Err(error) => Err(problem(&error, unit)),
        }
    }

    /// Links that are in the way, such as an alias of another unit, are replaced. Takes effect with the next reload.
    pub async fn enable(&self, unit: &UnitName) -> Result<()> {
        let units = vec![unit.as_str()];
        let enable = async || self.bus.manager::<(bool, Edits)>("EnableUnitFiles", &(&units, false, true)).await;
        let mut reply = enable().await;
        // A mask for this boot alone, which `file_state` counts as disabled.
        if reply.as_ref().is_err_and(|error| is_one_of(error, &["UnitMasked"]))
            && self.bus.manager::<Edits>("UnmaskUnitFiles", &(&units, true)).await.is_ok()
        {
            reply = enable().await;
        }
        reply.map(drop).map_err(|error| problem(&error, format_args!("enable {unit}")))
    }

    pub async fn disable(&self, unit: &UnitName) -> Result<()> {
        let reply = self.bus.manager::<Edits>("DisableUnitFiles", &(vec![unit.as_str()], false)).await;
        reply.map(drop).map_err(|error| problem(&error, format_args!("disable {unit}")))
    }

    pub async fn mask(&self, unit: &UnitName) -> Result<()> {
        let reply = self.bus.manager::<Edits>("MaskUnitFiles", &(vec![unit.as_str()], false, true)).await;
        reply.map(drop).map_err(|error| problem(&error, format_args!("mask {unit}")))
    }

    pub async fn unmask(&self, unit: &UnitName) -> Result<()> {
        let reply = self.bus.manager::<Edits>("UnmaskUnitFiles", &(vec![unit.as_str()], false)).await;
        reply.map(drop).map_err(|error| problem(&error, format_args!("unmask {unit}")))
    }

    /// Also clears the count that makes systemd refuse a unit that has started too often.
    pub async fn reset_failed(&self, unit: &UnitName) -> Result<()> {
        match self.bus.manager("ResetFailedUnit", &(unit.as_str(),)).await {
            Err(error) if !is_one_of(&error, &["NoSuchUnit"]) => Err(problem(&error, format_args!("reset {unit}"))),
            Ok(()) | Err(_) => Ok(()),
        }
    }
}
