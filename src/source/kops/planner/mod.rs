//! Turns kops' config and the machine's facts into a plan. Nothing here reads or changes anything.

pub mod assets;
mod context;
mod control_plane;
mod credentials;

use std::collections::{BTreeMap, BTreeSet};

pub use context::Context;
pub use credentials::{Issued, KUBERNETES_CA, Subject};

use super::release::Release;
use super::schema::{BootConfig, NodeupConfig};
use crate::facts::{Facts, Wanted};
use crate::plan::{Builder, Plan};
use crate::problem::Result;
use crate::secret::Secret;

/// What must be gathered before [`plan`] is called.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Needs {
    /// Locations in the state store.
    pub objects: Vec<String>,
    /// Those of the objects that this node may have no right to read. A refusal counts as absence.
    pub may_be_denied: BTreeSet<String>,
    pub facts: Wanted,
}

#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub boot: &'a BootConfig,
    pub config: &'a NodeupConfig,
    pub release: Release,
    pub facts: &'a Facts,
    /// By location. One that the store lacks is absent.
    pub objects: &'a BTreeMap<String, Secret<Vec<u8>>>,
    /// From kops-controller, by name.
    pub node_secrets: &'a BTreeMap<String, Secret<Vec<u8>>>,
    /// Whether the instance is being prepared for a warm pool, and so must not join.
    pub warming: bool,
}

pub fn needs(_boot: &BootConfig, _config: &NodeupConfig, _release: Release) -> Needs {
    Needs::default()
}

pub fn plan(inputs: &Inputs) -> Result<Plan> {
    let _cx = Context::new(inputs)?;
    Builder::default().finish()
}
