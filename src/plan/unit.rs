//! The state of systemd units. Their definitions and drop-ins are plain files.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A name with its suffix. [`super::Builder::finish`] refuses one that systemd would.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct UnitName(String);

const SUFFIXES: [&str; 11] =
    ["service", "socket", "device", "mount", "automount", "swap", "target", "path", "timer", "slice", "scope"];

impl UnitName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn suffix(&self) -> &str {
        self.0.rsplit('.').next().unwrap_or_default()
    }

    pub fn is_valid(&self) -> bool {
        let allowed = |c: char| c.is_ascii_alphanumeric() || ":-_.\\@".contains(c);
        self.0.len() <= 255 && !self.0.starts_with(['.', '@']) && self.0.chars().all(allowed)
    }
}

/// A name without a unit suffix is a service, as for `systemctl`.
impl From<&str> for UnitName {
    fn from(name: &str) -> Self {
        let has_suffix = name.rsplit_once('.').is_some_and(|(_, suffix)| SUFFIXES.contains(&suffix));
        Self(if has_suffix { name.to_owned() } else { format!("{name}.service") })
    }
}

impl From<&Self> for UnitName {
    fn from(name: &Self) -> Self {
        name.clone()
    }
}

impl fmt::Display for UnitName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Unit {
    pub name: UnitName,
    pub activity: Activity,
    pub enablement: Enablement,
    /// Whether what needs this unit waits until its job has ended, or only until it is queued. A user's hook may run
    /// for ever, or wait for kubelet, so only systemd's own ordering may wait for it.
    pub awaited: bool,
}

impl Unit {
    /// Running, enabled and awaited.
    pub fn running(name: impl Into<UnitName>) -> Self {
        Self::new(name, Activity::Running, Enablement::Enabled)
    }

    pub fn new(name: impl Into<UnitName>, activity: Activity, enablement: Enablement) -> Self {
        Self { name: name.into(), activity, enablement, awaited: true }
    }

    #[must_use]
    pub fn in_background(self) -> Self {
        Self { awaited: false, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Activity {
    /// Started whenever it is found inactive.
    Running,
    /// Started once in each boot, and again when something that restarts it changes. It may then end.
    Once,
    /// Stopped whenever it is found active. A unit that does not exist is stopped.
    Stopped,
    /// Never started or stopped, only restarted if it is active when something that restarts it changes.
    Unmanaged,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Enablement {
    /// A unit without an `[Install]` section counts as enabled.
    Enabled,
    Disabled,
    /// Disabled, and masked as well.
    Masked,
    Unmanaged,
}
