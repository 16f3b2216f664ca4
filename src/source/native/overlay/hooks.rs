//! Hooks are units, so that they also precede kubelet in a boot that nodeupd takes no part in.

use super::{Context, unit_id};
use crate::node::unit::UNITS;
use crate::node::unit::{self, UnitFile};
use crate::node::{CONTAINERD, KUBELET};
use crate::plan::{Activity, Builder, Enablement, File, Format, Unit, UnitName};
use crate::problem::Result;
use crate::settings::system::{Hook, Stage};

const SCRIPTS: &str = "/etc/kubernetes/hooks";

pub fn plan(cx: &Context, plan: &mut Builder) -> Result<()> {
    let mut hooks: Vec<_> = cx.document.hook.iter().collect();
    hooks.sort_by_key(|hook| hook.stage);
    let mut previous: Option<UnitName> = None;
    for hook in hooks {
        let name = UnitName::from(format!("nodeupd-hook-{}.service", hook.name.as_str()).as_str());
        define(plan, &name, hook)?;
        let (after, before): (&[&str], &[&str]) = match hook.stage {
            Stage::BeforeContainerd => (&[], &[CONTAINERD, KUBELET]),
            Stage::BeforeKubelet => (&[CONTAINERD], &[KUBELET]),
            Stage::AfterKubelet => (&[KUBELET], &[]),
        };
        let after: Vec<_> = after.iter().copied().chain(previous.as_ref().map(UnitName::as_str)).collect();
        // The order is kept apart from the definition, so that a new hook does not make the next one run again.
        let order = UnitFile::default()
            .section("Unit", after.iter().map(|unit| ("After", unit)))
            .section("Unit", before.iter().map(|unit| ("Before", unit)));
        unit::ordering_drop_in(plan, &name, "order", &previous.iter().fold(order, only_after))?;
        for follower in before {
            let purpose = format!("hook-{}", hook.name.as_str());
            unit::ordering_drop_in(plan, &(*follower).into(), &purpose, &only_after(UnitFile::default(), &name))?;
        }
        let needs: Vec<_> = after.iter().map(unit_id).filter(|id| plan.contains(id)).collect();
        let resource = plan.add(if cx.warming && hook.stage == Stage::AfterKubelet {
            Unit::new(&name, Activity::Stopped, Enablement::Disabled)
        } else {
            Unit::new(&name, Activity::Once, Enablement::Enabled)
        });
        resource.needs.extend(needs);
        resource.only_before.extend(before.iter().copied().map(UnitName::from));
        previous = Some(name);
    }
    Ok(())
}

/// Keeps a unit from starting unless the hook has succeeded: systemd removes its runtime folder when it fails.
/// `Requires=` would also restart the unit whenever the hook runs again, and stop it when the hook is dropped.
fn only_after(drop_in: UnitFile, hook: &UnitName) -> UnitFile {
    drop_in.set("Unit", "Wants", hook.as_str()).set("Unit", "AssertPathIsDirectory", format!("/run/{hook}"))
}

fn define(plan: &mut Builder, name: &UnitName, hook: &Hook) -> Result<()> {
    let path = format!("{SCRIPTS}/{}", hook.name.as_str());
    // A file saved on Windows has carriage returns in its multi-line strings.
    let script = hook.run.trim_start().replace("\r\n", "\n");
    let shell: &[&str] = if script.starts_with("#!") { &[] } else { &["/bin/sh", "-e"] };
    let start = unit::command(shell.iter().copied().chain([path.as_str()]))?;
    let definition = UnitFile::described(&format!("Hook {}", hook.name.as_str()))
        .section("Unit", [("Wants", "network-online.target"), ("After", "network-online.target")])
        .section("Service", [("Type", "oneshot"), ("RemainAfterExit", "yes"), ("EnvironmentFile", "-/etc/environment")])
        .set("Service", "RuntimeDirectory", name.as_str())
        .set("Service", "TimeoutStartSec", hook.timeout_seconds.to_string())
        .set("Service", "ExecStart", format!("{}{start}", if hook.optional { "-" } else { "" }))
        .wanted_by("multi-user.target");
    plan.add(File::new(path, Format::Exact, script).mode(0o700).secret()).restarts(name);
    plan.add(File::new(format!("{UNITS}/{name}"), Format::Unit, definition.render()?)).restarts(name);
    Ok(())
}
