//! The mount table, and bind mounts.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::files;
use super::program::Program;
use crate::plan::BindMount;
use crate::problem::{Code, OrProblem, Result};

const TABLE: &str = "/proc/self/mountinfo";
const PROPAGATIONS: [&str; 6] = ["shared", "rshared", "slave", "rslave", "private", "rprivate"];

#[derive(Debug, PartialEq)]
pub struct Mount {
    pub source: PathBuf,
    /// Those of the mount itself, and its kind of propagation.
    options: Vec<String>,
}

impl Mount {
    fn has(&self, option: &str) -> bool {
        let listed = |name: &str| self.options.iter().any(|option| option == name);
        match option {
            "exec" | "suid" | "dev" => !listed(&format!("no{option}")),
            "ro" | "rw" | "noexec" | "nosuid" | "nodev" | "noatime" => listed(option),
            "shared" | "rshared" => listed("shared"),
            "slave" | "rslave" => !listed("shared"),
            "private" | "rprivate" => !listed("shared") && !listed("master"),
            // The table does not show the rest under the names that they are set by.
            _ => true,
        }
    }
}

/// The topmost mount on this very path.
pub fn at(path: &Path) -> Result<Option<Mount>> {
    let Ok(path) = path.canonicalize() else { return Ok(None) };
    let table = fs::read(TABLE).or_problem(Code::MountFailed, TABLE)?;
    Ok(find(&String::from_utf8_lossy(&table), &path))
}

fn find(table: &str, path: &Path) -> Option<Mount> {
    let line = table.lines().rev().find(|line| line.split(' ').nth(4).is_some_and(|point| unescape(point) == path))?;
    let (mount, filesystem) = line.split_once(" - ")?;
    let options = mount.split(' ').skip(5).flat_map(|field| field.split(',')).filter_map(|word| word.split(':').next());
    Some(Mount { source: unescape(filesystem.split(' ').nth(1)?), options: options.map(str::to_owned).collect() })
}

/// The kernel writes white space and backslashes as three octal digits.
fn unescape(field: &str) -> PathBuf {
    let mut pieces = field.split('\\');
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(3).unwrap_or(("", piece));
        bytes.extend(u8::from_str_radix(digits, 8));
        bytes.extend(rest.as_bytes());
    }
    OsString::from_vec(bytes).into()
}

fn bound(bind: &BindMount) -> Result<Option<Mount>> {
    let identity = |path: &Path| fs::metadata(path).ok().map(|found| (found.dev(), found.ino()));
    Ok(at(&bind.path)?.filter(|_| identity(&bind.source) == identity(&bind.path)))
}

pub fn is_bound(bind: &BindMount) -> Result<bool> {
    Ok(bound(bind)?.is_some_and(|mount| bind.options.iter().all(|option| mount.has(option))))
}

pub async fn bind(bind: &BindMount) -> Result<()> {
    let mount = || Program::new(Code::MountFailed, "mount");
    if bound(bind)?.is_none() {
        if bind.source.is_dir() {
            files::ensure_directory(&bind.path)?;
        }
        let kind = if bind.recursive { "--rbind" } else { "--bind" };
        mount().args([kind, "--"]).args([&bind.source, &bind.path]).run().await?;
    }
    // A bind mount starts with the flags of its source, and takes others only in a second step.
    let (propagations, flags): (Vec<_>, Vec<_>) =
        bind.options.iter().map(String::as_str).partition(|option| PROPAGATIONS.contains(option));
    if !flags.is_empty() {
        mount().args(["-o", &format!("remount,bind,{}", flags.join(","))]).arg(&bind.path).run().await?;
    }
    for propagation in propagations {
        mount().arg(format!("--make-{propagation}")).arg(&bind.path).run().await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_topmost_mount_and_its_options_are_found() {
        let table = "30 1 8:1 / /my\\040disk rw,noexec - ext4 /dev/sda1 rw\n\
                     31 30 8:2 / /my\\040disk ro,nosuid shared:7 master:2 - xfs /dev/sda2 rw\n";
        let mount = find(table, Path::new("/my disk")).unwrap();
        assert_eq!(mount.source, Path::new("/dev/sda2"));
        assert!(["ro", "exec", "nosuid", "rshared"].iter().all(|option| mount.has(option)));
        assert!(!["rw", "noexec", "suid", "private"].iter().any(|option| mount.has(option)));
        assert_eq!(find(table, Path::new("/my")), None);
    }
}
