//! nodeupd's own settings: `config.toml`, then the drop-ins in order of name.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::problem::{Code, OrProblem, Problem, Result};
use crate::source::kops::release::Release;

pub const MAIN_FILE: &str = "/etc/nodeupd/config.toml";
pub const DROP_INS: &str = "/etc/nodeupd/config.d";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub daemon: Daemon,
    pub kops: Kops,
    pub aws: Aws,
    pub gce: Gce,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Daemon {
    poll_seconds: std::num::NonZeroU32,
}

impl Default for Daemon {
    fn default() -> Self {
        Self { poll_seconds: std::num::NonZeroU32::MIN.saturating_add(299) }
    }
}

impl Daemon {
    /// The mean time between two looks at a remote source.
    pub fn poll_interval(&self) -> Duration {
        Duration::from_secs(self.poll_seconds.get().into())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Kops {
    /// The boot config's path or URL.
    pub conf: Option<String>,
    #[serde(with = "release_text")]
    pub release: Option<Release>,
    /// Apply whatever the store holds, whether or not it matches `NodeupConfigHash`.
    pub follow_store: bool,
    /// nodeup's `--cache`.
    pub cache: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Aws {
    pub require_kms: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Gce {
    /// The TPM's device or socket.
    pub tpm: Option<PathBuf>,
}

impl Settings {
    pub fn load() -> Result<Self> {
        let mut merged = toml::Table::new();
        for path in files()? {
            let text = match fs::read_to_string(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                result => result.or_problem(Code::SettingsInvalid, path.display())?,
            };
            merge(&mut merged, parse(&text, &path)?);
        }
        merged.try_into().map_err(|error| Problem::new(Code::SettingsInvalid, error.message()).at(DROP_INS))
    }
}

/// One file's settings. Each file is checked by itself, so that an error has its line.
pub fn parse(text: &str, path: &Path) -> Result<toml::Table> {
    // The error's own text quotes the whole line, which may hold a secret.
    let invalid = |error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        Problem::new(Code::SettingsInvalid, error.message()).at(format_args!("{}:{line}", path.display()))
    };
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    toml::from_str::<Settings>(text).map_err(invalid)?;
    text.parse().map_err(invalid)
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

/// Tables merge key by key. Any other value replaces the earlier one.
fn merge(base: &mut toml::Table, over: toml::Table) {
    for (key, value) in over {
        match (base.get_mut(&key), value) {
            (Some(toml::Value::Table(base)), toml::Value::Table(over)) => merge(base, over),
            (_, value) => {
                base.insert(key, value);
            }
        }
    }
}

mod release_text {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Release;

    pub fn serialize<S: Serializer>(release: &Option<Release>, serializer: S) -> Result<S::Ok, S::Error> {
        release.map(|release| release.to_string()).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Release>, D::Error> {
        String::deserialize(deserializer)?.parse().map(Some).map_err(D::Error::custom)
    }
}
