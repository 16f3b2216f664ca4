//! The settings that say how the daemon behaves, and where it finds its source.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use crate::source::kops::release::Release;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Daemon {
    /// The path or URL of the node's config, in any format.
    pub source: Option<String>,
    /// The mean time between two looks at a remote source.
    poll_seconds: NonZeroU32,
    /// A change found in a followed store waits a random time up to this.
    pub spread_seconds: u32,
    /// What to do when something else changes what nodeupd manages.
    pub drift: Drift,
    /// The mean time between two looks for drift that raises no event.
    sweep_seconds: NonZeroU32,
    /// Report changes to a running node, and make none unasked.
    pub report_only: bool,
    /// Make changes that disturb running pods, rather than hold them.
    pub allow_disruption: bool,
    /// Abandon the lifecycle action of a new node that is not up and registered, or warm, after this long.
    pub abandon_after_seconds: Option<NonZeroU32>,
    /// How many revisions are kept to go back to.
    #[serde(deserialize_with = "at_least_two")]
    #[schemars(range(min = 2))]
    pub keep_revisions: u32,
}

impl Default for Daemon {
    fn default() -> Self {
        Self {
            source: None,
            poll_seconds: NonZeroU32::MIN.saturating_add(299),
            spread_seconds: 300,
            drift: Drift::Repair,
            sweep_seconds: NonZeroU32::MIN.saturating_add(299),
            report_only: false,
            allow_disruption: false,
            abandon_after_seconds: None,
            keep_revisions: 5,
        }
    }
}

impl Daemon {
    pub fn poll_interval(&self) -> Duration {
        Duration::from_secs(self.poll_seconds.get().into())
    }

    pub fn sweep_interval(&self) -> Duration {
        Duration::from_secs(self.sweep_seconds.get().into())
    }
}

fn at_least_two<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    let count = Some(u32::deserialize(deserializer)?).filter(|count| *count >= 2);
    count.ok_or_else(|| D::Error::custom("expected at least 2: the current revision and one to go back to"))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Drift {
    #[default]
    Repair,
    Report,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Kops {
    /// The boot config's path or URL.
    pub conf: Option<String>,
    /// The kops release whose nodeup to match, such as "1.35".
    #[serde(serialize_with = "release_text::serialize", deserialize_with = "release_text::deserialize")]
    #[schemars(with = "Option<String>")]
    pub release: Option<Release>,
    /// Apply whatever the store holds, whether or not it matches `NodeupConfigHash`.
    pub follow_store: bool,
    /// nodeup's `--cache`.
    pub cache: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Eks {
    /// Where the `NodeConfig` documents are, as for nodeadm's `--config-source`.
    pub sources: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Aws {
    /// Do not go on without random bytes from KMS.
    pub require_kms: bool,
    /// The lifecycle hook to complete once the node is up or warm.
    pub lifecycle_hook: Option<String>,
    /// The hook's group. Without it, Auto Scaling is asked.
    pub auto_scaling_group: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Gce {
    /// The TPM's device or socket.
    pub tpm: Option<PathBuf>,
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
