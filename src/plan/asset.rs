//! Downloads, and the files that come out of them.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Serialize, Serializer};
use url::Url;

use super::{Id, Kind};
use crate::digest::Digest;

/// A file to download into the cache.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Asset {
    /// The file name in the first URL.
    pub name: String,
    pub checksum: Checksum,
    /// Mirrors, the preferred one first.
    #[serde(serialize_with = "without_logins")]
    pub urls: Vec<Url>,
    pub packing: Packing,
}

impl Asset {
    /// Two assets may share a file name, so the checksum's first digits are part of it.
    pub fn id(&self) -> Id {
        let digits: String = hex::encode(self.checksum.as_bytes()).chars().take(8).collect();
        Id::new(Kind::Asset, format_args!("{}@{digits}", self.name))
    }
}

fn without_logins<S: Serializer>(urls: &[Url], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(urls.iter().map(|url| format!("{}{}", url.origin().ascii_serialization(), url.path())))
}

/// kops' older releases and hand-written configs still give SHA-1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checksum {
    Sha256(Digest),
    Sha1([u8; 20]),
}

impl Checksum {
    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Sha256(digest) => digest.as_bytes(),
            Self::Sha1(bytes) => bytes,
        }
    }
}

impl fmt::Display for Checksum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let algorithm = match self {
            Self::Sha256(_) => "sha256",
            Self::Sha1(_) => "sha1",
        };
        write!(f, "{algorithm}:{}", hex::encode(self.as_bytes()))
    }
}

impl Serialize for Checksum {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// What the cache keeps of a download. The checksum is always that of the bytes as served.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Packing {
    /// The file as it is.
    Plain,
    /// The file, decompressed if it turns out to be gzip.
    MaybeGzip,
    /// The members of a tar archive, gzipped or not.
    Tar,
    /// The same for a root file system, in which links are absolute. Its devices are left out.
    RootTar,
}

/// A glob over members' paths, which have no leading `./`. `*` stays within one folder and `**/` spans any number.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct MemberPattern(pub String);

impl MemberPattern {
    pub fn matches(&self, member: &str) -> bool {
        let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
        glob::Pattern::new(&self.0).is_ok_and(|pattern| pattern.matches_with(member, options))
    }
}

impl From<&str> for MemberPattern {
    fn from(pattern: &str) -> Self {
        Self(pattern.to_owned())
    }
}

/// Members of an archive, installed into a folder. Which they are is known only once it has arrived.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Unpack {
    pub asset: Id,
    pub include: Vec<MemberPattern>,
    pub exclude: Vec<MemberPattern>,
    pub into: PathBuf,
    pub layout: Layout,
    /// Whether it is an error if no member matches.
    pub required: bool,
    /// Others replace these files rightly, as CNI pods do: one is written only if it is missing or the asset changed.
    pub shared: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Layout {
    /// Each regular file goes straight into the folder, with mode 0755.
    Programs,
    /// Folders, links and modes are kept as they are in the archive.
    Tree,
}

impl Unpack {
    /// Where this member goes, if it is wanted.
    pub fn target(&self, member: &str) -> Option<PathBuf> {
        let any = |patterns: &[MemberPattern]| patterns.iter().any(|pattern| pattern.matches(member));
        if !any(&self.include) || any(&self.exclude) {
            return None;
        }
        Some(match self.layout {
            Layout::Programs => self.into.join(Path::new(member).file_name()?),
            Layout::Tree => self.into.join(member),
        })
    }
}
