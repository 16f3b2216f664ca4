//! Packages of the RHEL family and Amazon Linux.

use std::fs;
use std::path::Path;

use super::{TRANSACTION_LIMIT, lock};
use crate::host::files::Stamp;
use crate::host::program::Program;
use crate::problem::{Code, Problem, Result};

const DATABASES: [&str; 2] = ["/usr/lib/sysimage/rpm", "/var/lib/rpm"];
const LOCKS: [&str; 6] = [
    "/usr/lib/sysimage/rpm/.rpm.lock",
    "/var/lib/rpm/.rpm.lock",
    "/var/lib/dnf/rpmdb_lock.pid",
    "/var/cache/dnf/metadata_lock.pid",
    "/var/cache/dnf/download_lock.pid",
    "/run/yum.pid",
];

/// Changes whenever a package is installed or removed. `None` if the database is not in a usual place.
pub fn database_stamp() -> Option<Stamp> {
    let files =
        DATABASES.iter().flat_map(|folder| ["rpmdb.sqlite", "Packages"].map(|name| Path::new(folder).join(name)));
    files.flat_map(fs::metadata).next().as_ref().map(Stamp::of)
}

/// A name may be a capability, or a package with its version or architecture.
pub async fn missing(names: &[String]) -> Result<Vec<String>> {
    let unprovided = query(&["--whatprovides"], names, |name| format!("no package provides {name}")).await?;
    query(&[], &unprovided, |name| format!("package {name} is not installed")).await
}

async fn query(options: &[&str], names: &[String], denial: fn(&str) -> String) -> Result<Vec<String>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let rpm = Program::new(Code::PackageFailed, "rpm").args(["--query", "--nodigest", "--nosignature"]);
    let output = rpm.args(options).arg("--").args(names).output().await?;
    // rpm looks for a path on the disk, and says so in other words.
    let is_denied =
        |name: &&String| output.text.lines().any(|line| line == denial(name) || line.contains(&format!("file {name}")));
    let denied: Vec<_> = names.iter().filter(is_denied).cloned().collect();
    if denied.is_empty() && !output.status.success() {
        return Err(Problem::new(Code::PackageFailed, output.summary()).at("rpm"));
    }
    Ok(denied)
}

pub async fn install(tool: &str, names: &[String], held_up: &(dyn Fn(String) + Sync)) -> Result<()> {
    lock::wait_for(&LOCKS, held_up).await?;
    // Whoever held the lock may have been installing the same.
    let names = missing(names).await?;
    if names.is_empty() {
        return Ok(());
    }
    let program = Program::new(Code::PackageFailed, tool).limit(TRANSACTION_LIMIT).uninterrupted();
    let options = ["install", "--assumeyes", "--setopt=install_weak_deps=False"];
    program.args(options).args(&names).run().await.map(drop)
}
