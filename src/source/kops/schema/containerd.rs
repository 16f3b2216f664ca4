//! The settings of containerd and of its extra runtimes.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::facts::Arch;
use crate::secret::Secret;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Containerd {
    pub version: String,
    pub skip_install: bool,
    pub install_crictl: bool,
    pub install_nerdctl: bool,
    pub packages: Packages,
    pub runc: Runc,

    pub address: String,
    pub log_level: String,
    pub root: String,
    pub state: String,

    /// The whole of `config.toml`. It may hold registry passwords, as may the additions.
    pub config_override: Option<Secret<String>>,
    /// Values by dotted TOML key.
    pub config_additions: BTreeMap<String, Secret<Value>>,
    pub registry_mirrors: BTreeMap<String, Vec<String>>,
    pub use_ecr_credentials_for_mirrors: bool,
    pub sandbox_image: Option<String>,
    pub selinux_enabled: bool,
    pub nri: Option<Nri>,
    pub nvidia_gpu: NvidiaGpu,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Runc {
    pub packages: Packages,
}

/// A download of the user's choice. kops lists it among the assets too.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Packages {
    url_amd64: String,
    url_arm64: String,
}

impl Packages {
    pub fn url(&self, arch: Arch) -> &str {
        match arch {
            Arch::Amd64 => &self.url_amd64,
            Arch::Arm64 => &self.url_arm64,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Nri {
    pub enabled: Option<bool>,
    pub plugin_registration_timeout: Option<String>,
    pub plugin_request_timeout: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NvidiaGpu {
    pub enabled: bool,
    /// The driver.
    pub package: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct GVisor {
    pub enabled: bool,
    pub platform: String,
}
