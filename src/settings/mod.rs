//! nodeupd's own settings: `config.toml`, then the drop-ins in order of name.

mod daemon;
mod document;
mod flaw;
mod fleet;
pub mod kubelet_keys;
pub mod node;
pub mod placeholders;
mod read;
mod report;
pub mod system;
pub mod tree;
pub mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::{fs, io};

pub use daemon::{Aws, Daemon, Drift, Eks, Gce, Kops};
pub use document::{Document, schema};
pub use flaw::{closest, squashed};
pub use fleet::Fleet;
pub use read::outline;
pub use report::Report;
use serde::Serialize;
use tree::Tree;

use crate::cloud::Provider;
use crate::input;
use crate::plan::{Content, File, Plan, Spec};
use crate::problem::{Code, OrProblem, Problem, Result};
use crate::secret::Secret;

pub const FOLDER: &str = "/etc/nodeupd";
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
    pub fleet: Fleet,
    pub report: Report,
    /// Keys of kubelet's config that nodeupd does not know.
    pub warnings: Vec<Problem>,
    cloud: Option<Provider>,
    /// The file that was read after the machine's.
    extra: Option<PathBuf>,
    /// The origin and text of a fleet's TOML, which was read last of all.
    assigned: Option<(String, Secret<String>)>,
    /// All files, merged.
    tree: Secret<Tree>,
}

impl Settings {
    pub fn load() -> Result<Self> {
        Self::load_with(None)
    }

    /// The machine's settings, with another file as the last drop-in.
    pub fn load_with(extra: Option<&Path>) -> Result<Self> {
        Self::read(&BTreeMap::new(), extra)
    }

    /// The settings as they will be once this plan is applied, which may deliver some as a kops file asset does.
    /// They then count from the first start of kubelet, and invalid ones are refused before they are written.
    pub fn after(&self, plan: &Plan) -> Result<Self> {
        let planned: BTreeMap<_, _> = plan.resources().iter().filter_map(|it| settings_in(&it.spec)).collect();
        if planned.is_empty() {
            return Ok(self.clone());
        }
        let local = Self::read(&planned, self.extra.as_deref())?;
        self.assigned.iter().try_fold(local, |local, (origin, text)| local.with_assigned(origin, text.expose()))
    }

    /// With the TOML of a fleet's revision over them. It cannot take the node out of the fleet, which could not undo that.
    pub fn with_assigned(self, origin: &str, text: &str) -> Result<Self> {
        let rollouts = self.fleet.rollouts;
        let mut settings = self.with(origin, text)?;
        settings.fleet.rollouts = rollouts;
        Ok(Self { assigned: Some((origin.to_owned(), Secret::new(text.to_owned()))), ..settings })
    }

    fn read(planned: &BTreeMap<&Path, &[u8]>, extra: Option<&Path>) -> Result<Self> {
        let settings = Self::read_others(planned, extra)?;
        let Some(path) = extra else { return Ok(settings) };
        let bytes = input::read_unattended(path).or_problem(Code::ConfigMissing, path.display())?;
        let file = read_file(&path.display().to_string(), &bytes)?;
        Ok(Self { extra: Some(path.into()), ..settings.with_files(path.display(), vec![file])? })
    }

    /// The machine's settings, without those of this file.
    pub fn load_without(path: &Path) -> Result<Self> {
        Self::read_others(&BTreeMap::new(), Some(path))
    }

    fn read_others(planned: &BTreeMap<&Path, &[u8]>, extra: Option<&Path>) -> Result<Self> {
        let mut paths = drop_ins()?;
        paths.extend(planned.keys().filter(|path| is_drop_in(path)).map(PathBuf::from));
        // Lists add up, so a file must not count twice.
        let resolved = extra.and_then(|extra| extra.canonicalize().ok());
        let is_extra = |path: &Path| resolved.is_some() && path.canonicalize().ok() == resolved;
        let mut files = Vec::new();
        for path in [MAIN_FILE.into()].into_iter().chain(paths).filter(|path| !is_extra(path)) {
            let bytes = planned.get(path.as_path()).map_or_else(|| input::read_unattended(&path), |it| Ok(it.to_vec()));
            if !bytes.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
                let origin = path.display().to_string();
                files.push(read_file(&origin, &bytes.or_problem(Code::SettingsInvalid, &origin)?)?);
            }
        }
        if files.is_empty() { Ok(Self::default()) } else { Self::default().with_files(FOLDER, files) }
    }

    /// These settings with one more file, which is checked by itself so that an error has its line.
    pub fn with(self, origin: impl Display, text: &str) -> Result<Self> {
        let file = read::file(&origin.to_string(), text)?;
        self.with_files(origin, vec![file])
    }

    /// The same for the values of an [`outline`].
    pub fn with_values(self, origin: &str, values: serde_json::Value) -> Result<Self> {
        self.with_files(origin, vec![read::settings(values, &|flaw| flaw.problem().at(origin))?])
    }

    fn with_files(self, origin: impl Display, files: Vec<(Tree, Vec<Problem>)>) -> Result<Self> {
        let (trees, warnings): (Vec<_>, Vec<_>) =
            [(self.tree.expose().clone(), self.warnings)].into_iter().chain(files).unzip();
        let (tree, warnings) = (tree::of_files(trees), warnings.concat());
        let Document { daemon, kops, eks, aws, gce, fleet, report, node, .. } =
            Document::with_samples(&tree).map_err(|flaw| flaw.problem().at(origin))?;
        let cloud = node.cloud.map(|cloud| cloud.0).or(aws.lifecycle_hook.as_ref().map(|_| Provider::Aws));
        Ok(Self {
            daemon,
            kops,
            eks,
            aws,
            gce,
            fleet,
            report,
            warnings,
            cloud,
            extra: self.extra,
            assigned: self.assigned,
            tree: Secret::new(tree),
        })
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

fn read_file(origin: &str, bytes: &[u8]) -> Result<(Tree, Vec<Problem>)> {
    let text = input::decode(bytes).map_err(|problem| Problem { code: Code::SettingsInvalid, ..problem }.at(origin))?;
    read::file(origin, &text)
}

fn drop_ins() -> Result<BTreeSet<PathBuf>> {
    let entries = match fs::read_dir(DROP_INS) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        result => result.and_then(Iterator::collect).or_problem(Code::SettingsInvalid, DROP_INS)?,
    };
    Ok(entries.iter().map(fs::DirEntry::path).filter(|path| is_drop_in(path)).collect())
}

fn is_drop_in(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    path.parent() == Some(Path::new(DROP_INS)) && name.ends_with(".toml") && !name.starts_with('.')
}

fn settings_in(spec: &Spec) -> Option<(&Path, &[u8])> {
    let Spec::File(File { path, content: Content::Bytes(bytes), .. }) = spec else { return None };
    (path == Path::new(MAIN_FILE) || is_drop_in(path)).then_some((path.as_path(), bytes.as_slice()))
}
