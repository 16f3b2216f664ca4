//! The kernel settings and modules that a kops node has.

use crate::cloud::Provider;
use crate::node::distribution::Project;
use crate::node::{HEADER, kernel};
use crate::plan::Builder;
use crate::problem::{Code, Problem, Result};
use crate::source::kops::planner::Context;

const EVERYWHERE: [(&str, &str); 17] = [
    ("fs.file-max", "2097152"),
    ("fs.inotify.max_user_instances", "8192"),
    ("kernel.softlockup_all_cpu_backtrace", "1"),
    ("kernel.softlockup_panic", "1"),
    ("net.core.netdev_max_backlog", "16384"),
    ("net.core.rmem_max", "16777216"),
    ("net.core.somaxconn", "32768"),
    ("net.core.wmem_max", "16777216"),
    ("net.ipv4.tcp_max_syn_backlog", "8096"),
    ("net.ipv4.tcp_rmem", "4096 87380 16777216"),
    ("net.ipv4.tcp_slow_start_after_idle", "0"),
    ("net.ipv4.tcp_tw_reuse", "1"),
    ("net.ipv4.tcp_wmem", "4096 87380 16777216"),
    ("vm.max_map_count", "1048576"),
    // With protectKernelDefaults, kubelet does not start without these.
    ("kernel.panic", "10"),
    ("kernel.panic_on_oops", "1"),
    ("vm.overcommit_memory", "1"),
];

pub fn plan(cx: &Context, plan: &mut Builder) -> Result<()> {
    kernel::modules(plan, &modules(cx));
    let ports = Some(cx.config.service_node_port_range.as_str()).filter(|range| !range.is_empty());
    if ports.is_some_and(|range| range.contains(char::is_control)) {
        return Err(Problem::new(Code::ConfigInvalid, "ServiceNodePortRange: expected a range of ports"));
    }
    let mut settings = EVERYWHERE.to_vec();
    settings.push(("net.ipv4.ip_local_reserved_ports", ports.unwrap_or("30000-32767")));
    settings.extend(by_condition(cx));
    let mut lines: Vec<_> = settings.iter().map(|(key, value)| format!("{key} = {value}")).collect();
    lines.extend(router_advertisements(cx));
    // The user's come last, and so win.
    lines.extend_from_slice(&cx.config.sysctl_parameters);
    kernel::sysctls(plan, "/etc/sysctl.d/99-k8s-general.conf", format!("{HEADER}{}\n", lines.join("\n")));
    Ok(())
}

fn by_condition(cx: &Context) -> Vec<(&'static str, &'static str)> {
    let network = &cx.config.networking;
    let proxies_by_iptables =
        cx.kube_proxy.as_ref().is_some_and(|proxy| matches!(proxy.text("proxyMode"), None | Some("iptables")));
    let unfiltered_bridge =
        network.flannel.is_some() && proxies_by_iptables && cx.distribution.is(Project::AmazonLinux, 2);
    let rows = [
        (cx.release.raises_inotify_watches(), "fs.inotify.max_user_watches", "524288"),
        // Addresses move between instances, so stale neighbours must expire however few there are.
        (cx.provider == Provider::Aws, "net.ipv4.neigh.default.gc_thresh1", "0"),
        (unfiltered_bridge, "net.bridge.bridge-nf-call-ip6tables", "1"),
        (unfiltered_bridge, "net.bridge.bridge-nf-call-iptables", "1"),
        (network.is_ipv6_only(), "net.ipv6.conf.all.forwarding", "1"),
        (!network.is_ipv6_only(), "net.ipv4.ip_forward", "1"),
        (network.cilium.is_some(), "net.ipv4.conf.all.rp_filter", "0"),
        (network.cilium.is_some(), "net.ipv4.conf.lxc*.rp_filter", "0"),
        (network.cilium.is_some(), "net.ipv4.conf.cilium_*.rp_filter", "0"),
    ];
    rows.into_iter().filter_map(|(applies, key, value)| applies.then_some((key, value))).collect()
}

/// On Debian 11 the kernel itself learns the default route, and stops doing so once it forwards.
fn router_advertisements(cx: &Context) -> Option<String> {
    let name = &cx.facts.interface.as_ref()?.name;
    let applies =
        cx.config.networking.is_ipv6_only() && cx.distribution.is(Project::Debian, 11) && name.starts_with("ens");
    applies.then(|| format!("net.ipv6.conf.{name}.accept_ra = 2"))
}

fn modules(cx: &Context) -> Vec<&'static str> {
    let mut names = vec![if cx.config.networking.kindnet.is_some() { "nfnetlink_queue" } else { "br_netfilter" }];
    if cx.release.completes_nftables() && cx.distribution.is_nftables_only() {
        names.extend(["nf_tables", "nf_conntrack", "ip_set"]);
    } else if cx.release.completes_nftables() && cx.distribution.is(Project::Rocky, 9) {
        names.push("nf_conntrack");
    }
    names
}
