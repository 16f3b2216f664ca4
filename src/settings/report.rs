//! The settings that say where the daemon reports.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Report {
    /// Keep a condition and Events on the Node, with kubelet's credential.
    pub node: bool,
}

impl Default for Report {
    fn default() -> Self {
        Self { node: true }
    }
}
