//! Auto Scaling: where the instance is headed, and the hook that holds it back.

use std::fmt;

use serde::{Deserialize, Serialize};

pub const LIFECYCLE_PATH: &str = "/latest/meta-data/autoscaling/target-lifecycle-state";

/// The target lifecycle state, such as `InService` or `Warmed:Stopped`. AWS adds to the list, so it is kept as text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct LifecycleState(String);

impl LifecycleState {
    pub fn is_warm(&self) -> bool {
        self.0.starts_with("Warmed:")
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&str> for LifecycleState {
    fn from(state: &str) -> Self {
        Self(state.trim().to_owned())
    }
}

impl fmt::Display for LifecycleState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    Completed,
    /// The group has no such hook.
    NoHook,
    /// The hook exists, but does not hold this instance at present.
    NothingPending,
}
