//! A revision: what a group's nodes run in place of, or on top of, their own source. It is an immutable Secret.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret as KubeSecret;
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::{GroupName, NAMESPACE, RevisionId, label};
use crate::problem::{Code, OrProblem, Problem, Result};
use crate::secret::Secret;

const VERSION: u32 = 1;
const KEY: &str = "revision.json";
const TYPE: &str = "nodeupd/revision";
/// The API server's limit for a Secret's data.
const LARGEST: usize = 1 << 20;

/// It is whole: nothing of an earlier revision stays. With neither part, a node goes back to its own source.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    /// In place of the node config that the node's own source gives.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<Base>,
    /// nodeupd's TOML, read after the node's own files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settings: Option<Secret<String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Base {
    /// The node keeps its boot config, but for the pin. A node that reads the state store goes on reading there the
    /// objects that the config names, so no CA's key is ever copied to a revision.
    Kops {
        /// `nodeupconfig.yaml`, byte for byte.
        config: Secret<String>,
        /// Its `NodeupConfigHash`.
        pin: String,
        /// What kops-controller would send along, by name. If `None`, the node keeps those that it has.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        secrets: Option<BTreeMap<String, Secret<String>>>,
    },
    /// One or more NodeConfigs, in any form of text that user data may have.
    Eks { config: Secret<String> },
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    group: GroupName,
    #[serde(flatten)]
    revision: Revision,
}

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

impl Revision {
    /// What it holds, for people.
    pub fn summary(&self) -> &'static str {
        match (&self.base, &self.settings) {
            (None, None) => "each node's own source",
            (None, Some(_)) => "settings",
            (Some(Base::Kops { .. }), None) => "kops config",
            (Some(Base::Kops { .. }), Some(_)) => "kops config and settings",
            (Some(Base::Eks { .. }), None) => "NodeConfig",
            (Some(Base::Eks { .. }), Some(_)) => "NodeConfig and settings",
        }
    }

    pub fn seal(&self, group: &GroupName) -> Result<(RevisionId, KubeSecret)> {
        let stored = Stored { version: VERSION, group: group.clone(), revision: self.clone() };
        let bytes = serde_json::to_vec(&stored).or_problem(Code::InputInvalid, "the revision")?;
        if bytes.len() > LARGEST {
            let cause = format!("the revision takes {} bytes, and a Secret holds at most {LARGEST}", bytes.len());
            return Err(Problem::new(Code::InputInvalid, cause));
        }
        let id = RevisionId::of(&bytes);
        let metadata = ObjectMeta {
            name: Some(group.secret_name(id)),
            namespace: Some(NAMESPACE.to_owned()),
            labels: Some([(label::GROUP.to_owned(), group.to_string())].into()),
            ..ObjectMeta::default()
        };
        let data = Some([(KEY.to_owned(), ByteString(bytes))].into());
        Ok((id, KubeSecret { metadata, data, immutable: Some(true), type_: Some(TYPE.to_owned()), string_data: None }))
    }

    /// Verifies that the Secret holds exactly this revision, and that it was published for this group.
    pub fn open(secret: Option<&KubeSecret>, group: &GroupName, id: RevisionId) -> Result<Self> {
        let invalid = |cause: &str| Problem::new(Code::RevisionInvalid, format!("revision {}: {cause}", id.short()));
        let secret = secret.ok_or_else(|| invalid("its Secret is gone"))?;
        let bytes = secret.data.as_ref().and_then(|data| data.get(KEY)).map_or(&[][..], |bytes| &bytes.0);
        if RevisionId::of(bytes) != id {
            return Err(invalid("the Secret does not match its hash"));
        }
        // serde's own words could quote a secret.
        match serde_json::from_slice(bytes) {
            Ok(Versioned { version: VERSION }) => {}
            Ok(Versioned { version }) => return Err(invalid(&format!("version {version} needs a newer nodeupd"))),
            Err(_) => return Err(invalid("it is not JSON with a version")),
        }
        match serde_json::from_slice::<Stored>(bytes) {
            Ok(stored) if stored.group == *group => Ok(stored.revision),
            Ok(stored) => Err(invalid(&format!("it is for the group {}, not {group}", stored.group))),
            Err(_) => Err(invalid("it holds what this nodeupd does not know")),
        }
    }
}
