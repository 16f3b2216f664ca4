//! nodeupd's own settings: `config.toml`, then the drop-ins in order of name.

mod daemon;
mod document;
mod flaw;
pub mod kubelet_keys;
pub mod node;
pub mod placeholders;
mod read;
pub mod system;
pub mod tree;
pub mod values;

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::{fs, io};

pub use daemon::{Aws, Daemon, Drift, Eks, Gce, Kops};
pub use document::{Document, schema};
pub use flaw::closest;
use serde::Serialize;
use tree::Tree;

use crate::cloud::Provider;
use crate::problem::{Code, OrProblem, Problem, Result};
use crate::secret::Secret;

pub const MAIN_FILE: &str = "/etc/nodeupd/config.toml";
pub const DROP_INS: &str = "/etc/nodeupd/config.d";

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Settings {
    pub daemon: Daemon,
    pub kops: Kops,
    pub eks: Eks,
    /// Its names have samples in place of facts. The native source's snapshot has the real ones.
    pub aws: Aws,
    pub gce: Gce,
    /// Keys of kubelet's config that nodeupd does not know.
    pub warnings: Vec<Problem>,
    cloud: Option<Provider>,
    /// All files, merged.
    tree: Secret<Tree>,
}

impl Settings {
    pub fn load() -> Result<Self> {
        Self::load_with(None)
    }

    /// The machine's settings, with another file as the last drop-in.
    pub fn load_with(extra: Option<&Path>) -> Result<Self> {
        // Lists add up, so a file must not count twice.
        let is_extra = |path: &Path| extra.is_some_and(|extra| extra.canonicalize().ok() == path.canonicalize().ok());
        let mut settings = Self::default();
        for path in files()?.iter().filter(|path| !is_extra(path)) {
            match fs::read_to_string(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                text => {
                    settings =
                        settings.with(path.display(), &text.or_problem(Code::SettingsInvalid, path.display())?)?
                }
            }
        }
        let Some(path) = extra else { return Ok(settings) };
        settings.with(path.display(), &fs::read_to_string(path).or_problem(Code::ConfigMissing, path.display())?)
    }

    /// These settings with one more file, which is checked by itself so that an error has its line.
    pub fn with(self, origin: impl Display, text: &str) -> Result<Self> {
        let origin = origin.to_string();
        let (added, new_warnings) = read::file(&origin, text)?;
        let (mut tree, mut warnings) = (self.tree.expose().clone(), self.warnings);
        tree::add_file(&mut tree, added);
        warnings.extend(new_warnings);
        let Document { daemon, kops, eks, aws, gce, node, .. } =
            Document::with_samples(&tree).map_err(|flaw| flaw.problem().at(origin))?;
        let cloud = node.cloud.map(|cloud| cloud.0).or(aws.lifecycle_hook.as_ref().map(|_| Provider::Aws));
        Ok(Self { daemon, kops, eks, aws, gce, warnings, cloud, tree: Secret::new(tree) })
    }

    /// Whether they name a cluster to join, and so need no other source.
    pub fn describes_whole_node(&self) -> bool {
        self.description().contains_key("cluster")
    }

    pub fn cloud(&self) -> Option<Provider> {
        self.cloud
    }

    /// The part that describes the node, with its facts still to be filled in.
    pub fn description(&self) -> Tree {
        let mut tree = self.tree.expose().clone();
        if let Some(aws) = tree.get_mut("aws").and_then(|aws| aws.as_object_mut()) {
            aws.remove("require_kms");
        }
        let is_empty = |value: &serde_json::Value| value.as_object().is_some_and(Tree::is_empty);
        tree.retain(|key, value| !document::ABOUT_THE_DAEMON.contains(&key.as_str()) && !is_empty(value));
        tree
    }
}

/// One file's settings, without the machine's.
pub fn parse(text: &str, path: &Path) -> Result<Settings> {
    Settings::default().with(path.display(), text)
}

fn files() -> Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(DROP_INS) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        result => result.and_then(Iterator::collect).or_problem(Code::SettingsInvalid, DROP_INS)?,
    };
    let is_drop_in = |name: &str| name.ends_with(".toml") && !name.starts_with('.');
    let drop_ins = entries.iter().filter(|entry| entry.file_name().to_str().is_some_and(is_drop_in));
    let mut files: Vec<_> = drop_ins.map(fs::DirEntry::path).collect();
    files.sort();
    files.insert(0, MAIN_FILE.into());
    Ok(files)
}
