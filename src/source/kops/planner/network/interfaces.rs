//! Keeps each distribution's network tools away from the interfaces and routes that Amazon VPC and Cilium manage.

use crate::node::HEADER;
use crate::node::command::after_change;
use crate::node::distribution::Project::{AmazonLinux, Debian, Rhel, Ubuntu};
use crate::node::unit::UnitFile;
use crate::plan::{Builder, File, Format, UnitName};
use crate::problem::Result;
use crate::source::kops::planner::{Context, system};

const NETWORKD: &str = "systemd-networkd.service";
const INTERRUPTS: &str = "the machine's network is set up anew";

pub fn plan(cx: &Context, plan: &mut Builder) -> Result<()> {
    let network = &cx.config.networking;
    let (vpc, shared) = (network.amazon_vpc.is_some(), cx.release.shares_eni_fixes());
    if vpc || network.cilium.is_some() {
        keep_foreign_routes(cx, plan, vpc)?;
        ignore_hotplug(cx, plan);
    }
    if vpc || (shared && network.uses_cilium_eni()) {
        keep_mac_addresses(cx, plan)?;
        hide_secondary_interfaces(cx, plan)?;
        if cx.distribution.is(AmazonLinux, 2023) {
            retire_policy_routes(cx, plan);
        }
    }
    if vpc && shared && cx.distribution.is(Debian, 11) {
        narrow_ifupdown(plan);
    }
    if vpc && shared && cx.distribution.is(Rhel, 9) {
        retire_cloud_setup(plan);
    }
    Ok(())
}

fn is_recent_debian(cx: &Context) -> bool {
    cx.release.fixes_debian_networkd() && cx.distribution.at_least(Debian, 12)
}

/// Whether networkd runs the network, apart from on Ubuntu.
fn has_networkd(cx: &Context) -> bool {
    cx.distribution.is(AmazonLinux, 2023) || is_recent_debian(cx)
}

fn networkd_file(plan: &mut Builder, path: &str, file: &UnitFile) -> Result<()> {
    plan.add(File::new(path, Format::Unit, file.render()?)).restarts(NETWORKD).disruptive(INTERRUPTS);
    Ok(())
}

fn keep_foreign_routes(cx: &Context, plan: &mut Builder, vpc: bool) -> Result<()> {
    let wanted = if cx.release.keeps_foreign_routes_widely() {
        has_networkd(cx) || cx.distribution.at_least(Ubuntu, 22)
    } else {
        has_networkd(cx) && vpc
    };
    if !wanted {
        return Ok(());
    }
    let name = if vpc && !cx.release.shares_eni_fixes() { "80-release" } else { "40-disable-manage-foreign-routes" };
    let settings = [("ManageForeignRoutes", "no"), ("ManageForeignRoutingPolicyRules", "no")];
    let path = format!("/usr/lib/systemd/networkd.conf.d/{name}.conf");
    networkd_file(plan, &path, &UnitFile::default().section("Network", settings))
}

/// udev would give a pod's interface a new MAC address after the plugin has recorded the first.
fn keep_mac_addresses(cx: &Context, plan: &mut Builder) -> Result<()> {
    let later_ubuntu = cx.distribution.at_least(Ubuntu, 22) && cx.release.keeps_mac_addresses_after_ubuntu_22();
    if !(has_networkd(cx) || cx.distribution.is(Ubuntu, 22) || later_ubuntu) {
        return Ok(());
    }
    let link = UnitFile::default().set("Match", "OriginalName", "*").section(
        "Link",
        [
            ("MACAddressPolicy", "none"),
            ("NamePolicy", "keep kernel database onboard slot path"),
            ("AlternativeNamesPolicy", "database onboard slot path"),
        ],
    );
    networkd_file(plan, "/etc/systemd/network/99-default.link", &link)
}

fn hide_secondary_interfaces(cx: &Context, plan: &mut Builder) -> Result<()> {
    if !has_networkd(cx) || !cx.release.hides_secondary_enis() {
        return Ok(());
    }
    let (name, matcher) = if cx.release.matches_enis_by_driver() {
        let primary = &cx.required(&cx.facts.interface, "primary network interface")?.name;
        (
            "75-eni",
            UnitFile::default().section("Match", [("Driver", "ena"), ("Property", &format!("!INTERFACE={primary}"))]),
        )
    } else {
        let name = if cx.release.shares_eni_fixes() { "10-eni" } else { "10-vpc-cni" };
        (name, UnitFile::default().set("Match", "Name", "ens[6-9]* ens[1-9][0-9]*"))
    };
    networkd_file(
        plan,
        &format!("/etc/systemd/network/{name}-secondary.network"),
        &matcher.set("Link", "Unmanaged", "yes"),
    )
}

/// cloud-init would configure each interface that the plugin attaches.
fn ignore_hotplug(cx: &Context, plan: &mut Builder) {
    if cx.release.hides_secondary_enis() && (cx.distribution.at_least(Ubuntu, 24) || is_recent_debian(cx)) {
        let text = format!("{HEADER}updates:\n  network:\n    when:\n    - boot-new-instance\n");
        plan.add(File::new("/etc/cloud/cloud.cfg.d/99-disable-network-hotplug.cfg", Format::Yaml, text));
    }
}

/// amazon-ec2-net-utils claims each new interface and its addresses. An empty file overrides its udev rules.
fn retire_policy_routes(cx: &Context, plan: &mut Builder) {
    const TIMERS: &str = "refresh-policy-routes@*.timer";
    let file = File::new("/etc/udev/rules.d/99-vpc-policy-routes.rules", Format::Exact, "");
    let undoes_its_work = cx.release.shares_eni_fixes();
    let restarts = undoes_its_work.then(|| UnitName::from(NETWORKD));
    let rules = plan.add(file).disruptive(INTERRUPTS);
    rules.restarts.extend(restarts.clone());
    let rules = rules.id();
    let stop = format!("systemctl stop 'policy-routes@*.service' 'refresh-policy-routes@*.service' '{TIMERS}' || true");
    let disable = format!("systemctl disable 'policy-routes@*.service' '{TIMERS}' || true");
    let undo = [&stop, &disable, "rm -f /run/systemd/network/*/ec2net_alias.conf"].map(|line| ["sh", "-c", line]);
    let mut steps: Vec<&[&str]> = vec![&["udevadm", "control", "--reload-rules"], &["udevadm", "trigger"]];
    steps.extend(undo.iter().filter(|_| undoes_its_work).map(|step| &step[..]));
    plan.add(after_change("retire-policy-routes", rules, &steps)).disruptive(INTERRUPTS).restarts.extend(restarts);
}

/// The image's rule matches `en*`, and so takes the pods' `eni*` interfaces too.
fn narrow_ifupdown(plan: &mut Builder) {
    let rule =
        r#"SUBSYSTEM=="net", ACTION=="add", ENV{INTERFACE}=="eth*|ens*", RUN+="/etc/network/cloud-ifupdown-helper""#;
    let file = File::new("/etc/udev/rules.d/75-cloud-ifupdown.rules", Format::Lines, format!("{HEADER}{rule}\n"));
    let rules = plan.add(file).id();
    plan.add(after_change("reload-ifupdown-rule", rules, &[&["udevadm", "control", "--reload-rules"]]));
}

/// nm-cloud-setup adds routing rules that outrank the plugin's. They last until their connection is brought up anew.
fn retire_cloud_setup(plan: &mut Builder) {
    const RECONNECT: &str = "for id in $(nmcli --get-values UUID connection show --active); \
                             do nmcli connection down \"$id\"; nmcli connection up \"$id\"; done; exit 0";
    let (marker, units) = system::mask(plan, "nm-cloud-setup", &["nm-cloud-setup.service", "nm-cloud-setup.timer"]);
    let command = plan.add(after_change("reconnect-network", marker, &[&["sh", "-c", RECONNECT]]));
    command.disruptive(INTERRUPTS).needs.extend(units);
}
