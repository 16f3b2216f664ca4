//! What the cluster says of a node.

use std::collections::BTreeMap;

use super::{GroupName, Millis, RevisionId, label};

/// A revision that a node is to run. Without one, a node stays on what it runs, and drops any change that it holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub group: GroupName,
    pub revision: RevisionId,
    /// A new time for the same revision asks for another try. Compare it only for equality.
    pub assigned: Millis,
    /// The node is drained, and this revision may disturb what still runs on it.
    pub may_disrupt: bool,
}

impl Assignment {
    /// From a Node's labels.
    pub fn of(labels: &BTreeMap<String, String>) -> Option<Self> {
        let revision = labels.get(label::REVISION)?;
        Some(Self {
            group: labels.get(label::GROUP)?.parse().ok()?,
            revision: revision.parse().ok()?,
            assigned: labels.get(label::ASSIGNED)?.parse().ok()?,
            may_disrupt: labels.get(label::DISRUPTION) == Some(revision),
        })
    }
}

/// By labels that NodeRestriction keeps a kubelet from writing. A node with only an API server counts.
pub fn is_control_plane(labels: &BTreeMap<String, String>) -> bool {
    ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master", "node-role.kubernetes.io/api-server"]
        .into_iter()
        .any(|role| labels.contains_key(role))
}
