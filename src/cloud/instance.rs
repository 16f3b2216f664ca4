//! What a cloud says of this machine, and the readers that turn metadata text into it.

use std::fmt::Display;
use std::net::IpAddr;

use serde::Serialize;
use serde_json::{Map, Value};

use crate::facts::Metadata;
use crate::problem::{Code, Problem, Result};

/// Every text is one word of printable characters, so none can add a flag or a line where it is written.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Instance {
    pub id: Option<String>,
    /// The host name override: set on AWS, GCE, DigitalOcean and Linode. Elsewhere the machine's host name is used.
    pub node_name: Option<String>,
    /// As the cloud's controller manager spells it. kops gives it to kubelet on AWS and Azure only.
    pub provider_id: Option<String>,
    pub region: Option<String>,
    pub zone: Option<String>,
    pub machine_type: Option<String>,
    pub local_hostname: Option<String>,
    pub private_ipv4: Option<IpAddr>,
    pub public_ipv4: Option<IpAddr>,
    pub ipv6: Option<IpAddr>,
    /// Of the primary interface.
    pub mac: Option<String>,
}

pub(super) fn garbage(place: impl Display, cause: impl Display) -> Problem {
    Problem::new(Code::FactsUnavailable, format!("instance metadata {place}: {cause}"))
}

pub(super) fn missing(place: &str) -> Problem {
    garbage(place, "the value is absent or blank")
}

/// Replies are never quoted in errors: a misdirected request may return anything.
pub(super) fn word(place: &str, text: Option<&str>) -> Result<Option<String>> {
    let Some(text) = text.map(str::trim).filter(|text| !text.is_empty()) else { return Ok(None) };
    let plain = |c: char| c.is_alphanumeric() || "-_.:/()@+=".contains(c);
    if text.len() > 1024 || !text.chars().all(plain) {
        return Err(garbage(place, "the value is not a name or an identifier"));
    }
    Ok(Some(text.to_owned()))
}

/// The first of the addresses in `text`, without its prefix length.
pub(super) fn address(place: &str, text: Option<&str>) -> Result<Option<IpAddr>> {
    let Some(first) = text.and_then(|text| text.split_whitespace().next()) else { return Ok(None) };
    let bare = first.split_once('/').map_or(first, |(address, _)| address);
    bare.parse().map(Some).map_err(|_| garbage(place, "the value is not an IP address"))
}

pub(super) fn word_at(metadata: &Metadata, path: &str) -> Result<Option<String>> {
    word(path, metadata.get(path))
}

pub(super) fn address_at(metadata: &Metadata, path: &str) -> Result<Option<IpAddr>> {
    address(path, metadata.get(path))
}

/// A JSON reply. An absent one has no fields.
pub(super) struct Document<'a> {
    path: &'a str,
    value: Value,
}

impl<'a> Document<'a> {
    pub fn at(metadata: &Metadata, path: &'a str) -> Result<Self> {
        metadata.get(path).map_or(Ok(Self { path, value: Value::Null }), |text| Self::parse(path, text))
    }

    pub fn parse(path: &'a str, text: &str) -> Result<Self> {
        match serde_json::from_str(text) {
            Ok(value @ Value::Object(_)) => Ok(Self { path, value }),
            Ok(_) => Err(garbage(path, "the reply is not a JSON object")),
            Err(error) => Err(garbage(path, format_args!("the reply is not JSON: {error}"))),
        }
    }

    pub fn required(&self, pointer: &str) -> Result<String> {
        self.word(pointer)?.ok_or_else(|| missing(&format!("{}#{pointer}", self.path)))
    }

    /// The document with these fields alone. The rest may be secret, or may change while the machine runs.
    pub fn only(&self, pointers: &[&str]) -> String {
        let mut kept = Value::Object(Map::new());
        for (pointer, value) in pointers.iter().filter_map(|pointer| Some((pointer, self.value.pointer(pointer)?))) {
            let place = pointer.split('/').skip(1).try_fold(&mut kept, |parent, key| {
                Some(parent.as_object_mut()?.entry(key).or_insert_with(|| Value::Object(Map::new())))
            });
            if let Some(place) = place {
                *place = value.clone();
            }
        }
        kept.to_string()
    }

    pub fn word(&self, pointer: &str) -> Result<Option<String>> {
        word(&format!("{}#{pointer}", self.path), self.text(pointer)?)
    }

    pub fn address(&self, pointer: &str) -> Result<Option<IpAddr>> {
        address(&format!("{}#{pointer}", self.path), self.text(pointer)?)
    }

    pub fn text(&self, pointer: &str) -> Result<Option<&str>> {
        match self.value.pointer(pointer) {
            None | Some(Value::Null) => Ok(None),
            Some(Value::String(text)) => Ok(Some(text)),
            Some(_) => Err(garbage(format_args!("{}#{pointer}", self.path), "the value is not a string")),
        }
    }
}
