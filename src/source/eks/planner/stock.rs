//! What EKS's images have, and others lack.

use super::{Context, kubelet};
use crate::node::distribution::Distribution;
use crate::node::kubelet::definition;
use crate::node::unit::{UNITS, UnitFile};
use crate::node::{CONTAINERD, HEADER, KUBELET, kernel};
use crate::plan::{Builder, File, Format, Package};
use crate::problem::Result;

pub const KUBELET_PROGRAM: &str = "/usr/bin/kubelet";
pub const SYSCTL_FILE: &str = "/etc/sysctl.d/99-nodeupd-eks.conf";
const SLICE: &str = "runtime.slice";

const SYSCTLS: &str = "\
# With protectKernelDefaults, kubelet starts only with these.
kernel.keys.root_maxbytes = 25000000
kernel.keys.root_maxkeys = 1000000
kernel.panic = 10
kernel.panic_on_oops = 1
vm.overcommit_memory = 1
vm.panic_on_oom = 0
# Pods' traffic.
net.bridge.bridge-nf-call-ip6tables = 1
net.bridge.bridge-nf-call-iptables = 1
net.ipv4.ip_forward = 1
# No outgoing connection may take a port of kubelet or of an add-on.
net.ipv4.ip_local_reserved_ports = 2703,9808-9809,10249-10250,10256,61678-61679
# Limits that all pods share.
fs.inotify.max_user_instances = 8192
fs.inotify.max_user_watches = 524288
vm.max_map_count = 524288
";

pub fn plan(cx: &Context, plan: &mut Builder) -> Result<()> {
    kernel::modules(plan, &["br_netfilter", "overlay"]);
    kernel::sysctls(plan, SYSCTL_FILE, format!("{HEADER}{SYSCTLS}"));
    let mut add = |path: &str, file: UnitFile, restarts: Option<&str>| {
        let file = File::new(path, Format::Unit, format!("{HEADER}{}", file.render()?));
        plan.add(file).extra().restarts.extend(restarts.map(Into::into));
        Result::<()>::Ok(())
    };

    // Given a bare name, systemd looks in the usual folders.
    let program = if cx.programs.kubelet.is_some() { KUBELET_PROGRAM } else { "kubelet" };
    let service = definition(kubelet::ENVIRONMENT, &format!("{program} ${}", kubelet::ARGUMENTS))
        .section("Service", [("Slice", SLICE), ("ExecStartPre", "-/sbin/iptables --wait 5 --policy FORWARD ACCEPT")]);
    add(&format!("{UNITS}/{KUBELET}"), service, Some(KUBELET))?;
    // This hides the drop-in of kubeadm's package, which would replace the command line.
    add(&format!("{UNITS}/{KUBELET}.d/10-kubeadm.conf"), UnitFile::default(), Some(KUBELET))?;
    add(
        &format!("{UNITS}/{SLICE}"),
        UnitFile::described("kubelet and containerd").set("Unit", "Before", "slices.target"),
        None,
    )?;
    let in_slice = UnitFile::default().set("Service", "Slice", SLICE);
    add(&format!("{UNITS}/{CONTAINERD}.d/10-nodeupd-slice.conf"), in_slice, Some(CONTAINERD))?;

    // networkd drops the VPC CNI's routes and rules when it restarts, which is also when it reads this.
    let spare = [("ManageForeignRoutes", "no"), ("ManageForeignRoutingPolicyRules", "no")];
    add("/etc/systemd/networkd.conf.d/80-nodeupd.conf", UnitFile::default().section("Network", spare), None)?;
    // udev would give a pod's interface a new MAC address after the plugin has recorded the first.
    let keep = UnitFile::default().set("Link", "MACAddressPolicy", "none");
    add("/etc/systemd/network/99-default.link.d/80-nodeupd.conf", keep, None)?;

    disk_tools(cx, plan);
    Ok(())
}

fn disk_tools(cx: &Context, plan: &mut Builder) {
    let tools = match cx.spec.instance.local_storage.strategy.to_lowercase().as_str() {
        "" => &[][..],
        "mount" => &["xfsprogs"],
        _ => &["xfsprogs", "mdadm"],
    };
    if let Some(manager) = Distribution::identify(&cx.facts.os_release).and_then(Distribution::package_manager) {
        for name in tools {
            plan.add(Package { name: (*name).to_owned(), manager }).extra();
        }
    }
}
