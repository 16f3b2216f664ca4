//! The settings by which a node takes part in its fleet.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Fleet {
    /// Apply the revisions that the controller assigns to this node.
    pub rollouts: bool,
}
