//! The settings by which a node takes part in its fleet.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Fleet {
    /// Apply the revisions that the controller assigns to this node.
    pub rollouts: bool,
    /// Ask Kubernetes for the certificates that kops-controller does not renew.
    pub renew_certificates: bool,
}

impl Default for Fleet {
    fn default() -> Self {
        Self { rollouts: false, renew_certificates: true }
    }
}
