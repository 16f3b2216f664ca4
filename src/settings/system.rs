//! The settings that describe the rest of the machine: files, units, mounts and hooks.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::values::{AbsolutePath, Base64, Checksums, Mode, Name, Parsed, UnitId, WebUrl, Word};
use crate::node::{CONTAINERD, KUBELET};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct System {
    /// Packages to install if they are missing.
    pub packages: Vec<Parsed<Word>>,
    /// Kernel modules to load.
    pub modules: Vec<Parsed<Name>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub path: Parsed<AbsolutePath>,
    /// The file's text.
    pub content: Option<String>,
    /// The file's bytes.
    pub base64: Option<Parsed<Base64>>,
    /// Where to download the file.
    pub url: Option<Parsed<WebUrl>>,
    /// The hash of the download, or a table with one for each architecture.
    pub sha256: Option<Checksums>,
    /// In octal, if it is not "0644".
    pub mode: Option<Parsed<Mode>>,
    pub owner: Option<Parsed<Name>>,
    pub group: Option<Parsed<Name>>,
    /// Keep it out of diffs, as is done anyway if others cannot read it.
    #[serde(default)]
    pub secret: bool,
    /// Units to restart when it changes.
    #[serde(default)]
    pub restart: Vec<Parsed<UnitId>>,
}

impl File {
    pub(super) fn flaw(&self) -> Option<&'static str> {
        let given = [self.content.is_some(), self.base64.is_some(), self.url.is_some()];
        if given.into_iter().filter(|given| *given).count() != 1 {
            return Some("give one of content, base64 and url");
        }
        (self.url.is_some() != self.sha256.is_some()).then_some("url and sha256 go together")
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Unit {
    /// Without a suffix, it is a service.
    pub name: Parsed<UnitId>,
    /// The unit file, unless the machine has it.
    pub content: Option<String>,
    /// The text of each drop-in, by name.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, String>")]
    pub drop_ins: BTreeMap<Parsed<Name>, String>,
    pub state: Option<State>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Running,
    Once,
    Stopped,
    Masked,
    Unmanaged,
}

impl Unit {
    /// Such as `getty@.service`, which only its instances can run.
    pub fn is_template(&self) -> bool {
        self.name.as_str().contains("@.")
    }

    pub(super) fn flaw(&self) -> Option<&'static str> {
        match self.state? {
            _ if [KUBELET, CONTAINERD].contains(&self.name.as_str()) => Some("nodeupd decides the state of this unit"),
            _ if self.is_template() => Some("a template has no state: name an instance"),
            State::Masked if self.content.is_some() => Some("a masked unit has no content"),
            _ => None,
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Mount {
    pub path: Parsed<AbsolutePath>,
    /// A device, a share, or a folder to bind.
    pub source: String,
    /// Without it, the source is a folder to bind.
    pub filesystem: Option<Parsed<Name>>,
    #[serde(default)]
    pub options: Vec<String>,
    /// Format the device if it is blank.
    #[serde(default)]
    pub format: bool,
    /// More arguments for mkfs.
    #[serde(default)]
    pub format_options: Vec<String>,
}

impl Mount {
    pub(super) fn flaw(&self) -> Option<&'static str> {
        let is_path = self.source.parse::<AbsolutePath>().is_ok();
        let is_line = |text: &String| !text.is_empty() && !text.contains(char::is_control);
        let rules = [
            (self.options.iter().chain([&self.source]).all(is_line), "the source and each option must be one line"),
            (!self.format || (is_path && self.filesystem.is_some()), "format needs a device's path and a filesystem"),
            (self.format || self.format_options.is_empty(), "format_options needs format = true"),
            (self.filesystem.is_some() || (is_path && !self.source.starts_with("/dev/")), "filesystem is missing"),
        ];
        rules.into_iter().find_map(|(holds, cause)| (!holds).then_some(cause))
    }
}

/// A script that runs once in each boot, and again when it is changed. Those of one stage run in their order.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Hook {
    pub name: Parsed<Name>,
    /// Run by `sh -e`, unless it starts with `#!`.
    pub run: String,
    #[serde(default)]
    pub stage: Stage,
    /// Go on if it fails.
    #[serde(default)]
    pub optional: bool,
    #[serde(default = "five_minutes", deserialize_with = "timeout")]
    #[schemars(range(min = 1, max = LONGEST_HOOK))]
    pub timeout_seconds: u32,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    BeforeContainerd,
    #[default]
    BeforeKubelet,
    AfterKubelet,
}

/// Under the time that the engine gives a unit's job.
const LONGEST_HOOK: u32 = 840;

fn five_minutes() -> u32 {
    300
}

fn timeout<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    let seconds = Some(u32::deserialize(deserializer)?).filter(|seconds| (1..=LONGEST_HOOK).contains(seconds));
    seconds.ok_or_else(|| D::Error::custom(format_args!("expected 1 to {LONGEST_HOOK}")))
}
