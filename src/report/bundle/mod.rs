//! An archive for support, with no secret in it.

mod config;
pub mod logs;
mod redact;

use std::collections::BTreeMap;
use std::io::{self, Write};

pub use config::{facts_of, replay};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;
use serde_json::json;

use super::scrub::Scrubber;
use super::status::unix_now;
use super::style::Style;
use crate::problem::{Code, OrProblem, Problem, Result};
use crate::state::history;

const VERSION: u32 = 1;
const FOLDER: &str = "nodeupd-bundle";
const README: &str = "\
manifest.json lists what could not be had, and why. Secrets, scripts and the contents of files are withheld.

To plan this node on any machine, without root:

    nodeupd plan config.json --facts facts.json
";

/// Everything is scrubbed as the archive is written, when all secrets are known.
pub struct Bundle {
    pub scrubber: Scrubber,
    files: BTreeMap<String, Member>,
    missing: BTreeMap<String, Problem>,
}

enum Member {
    Text(String),
    Json(serde_json::Value),
    /// It has placeholders, which must stay as they are.
    Redacted(String),
}

impl Default for Bundle {
    fn default() -> Self {
        Self { scrubber: Scrubber::new(), files: BTreeMap::new(), missing: BTreeMap::new() }
    }
}

impl Bundle {
    /// Gives the part if it could be had, and otherwise notes why not.
    pub fn had<T>(&mut self, name: &str, part: Result<T>) -> Option<T> {
        part.map_err(|problem| self.missing.insert(name.to_owned(), problem)).ok()
    }

    pub fn add_text(&mut self, name: &str, write: impl FnOnce(&mut Vec<u8>, Style) -> io::Result<()>) {
        let mut bytes = Vec::new();
        if self.had(name, write(&mut bytes, Style::default()).or_problem(Code::FileFailed, name)).is_some() {
            self.files.insert(name.to_owned(), Member::Text(String::from_utf8_lossy(&bytes).into_owned()));
        }
    }

    pub fn add_json(&mut self, name: &str, value: &impl Serialize) {
        if let Some(value) = self.had(name, serde_json::to_value(value).or_problem(Code::FileFailed, name)) {
            self.files.insert(name.to_owned(), Member::Json(value));
        }
    }

    /// The parts that could not be had.
    pub fn missing(&self) -> impl Iterator<Item = String> {
        self.missing.iter().map(|(name, problem)| self.scrubber.clean(&format!("{name}: {problem}")))
    }

    /// As a gzipped tar archive.
    pub fn pack(&self) -> io::Result<Vec<u8>> {
        let manifest = Member::Json(json!({
            "version": VERSION,
            "nodeupd": env!("CARGO_PKG_VERSION"),
            "created": history::now(),
            "missing": self.missing,
        }));
        let readme = Member::Redacted(README.to_owned());
        let files = self.files.iter().map(|(name, member)| (name.as_str(), member));
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
        for (name, member) in [("manifest.json", &manifest), ("README.txt", &readme)].into_iter().chain(files) {
            let mut bytes = Vec::new();
            match member {
                Member::Text(text) => bytes.write_all(self.scrubber.clean(text).as_bytes())?,
                Member::Redacted(text) => bytes.write_all(text.as_bytes())?,
                Member::Json(value) => {
                    let mut value = value.clone();
                    self.scrubber.clean_json(&mut value);
                    writeln!(bytes, "{value:#}")?;
                }
            }
            let mut header = tar::Header::new_gnu();
            header.set_size(bytes.len() as u64);
            header.set_mode(0o644);
            header.set_uid(0);
            header.set_gid(0);
            header.set_mtime(unix_now() as u64);
            archive.append_data(&mut header, format!("{FOLDER}/{name}"), bytes.as_slice())?;
        }
        archive.into_inner()?.finish()
    }
}
