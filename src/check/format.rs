//! Tells a file's format from its content, even if it is broken.

use std::fmt;
use std::path::Path;

use serde::Serialize;

use crate::input::tree::Tree;
use crate::input::yaml::{self, LeadingZero};
use crate::input::{self, Malformed, mime};
use crate::problem::{Code, Problem, Result};
use crate::source::kops::user_data;
use crate::source::{aks, eks};

/// Keys that only the one has.
const BOOT_MARKS: [&str; 5] = ["InstanceGroupRole", "InstanceGroupName", "CloudProvider", "ConfigBase", "ConfigServer"];
const NODE_MARKS: [&str; 7] =
    ["KubernetesVersion", "KubeletConfig", "Assets", "KeypairIDs", "containerdConfig", "FileAssets", "Hooks"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    KopsBootConfig,
    KopsNodeConfig,
    KopsUserData,
    EksNodeConfig,
    EksctlClusterConfig,
    AksNodeConfig,
    Settings,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::KopsBootConfig => "kops boot config",
            Self::KopsNodeConfig => "kops node config",
            Self::KopsUserData => "kops user data",
            Self::EksNodeConfig => "EKS NodeConfig",
            Self::EksctlClusterConfig => "eksctl ClusterConfig",
            Self::AksNodeConfig => "AKS node config",
            Self::Settings => "settings",
        })
    }
}

impl Format {
    /// Takes unwrapped bytes. The name counts only where they show no format at all.
    pub fn of(name: &str, plain: &[u8]) -> Result<Self> {
        if user_data::boot_config(plain)?.is_some() {
            return Ok(Self::KopsUserData);
        }
        if mime::boundary(plain).is_some() {
            return Ok(Self::EksNodeConfig);
        }
        let text = input::text(plain).map_err(Malformed::problem)?;
        let first = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
        let is_for_cloud_init = ["#!", "#cloud-", "#include"].iter().any(|start| text.trim_start().starts_with(start));
        let unknown = |cause: &str| Problem::new(Code::ConfigInvalid, cause);
        let found = match first {
            _ if is_for_cloud_init => {
                Err(unknown("it is for cloud-init, and writes no boot config of kops (kube_env.yaml)"))
            }
            None if text.trim().is_empty() => Err(unknown("it is empty")),
            first if first.is_none_or(is_toml) => Ok(Self::Settings),
            _ => Self::of_yaml(&text),
        };
        found.or_else(|problem| if has_toml_name(name) { Ok(Self::Settings) } else { Err(problem) })
    }

    fn of_yaml(text: &str) -> Result<Self> {
        let documents = yaml::documents(text, LeadingZero::Text);
        let top = documents.as_ref().ok().and_then(|documents| documents.first()).map(|(_, tree)| tree);
        let has = |marks: &[&str]| {
            marks.iter().any(|mark| match top {
                Some(tree) => tree.entries().iter().any(|entry| entry.key.eq_ignore_ascii_case(mark)),
                None => text.contains(&format!("{mark}:")) || text.contains(&format!("\"{mark}\"")),
            })
        };
        let is_eksctl = |tree: &Tree| {
            tree.text("kind") == Some("ClusterConfig")
                || tree.text("apiVersion").is_some_and(|it| it.starts_with("eksctl.io"))
        };
        let is_json = text.trim_start().starts_with('{');
        Ok(match () {
            () if top.map_or_else(|| text.contains("eksctl.io/v1"), is_eksctl) => Self::EksctlClusterConfig,
            () if eks::recognises(text.as_bytes()) => Self::EksNodeConfig,
            () if is_json && aks::recognises(text.as_bytes()) => Self::AksNodeConfig,
            () if has(&BOOT_MARKS) => Self::KopsBootConfig,
            () if has(&NODE_MARKS) => Self::KopsNodeConfig,
            () => {
                documents.map_err(Malformed::problem)?;
                let cause = "it is none of: kops' boot config, node config or user data; EKS user data; an eksctl \
                             ClusterConfig; an AKS node config; nodeupd's TOML";
                return Err(Problem::new(Code::ConfigInvalid, cause));
            }
        })
    }
}

/// Whether a file's first line that is no comment is `[table]` or `key = value`.
fn is_toml(line: &str) -> bool {
    let is_key = |text: &str| !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "_-.\"' \t".contains(c));
    match line.strip_prefix("[[").or_else(|| line.strip_prefix('[')) {
        Some(header) => header.trim_start().starts_with(|c: char| c.is_alphabetic() || "\"'".contains(c)),
        None => line.split_once('=').is_some_and(|(key, _)| is_key(key)),
    }
}

fn has_toml_name(name: &str) -> bool {
    Path::new(name).extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}
