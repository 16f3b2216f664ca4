//! From bytes to NodeConfig documents.

pub(super) mod schema;
mod sources;

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
pub use sources::{DROP_INS, discover, watched};

use crate::input::tree::Tree;
use crate::input::yaml::{self, LeadingZero};
use crate::input::{self, limits, mime};
use crate::problem::{Code, Problem, Result};
use crate::secret::Secret;

pub(super) const API_VERSION: &str = "node.eks.aws/v1alpha1";
pub(super) const KIND: &str = "NodeConfig";
const GROUP: &str = "node.eks.aws";
const MEDIA_TYPE: &str = "application/node.eks.aws";

/// All NodeConfig documents, unwrapped, in the order in which they merge.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Input {
    pub documents: Vec<Document>,
    /// What else the user data holds. Its text is not kept.
    others: Vec<Other>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Document {
    pub origin: String,
    /// The lines of the MIME message that come before it.
    pub lines_before: u64,
    pub text: Secret<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Other {
    origin: String,
    media_type: String,
    /// It is a multipart with a NodeConfig inside, where nodeadm does not look.
    hides_config: bool,
}

impl Document {
    fn new(origin: String, lines_before: usize, bytes: &[u8]) -> Result<Self> {
        let lines_before = lines_before as u64;
        match input::text(bytes) {
            Ok(text) => Ok(Self { origin, lines_before, text: Secret::new(text.into_owned()) }),
            Err(error) => {
                let place = format!("{origin}, line {}", lines_before + error.line);
                Err(Problem::new(Code::ConfigInvalid, error.cause).at(place))
            }
        }
    }

    pub fn place(&self, line: u64) -> String {
        format!("{}, line {}", self.origin, self.lines_before + line)
    }
}

/// Whether this is meant as a NodeConfig or as MIME user data, valid or not.
pub fn recognises(bytes: &[u8]) -> bool {
    input::unwrap(bytes).is_ok_and(|plain| {
        mime::boundary(&plain).is_some() || is_bare_config(&input::tidy(&String::from_utf8_lossy(&plain)))
    })
}

/// A script or another format may well quote a NodeConfig, so mentioning one is not enough.
fn is_bare_config(text: &str) -> bool {
    let marks = |key: &str, value: &str| match key.to_ascii_lowercase().as_str() {
        "apiversion" => value.contains(GROUP),
        "kind" => value.eq_ignore_ascii_case(KIND),
        _ => false,
    };
    let is_for_cloud_init = ["#!", "#cloud-", "#include"].iter().any(|start| text.trim_start().starts_with(start));
    if is_for_cloud_init || !(text.contains(GROUP) || text.contains(KIND)) || schema::parse_toml(text).is_ok() {
        return false;
    }
    match yaml::documents(text, LeadingZero::Octal).as_deref() {
        Ok([(_, Tree::Map(entries)), ..]) => entries.iter().any(|entry| {
            matches!(&entry.value, Tree::Scalar(value) if marks(&entry.key, value.as_str().unwrap_or_default()))
        }),
        Ok(_) => false,
        Err(_) if text.trim_start().starts_with('{') => text.contains(GROUP),
        Err(_) => text.lines().filter_map(|line| line.split_once(':')).any(|(key, value)| marks(key, value.trim())),
    }
}

impl Input {
    /// One file, which must hold a NodeConfig.
    pub fn given(origin: &str, bytes: &[u8]) -> Result<Self> {
        let plain = input::unwrap(bytes).map_err(|problem| problem.at(origin))?;
        let input = Self::split(origin, &plain)?;
        if input.documents.is_empty() {
            return Err(Problem::new(Code::ConfigInvalid, format!("no part has the type {MEDIA_TYPE}")).at(origin));
        }
        Ok(input)
    }

    /// User data, which may all be for cloud-init.
    pub fn from_user_data(bytes: &[u8]) -> Result<Self> {
        const ORIGIN: &str = "user data";
        let plain = input::unwrap(bytes).map_err(|problem| problem.at(ORIGIN))?;
        let whole = Other { origin: ORIGIN.to_owned(), media_type: "text/plain".to_owned(), hides_config: false };
        match recognises(&plain).then(|| Self::split(ORIGIN, &plain)) {
            Some(Ok(input)) => Ok(input),
            Some(Err(problem)) if mentions(&plain, GROUP) => Err(problem),
            _ => Ok(Self { documents: Vec::new(), others: vec![whole] }),
        }
    }

    fn split(origin: &str, plain: &[u8]) -> Result<Self> {
        let Some(boundary) = mime::boundary(plain) else {
            return Ok(Self { documents: vec![Document::new(origin.to_owned(), 0, plain)?], others: Vec::new() });
        };
        let (mut input, mut room) = (Self::default(), limits::UNPACKED);
        for (part, number) in mime::parts(plain, &boundary).map_err(|problem| problem.at(origin))?.into_iter().zip(1..)
        {
            let origin = format!("{origin}, part {number}");
            if part.media_type != MEDIA_TYPE {
                let hides_config = part.media_type.starts_with("multipart/") && mentions(&part.body, MEDIA_TYPE);
                input.others.push(Other { origin, media_type: part.media_type, hides_config });
                continue;
            }
            let body = input::unwrap_within(&part.body, &mut room).map_err(|problem| problem.at(&origin))?;
            input.documents.push(match (part.lines_before, &body) {
                (Some(lines), Cow::Borrowed(_)) => Document::new(origin, lines, &body)?,
                _ => Document::new(format!("{origin} (decoded)"), 0, &body)?,
            });
        }
        Ok(input)
    }

    /// Adds documents that win over those so far.
    pub fn extend(&mut self, later: Self) {
        self.documents.extend(later.documents);
        self.others.extend(later.others);
    }

    pub fn is_empty(&self) -> bool {
        self.documents.is_empty()
    }

    /// Whether some of it is for cloud-init.
    pub fn has_scripts(&self) -> bool {
        !self.others.is_empty()
    }

    /// The user data and the files that hold the documents.
    pub fn origin(&self) -> String {
        let mut origins: Vec<_> = self.documents.iter().filter_map(|it| it.origin.split(", part ").next()).collect();
        origins.dedup();
        origins.join(", ")
    }

    /// Each part and file, and who handles it.
    pub(super) fn parts(&self) -> Vec<String> {
        let others =
            self.others.iter().map(|other| format!("{}: {}, left to cloud-init", other.origin, other.media_type));
        others
            .chain(self.documents.iter().map(|document| format!("{}: {KIND}, read by nodeupd", document.origin)))
            .collect()
    }

    pub(super) fn hidden_configs(&self) -> impl Iterator<Item = Problem> {
        let cause = "a NodeConfig inside a nested multipart has no effect: move it to the top level";
        let hiding = self.others.iter().filter(|other| other.hides_config);
        hiding.map(move |other| Problem::new(Code::ConfigUnknownKey, cause).at(&other.origin))
    }
}

/// Whether a MIME message has a part that is meant as a NodeConfig.
pub fn has_config_part(message: &[u8]) -> bool {
    mentions(message, MEDIA_TYPE)
}

fn mentions(bytes: &[u8], word: &str) -> bool {
    bytes.windows(word.len()).any(|window| window.eq_ignore_ascii_case(word.as_bytes()))
}
