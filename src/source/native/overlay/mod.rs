//! Lays the settings over a plan. Where both say something, the settings win.

mod containerd;
mod flags;
mod hooks;
mod kubelet;
mod mounts;
mod system;
mod units;

use std::path::Path;

use super::Context;
use crate::node::containerd::full_reference;
use crate::node::{guards, programs};
use crate::plan::{Builder, Content, File, Id, ImageSource, Kind, Spec};
use crate::problem::{Code, Problem, Result};

pub fn plan(cx: &Context, plan: &mut Builder) -> Result<()> {
    install_programs(cx, plan)?;
    // Files come first, so that keys are also merged into a config file that was given whole.
    system::files(cx, plan)?;
    system::kernel(cx, plan);
    system::packages(cx, plan)?;
    kubelet::plan(cx, plan)?;
    containerd::plan(cx, plan)?;
    for image in &cx.document.images.pull {
        programs::image(plan, ImageSource::Pull(full_reference(image)));
    }
    hooks::plan(cx, plan)?;
    units::plan(cx, plan);
    mounts::plan(cx, plan)?;
    if !cx.document.hook.is_empty() || !cx.document.unit.is_empty() {
        plan.let_nothing_be_late();
    }
    plan.remove_unused_assets();
    guards::mark(plan)
}

fn install_programs(cx: &Context, plan: &mut Builder) -> Result<()> {
    let is_kubelet = |file: &&File| file.path.ends_with("kubelet") && matches!(file.content, Content::Asset { .. });
    let path = files(plan).find(is_kubelet).map(|file| file.path.display().to_string());
    if path.is_none() && cx.programs.kubelet.is_some() {
        return Err(unsupported("assets.kubelet", "install kubelet"));
    }
    cx.programs.install(plan, &path.unwrap_or_default())
}

fn files(plan: &Builder) -> impl Iterator<Item = &File> {
    plan.iter().filter_map(|resource| if let Spec::File(file) = &resource.spec { Some(file) } else { None })
}

fn file_at(plan: &Builder, path: impl AsRef<Path>) -> Option<&File> {
    if let Spec::File(file) = &plan.get(&Id::of_path(Kind::File, path))?.spec { Some(file) } else { None }
}

fn unit_id(name: impl std::fmt::Display) -> Id {
    Id::new(Kind::Unit, name)
}

fn unsupported(key: &str, what: &str) -> Problem {
    Problem::new(Code::ConfigUnsupported, format!("{key} would have no effect, as the node's source does not {what}"))
}
