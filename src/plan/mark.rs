//! What a resource says about the pods that depend on it.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A value that must not change unnoticed, although the resource that holds it may.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Guard {
    /// Shown to operators, so never a secret.
    pub value: String,
    /// Why a new value disturbs pods or the cluster.
    pub reason: String,
    /// Whether going back to the old value is unsafe.
    pub one_way: bool,
    /// The value in a plan that lacks this guard. If there is none, such a plan tells nothing.
    pub otherwise: Option<String>,
}

impl Guard {
    pub fn new(value: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { value: value.into(), reason: reason.into(), one_way: false, otherwise: None }
    }

    #[must_use]
    pub fn otherwise(self, value: &str) -> Self {
        Self { otherwise: Some(value.to_owned()), ..self }
    }

    #[must_use]
    pub fn one_way(self) -> Self {
        Self { one_way: true, ..self }
    }
}

/// A container of a static pod or of a DaemonSet.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Container {
    pub namespace: String,
    /// Without the dash and the suffix that kubelet or the DaemonSet adds.
    pub pod: String,
    pub name: String,
}

impl fmt::Display for Container {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "container {} of pod {}/{}", self.name, self.namespace, self.pod)
    }
}
