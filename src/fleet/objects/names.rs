//! The names of groups, revisions and labels.

use std::fmt;
use std::str::FromStr;

use data_encoding::BASE32_NOPAD;
use serde::{Deserialize, Serialize};

use crate::digest::Digest;

pub const NAMESPACE: &str = "nodeupd-system";

/// On a Node. Its kubelet can write it, so it is only the node's own word.
pub const REPORT_ANNOTATION: &str = "nodeupd/report";

/// On Nodes. NodeRestriction keeps a kubelet from setting, changing or removing a label with this prefix.
pub mod label {
    /// Also on a group's ConfigMap, Secrets, Role and RoleBinding.
    pub const GROUP: &str = "nodeupd.node-restriction.kubernetes.io/group";
    pub const REVISION: &str = "nodeupd.node-restriction.kubernetes.io/revision";
    /// When the revision was assigned, in milliseconds since 1970.
    pub const ASSIGNED: &str = "nodeupd.node-restriction.kubernetes.io/assigned";
    /// The revision that may disturb the node's pods.
    pub const DISRUPTION: &str = "nodeupd.node-restriction.kubernetes.io/disruption";
    /// Present while the Node is cordoned by the controller and by no one else.
    pub const CORDONED: &str = "nodeupd.node-restriction.kubernetes.io/cordoned";
}

/// It is both a label's value and part of objects' names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct GroupName(String);

#[derive(Debug, thiserror::Error)]
#[error(
    "a group's name has at most 63 lower-case letters, digits, '-' and '.', and each part starts and ends with a letter or digit"
)]
pub struct InvalidGroupName;

impl GroupName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Of its ConfigMap, its Role and its RoleBinding.
    pub fn object_name(&self) -> String {
        format!("group-{self}")
    }

    pub fn secret_name(&self, revision: RevisionId) -> String {
        format!("revision-{self}-{revision}")
    }
}

impl FromStr for GroupName {
    type Err = InvalidGroupName;

    fn from_str(text: &str) -> Result<Self, InvalidGroupName> {
        let is_part = |part: &str| {
            let allowed = part.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
            allowed && !part.is_empty() && !part.starts_with('-') && !part.ends_with('-')
        };
        (text.len() <= 63 && text.split('.').all(is_part)).then(|| Self(text.to_owned())).ok_or(InvalidGroupName)
    }
}

impl TryFrom<String> for GroupName {
    type Error = InvalidGroupName;

    fn try_from(text: String) -> Result<Self, InvalidGroupName> {
        text.parse()
    }
}

impl fmt::Display for GroupName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The SHA-256 of a stored revision. It is written in lower-case base32, since hexadecimal is too long for a label.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct RevisionId([u8; 32]);

#[derive(Debug, thiserror::Error)]
#[error("a revision's ID has 52 digits in lower-case base32")]
pub struct InvalidRevisionId;

impl RevisionId {
    pub fn of(stored: &[u8]) -> Self {
        Self(*Digest::of(stored).as_bytes())
    }

    /// For people.
    pub fn short(self) -> String {
        self.to_string().chars().take(10).collect()
    }
}

impl FromStr for RevisionId {
    type Err = InvalidRevisionId;

    fn from_str(text: &str) -> Result<Self, InvalidRevisionId> {
        let bytes = BASE32_NOPAD.decode(text.to_ascii_uppercase().as_bytes()).map_err(|_| InvalidRevisionId)?;
        bytes.try_into().map(Self).map_err(|_| InvalidRevisionId)
    }
}

impl TryFrom<String> for RevisionId {
    type Error = InvalidRevisionId;

    fn try_from(text: String) -> Result<Self, InvalidRevisionId> {
        text.parse()
    }
}

impl From<RevisionId> for String {
    fn from(id: RevisionId) -> Self {
        id.to_string()
    }
}

impl fmt::Display for RevisionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BASE32_NOPAD.encode(&self.0).to_ascii_lowercase())
    }
}

impl fmt::Debug for RevisionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.short())
    }
}
