//! Turns kops' config and the machine's facts into a plan. Nothing here reads or changes anything.

pub mod assets;
mod containerd;
mod context;
mod control_plane;
mod credentials;
mod file_assets;
mod hooks;
mod images;
mod kube_proxy;
mod kubelet;
mod network;
mod secrets;
mod static_pod;
mod system;
#[cfg(test)]
mod tests;
mod unit_inputs;

use std::collections::{BTreeMap, BTreeSet};

pub use context::Context;
pub use credentials::{Issued, KUBERNETES_CA, Subject};

use super::release::Release;
use super::schema::{BootConfig, NodeupConfig};
use super::settings::Settings;
use crate::cloud::Provider;
use crate::facts::{Facts, Wanted};
use crate::node::guards;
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

pub fn needs(boot: &BootConfig, config: &NodeupConfig, release: Release) -> Needs {
    let mut needs = Needs::default();
    system::needs(boot, &mut needs);
    kubelet::needs(boot, config, &mut needs);
    network::needs(config, &mut needs);
    secrets::needs(boot, config, &mut needs);
    control_plane::needs(&mut needs, boot, config, release);
    needs.objects.sort();
    needs.objects.dedup();
    needs.facts.instance_type |= containerd::wants_instance_type(config);
    needs.facts.instance_type &= boot.cloud_provider == Provider::Aws;
    needs
}

pub fn plan(inputs: &Inputs) -> Result<Plan> {
    let cx = &Context::new(inputs)?;
    let mut builder = Builder::default();
    let plan = &mut builder;
    for warning in cx.kube_proxy.iter().chain([&cx.kubelet]).flat_map(Settings::warnings) {
        plan.warn(warning.clone());
    }
    // Some parts look at what is planned already: hooks and images follow containerd's unit, a hook that runs
    // a unit keeps it unmasked, and a file asset keeps the mode of a planned folder.
    containerd::plan(cx, plan)?;
    hooks::plan(cx, plan)?;
    images::plan(cx, plan)?;
    system::plan(cx, plan)?;
    kubelet::plan(cx, plan)?;
    kube_proxy::plan(cx, plan)?;
    network::plan(cx, plan)?;
    secrets::plan(cx, plan);
    file_assets::plan(cx, plan)?;
    control_plane::plan(cx, plan)?;
    if hooks::any(cx) {
        plan.let_nothing_be_late();
    }
    unit_inputs::follow(plan);
    guards::mark(plan)?;
    builder.finish()
}
