//! Container images that are on the node before kubelet asks for them.

use std::collections::BTreeSet;

use super::{Context, assets, containerd};
use crate::node::containerd::NAMESPACE;
use crate::node::{CONTAINERD, KUBELET};
use crate::plan::{Builder, ContainerRuntime, Id, Image, ImageSource, Kind, Resource};
use crate::problem::{Code, Problem, Result};

pub fn plan(cx: &Context, plan: &mut Builder) -> Result<()> {
    let arch = cx.facts.arch;
    let mut names = BTreeSet::new();
    for (index, asset) in assets::image_archives(cx.config, arch)?.into_iter().enumerate() {
        if !names.insert(asset.name.clone()) && cx.release.refuses_images_with_one_name() {
            let cause = format!("an earlier image also has the file name {:?}", asset.name);
            return Err(Problem::new(Code::ConfigInvalid, cause).at(format_args!("images.{arch}[{index}]")));
        }
        let asset = plan.add(asset).id();
        add(cx, plan, ImageSource::Import(asset)).only_before(KUBELET);
    }
    if cx.warming {
        for reference in &cx.config.warm_pool_images {
            add(cx, plan, ImageSource::Pull(reference.clone()));
        }
    }
    Ok(())
}

fn add<'p>(cx: &Context, plan: &'p mut Builder, source: ImageSource) -> &'p mut Resource {
    let ctr = if containerd::is_installed(cx) { "/usr/bin/ctr" } else { "ctr" };
    let runtime =
        ContainerRuntime { ctr: ctr.into(), socket: containerd::socket(cx).into(), namespace: NAMESPACE.into() };
    let unit = Some(Id::new(Kind::Unit, CONTAINERD)).filter(|id| plan.contains(id));
    let image = plan.add(Image { source, runtime });
    image.needs.extend(unit);
    image
}
