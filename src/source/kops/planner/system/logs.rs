//! Hourly rotation of the logs that the components write to files.

use crate::node::HEADER;
use crate::node::distribution::Project;
use crate::node::unit::UnitFile;
use crate::plan::{Activity, Builder, Enablement, File, Format, Unit};
use crate::problem::Result;
use crate::source::kops::planner::Context;

const LOGS: [&str; 9] = [
    "docker",
    "etcd",
    "etcd-events",
    "kube-addons",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-proxy",
    "kube-scheduler",
    "kubelet",
];

/// Pods hold the files open through bind mounts, so they are truncated in place.
const DIRECTIVES: [&str; 8] = [
    "daily",
    "maxsize 100M",
    "rotate 5",
    "copytruncate",
    "create 0644 root root",
    "delaycompress",
    "missingok",
    "notifempty",
];

pub fn plan(cx: &Context, plan: &mut Builder) -> Result<()> {
    if cx.runs(Project::ContainerOs) {
        return Ok(());
    }
    let leases = cx.release.knows_etcd_leases().then_some("etcd-leases");
    for name in LOGS.into_iter().chain(leases).chain(cx.config.use_cilium_etcd.then_some("etcd-cilium")) {
        plan.add(File::new(format!("/etc/logrotate.d/{name}"), Format::Lines, rule(cx, name)));
    }
    let timer = UnitFile::described("Rotate logs every hour").set("Timer", "OnCalendar", "hourly");
    let mut units = vec![(Unit::running("logrotate.timer"), timer)];
    let package = cx.package(plan, "logrotate").map(|package| package.id());
    if package.is_some() {
        let service =
            UnitFile::described("Rotate logs").set("Service", "ExecStart", "/usr/sbin/logrotate /etc/logrotate.conf");
        units.push((Unit::new("logrotate.service", Activity::Once, Enablement::Enabled).in_background(), service));
    }
    for (unit, definition) in units {
        // The package has units at the same paths.
        let definition = plan.add(cx.unit_file(&unit.name, definition.render()?));
        definition.restarts(&unit.name).may_be_late().needs.extend(package.clone());
        plan.add(unit).may_be_late();
    }
    Ok(())
}

fn rule(cx: &Context, name: &str) -> String {
    // Flatcar names old logs by the day, which would allow only one rotation in it.
    let unique_names = cx.runs(Project::Flatcar).then_some("dateformat -%Y%m%d-%s");
    let directives: Vec<_> = DIRECTIVES.into_iter().chain(unique_names).collect();
    format!("{HEADER}/var/log/{name}.log{{\n  {}\n}}\n", directives.join("\n  "))
}
