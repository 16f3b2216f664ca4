//! The systemd units that users add to a node, or turn off.

use std::collections::BTreeSet;

use super::Context;
use crate::node::unit::{self, UnitFile};
use crate::node::{CONTAINERD, KUBELET};
use crate::plan::{Activity, Builder, Enablement, Id, Kind, Unit, UnitName};
use crate::problem::{Code, Problem, Result};
use crate::source::kops::schema::{ExecContainer, Hook};

const CTR: [&str; 3] = ["/usr/bin/ctr", "--namespace", "k8s.io"];

/// A hook's container sees the host's files, and can talk to systemd.
const MOUNTS: [(&str, &str, &str); 3] = [
    ("/", "/rootfs", "rslave"),
    ("/var/run/dbus", "/var/run/dbus", "rprivate"),
    ("/run/systemd", "/run/systemd", "rprivate"),
];

pub fn plan(cx: &Context, plan: &mut Builder) -> Result<()> {
    distinct(cx)
        .try_for_each(|(place, name, hook)| add(cx, plan, &name, hook, &place).map_err(|problem| problem.at(place)))
}

pub fn any(cx: &Context) -> bool {
    distinct(cx).any(|(.., hook)| hook.enabled != Some(false))
}

/// Each hook with its place in the config and its name. The instance group's come first, and override the cluster's.
fn distinct<'a>(cx: &Context<'a>) -> impl Iterator<Item = (String, String, &'a Hook)> + use<'a> {
    let all = cx.config.hooks.iter().enumerate().flat_map(|(list, hooks)| {
        hooks.iter().enumerate().map(move |(index, hook)| {
            let unnamed = format!("kops-hook-{index}{}", if list == 0 { "-ig" } else { "" });
            (format!("Hooks[{list}][{index}]"), if hook.name.is_empty() { unnamed } else { hook.name.clone() }, hook)
        })
    });
    let mut taken = BTreeSet::new();
    all.filter(move |(_, name, _)| taken.insert(UnitName::from(name.as_str())))
}

fn add(cx: &Context, plan: &mut Builder, name: &str, hook: &Hook, place: &str) -> Result<()> {
    let unit = UnitName::from(name);
    if !unit.is_valid() {
        return Err(Problem::new(Code::ConfigInvalid, format!("{name:?} is not the name of a unit")));
    }
    if hook.enabled == Some(false) {
        plan.add(Unit::new(unit, Activity::Stopped, Enablement::Disabled));
        return Ok(());
    }
    let Some(definition) = definition(name, hook)? else {
        plan.warn(Problem::new(Code::ConfigInvalid, "skipped, as it has no manifest or container image").at(place));
        return Ok(());
    };
    // Users put tokens into its commands and variables.
    plan.add(cx.unit_file(&unit, definition).secret()).restarts(&unit);
    order(plan, &unit, hook)
}

/// A hook may run for ever, so nothing waits for it here. Its job is queued first, and systemd's ordering does the rest.
fn order(plan: &mut Builder, unit: &UnitName, hook: &Hook) -> Result<()> {
    let names_containerd = |units: &[String]| units.iter().flat_map(|list| list.split(' ')).any(|u| u == CONTAINERD);
    let may_follow_containerd = !hook.use_raw_manifest && !names_containerd(&hook.before);
    let runs_container = may_follow_containerd && hook.exec_container.is_some();
    if runs_container {
        // kops' unit requires containerd but does not wait for it, so at boot the pull would find no socket.
        unit::ordering_drop_in(plan, unit, "containerd", &UnitFile::default().set("Unit", "After", CONTAINERD))?;
    }
    let containerd = Some(Id::new(Kind::Unit, CONTAINERD)).filter(|id| plan.contains(id));
    let resource = plan.add(Unit::new(unit, Activity::Once, Enablement::Enabled).in_background()).only_before(KUBELET);
    if runs_container || (may_follow_containerd && names_containerd(&hook.requires)) {
        resource.needs.extend(containerd);
    } else {
        resource.only_before(CONTAINERD);
    }
    Ok(())
}

fn definition(name: &str, hook: &Hook) -> Result<Option<String>> {
    let manifest = hook.manifest.expose();
    if hook.exec_container.as_ref().map_or(manifest.as_str(), |container| container.image.trim()).is_empty() {
        return Ok(None);
    }
    if hook.use_raw_manifest {
        return Ok(Some(manifest.clone()));
    }
    let unit = UnitFile::described(&format!("Hook {name}"))
        .section("Unit", hook.requires.iter().map(|other| ("Requires", other)))
        .section("Unit", hook.before.iter().map(|other| ("Before", other)));
    let unit = match &hook.exec_container {
        Some(container) => with_container(unit, name, container)?,
        None => unit.lines("Service", manifest),
    };
    unit.render().map(Some)
}

fn with_container(unit: UnitFile, name: &str, container: &ExecContainer) -> Result<UnitFile> {
    let image = full_reference(container.image.trim());
    if image.starts_with('-') || name.starts_with('-') {
        return Err(Problem::new(Code::ConfigInvalid, "a container's name and image cannot start with a dash"));
    }
    let mut run: Vec<_> = CTR.into_iter().chain(["run", "--rm"]).map(String::from).collect();
    for (source, target, propagation) in MOUNTS {
        run.extend(["--mount".to_owned(), format!("type=bind,src={source},dst={target},options=rbind:{propagation}")]);
    }
    run.extend(["--net-host", "--privileged"].map(String::from));
    for (variable, value) in &container.environment {
        run.extend(["--env".to_owned(), format!("{variable}={}", value.expose())]);
    }
    run.extend([image.clone(), name.to_owned()]);
    run.extend_from_slice(&container.command);
    Ok(unit
        .set("Unit", "Requires", CONTAINERD)
        .set("Service", "Type", "oneshot")
        .set("Service", "ExecStartPre", unit::command(CTR.into_iter().chain(["image", "pull", &image]))?)
        .set("Service", "ExecStart", unit::command(run)?)
        .wanted_by("multi-user.target"))
}

/// `ctr` knows no default registry or tag. As in kops, a registry's port counts as a tag.
fn full_reference(image: &str) -> String {
    let registry = if image.contains('/') { "" } else { "docker.io/library/" };
    let tag = if image.contains(':') { "" } else { ":latest" };
    format!("{registry}{image}{tag}")
}
