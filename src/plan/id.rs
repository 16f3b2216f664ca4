//! The names of resources.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Asset,
    Certificate,
    Module,
    Volume,
    Mount,
    User,
    AptSource,
    Package,
    Directory,
    File,
    Link,
    Unpack,
    Sysctl,
    Hosts,
    Command,
    Call,
    Unit,
    Image,
}

/// Written as `kind:name`, such as `file:/etc/crictl.yaml` or `unit:kubelet.service`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Id {
    pub kind: Kind,
    pub name: String,
}

impl Id {
    pub fn new(kind: Kind, name: impl fmt::Display) -> Self {
        Self { kind, name: name.to_string() }
    }

    /// `/a//b/` and `/a/b` give the same name.
    pub fn of_path(kind: Kind, path: impl AsRef<Path>) -> Self {
        Self::new(kind, path.as_ref().components().collect::<PathBuf>().display())
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kind.serialize(&mut *f)?;
        write!(f, ":{}", self.name)
    }
}

impl From<Id> for String {
    fn from(id: Id) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for Id {
    type Error = serde::de::value::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let (kind, name) = text.split_once(':').unwrap_or((&text, ""));
        Kind::deserialize(kind.into_deserializer()).map(|kind| Self::new(kind, name))
    }
}
