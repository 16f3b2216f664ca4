//! containerd and runc: their programs and their service.

mod config;
mod runtimes;

pub use runtimes::wants_instance_type;

use super::{Context, assets, kubelet};
use crate::node::containerd::{CONFIG, SOCKET};
use crate::node::distribution::{Family, Project};
use crate::node::unit::UnitFile;
use crate::node::version::Version;
use crate::node::{CONTAINERD, env, guards, health, yaml};
use crate::plan::{Activity, Builder, Enablement, File, Format, Layout, Unit, Unpack};
use crate::problem::Result;

const OPTIONS: &str = "/etc/sysconfig/containerd";

/// Where the programs are in containerd's release, in its CRI bundle and in Docker's static build.
const PROGRAMS: [&str; 7] = [
    "bin/containerd*",
    "bin/ctr*",
    "usr/local/bin/containerd*",
    "usr/local/bin/crictl*",
    "usr/local/bin/ctr*",
    "docker/containerd*",
    "docker/ctr*",
];

pub fn socket<'a>(cx: &Context<'a>) -> &'a str {
    Some(cx.config.containerd_config.address.as_str()).filter(|address| !address.is_empty()).unwrap_or(SOCKET)
}

/// Whether the programs come from the config's assets, and not with the image.
pub fn is_installed(cx: &Context) -> bool {
    !cx.config.containerd_config.skip_install && cx.distribution.family() != Family::Immutable
}

pub fn plan(cx: &Context, plan: &mut Builder) -> Result<()> {
    plan.check(health::containerd(socket(cx)));
    runtimes::packages(cx, plan)?;
    tools(cx, plan);
    if cx.config.containerd_config.skip_install {
        return Ok(());
    }
    let config = config::plan(cx, plan)?;
    if is_installed(cx) {
        programs(cx, plan)?;
        plan.add(File::new(OPTIONS, Format::Env, options(cx)?)).restarts(CONTAINERD);
        cx.service(plan, Unit::running(CONTAINERD), service(cx).render()?);
    } else {
        let path = "/etc/systemd/system/containerd.service.d/10-kops.conf";
        plan.add(File::new(path, Format::Unit, drop_in(cx).render()?)).needs(config).restarts(CONTAINERD);
        plan.add(Unit::new(CONTAINERD, Activity::Running, Enablement::Unmanaged)).extra();
    }
    Ok(())
}

fn programs(cx: &Context, plan: &mut Builder) -> Result<()> {
    let archive = cx.assets.containerd()?;
    let unpack = Unpack {
        asset: plan.add(archive.clone()).id(),
        include: PROGRAMS.map(Into::into).into(),
        exclude: Vec::new(),
        into: "/usr/bin".into(),
        layout: Layout::Programs,
        required: true,
        shared: false,
    };
    let version = Version::parse(&cx.config.containerd_config.version);
    guards::program(plan.add(unpack).restarts(CONTAINERD), "containerd", version);
    let runc = assets::program(plan, cx.assets.runc()?, Some("**/runc"), "/usr/sbin/runc");
    plan.add(runc);
    let crictl = yaml::to_string(&serde_json::json!({"runtime-endpoint": format!("unix://{SOCKET}")}))?;
    plan.add(File::new("/etc/crictl.yaml", Format::Yaml, crictl));
    Ok(())
}

fn tools(cx: &Context, plan: &mut Builder) {
    let settings = &cx.config.containerd_config;
    let crictl = settings.install_crictl || !cx.release.skips_crictl_with_containerd();
    for (name, requested) in [("crictl", crictl), ("nerdctl", settings.install_nerdctl)] {
        if let Some(archive) = cx.assets.tool(name).filter(|_| requested || !settings.skip_install) {
            let program = assets::program(plan, archive, Some(name), &format!("{}/{name}", cx.tool_folder()));
            plan.add(program).may_be_late();
        }
    }
}

fn options(cx: &Context) -> Result<String> {
    let given = &cx.config.containerd_config;
    let flags =
        [("address", &given.address), ("log-level", &given.log_level), ("root", &given.root), ("state", &given.state)];
    let flags = flags.iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| format!("--{name}={value}"));
    env::render([("CONTAINERD_OPTS", env::arguments(flags))])
}

fn service(cx: &Context) -> UnitFile {
    let after = if cx.release.containerd_starts_after_dbus() { "dbus.service" } else { "local-fs.target" };
    let relabels = cx.release.relabels_containerd()
        && cx.distribution.family() == Family::Rhel
        && cx.config.containerd_config.selinux_enabled;
    let relabelled = ["/usr/sbin/runc", "/usr/bin/containerd*"].into_iter().filter(|_| relabels);
    UnitFile::described("Container runtime")
        .set("Unit", "After", format!("network.target {after}"))
        .section("Service", relabelled.map(|path| ("ExecStartPre", format!("/bin/sh -c 'restorecon -v {path}'"))))
        .section(
            "Service",
            [
                ("Type", "notify"),
                ("EnvironmentFile", OPTIONS),
                ("EnvironmentFile", "/etc/environment"),
                ("ExecStartPre", "-/sbin/modprobe overlay"),
                ("ExecStart", &format!("/usr/bin/containerd -c {CONFIG} \"$CONTAINERD_OPTS\"")),
                ("Restart", "always"),
                ("RestartSec", "5"),
                // Containers outlive a restart, and manage their own cgroups.
                ("KillMode", "process"),
                ("Delegate", "yes"),
                ("OOMScoreAdjust", "-999"),
                ("TasksMax", "infinity"),
                ("LimitCORE", "infinity"),
                ("LimitNPROC", "infinity"),
                ("LimitNOFILE", "1048576"),
            ],
        )
        .section("Service", kubelet::slice(cx, "runtimeCgroups").map(|slice| ("Slice", slice.to_string())))
        .wanted_by("multi-user.target")
}

/// For the unit that the image brings.
fn drop_in(cx: &Context) -> UnitFile {
    let unit = UnitFile::default().set("Service", "EnvironmentFile", "/etc/environment");
    if cx.runs(Project::Flatcar) {
        unit.section("Service", [("ExecStart", ""), ("ExecStart", &format!("/usr/bin/containerd --config {CONFIG}"))])
    } else {
        unit.set("Service", "TasksMax", "infinity")
    }
}
