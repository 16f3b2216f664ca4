//! Extra disks, mounted so that containerd and kubelet never start without them.

use std::path::Path;

use super::unit::{self, UNITS, UnitFile};
use super::{CONTAINERD, KUBELET};
use crate::plan::{Activity, Builder, Enablement, File, Format, Resource, Unit, Volume};
use crate::problem::{Code, Problem, Result};

pub struct Disk<'a> {
    pub device: &'a str,
    pub path: &'a str,
    pub filesystem: &'a str,
    pub format_options: &'a [String],
    pub mount_options: &'a [String],
}

impl Disk<'_> {
    /// Gives the volume's resource. A mount unit brings the disk back at boot, whether or not nodeupd runs.
    pub fn plan<'p>(&self, plan: &'p mut Builder) -> Result<&'p mut Resource> {
        self.validate()?;
        let volume = plan.add(self.volume()).id();
        let name = unit::mount_name(Path::new(self.path));
        let path = format!("{UNITS}/{name}");
        // The unit must not be enabled, or be pulled in, while the device is still blank.
        plan.add(File::new(path, Format::Unit, self.mount_unit().render()?)).needs(volume).extra();
        plan.add(Unit::new(name, Activity::Unmanaged, Enablement::Enabled)).extra();
        Ok(plan.add(self.volume()).disruptive("a new mount hides the files that pods use there"))
    }

    fn validate(&self) -> Result<()> {
        let invalid = |cause| Err(Problem::new(Code::ConfigInvalid, cause));
        if !self.device.starts_with('/') || !self.path.starts_with('/') {
            return invalid("the device and the path must be absolute paths");
        }
        if self.filesystem.is_empty() || !self.filesystem.chars().all(|c| c.is_ascii_alphanumeric()) {
            return invalid("the filesystem must be a name such as ext4");
        }
        Ok(())
    }

    fn volume(&self) -> Volume {
        // mkfs asks before it takes a whole disk, and ext reserves blocks that only a root file system needs.
        let usual: &[&str] = match self.filesystem {
            "ext3" | "ext4" => &["-F", "-m0"],
            "xfs" => &["-f"],
            _ => &[],
        };
        let options = usual.iter().copied().chain(self.format_options.iter().map(String::as_str));
        let arguments = options.chain([self.device]).map(str::to_owned);
        Volume {
            device: self.device.into(),
            path: self.path.into(),
            filesystem: self.filesystem.to_owned(),
            format_command: [format!("mkfs.{}", self.filesystem)].into_iter().chain(arguments).collect(),
            mount_options: self.mount_options.to_vec(),
        }
    }

    pub fn mount_unit(&self) -> UnitFile {
        // Without its disk the machine must still boot, so that nodeupd can format a new one or report the loss.
        let options: Vec<_> = self.mount_options.iter().map(String::as_str).chain(["nofail"]).collect();
        let entries =
            [("What", self.device), ("Where", self.path), ("Type", self.filesystem), ("Options", &options.join(","))];
        UnitFile::described(&format!("Volume at {}", self.path))
            .section("Mount", entries.map(|(key, value)| (key, unit::literal(value))))
            .wanted_by("multi-user.target")
    }
}

/// Makes containerd and kubelet wait for these mounts, since they would otherwise fill the folders beneath.
pub fn hold_services(plan: &mut Builder, paths: &[&str]) -> Result<()> {
    hold_services_for(plan, "volumes", paths)
}

/// The same, in a drop-in that is named for this purpose.
pub fn hold_services_for(plan: &mut Builder, purpose: &str, paths: &[&str]) -> Result<()> {
    if paths.is_empty() {
        return Ok(());
    }
    let entries = paths.iter().map(|path| ("RequiresMountsFor", unit::list_item(path)));
    let drop_in = UnitFile::default().section("Unit", entries);
    for service in [CONTAINERD, KUBELET] {
        unit::ordering_drop_in(plan, &service.into(), purpose, &drop_in)?;
    }
    Ok(())
}
