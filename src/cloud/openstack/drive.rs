//! OpenStack's config drive: a small read-only disk with the metadata service's files on it.

use std::fs;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;
use nix::mount::{MntFlags, MsFlags, mount, umount2};

use super::{DOCUMENT, USER_DATA};
use crate::cloud::UserData;
use crate::cloud::instance::Document;
use crate::secret::Secret;

/// FAT has labels in capitals.
const LABELS: [&str; 2] = ["config-2", "CONFIG-2"];
const EC2: &str = "/ec2/latest/meta-data.json";

pub struct Drive {
    pub document: Secret<String>,
    pub ec2: Secret<Vec<u8>>,
    pub user_data: UserData,
}

impl Drive {
    /// `None` if there is no drive, or none that can be used. Blocks.
    pub fn find() -> Option<Self> {
        let device = device()?;
        let warn =
            |error: &_| tracing::warn!("config drive {}: {error:#}; using the metadata service", device.display());
        Self::read(&device).inspect_err(warn).ok()
    }

    fn read(device: &Path) -> anyhow::Result<Self> {
        let root = open(device)?;
        let read = |file: &str| fs::read(format!("/proc/self/fd/{}{file}", root.as_raw_fd()));
        let document = String::from_utf8(read(DOCUMENT).context(DOCUMENT)?).context(DOCUMENT)?;
        Document::parse(DOCUMENT, &document)?.required("/uuid")?;
        Ok(Self {
            document: Secret::new(document),
            ec2: Secret::new(read(EC2).unwrap_or_default()),
            user_data: read(USER_DATA).ok().map(Secret::new),
        })
    }
}

/// udev may not have made its links yet, and then blkid is asked.
fn device() -> Option<PathBuf> {
    let linked = LABELS.iter().map(|label| Path::new("/dev/disk/by-label").join(label)).find(|link| link.exists());
    linked.or_else(|| {
        LABELS.iter().find_map(|label| {
            let found = Command::new("blkid").args(["-l", "-o", "device", "-t", &format!("LABEL={label}")]).output();
            let path = String::from_utf8(found.ok()?.stdout).ok()?;
            Some(PathBuf::from(path.lines().next()?))
        })
    })
}

/// The drive's top directory. Its mount is detached at once, and ends when the directory is closed.
fn open(device: &Path) -> anyhow::Result<fs::File> {
    let place = tempfile::tempdir().context("making a mount point")?;
    let flags = MsFlags::MS_RDONLY | MsFlags::MS_NODEV | MsFlags::MS_NOSUID | MsFlags::MS_NOEXEC;
    let mount_as = |kind: &str| mount(Some(device), place.path(), Some(kind), flags, None::<&str>);
    mount_as("iso9660").or_else(|_| mount_as("vfat")).context("mounting it as ISO 9660 or FAT")?;
    let root = fs::File::open(place.path());
    umount2(place.path(), MntFlags::MNT_DETACH).context("unmounting it")?;
    Ok(root?)
}
