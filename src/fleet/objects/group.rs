//! A group: one ConfigMap with what the operator wants and how far the controller is.
//!
//! Both are written under the same `resourceVersion`. So a controller with a stale view, or one that has lost the lead,
//! can neither exceed the limit nor start a node after a pause.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Assignment, GroupName, Millis, RevisionId, label};
use crate::problem::{Code, OrProblem, Problem, Result};

const VERSION: u32 = 1;
const SPEC: &str = "spec";
const PROGRESS: &str = "progress";

#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub name: GroupName,
    pub spec: Spec,
    pub progress: Progress,
    pub uid: String,
    pub resource_version: String,
}

/// What the operator wants.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    /// The oldest first. The last is the target.
    pub revisions: Vec<Published>,
    /// Counts new targets and resumptions after a halt. Each round starts with a canary.
    pub round: u64,
    /// The target is one that the operator went back to.
    pub reverted: bool,
    pub paused: bool,
    pub max_parallel: u16,
    pub deadline_seconds: u32,
    /// Nodes that are left out until the target changes.
    pub skipped: BTreeSet<String>,
    /// What the controller last found in the state store, so that a revert is not undone at once.
    pub followed: Option<RevisionId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Published {
    pub id: RevisionId,
    /// RFC 3339.
    pub time: String,
    /// What it holds and where that came from, for people.
    pub summary: String,
    /// It holds nothing, so a node that never had a revision is on it already.
    #[serde(default)]
    pub empty: bool,
}

/// The controller's own record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    /// The round of which the next three fields speak.
    pub round: u64,
    pub canary_passed: bool,
    pub halt: Option<Halt>,
    /// How many nodes in a row have left the cluster during their move.
    pub vanished: u8,
    /// The last revision that some node applied.
    pub proven: Option<RevisionId>,
    /// By node. A move is recorded here before the node is told.
    pub moves: BTreeMap<String, Move>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Halt {
    pub node: String,
    pub reason: String,
    #[serde(default)]
    pub control_plane: bool,
}

/// One node's turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Move {
    pub revision: RevisionId,
    pub round: u64,
    pub assigned: Millis,
    pub control_plane: bool,
    /// When it was drained and allowed to disturb pods.
    pub drained: Option<Millis>,
}

impl Default for Spec {
    fn default() -> Self {
        Self {
            revisions: Vec::new(),
            round: 0,
            reverted: false,
            paused: false,
            max_parallel: 1,
            deadline_seconds: 900,
            skipped: BTreeSet::new(),
            followed: None,
        }
    }
}

impl Spec {
    pub fn target(&self) -> Option<&Published> {
        self.revisions.last()
    }

    /// A ConfigMap's `data` with only this.
    pub fn data(&self) -> Value {
        json!({SPEC: encode(json!(self))})
    }
}

impl Progress {
    /// A ConfigMap's `data` with only this.
    pub fn data(&self) -> Value {
        json!({PROGRESS: encode(json!(self))})
    }
}

impl Move {
    pub fn assignment(&self, group: &GroupName, may_disrupt: bool) -> Assignment {
        Assignment { group: group.clone(), revision: self.revision, assigned: self.assigned, may_disrupt }
    }
}

impl Group {
    /// `None` if the ConfigMap is no group's.
    pub fn name_of(map: &ConfigMap) -> Option<GroupName> {
        let name: GroupName = map.labels().get(label::GROUP)?.parse().ok()?;
        (map.name_any() == name.object_name()).then_some(name)
    }

    pub fn read(name: GroupName, map: &ConfigMap) -> Result<Self> {
        Ok(Self {
            name,
            spec: decode(map, SPEC)?,
            progress: decode(map, PROGRESS)?,
            uid: map.uid().unwrap_or_default(),
            resource_version: map.resource_version().unwrap_or_default(),
        })
    }

    /// One of an earlier round is over, even if the controller has not yet taken it away.
    pub fn halt(&self) -> Option<&Halt> {
        self.progress.halt.as_ref().filter(|_| self.progress.round == self.spec.round)
    }

    pub fn is_running(&self) -> bool {
        !self.spec.paused && self.halt().is_none()
    }
}

fn encode(mut record: Value) -> String {
    if let Some(fields) = record.as_object_mut() {
        fields.insert("version".to_owned(), VERSION.into());
    }
    format!("{record:#}")
}

fn decode<T: DeserializeOwned + Default>(map: &ConfigMap, key: &str) -> Result<T> {
    let Some(text) = map.data.as_ref().and_then(|data| data.get(key)) else { return Ok(T::default()) };
    let place = format!("ConfigMap {}: {key}", map.name_any());
    let record: Value = serde_json::from_str(text).or_problem(Code::ConfigInvalid, &place)?;
    match record.get("version").and_then(Value::as_u64) {
        Some(version) if version > VERSION.into() => {
            Err(Problem::new(Code::StateTooNew, format!("{place}: version {version} needs a newer nodeupd")))
        }
        _ => serde_json::from_value(record).or_problem(Code::ConfigInvalid, &place),
    }
}
