//! The chroot in which kubelet mounts network file systems on Container-Optimized OS, which lacks their helpers.

use super::FOLDER;
use crate::node::distribution::Project;
use crate::plan::{BindMount, Builder, Directory, Layout, Packing, Unpack};
use crate::problem::Result;
use crate::source::kops::planner::{Context, assets};

const HOME: &str = "/home/kubernetes/containerized_mounter";

/// kops does not list it among the assets.
const ROOT_URL: &str = "https://storage.googleapis.com/kubernetes-release/gci-mounter/mounter.tar";
const ROOT_HASH: &str = "6a9f5f52e0b066183e6b90a3820b8c2c660d30f6ac7aeafb5064355bf0a5b6dd";

/// Gives the flags that kubelet needs for it.
pub fn plan(cx: &Context, plan: &mut Builder) -> Result<Vec<String>> {
    if !cx.runs(Project::ContainerOs) || !cx.release.uses_containerized_mounter() {
        return Ok(Vec::new());
    }
    plan.add(Directory::new(HOME));
    plan.add(BindMount { source: HOME.into(), path: HOME.into(), options: vec!["exec".to_owned()], recursive: false });
    let program = cx.assets.program(plan, "mounter", &format!("{HOME}/mounter"))?;
    plan.add(program);

    let root = format!("{HOME}/rootfs");
    let unpack = Unpack {
        asset: plan.add(assets::download(ROOT_HASH, [ROOT_URL], Packing::RootTar)?).id(),
        include: vec!["**/*".into()],
        exclude: Vec::new(),
        into: (&root).into(),
        layout: Layout::Tree,
        required: true,
        // Mounts cover parts of the tree, and must not be written through.
        shared: true,
    };
    let unpacked = plan.add(unpack).id();
    plan.add(Directory::new(format!("{root}{FOLDER}"))).needs(unpacked.clone());
    for (source, option) in [(FOLDER, "rshared"), ("/proc", "ro"), ("/dev", "ro"), ("/etc/resolv.conf", "ro")] {
        let (path, options) = (format!("{root}{source}").into(), vec![option.to_owned()]);
        plan.add(BindMount { source: source.into(), path, options, recursive: source == FOLDER })
            .needs(unpacked.clone());
    }
    Ok(vec![format!("--experimental-mounter-path={HOME}/mounter")])
}
