//! Files, folders and links.

use std::fmt;
use std::path::PathBuf;

use serde::{Serialize, Serializer};

use super::{Id, Kind, MemberPattern};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct File {
    pub path: PathBuf,
    /// Left out when a plan is shown, since it may be secret: a diff shows what may be shown.
    #[serde(skip)]
    pub content: Content,
    pub format: Format,
    #[serde(serialize_with = "octal")]
    pub mode: u32,
    #[serde(flatten)]
    pub owner: Owner,
    /// Neither the new contents nor the old may be shown.
    pub secret: bool,
    /// A path that exists is left wholly alone.
    pub only_if_absent: bool,
}

impl File {
    /// Owned by root, with mode 0644.
    pub fn new(path: impl Into<PathBuf>, format: Format, content: impl Into<Content>) -> Self {
        let content = content.into();
        let secret = matches!(&content, Content::Template(parts) if Part::any_key(parts));
        Self { path: path.into(), content, format, mode: 0o644, owner: Owner::default(), secret, only_if_absent: false }
    }

    #[must_use]
    pub fn mode(self, mode: u32) -> Self {
        Self { mode, ..self }
    }

    #[must_use]
    pub fn owner(self, owner: Owner) -> Self {
        Self { owner, ..self }
    }

    #[must_use]
    pub fn secret(self) -> Self {
        Self { secret: true, ..self }
    }

    #[must_use]
    pub fn only_if_absent(self) -> Self {
        Self { only_if_absent: true, ..self }
    }

    /// Its contents, if they are text and are known before the apply.
    pub fn text(&self) -> Option<&str> {
        if let Content::Bytes(bytes) = &self.content { str::from_utf8(bytes).ok() } else { None }
    }
}

/// How to tell whether a file that another program wrote already means the same, and so can be left alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    Exact,
    Pem,
    Yaml,
    Json,
    Toml,
    /// A systemd environment file. A value may be a list of flags, in any order.
    Env,
    Sysctl,
    /// A unit, a drop-in, or another file of sections and keys.
    Unit,
    /// Lines in any order, apart from comments.
    Lines,
    /// A program of nodeupd's own, whose text differs from upstream's for the same effect.
    Script,
}

#[derive(Clone, PartialEq)]
pub enum Content {
    Bytes(Vec<u8>),
    /// A whole asset, or the one member of an archive that matches.
    Asset {
        asset: Id,
        member: Option<MemberPattern>,
    },
    /// Text with keys and certificates in it that do not exist yet.
    Template(Vec<Part>),
}

impl Content {
    /// The assets and certificates that this is made from.
    pub fn sources(&self) -> Vec<Id> {
        match self {
            Self::Bytes(_) => Vec::new(),
            Self::Asset { asset, .. } => vec![asset.clone()],
            Self::Template(parts) => Part::sources(parts),
        }
    }
}

impl fmt::Debug for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bytes(bytes) => write!(f, "<{} bytes>", bytes.len()),
            _ => write!(f, "<from {:?}>", self.sources()),
        }
    }
}

impl From<String> for Content {
    fn from(text: String) -> Self {
        Self::Bytes(text.into_bytes())
    }
}

impl From<&str> for Content {
    fn from(text: &str) -> Self {
        Self::Bytes(text.as_bytes().to_vec())
    }
}

impl From<Vec<u8>> for Content {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Bytes(bytes)
    }
}

impl From<Vec<Part>> for Content {
    fn from(parts: Vec<Part>) -> Self {
        Self::Template(parts)
    }
}

#[derive(Clone, PartialEq)]
pub enum Part {
    Text(String),
    /// The PEM block of the certificate with this name.
    Certificate(String),
    /// The PEM block of that certificate's private key.
    Key(String),
    Base64(Vec<Part>),
}

impl Part {
    fn sources(parts: &[Self]) -> Vec<Id> {
        let sources = parts.iter().flat_map(|part| match part {
            Self::Text(_) => Vec::new(),
            Self::Certificate(name) | Self::Key(name) => vec![Id::new(Kind::Certificate, name)],
            Self::Base64(inner) => Self::sources(inner),
        });
        sources.collect()
    }

    fn any_key(parts: &[Self]) -> bool {
        parts.iter().any(|part| match part {
            Self::Key(_) => true,
            Self::Base64(inner) => Self::any_key(inner),
            Self::Text(_) | Self::Certificate(_) => false,
        })
    }
}

/// Names, since the account may not exist yet. `None` is root.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Owner {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
}

impl Owner {
    pub fn user(name: impl Into<String>) -> Self {
        Self { user: Some(name.into()), group: None }
    }

    pub fn user_and_group(user: impl Into<String>, group: impl Into<String>) -> Self {
        Self { user: Some(user.into()), group: Some(group.into()) }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Directory {
    pub path: PathBuf,
    #[serde(serialize_with = "octal")]
    pub mode: u32,
    #[serde(flatten)]
    pub owner: Owner,
    /// A folder that exists keeps its mode and its owner.
    pub only_if_absent: bool,
}

impl Directory {
    /// Owned by root, with mode 0755.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), mode: 0o755, owner: Owner::default(), only_if_absent: false }
    }

    #[must_use]
    pub fn only_if_absent(self) -> Self {
        Self { only_if_absent: true, ..self }
    }

    #[must_use]
    pub fn mode(self, mode: u32) -> Self {
        Self { mode, ..self }
    }

    #[must_use]
    pub fn owner(self, owner: Owner) -> Self {
        Self { owner, ..self }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Link {
    pub path: PathBuf,
    pub target: PathBuf,
}

fn octal<S: Serializer>(mode: &u32, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{mode:04o}"))
}
