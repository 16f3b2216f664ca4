//! Formats blank devices, and mounts them.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use nix::fcntl::OFlag;
use tokio::time::{Instant, sleep};

use super::program::{Output, Program};
use super::{files, mounts};
use crate::plan::Volume;
use crate::problem::{Code, OrProblem, Problem, Result};

/// A cloud may still be attaching the device. If it takes longer, the next attempt finds it.
const ARRIVAL_LIMIT: Duration = Duration::from_secs(10);
const FORMAT_LIMIT: Duration = Duration::from_mins(30);

#[derive(Debug, PartialEq)]
pub enum Contents {
    Blank,
    /// The file system that the volume names.
    Formatted,
}

/// Waits briefly for the device. Anything on it but the planned file system is an error.
pub async fn examine(volume: &Volume) -> Result<Contents> {
    let device = &volume.device;
    let deadline = Instant::now() + ARRIVAL_LIMIT;
    while !device.exists() && Instant::now() < deadline {
        sleep(Duration::from_millis(100)).await;
    }
    if !fs::metadata(device).or_problem(Code::MountFailed, device.display())?.file_type().is_block_device() {
        return Err(Problem::new(Code::MountFailed, "is not a block device").at(device.display()));
    }
    let output =
        Program::new(Code::MountFailed, "blkid").args(["-p", "-o", "export", "--"]).arg(device).output().await?;
    let contents = judge(&output, &volume.filesystem).map_err(|problem| problem.at(device.display()))?;
    if contents == Contents::Blank {
        check_readable(device).or_problem(Code::MountFailed, device.display())?;
    }
    Ok(contents)
}

fn judge(blkid: &Output, filesystem: &str) -> Result<Contents> {
    let value = |key: &str| blkid.text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
    let refuse = |cause: String| Err(Problem::new(Code::VolumeHasData, cause));
    match (blkid.status.code(), value("TYPE"), value("PTTYPE")) {
        (Some(2), ..) if blkid.text.trim().is_empty() => Ok(Contents::Blank),
        (Some(0), Some(found), _) if found == filesystem => Ok(Contents::Formatted),
        (Some(0), Some("ext2" | "ext3"), _) if filesystem == "ext4" => Ok(Contents::Formatted),
        (Some(0), Some(found), _) => refuse(format!("holds {found}, not {filesystem}")),
        (Some(0), None, Some(table)) => refuse(format!("holds a {table} partition table")),
        // Of an empty partition, blkid reports only the entry in its disk's table.
        (Some(0), None, None) if is_empty_partition(&blkid.text) => Ok(Contents::Blank),
        _ => refuse(format!("may hold data: blkid {}", blkid.summary())),
    }
}

fn is_empty_partition(report: &str) -> bool {
    let mut lines = report.lines().filter(|line| !line.starts_with("DEVNAME="));
    // An extended partition holds other partitions.
    let is_extended =
        report.lines().any(|line| matches!(line.strip_prefix("PART_ENTRY_TYPE="), Some("0x5" | "0xf" | "0x85")));
    report.contains("PART_ENTRY_") && lines.all(|line| line.starts_with("PART_ENTRY_")) && !is_extended
}

/// blkid also finds nothing on a device that it cannot read. The exclusive open fails if the device is in use.
fn check_readable(device: &Path) -> std::io::Result<()> {
    File::options().read(true).custom_flags(OFlag::O_EXCL.bits()).open(device)?.read_exact(&mut vec![0; 128 << 10])
}

pub async fn format(volume: &Volume) -> Result<()> {
    let program = Program::from_words(Code::MountFailed, &volume.format_command)?;
    program.limit(FORMAT_LIMIT).uninterrupted().run().await.map(drop)
}

pub async fn mount(volume: &Volume) -> Result<()> {
    files::ensure_directory(&volume.path)?;
    let mut program = Program::new(Code::MountFailed, "mount").args(["-t", &volume.filesystem]);
    if !volume.mount_options.is_empty() {
        program = program.args(["-o", &volume.mount_options.join(",")]);
    }
    match program.arg("--").args([&volume.device, &volume.path]).run().await {
        // At boot, a mount unit may get there first.
        Err(problem) if mounts::at(&volume.path)?.is_none() => Err(problem),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::ExitStatus;

    use super::*;

    #[test]
    fn only_a_plain_finding_of_nothing_is_blank() {
        let has_data = || Err(Code::VolumeHasData);
        for (status, text, expected) in [
            (2, "", Ok(Contents::Blank)),
            (0, "DEVNAME=/dev/vdb1\nPART_ENTRY_TYPE=0x83\n", Ok(Contents::Blank)),
            (0, "DEVNAME=/dev/vdb\nTYPE=ext4\n", Ok(Contents::Formatted)),
            (0, "DEVNAME=/dev/vdb1\nPART_ENTRY_TYPE=0x5\n", has_data()),
            (0, "DEVNAME=/dev/vdb\nTYPE=LVM2_member\n", has_data()),
            (0, "DEVNAME=/dev/vdb\nPTTYPE=gpt\n", has_data()),
            (0, "", has_data()),
            (2, "error: /dev/vdb: Input/output error", has_data()),
            (8, "", has_data()),
        ] {
            let output = Output { status: ExitStatus::from_raw(status << 8), text: text.to_owned() };
            assert_eq!(judge(&output, "ext4").map_err(|problem| problem.code), expected, "{status}: {text}");
        }
    }
}
