//! Where an object is, parsed from the forms that kops writes.

use std::fmt;
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::Url;

use crate::cloud::Provider;
use crate::fetch::http::shown;
use crate::problem::{Code, OrProblem, Problem, Result};

#[derive(Clone, PartialEq, Eq)]
pub struct Location(pub(super) Place);

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Place {
    File(PathBuf),
    Web(Url),
    /// The path is the one to ask the provider's service for.
    Metadata {
        provider: Provider,
        path: String,
        written: String,
    },
    Object(Object),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Protocol {
    S3,
    /// S3's protocol at another provider, who can only be found through `S3_ENDPOINT`.
    LikeS3,
    Gcs,
    AzureBlob,
    Swift,
}

const PROTOCOLS: [(&str, Protocol); 8] = [
    ("s3", Protocol::S3),
    ("do", Protocol::LikeS3),
    ("scw", Protocol::LikeS3),
    ("hos", Protocol::LikeS3),
    ("linode", Protocol::LikeS3),
    ("gs", Protocol::Gcs),
    ("azureblob", Protocol::AzureBlob),
    ("swift", Protocol::Swift),
];

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Object {
    scheme: &'static str,
    pub protocol: Protocol,
    /// Safe in a host name and in a path.
    pub bucket: String,
    /// Decoded, and with no empty, `.` or `..` step.
    pub key: String,
}

impl Location {
    pub fn parse(text: &str) -> Result<Self> {
        let Some((scheme, rest)) = text.split_once("://").filter(|(scheme, _)| !scheme.contains('/')) else {
            return file(text);
        };
        let scheme = scheme.to_ascii_lowercase();
        let place = match (scheme.as_str(), PROTOCOLS.iter().find(|(name, _)| *name == scheme)) {
            ("file", _) => return file(rest),
            ("http" | "https", _) => Url::parse(text).or_problem(Code::ConfigInvalid, "not a URL").map(Place::Web),
            ("metadata", _) => metadata(rest),
            (_, Some(&(scheme, protocol))) => object(scheme, protocol, rest),
            (_, None) => Err(Problem::new(Code::ConfigUnsupported, "nodeupd cannot read this kind of store")),
        };
        place.map(Self).map_err(|problem| problem.at(without_secrets(&scheme, rest)))
    }

    pub fn local_path(&self) -> Option<&Path> {
        if let Place::File(path) = &self.0 { Some(path) } else { None }
    }
}

fn invalid(message: &str) -> Problem {
    Problem::new(Code::ConfigInvalid, message)
}

/// For text that did not parse, so it errs towards leaving out too much.
fn without_secrets(scheme: &str, rest: &str) -> String {
    let rest = match rest.split_once(['?', '#']) {
        Some((_, query)) if query.contains('@') => "",
        Some((before, _)) => before,
        None => rest,
    };
    format!("{scheme}://{}", rest.rsplit('@').next().unwrap_or_default()).escape_debug().to_string()
}

fn file(path: &str) -> Result<Location> {
    if path.is_empty() { Err(invalid("the location is empty")) } else { Ok(Location(Place::File(path.into()))) }
}

fn metadata(rest: &str) -> Result<Place> {
    let (host, path) = host_and_path(rest)?;
    let (provider, prefix) = match host {
        "aws" if path.starts_with("meta-data/") => (Provider::Aws, "/latest"),
        "aws" => return Err(invalid("the path must start with /meta-data/")),
        "gce" => (Provider::Gce, "/computeMetadata/v1"),
        "digitalocean" => (Provider::DigitalOcean, "/metadata/v1"),
        "openstack" => (Provider::OpenStack, "/latest/meta-data"),
        _ => return Err(invalid("the cloud must be aws, gce, digitalocean or openstack")),
    };
    let slash = if rest.ends_with('/') { "/" } else { "" };
    let path = encode_path(&path);
    Ok(Place::Metadata { provider, written: format!("{host}/{path}{slash}"), path: format!("{prefix}/{path}{slash}") })
}

fn object(scheme: &'static str, protocol: Protocol, rest: &str) -> Result<Place> {
    let (bucket, key) = host_and_path(rest)?;
    let plain = bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
    if !plain || bucket.trim_matches('.').is_empty() {
        return Err(invalid("a bucket's name must consist of letters, digits, dots, hyphens and underscores"));
    }
    Ok(Place::Object(Object { scheme, protocol, bucket: bucket.to_owned(), key }))
}

/// Not through `Url`, which would resolve `..` silently and so name another object.
fn host_and_path(rest: &str) -> Result<(&str, String)> {
    let rest = rest.split(['?', '#']).next().unwrap_or_default();
    let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
    let path = percent_decode_str(path).decode_utf8().or_problem(Code::ConfigInvalid, "the path")?;
    let steps: Vec<_> = path.split('/').filter(|step| !matches!(*step, "" | ".")).collect();
    if steps.contains(&"..") || path.contains(char::is_control) {
        return Err(invalid("the path must not hold `..` or a control character"));
    }
    Ok((host, steps.join("/")))
}

/// All but RFC 3986's unreserved characters, which is also what SigV4 asks for.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(super) fn encode(step: &str) -> String {
    utf8_percent_encode(step, RESERVED).to_string()
}

pub(super) fn encode_path(path: &str) -> String {
    path.split('/').map(encode).collect::<Vec<_>>().join("/")
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Place::File(path) => path.display().fmt(f),
            Place::Web(url) => f.write_str(&shown(url)),
            Place::Metadata { written, .. } => write!(f, "metadata://{written}"),
            Place::Object(Object { scheme, bucket, key, .. }) => write!(f, "{scheme}://{bucket}/{key}"),
        }
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
