//! Time synchronisation, with the cloud's own server where it has one.

use crate::cloud::Provider;
use crate::node::HEADER;
use crate::node::distribution::{Family, Project};
use crate::node::unit::UnitFile;
use crate::plan::{Builder, File, Format, Unit};
use crate::problem::Result;
use crate::source::kops::planner::Context;

const CHRONY: [&str; 6] = [
    "makestep 1.0 3",
    "maxupdateskew 100.0",
    "rtcsync",
    "leapsectz right/UTC",
    "driftfile /var/lib/chrony/drift",
    "logdir /var/log/chrony",
];

pub fn plan(cx: &Context, plan: &mut Builder) -> Result<()> {
    let server = match cx.provider {
        Provider::Aws => Some("169.254.169.123"),
        Provider::Gce => Some("time.google.com"),
        _ => None,
    };
    let image_has_chrony = matches!(cx.provider, Provider::Gce | Provider::Azure);
    match cx.distribution.family() {
        _ if cx.config.ntp_unmanaged => {}
        Family::Debian if cx.distribution.is(Project::Ubuntu, 20) && !image_has_chrony => timesyncd(plan, server)?,
        Family::Debian => chrony(cx, plan, "chrony", "/etc/chrony/chrony.conf", server),
        Family::Rhel => chrony(cx, plan, "chronyd", "/etc/chrony.conf", server),
        Family::Immutable => {}
    }
    Ok(())
}

fn chrony(cx: &Context, plan: &mut Builder, unit: &str, path: &str, server: Option<&str>) {
    let package = cx.package(plan, "chrony").map(|package| package.id());
    if let Some(server) = server {
        let text = format!("{HEADER}pool {server} prefer iburst\n{}\n", CHRONY.join("\n"));
        // The package has a file at the same path.
        plan.add(File::new(path, Format::Lines, text)).restarts(unit).needs.extend(package);
    }
    plan.add(Unit::running(unit));
}

fn timesyncd(plan: &mut Builder, server: Option<&str>) -> Result<()> {
    let unit = "systemd-timesyncd";
    if let Some(server) = server {
        let text = UnitFile::default().set("Time", "NTP", server).render()?;
        plan.add(File::new("/etc/systemd/timesyncd.conf", Format::Unit, text)).restarts(unit);
    }
    plan.add(Unit::running(unit));
    Ok(())
}
