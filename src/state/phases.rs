//! The phases, and the result of each as it is persisted.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::Record;
use crate::cloud::aws::LifecycleState;
use crate::digest::Digest;
use crate::plan::Id;
use crate::problem::Problem;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    SeedRng,
    FetchConfig,
    DetectWarmPool,
    Apply,
    CompleteLifecycleHook,
}

impl Phase {
    pub const ALL: [Self; 5] =
        [Self::SeedRng, Self::FetchConfig, Self::DetectWarmPool, Self::Apply, Self::CompleteLifecycleHook];
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Phases {
    /// The cloud's name for the instance that all state belongs to.
    pub instance: Option<String>,
    pub finished: BTreeMap<Phase, Finished>,
    /// What `detect-warm-pool` last saw. `None` outside an Auto Scaling group.
    pub lifecycle: Option<LifecycleState>,
    /// The config hash of the last apply that ended healthy.
    pub applied_hash: Option<Digest>,
    /// Stands for the lifecycle state in which the hook was last completed, in whichever boot.
    pub hook_completed_for: Option<Digest>,
    /// The source that `nodeupd apply SOURCE` chose.
    pub chosen_source: Option<ChosenSource>,
    pub last_change: Option<LastChange>,
}

impl Record for Phases {
    const VERSION: u32 = 1;
}

impl Phases {
    /// The phase's result, if it finished with this key.
    pub fn result(&self, phase: Phase, key: Digest) -> Option<&Finished> {
        self.finished.get(&phase).filter(|finished| finished.key == key)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finished {
    /// Covers all that would make the phase run again.
    pub key: Digest,
    pub seconds: f64,
    #[serde(flatten)]
    pub summary: Summary,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    /// There was nothing for the phase to do on this kind of node.
    pub skipped: bool,
    pub detail: String,
    pub warnings: Vec<Problem>,
}

impl Summary {
    pub fn done(detail: impl Into<String>) -> Self {
        Self { detail: detail.into(), ..Self::default() }
    }

    pub fn skipped(reason: impl Into<String>) -> Self {
        Self { skipped: true, ..Self::done(reason) }
    }

    #[must_use]
    pub fn warning(mut self, warnings: impl IntoIterator<Item = Problem>) -> Self {
        self.warnings.extend(warnings);
        self
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ChosenSource {
    pub location: String,
    /// The source that the settings named at the time. The choice lapses when that changes.
    pub in_place_of: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastChange {
    /// RFC 3339.
    pub at: String,
    pub changed: Vec<Id>,
}
