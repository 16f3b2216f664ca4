//! The packages that a node needs, and whether the system updates itself.

use crate::node::distribution::Family;
use crate::node::distribution::Project::{AmazonLinux, Debian, Flatcar, Rhel, Rocky, Ubuntu};
use crate::node::unit::UnitFile;
use crate::plan::{Activity, Builder, Enablement, File, Format, Unit, UnitName};
use crate::problem::Result;
use crate::source::kops::planner::Context;

pub fn plan(cx: &Context, plan: &mut Builder) -> Result<()> {
    let mut rows = match cx.distribution.family() {
        Family::Debian => {
            unattended_upgrades(cx, plan);
            debian(cx)
        }
        Family::Rhel => rhel(cx),
        Family::Immutable => return stop_update_reboots(cx, plan),
    };
    let proxies_by_nftables = cx
        .kube_proxy
        .as_ref()
        .is_some_and(|proxy| proxy.boolean("enabled") == Some(true) && proxy.text("proxyMode") == Some("nftables"));
    rows.push((proxies_by_nftables && cx.release.installs_nftables_for_kube_proxy(), &["nftables"]));
    let needed = rows.into_iter().filter(|(applies, _)| *applies).flat_map(|(_, names)| names.iter().copied());
    for name in needed.chain(cx.config.packages.iter().map(String::as_str)) {
        cx.package(plan, name);
    }
    Ok(())
}

/// Groups of packages, each with whether this node gets it.
type Rows = Vec<(bool, &'static [&'static str])>;

fn debian(cx: &Context) -> Rows {
    let docker_era = cx.release.installs_docker_era_packages();
    let lacks_cgroupfs_mount = cx.distribution.at_least(Debian, 13) || cx.distribution.at_least(Ubuntu, 25);
    vec![
        (true, &["iptables", "libapparmor1", "libseccomp2", "util-linux"]),
        (cx.release.installs_helper_packages(), &["bridge-utils", "conntrack", "libltdl7", "pigz"]),
        (docker_era, &["ebtables", "ethtool", "socat"]),
        (docker_era && !lacks_cgroupfs_mount, &["cgroupfs-mount"]),
    ]
}

fn rhel(cx: &Context) -> Rows {
    let (release, distribution) = (cx.release, cx.distribution);
    let (helpers, docker_era) = (release.installs_helper_packages(), release.installs_docker_era_packages());
    let amazon_2 = distribution.is(AmazonLinux, 2);
    let has_iptables = amazon_2 || distribution.is(Rhel, 8) || distribution.is(Rhel, 9) || distribution.is(Rocky, 8);
    let netfilter: &[&str] = if distribution.is(AmazonLinux, 2023) {
        &["iptables-nft"]
    } else if has_iptables || !release.prefers_nftables() {
        &["iptables"]
    } else if release.completes_nftables() {
        &["iptables-nft", "nftables"]
    } else {
        &["nftables"]
    };
    vec![
        (true, &["libseccomp", "util-linux"]),
        (true, netfilter),
        (!amazon_2, &["container-selinux"]),
        (helpers, &["conntrack-tools", "libtool-ltdl"]),
        (helpers && !amazon_2, &["pigz"]),
        (docker_era, &["ebtables", "ethtool", "socat"]),
        (docker_era && !distribution.is(Rhel, 9) && !distribution.is(Rocky, 9), &["libcgroup"]),
    ]
}

fn unattended_upgrades(cx: &Context, plan: &mut Builder) {
    let (package, settings): (_, &[_]) = if cx.config.update_policy == "external" {
        (None, &[("Enable", 0)])
    } else {
        let package = cx.package(plan, "unattended-upgrades").map(|package| package.id());
        (package, &[("Update-Package-Lists", 1), ("Unattended-Upgrade", 1), ("AutocleanInterval", 7)])
    };
    let lines: Vec<_> = settings.iter().map(|(name, days)| format!("APT::Periodic::{name} \"{days}\";\n")).collect();
    // The package writes a file of the same name.
    plan.add(File::new("/etc/apt/apt.conf.d/20auto-upgrades", Format::Lines, lines.concat())).needs.extend(package);
}

/// Flatcar would otherwise reboot after each update, without draining the node. A hook of the same name takes over.
fn stop_update_reboots(cx: &Context, plan: &mut Builder) -> Result<()> {
    let name = UnitName::from("update-service");
    if !cx.runs(Flatcar) || cx.config.hooks.iter().flatten().any(|hook| UnitName::from(hook.name.as_str()) == name) {
        return Ok(());
    }
    let definition = UnitFile::described("Keep updates from rebooting the node")
        .set("Unit", "Before", "locksmithd.service")
        .section("Service", [("Type", "oneshot"), ("ExecStart", "/usr/bin/systemctl mask --now locksmithd.service")]);
    cx.service(plan, Unit::new(name, Activity::Once, Enablement::Enabled), definition.render()?);
    Ok(())
}
