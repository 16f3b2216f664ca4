//! What runs once the files are in place: the disks' set-up, containerd and kubelet.

use std::collections::BTreeSet;

use super::containerd::{PAUSE_ARCHIVE, PAUSE_IMAGE, SOCI, pause_image};
use super::{Context, OWN_PROGRAM, series, stock};
use crate::node::unit::{self, UNITS, UnitFile};
use crate::node::{CONTAINERD, KUBELET, guards, health, kubelet, own};
use crate::plan::{Activity, Builder, Command, Enablement, File, Format, Id, Kind, Resource, Spec, Unit};
use crate::problem::Result;
use crate::source::eks::spec::MOUNTS;

const DISKS: &str = "nodeupd-local-disks.service";

pub fn plan(cx: &Context, plan: &mut Builder, socket: &str) -> Result<()> {
    // From now on, the udev rules of EKS's images leave new interfaces to the CNI.
    plan.add(File::new("/run/nodeadm/init", Format::Exact, ""));
    link_own_program(cx, plan);
    local_disks(cx, plan)?;

    let containerd = plan.add(Unit::running(CONTAINERD)).id();
    plan.check(health::containerd(socket));
    // EKS's own images have it already, though only in the default snapshotter.
    if cx.has(PAUSE_ARCHIVE) && (cx.uses_soci() || (cx.is_stock() && pause_image(cx) == Some(PAUSE_IMAGE))) {
        let options = if cx.uses_soci() { "--snapshotter soci --discard-unpacked-layers=false --local" } else { "" };
        let import = format!("ctr --namespace k8s.io images import {options} {PAUSE_ARCHIVE}");
        let import = each_boot("import-pause-image", import.split_whitespace());
        plan.add(import).needs(containerd).only_before(KUBELET);
    }
    cx.programs.install(plan, stock::KUBELET_PROGRAM)?;
    kubelet::run(plan, cx.warming);
    follow_health_port(cx, plan);
    // A configured program has its own guard, which then has the image's version to be compared with.
    for (name, configured) in [("containerd", &cx.programs.containerd), ("kubelet", &cx.programs.kubelet)] {
        if let (None, Some(unit)) = (configured, plan.get_mut(&Id::new(Kind::Unit, format!("{name}.service")))) {
            guards::program(unit, name, Some(series(cx.facts, name, None)?));
        }
    }

    // An image made for EKS starts both itself, after its user data.
    for name in [CONTAINERD, KUBELET].into_iter().filter(|_| !cx.is_stock()) {
        if let Some(Resource { spec: Spec::Unit(unit), .. }) = plan.get_mut(&Id::new(Kind::Unit, name))
            && unit.enablement == Enablement::Enabled
        {
            unit.enablement = Enablement::Unmanaged;
        }
    }
    Ok(())
}

fn each_boot<'a>(name: &str, words: impl IntoIterator<Item = &'a str>) -> Command {
    let steps = vec![words.into_iter().map(str::to_owned).collect()];
    Command { name: name.to_owned(), steps, after_change_of: BTreeSet::new(), best_effort: false }
}

fn link_own_program(cx: &Context, plan: &mut Builder) {
    const SCRIPT: &str = r#"[ "$0" -ef "$1" ] || { rm -f "$1.new" && { ln -L "$0" "$1.new" || cp "$0" "$1.new"; } && mv "$1.new" "$1"; }"#;
    let own = cx.facts.eks.own_program.as_ref().map_or(own::PROGRAM.into(), |path| path.to_string_lossy());
    let link = each_boot("link-nodeupd", ["sh", "-c", SCRIPT, &own, OWN_PROGRAM]);
    // That file's folder is the link's too.
    plan.add(link).needs(Id::of_path(Kind::File, super::kubelet::ENVIRONMENT)).extra();
}

/// A unit, so that the disks come first in every boot, with or without the daemon.
fn local_disks(cx: &Context, plan: &mut Builder) -> Result<()> {
    let storage = &cx.spec.instance.local_storage;
    if storage.strategy.is_empty() {
        return Ok(());
    }
    let strategy = storage.strategy.to_lowercase();
    let mut words = vec![OWN_PROGRAM, "local-disks", &strategy];
    if !storage.mount_path.is_empty() {
        words.extend(["--dir", &storage.mount_path]);
    }
    let flag = |mount: &String| MOUNTS.iter().find(|(name, _)| name == mount).map(|(_, flag)| *flag);
    words.extend(storage.disabled_mounts.iter().filter_map(flag));
    let definition = UnitFile::described("Set up the instance's local disks")
        .set("Unit", "Before", format!("{CONTAINERD} {KUBELET} {SOCI}"))
        .section("Service", [("Type", "oneshot"), ("RemainAfterExit", "yes"), ("ExecStart", &unit::command(words)?)]);
    plan.add(File::new(format!("{UNITS}/{DISKS}"), Format::Unit, definition.render()?))
        .restarts(DISKS)
        .disruptive("pods' data moves to other disks")
        .extra();
    for user in [CONTAINERD, KUBELET] {
        unit::ordering_drop_in(plan, &user.into(), "local-disks", &UnitFile::default().set("Unit", "Requires", DISKS))?;
    }
    let disks = plan.add(Unit::new(DISKS, Activity::Once, Enablement::Unmanaged)).extra().id();
    let is_moved = |resource: &&Resource| resource.spec.path().is_some_and(|path| path.starts_with("/var/lib/kubelet"));
    for id in plan.iter().filter(is_moved).map(Resource::id).collect::<Vec<_>>() {
        plan.get_mut(&id).map(|file| file.needs(disks.clone()));
    }
    Ok(())
}

/// Port 0 turns the endpoint off.
fn follow_health_port(cx: &Context, plan: &mut Builder) {
    let kubelet = &cx.spec.kubelet;
    let mut words = kubelet.flags.iter().flat_map(|flag| flag.split_whitespace());
    let flagged =
        words.rfind(|word| word.starts_with("--healthz-port=")).and_then(|word| word.split_once('=')?.1.parse().ok());
    let configured = || u16::try_from(kubelet.config.get("healthzPort")?.as_u64()?).ok();
    let Some(port) = flagged.or_else(configured) else { return };
    for check in plan.checks_mut().iter_mut().filter(|check| check.unit.as_str() == KUBELET) {
        check.probe = health::kubelet(port).probe.filter(|_| port != 0);
    }
}
