//! An EC2 instance's local NVMe disks.
//!
//! They come back blank after a stop, so nothing about them is stored: each run goes by what is on the disks.

mod array;
mod residents;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

pub use array::Level;
pub use residents::Resident;

use super::program::Program;
use super::volumes::{self, Contents};
use super::{mounts, program};
use crate::plan::Volume;
use crate::problem::{Code, OrProblem, Problem, Result};

const FAILED: Code = Code::DiskFailed;
const LINKS: &str = "/dev/disk/by-id";
const MODEL: &str = "NVMe_Instance_Storage_";
const MKFS: &str = "mkfs.xfs";

pub enum Layout {
    /// One array of all the disks, and the folders that move onto it.
    Array(Level, Vec<Resident>),
    Separate,
}

/// Can be repeated, and interrupted. Says what is now mounted.
pub async fn set_up(layout: &Layout, folder: &Path) -> Result<String> {
    settle().await;
    let disks = find(Path::new(LINKS)).or_problem(FAILED, LINKS)?;
    if disks.is_empty() {
        return Ok("this instance has no local NVMe disks".to_owned());
    }
    require(MKFS)?;
    match layout {
        Layout::Array(level, residents) => {
            let path = folder.join("0");
            let device = array::bring_up(*level, &disks).await?;
            mount_all(&[volume(&device, path.clone())]).await?;
            residents::move_onto(&path, residents).await?;
            Ok(format!("{}, an array of {}, is mounted at {}", device.display(), list(&disks), path.display()))
        }
        Layout::Separate => {
            let mut volumes = Vec::new();
            for disk in &disks {
                let next = volume(disk, folder.join((volumes.len() + 1).to_string()));
                // A disk that the user's scripts have taken for a purpose of their own gets no number.
                if is_in_place(&next)? || !is_mounted(disk).await? {
                    volumes.push(next);
                }
            }
            mount_all(&volumes).await?;
            Ok(format!("{} of {} are mounted in {}", volumes.len(), list(&disks), folder.display()))
        }
    }
}

/// At boot, udev may still be making the disks' links, or assembling their array. A machine may also have no udev.
async fn settle() {
    Program::new(FAILED, "udevadm").args(["settle", "--timeout=30"]).output().await.ok();
}

fn require(tool: &str) -> Result<()> {
    if program::exists(tool) { Ok(()) } else { Err(Problem::new(FAILED, format!("{tool} is not installed"))) }
}

/// In the order of their serial numbers, since the kernel may name them differently in each boot.
fn find(links: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(links) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let names: BTreeSet<_> = entries.map(|entry| Ok(entry?.file_name())).collect::<io::Result<_>>()?;
    let is_whole_disk = |name: &str| name.split_once(MODEL).is_some_and(|(_, serial)| !serial.contains("-part"));
    let mut disks = Vec::new();
    for name in names.iter().filter(|name| name.to_str().is_some_and(is_whole_disk)) {
        let disk = links.join(name).canonicalize()?;
        // udev gives each disk several links.
        if !disks.contains(&disk) {
            disks.push(disk);
        }
    }
    Ok(disks)
}

fn list(disks: &[PathBuf]) -> String {
    disks.iter().map(|disk| disk.display().to_string()).collect::<Vec<_>>().join(", ")
}

fn volume(device: &Path, path: PathBuf) -> Volume {
    // The disks arrive trimmed, and an array's stripe is too wide for XFS' log.
    let format_command = [MKFS, "-K", "-l", "su=8b", &device.to_string_lossy()].map(str::to_owned).into();
    let mount_options = vec!["noatime".to_owned()];
    Volume { device: device.to_owned(), path, filesystem: "xfs".to_owned(), format_command, mount_options }
}

/// Examines all before it formats any.
async fn mount_all(volumes: &[Volume]) -> Result<()> {
    let mut due = Vec::new();
    for volume in volumes {
        match mounts::at(&volume.path)? {
            Some(_) if is_in_place(volume)? => {}
            None => due.push((volume, volumes::examine(volume).await?)),
            Some(mount) => {
                let cause = format!("{} is mounted there already", mount.source.display());
                return Err(Problem::new(FAILED, cause).at(volume.path.display()));
            }
        }
    }
    for (volume, contents) in due {
        if contents == Contents::Blank {
            volumes::format(volume).await?;
        }
        volumes::mount(volume).await?;
    }
    Ok(())
}

fn is_in_place(volume: &Volume) -> Result<bool> {
    Ok(mounts::at(&volume.path)?.is_some_and(|mount| mount.source.canonicalize().is_ok_and(|it| it == volume.device)))
}

/// Itself, or a partition, volume or array on it.
async fn is_mounted(disk: &Path) -> Result<bool> {
    let lsblk = Program::new(FAILED, "lsblk").args(["--noheadings", "--output", "MOUNTPOINT", "--"]);
    Ok(!lsblk.arg(disk).run().await?.trim().is_empty())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn each_whole_local_disk_is_found_once_in_the_order_of_its_serial_number() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path().canonicalize().unwrap();
        let links = root.join("by-id");
        assert!(find(&links).unwrap().is_empty());
        fs::create_dir(&links).unwrap();
        for (name, device) in [
            ("nvme-Amazon_Elastic_Block_Store_vol01", "nvme0n1"),
            ("nvme-Amazon_EC2_NVMe_Instance_Storage_AWS2", "nvme1n1"),
            ("nvme-Amazon_EC2_NVMe_Instance_Storage_AWS2-part1", "nvme1n1p1"),
            ("nvme-Amazon_EC2_NVMe_Instance_Storage_AWS1", "nvme2n1"),
            ("nvme-Amazon_EC2_NVMe_Instance_Storage_AWS1_1", "nvme2n1"),
        ] {
            fs::write(root.join(device), "").unwrap();
            symlink(root.join(device), links.join(name)).unwrap();
        }
        assert_eq!(find(&links).unwrap(), [root.join("nvme2n1"), root.join("nvme1n1")]);
    }
}
