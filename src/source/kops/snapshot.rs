//! All that a plan is made from, in a form that is saved, so that the node can be planned with every source down.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Mutex;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::planner::{self, Inputs, Needs};
use super::release::Release;
use super::schema::{BootConfig, NodeupConfig};
use crate::digest::{Digest, Hasher};
use crate::facts::{self, Facts};
use crate::guarded::Guarded;
use crate::input;
use crate::input::typed::Parsed;
use crate::plan::Plan;
use crate::problem::{Code, Problem, Result};
use crate::secret::Secret;

pub type Blobs = BTreeMap<String, Secret<Vec<u8>>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    pub boot: Document,
    pub config: Document,
    /// The store's objects that the config names, by location.
    #[serde(with = "base64_values")]
    pub objects: Blobs,
    /// What kops-controller sent along with the config.
    #[serde(with = "base64_values")]
    pub node_secrets: Blobs,
    pub facts: Facts,
    pub release: ChosenRelease,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Document {
    /// Where it came from, for messages.
    pub origin: String,
    pub text: Secret<String>,
    /// In base64, if the text was unwrapped from other bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    original: Option<Secret<String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChosenRelease {
    #[serde(with = "super::release_choice::as_text")]
    pub release: Release,
    pub reason: String,
}

impl Document {
    pub fn new(origin: impl ToString, bytes: Vec<u8>) -> Result<Self> {
        let origin = origin.to_string();
        let text = input::decode(&bytes).map_err(|problem| problem.at(&origin))?;
        let (text, original) = match str::from_utf8(&bytes) {
            Ok(plain) if input::tidy(plain) == text => (plain.to_owned(), None),
            _ => (text.into_owned(), Some(Secret::new(BASE64_STANDARD.encode(&bytes)))),
        };
        Ok(Self { origin, text: Secret::new(text), original })
    }

    /// As they were given, since that is what kops' hash pins.
    pub fn bytes(&self) -> Cow<'_, [u8]> {
        let original = self.original.as_ref().and_then(|encoded| BASE64_STANDARD.decode(encoded.expose()).ok());
        original.map_or(self.text.expose().as_bytes().into(), Cow::Owned)
    }

    pub fn as_boot_config(&self) -> Result<(BootConfig, Vec<Problem>)> {
        self.placed(BootConfig::parse(self.text.expose().as_bytes()))
    }

    pub fn as_node_config(&self) -> Result<(NodeupConfig, Vec<Problem>)> {
        self.placed(NodeupConfig::parse(self.text.expose().as_bytes()))
    }

    /// The value, and a warning for each unknown key.
    pub(super) fn placed<T>(&self, parsed: Result<Parsed<T>>) -> Result<(T, Vec<Problem>)> {
        let Parsed { value, unknown_keys } = parsed.map_err(|problem| problem.at(&self.origin))?;
        let unknown = |key| Problem::new(Code::ConfigUnknownKey, format!("unknown key {key}")).at(&self.origin);
        Ok((value, unknown_keys.iter().take(input::limits::PROBLEMS).map(unknown).collect()))
    }
}

/// A plan, with what else the phases need from the documents.
pub struct Planned {
    pub plan: Plan,
    pub boot: BootConfig,
    /// The Auto Scaling group whose lifecycle hook is to be completed.
    pub hook_group: Option<String>,
    pub warnings: Vec<Problem>,
}

impl Snapshot {
    /// Covers the documents and all that they name, but not the facts, so it is the same across an instance group.
    pub fn config_hash(&self) -> Digest {
        let mut hasher = Hasher::default();
        hasher.field(input::tidy(self.boot.text.expose()).as_bytes());
        hasher.field(input::tidy(self.config.text.expose()).as_bytes());
        hasher.field(self.release.release.to_string());
        for (name, value) in self.objects.iter().chain(&self.node_secrets) {
            hasher.field(name);
            hasher.field(value.expose());
        }
        hasher.finish()
    }

    /// Every pass asks, and parsing costs more than the rest of one, so the last answer is kept.
    pub fn needs(&self) -> Result<Needs> {
        static LAST: Mutex<Option<(Digest, Needs)>> = Mutex::new(None);
        let (hash, mut last) = (self.config_hash(), LAST.held());
        if let Some((_, needs)) = last.as_ref().filter(|(known, _)| *known == hash) {
            return Ok(needs.clone());
        }
        let ((boot, _), (config, _)) = (self.boot.as_boot_config()?, self.config.as_node_config()?);
        Ok(last.insert((hash, planner::needs(&boot, &config, self.release.release))).1.clone())
    }

    /// A copy with this machine's own facts as they are now.
    pub fn on_this_machine(&self) -> Result<Self> {
        Ok(Self { facts: facts::with_local(self.facts.clone(), &self.needs()?.facts)?, ..self.clone() })
    }

    pub fn plan(&self, warming: bool) -> Result<Planned> {
        let (boot, mut warnings) = self.boot.as_boot_config()?;
        let (config, unknown_keys) = self.config.as_node_config()?;
        let Self { facts, objects, node_secrets, .. } = self;
        let release = self.release.release;
        let inputs = Inputs { boot: &boot, config: &config, release, facts, objects, node_secrets, warming };
        let plan = planner::plan(&inputs).map_err(|problem| match problem.code {
            Code::DistributionUnsupported | Code::FactsUnavailable => problem,
            _ => problem.at(&self.config.origin),
        })?;
        warnings.extend(unknown_keys);
        warnings.extend(plan.warnings().iter().map(|warning| warning.clone().at(&self.config.origin)));
        let hook_group =
            config.enable_lifecycle_hook.then(|| format!("{}.{}", boot.instance_group_name, boot.cluster_name));
        Ok(Planned { plan, boot, hook_group, warnings })
    }
}

mod base64_values {
    use std::collections::BTreeMap;

    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    use super::{Blobs, Secret};

    pub fn serialize<S: Serializer>(blobs: &Blobs, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(blobs.iter().map(|(name, value)| (name, BASE64_STANDARD.encode(value.expose()))))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Blobs, D::Error> {
        let decode = |(name, text)| Ok((name, Secret::new(BASE64_STANDARD.decode(text).map_err(D::Error::custom)?)));
        BTreeMap::<String, String>::deserialize(deserializer)?.into_iter().map(decode).collect()
    }
}
