//! The software RAID over the local disks: found, assembled or created.

use std::fs;
use std::path::{Path, PathBuf};

use super::{FAILED, list, require, settle, volume};
use crate::host::program::Program;
use crate::host::volumes::{self, Contents};
use crate::plan::Volume;
use crate::problem::{Code, Problem, Result};

/// As on the EKS AMI, so that an array from its own script is taken over.
const NAME: &str = "kubernetes";
const DEVICE: &str = "/dev/md/kubernetes";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Level {
    Striped,
    StripedMirrors,
}

impl Level {
    fn name(self) -> &'static str {
        match self {
            Self::Striped => "raid0",
            Self::StripedMirrors => "raid10",
        }
    }

    fn fewest_disks(self) -> usize {
        match self {
            Self::Striped => 1,
            Self::StripedMirrors => 4,
        }
    }
}

fn mdadm() -> Program {
    Program::new(FAILED, "mdadm").uninterrupted()
}

/// Gives the running array's device. One is created only if every disk is blank.
pub async fn bring_up(level: Level, disks: &[PathBuf]) -> Result<PathBuf> {
    require("mdadm")?;
    let members = members(level, disks).await?;
    if members.is_empty() {
        create(level, disks).await?;
    } else if let Some(array) = running(&members) {
        return Ok(array);
    } else {
        assemble(&members).await?;
    }
    settle().await;
    running(disks).ok_or_else(|| Problem::new(FAILED, format!("the array of {} did not start", list(disks))))
}

/// The disks that belong to the array already. Any other that is not blank is an error.
async fn members(level: Level, disks: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut members = Vec::new();
    for disk in disks {
        let as_member = Volume { filesystem: "linux_raid_member".to_owned(), ..volume(disk, PathBuf::new()) };
        if volumes::examine(&as_member).await? == Contents::Formatted {
            let report = mdadm().args(["--examine", "--export"]).arg(disk).run().await?;
            judge(&report, level).map_err(|cause| Problem::new(Code::VolumeHasData, cause).at(disk.display()))?;
            members.push(disk.clone());
        }
    }
    Ok(members)
}

fn judge(report: &str, level: Level) -> Result<(), String> {
    let value = |key| report.lines().find_map(|line| line.strip_prefix(key)).unwrap_or("unknown");
    // mdadm puts the name of the host that made the array in front.
    match (value("MD_NAME=").rsplit(':').next(), value("MD_LEVEL=")) {
        (Some(NAME), found) if found == level.name() => Ok(()),
        (Some(NAME), found) => Err(format!("holds part of a {found} array, not of a {} one", level.name())),
        _ => Err(format!("holds part of another array, {}", value("MD_NAME="))),
    }
}

async fn create(level: Level, disks: &[PathBuf]) -> Result<()> {
    let (name, fewest) = (level.name(), level.fewest_disks());
    if disks.len() < fewest {
        return Err(Problem::new(
            FAILED,
            format!("{name} needs {fewest} disks, and this instance has {}", disks.len()),
        ));
    }
    let shape = [format!("--level={name}"), format!("--raid-devices={}", disks.len()), format!("--name={NAME}")];
    // --force only lets an array have one disk. Without --run, mdadm too refuses a disk on which it finds anything.
    mdadm().args(["--create", DEVICE, "--force", "--metadata=1.2"]).args(shape).args(disks).run().await.map(drop)
}

/// Mirrors start without a disk that was lost.
async fn assemble(members: &[PathBuf]) -> Result<()> {
    // udev leaves an array inactive while it waits for more disks.
    if let Some(unfinished) = members.iter().find_map(|disk| holder(disk)) {
        mdadm().arg("--stop").arg(Path::new("/dev").join(unfinished)).run().await?;
    }
    mdadm().args(["--assemble", "--run", DEVICE]).args(members).run().await.map(drop)
}

/// By the kernel's word, since the name under `/dev/md` depends on who assembled the array.
fn running(disks: &[PathBuf]) -> Option<PathBuf> {
    let array = disks.iter().find_map(|disk| holder(disk))?;
    let state = fs::read_to_string(in_sysfs(&array)?.join("md/array_state")).ok()?;
    (!matches!(state.trim(), "inactive" | "clear")).then(|| Path::new("/dev").join(array))
}

fn holder(disk: &Path) -> Option<PathBuf> {
    Some(fs::read_dir(in_sysfs(disk)?.join("holders")).ok()?.next()?.ok()?.file_name().into())
}

fn in_sysfs(device: &Path) -> Option<PathBuf> {
    Some(Path::new("/sys/class/block").join(device.file_name()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_array_of_the_same_name_and_level_is_taken_over() {
        let judged = |level, name| judge(&format!("MD_LEVEL={level}\nMD_DEVICES=4\nMD_NAME={name}\n"), Level::Striped);
        assert_eq!(judged("raid0", "ip-10-0-0-1:kubernetes"), Ok(()));
        assert_eq!(judged("raid0", "kubernetes"), Ok(()));
        assert!(judged("raid10", "host:kubernetes").unwrap_err().contains("raid10"));
        assert!(judged("raid0", "kubernetes:backup").unwrap_err().contains("another array"));
        assert!(judge("", Level::Striped).is_err());
    }
}
