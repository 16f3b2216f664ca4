//! The operating system beneath containerd and kubelet.

mod clouds;
mod container_os;
mod kernel;
mod logs;
mod packages;
mod time;

use std::path::Path;

use super::{Context, Needs};
use crate::node::distribution::Project;
use crate::node::volume::{self, Disk};
use crate::node::{HEADER, KUBELET, firewall};
use crate::plan::{Activity, Builder, Enablement, File, Format, Id, Kind, Spec, Unit};
use crate::problem::Result;
use crate::source::kops::schema::BootConfig;

pub fn needs(boot: &BootConfig, needs: &mut Needs) {
    clouds::needs(boot.cloud_provider, needs);
}

pub fn plan(cx: &Context, plan: &mut Builder) -> Result<()> {
    volumes(cx, plan)?;
    if cx.runs(Project::ContainerOs) {
        container_os::plan(plan);
    }
    packages::plan(cx, plan)?;
    kernel::plan(cx, plan)?;
    time::plan(cx, plan)?;
    logs::plan(cx, plan)?;
    clouds::plan(cx, plan);
    firewall_service(
        cx,
        plan,
        "kubernetes-iptables-setup",
        "iptables-setup",
        "Firewall rules for pods",
        firewall::OPEN,
    )?;
    if cx.distribution.is_nftables_only() && cx.release.completes_nftables() {
        // Its default zone rejects the traffic of pods.
        mask(plan, "firewalld", &["firewalld.service"]);
    }
    Ok(())
}

fn volumes(cx: &Context, plan: &mut Builder) -> Result<()> {
    let volumes = &cx.config.volume_mounts;
    let mut previous = None;
    for (index, given) in volumes.iter().enumerate() {
        let disk = Disk {
            device: &given.device,
            path: &given.path,
            filesystem: if given.filesystem.is_empty() { "ext4" } else { &given.filesystem },
            format_options: &given.format_options,
            mount_options: &given.mount_options,
        };
        let volume = disk.plan(plan).map_err(|problem| problem.at(format_args!("VolumeMounts[{index}]")))?;
        // They go in turn, since two may name one device. One that lies within a later one waits for that instead.
        if !volumes.iter().skip(index + 1).any(|later| Path::new(&given.path).starts_with(&later.path)) {
            let id = volume.id();
            volume.needs.extend(previous.replace(id));
        }
    }
    volume::hold_services(plan, &volumes.iter().map(|volume| volume.path.as_str()).collect::<Vec<_>>())
}

/// Plans a script of iptables rules, and the service that runs it.
pub fn firewall_service(
    cx: &Context,
    plan: &mut Builder,
    unit: &str,
    name: &str,
    purpose: &str,
    script: &str,
) -> Result<()> {
    let path = format!("/opt/kops/bin/{name}");
    plan.add(File::new(&path, Format::Script, script).mode(0o755)).restarts(unit);
    cx.service(plan, Unit::running(unit), firewall::unit(purpose, &path)?);
    Ok(())
}

/// Stops and masks a program's units, except any that a hook defines. Gives kops' marker file, and the units.
pub fn mask(plan: &mut Builder, program: &str, units: &[&str]) -> (Id, Vec<Id>) {
    let note = format!("{HEADER}# {program} is masked, because it interferes with the pod network.\n");
    let marker = plan.add(File::new(format!("/etc/kops/{program}-disabled"), Format::Lines, note)).id();
    let mask = |unit: &&str| {
        let id = Id::new(Kind::Unit, unit);
        match plan.get_mut(&id).map(|resource| &mut resource.spec) {
            Some(Spec::Unit(unit)) if unit.enablement == Enablement::Disabled => unit.enablement = Enablement::Masked,
            Some(_) => {}
            None => {
                plan.add(Unit::new(*unit, Activity::Stopped, Enablement::Masked)).only_before(KUBELET);
            }
        }
        id
    };
    (marker, units.iter().map(mask).collect())
}
