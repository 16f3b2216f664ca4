//! Marks what cannot change under running pods, for [`crate::plan::compare`].
//!
//! The marks follow from the planned files, so they hold for every source, and for what is laid over one.

mod containerd;
mod kubelet;
mod service;
mod static_pods;
#[cfg(test)]
mod tests;

pub use kubelet::kubelet_setting;
pub use static_pods::daemon_set_reads;

use super::KUBELET;
use super::version::Version;
use crate::plan::{Builder, Content, File, Guard, Id, Plan, Resource, Spec};
use crate::problem::Result;

/// Comes last in planning. After more changes it can be called again.
pub fn mark(plan: &mut Builder) -> Result<()> {
    let kubelet = kubelet::Settings::planned(plan);
    static_pods::mark(plan, &kubelet.manifests());
    containerd::mark(plan);
    kubelet.mark(plan)
}

/// Marks the resource that installs kubelet or containerd. Only a patch release is safe under running pods.
pub fn program(resource: &mut Resource, name: &str, version: Option<Version>) {
    let asset = match &resource.spec {
        Spec::File(File { content: Content::Asset { asset, .. }, .. }) => asset,
        Spec::Unpack(unpack) => &unpack.asset,
        _ => &resource.id,
    };
    let value = version.map_or_else(|| asset.name.clone(), |Version(major, minor)| format!("{major}.{minor}"));
    let guard = Guard::new(value, "all but a patch release needs a drained node").otherwise("the image's");
    resource.guard(format!("{name}'s version"), guard);
}

/// The value that the planned files give one of kubelet's flags, unless it is empty.
pub fn kubelet_flag(plan: &Plan, name: &str) -> Option<String> {
    let flags = service::Flags::of(&service::inputs(plan.resources().iter(), KUBELET));
    flags.get(name).filter(|value| !value.is_empty()).map(str::to_owned)
}

/// A planned file whose contents are known.
fn text(resource: &Resource) -> Option<(&File, &str)> {
    let Spec::File(file) = &resource.spec else { return None };
    Some((file, file.text()?))
}

/// Takes the name from any other resource that has it.
fn set_guard(plan: &mut Builder, holder: &Id, name: &str, guard: Guard) {
    let holders: Vec<_> = plan.iter().filter(|other| other.guards.contains_key(name)).map(Resource::id).collect();
    edit(plan, holders, |other| _ = other.guards.remove(name));
    if let Some(resource) = plan.get_mut(holder) {
        resource.guard(name, guard);
    }
}

fn edit(plan: &mut Builder, ids: Vec<Id>, change: impl Fn(&mut Resource)) {
    for id in ids {
        if let Some(resource) = plan.get_mut(&id) {
            change(resource);
        }
    }
}
