//! Mounts, which containerd and kubelet never start without.

use std::path::Path;

use super::Context;
use crate::node::unit;
use crate::node::unit::UNITS;
use crate::node::volume::{self, Disk};
use crate::plan::{Builder, File, Format, Id, Kind, Resource, Spec, Unit};
use crate::problem::Result;
use crate::settings::system::Mount;

/// Comes last, since all that lies beneath a mount has to wait for it.
pub fn plan(cx: &Context, plan: &mut Builder) -> Result<()> {
    let mounts = &cx.document.mount;
    // Volumes first, since a folder on one may be bound elsewhere.
    for mount in mounts.iter().filter(|mount| mount.format).chain(mounts.iter().filter(|mount| !mount.format)) {
        add(plan, mount).map_err(|problem| problem.at(format_args!("mount {}", mount.path.as_str())))?;
    }
    volume::hold_services_for(plan, "mounts", &mounts.iter().map(|mount| mount.path.as_str()).collect::<Vec<_>>())
}

fn add(plan: &mut Builder, mount: &Mount) -> Result<()> {
    let bind = mount.filesystem.is_none().then(|| "bind".to_owned());
    let options: Vec<_> = bind.into_iter().chain(mount.options.iter().cloned()).collect();
    let disk = Disk {
        device: &mount.source,
        path: &mount.path,
        filesystem: mount.filesystem.as_ref().map_or("none", |name| name.as_str()),
        format_options: &mount.format_options,
        mount_options: &options,
    };
    // A package may bring mkfs, or the helper that mounts a share.
    let packages = ids(plan, |resource| resource.id.kind == Kind::Package);
    if mount.format {
        disk.plan(plan)?.needs.extend(packages);
        return Ok(());
    }
    let name = unit::mount_name(Path::new(disk.path));
    let definition = File::new(format!("{UNITS}/{name}"), Format::Unit, disk.mount_unit().render()?);
    let has_login = options.iter().any(|option| option.contains("pass") || option.contains("secret"));
    let definition = if has_login { definition.mode(0o600).secret() } else { definition };
    plan.add(definition).restarts(&name).disruptive("a mount hides the files that pods use there");
    let holds = |path: &Path| [disk.device, disk.path].iter().any(|inner| Path::new(inner).starts_with(path));
    let volumes = ids(plan, |resource| matches!(&resource.spec, Spec::Volume(volume) if holds(&volume.path)));
    let mounted = plan.add(Unit::running(&name));
    mounted.needs.extend(packages.into_iter().chain(volumes));
    let mounted = mounted.id();
    for id in ids(plan, |resource| resource.spec.path().is_some_and(|path| path.starts_with(disk.path))) {
        plan.get_mut(&id).map(|beneath| beneath.needs(mounted.clone()));
    }
    Ok(())
}

fn ids(plan: &Builder, is_meant: impl Fn(&Resource) -> bool) -> Vec<Id> {
    plan.iter().filter(|resource| is_meant(resource)).map(Resource::id).collect()
}
