//! How far the node has come in joining its cluster, since kubelet started.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::problem::{Code, Link};

/// Times are in seconds since 1970, and tell when this was first seen in this boot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Joining {
    /// The Node's.
    pub name: String,
    /// The first step that has not been taken. `None` once the Node is Ready.
    pub missing: Option<Link>,
    /// Why, once that has lasted long enough to be a problem.
    pub code: Option<Code>,
    pub kubelet_started_at: Option<f64>,
    pub registered_at: Option<f64>,
    pub ready_at: Option<f64>,
}

impl Joining {
    /// It is registered, or has a kubeconfig with which nodeupd cannot ask.
    pub fn may_be_registered(&self) -> bool {
        self.registered_at.is_some() || self.code == Some(Code::ConfigUnsupported)
    }

    /// What the node waits for.
    pub fn awaited(&self) -> Option<&'static str> {
        Some(match self.missing.filter(|_| self.code != Some(Code::ConfigUnsupported))? {
            Link::Cni => "the Node to be Ready",
            Link::Registration => "kubelet to register the Node",
            Link::Authentication | Link::Credentials | Link::CertificateExpiry => "the API server to accept kubelet",
            _ => "a connection to the API server",
        })
    }
}

impl fmt::Display for Joining {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(step) = self.missing else { return write!(f, "{} is registered and Ready", self.name) };
        let standing = if step == Link::Cni { "registered, but not Ready" } else { "not seen registered" };
        write!(f, "{} is {standing}; missing step: {step}", self.name)?;
        self.code.map_or(Ok(()), |code| write!(f, " [{code}]"))
    }
}
