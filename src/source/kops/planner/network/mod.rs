//! What the cluster's network plugin needs of the node.

mod cilium;
mod interfaces;
pub mod kubenet;

use super::{Context, Needs, Subject};
use crate::cloud::Provider;
use crate::node::distribution::Project;
use crate::node::{KUBELET, guards};
use crate::plan::{Builder, Call, Directory, File, Format, Layout, Link, Unpack};
use crate::problem::{Code, Problem, Result};
use crate::source::kops::schema::NodeupConfig;

pub fn needs(config: &NodeupConfig, needs: &mut Needs) {
    if config.networking.cilium.is_some() {
        cilium::needs(needs);
    }
}

pub fn plan(cx: &Context, plan: &mut Builder) -> Result<()> {
    let network = &cx.config.networking;
    if !cx.config.uses_kubenet {
        plan.add(Directory::new("/etc/cni/net.d"));
    }
    if cx.config.install_cni_assets || cx.release.always_installs_cni_plugins() {
        plugins(cx, plan);
    }
    if network.is_ipv6_only() {
        pod_prefix(cx, plan)?;
    }
    if let Some(calico) = &network.calico {
        let unwanted = network.is_ipv6_only() || calico.wireguard_enabled == Some(false);
        if cx.runs(Project::Ubuntu) && !(unwanted && cx.release.wireguard_is_optional()) {
            cx.package(plan, "wireguard");
        }
    }
    if network.kube_router.is_some() {
        kube_router(cx, plan)?;
    }
    cilium::plan(cx, plan)?;
    interfaces::plan(cx, plan)
}

fn plugins(cx: &Context, plan: &mut Builder) {
    // containerd's CRI bundle may hold them in place of an archive of their own.
    let bundled = || Some((cx.assets.containerd().ok().filter(|asset| asset.name.contains("cni"))?, "opt/cni/bin/*"));
    let Some((archive, pattern)) = cx.assets.cni_plugins().map(|asset| (asset, "**/*")).or_else(bundled) else {
        return;
    };
    let unpack = Unpack {
        asset: plan.add(archive.clone()).id(),
        include: vec![pattern.into()],
        exclude: vec!["**/LICENSE".into(), "**/README.md".into()],
        into: "/opt/cni/bin".into(),
        layout: Layout::Programs,
        required: true,
        shared: true,
    };
    plan.add(unpack).may_be_late();
}

/// In an IPv6 cluster, each node's pods get a prefix that the cloud routes to it.
fn pod_prefix(cx: &Context, plan: &mut Builder) -> Result<()> {
    match cx.provider {
        Provider::Aws => {
            plan.add(Call::Ipv6Prefix);
            Ok(())
        }
        Provider::Gce | Provider::Metal => Ok(()),
        other => {
            let cause = format!("Networking.nonMasqueradeCIDR: kops has no IPv6 clusters on {other}");
            Err(Problem::new(Code::ConfigUnsupported, cause))
        }
    }
}

fn kube_router(cx: &Context, plan: &mut Builder) -> Result<()> {
    let kubeconfig = cx.kubeconfig(plan, "kube-router", Subject::client("system:kube-router"))?;
    plan.add(File::new("/var/lib/kube-router/kubeconfig", Format::Yaml, kubeconfig).mode(0o400)).only_before(KUBELET);
    guards::daemon_set_reads(plan, "kube-router", "/var/lib/kube-router/kubeconfig");
    // Its pod mounts the folder where newer versions of iproute2 keep their tables.
    let older = [(Project::Debian, 11), (Project::Debian, 12), (Project::Ubuntu, 22), (Project::Ubuntu, 24)];
    if cx.release.links_iproute2() && older.into_iter().any(|(project, major)| cx.distribution.is(project, major)) {
        plan.add(Link { path: "/usr/share/iproute2".into(), target: "/etc/iproute2".into() });
    }
    Ok(())
}
