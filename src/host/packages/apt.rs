//! Packages of the Debian family.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::{TRANSACTION_LIMIT, lock};
use crate::host::files::Stamp;
use crate::host::program::Program;
use crate::problem::{Code, OrProblem, Result};

const STATUS: &str = "/var/lib/dpkg/status";
const LISTS: &str = "/var/lib/apt/lists";
const LOCKS: [&str; 4] =
    ["/var/lib/dpkg/lock-frontend", "/var/lib/dpkg/lock", "/var/lib/apt/lists/lock", "/var/cache/apt/archives/lock"];

#[derive(Default)]
struct Database<'a> {
    /// The names that installed packages have or provide.
    installed: BTreeSet<&'a str>,
    /// Whether dpkg was stopped partway through some package.
    unfinished: bool,
}

impl<'a> Database<'a> {
    fn parse(status: &'a str) -> Self {
        let mut database = Self::default();
        for paragraph in status.split("\n\n") {
            let field = |name: &str| paragraph.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
            match field("Status:").split_whitespace().nth(2) {
                Some("installed" | "triggers-pending" | "triggers-awaited") => {
                    let names = field("Provides:").split(',').chain([field("Package:")]);
                    database.installed.extend(names.filter_map(|name| name.split_whitespace().next()));
                }
                Some("unpacked" | "half-configured" | "half-installed") => database.unfinished = true,
                _ => {}
            }
        }
        database
    }

    /// A name may carry an architecture, a version or a suite. An installed package is never upgraded to match.
    fn has(&self, name: &str) -> bool {
        name.split([':', '=', '/']).next().is_some_and(|name| self.installed.contains(name))
    }
}

/// Changes whenever a package is installed or removed.
pub fn database_stamp() -> Option<Stamp> {
    fs::metadata(STATUS).ok().as_ref().map(Stamp::of)
}

fn read_status() -> Result<String> {
    let bytes = fs::read(STATUS).or_problem(Code::PackageFailed, STATUS)?;
    Ok(String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
}

pub fn missing(names: &[String]) -> Result<Vec<String>> {
    let status = read_status()?;
    let database = Database::parse(&status);
    Ok(names.iter().filter(|name| !database.has(name)).cloned().collect())
}

pub async fn install(names: &[String], held_up: &(dyn Fn(String) + Sync)) -> Result<()> {
    let run = async |program: Program| {
        lock::wait_for(&LOCKS, held_up).await?;
        program.run().await.map(drop)
    };
    lock::wait_for(&LOCKS, held_up).await?;
    if Database::parse(&read_status()?).unfinished || !entries("/var/lib/dpkg/updates").is_empty() {
        // What this cannot finish, apt may, by fetching what is missing. If not, apt's error says why.
        run(tool("dpkg").args(["--force-confdef", "--force-confold", "--configure", "--pending"])).await.ok();
    }
    // Whoever held the lock may have been installing the same.
    let names = missing(names)?;
    if names.is_empty() {
        return Ok(());
    }
    let install = || apt_get().args(["install", "--yes", "--no-install-recommends", "--no-upgrade", "--"]).args(&names);
    // An image's lists may name versions that the mirror has dropped, which only trying shows.
    if lists_cover_sources() && run(install()).await.is_ok() {
        return Ok(());
    }
    // One broken source fails the refresh, though the others may have all that is needed.
    let refreshed = run(apt_get().arg("update")).await;
    run(install()).await.map_err(|mut problem| {
        problem.message.extend(refreshed.err().map(|earlier| format!("; refreshing the lists failed too: {earlier}")));
        problem
    })
}

/// Asks nothing, keeps config files that exist, and restarts no other service.
fn tool(name: &str) -> Program {
    let program = Program::new(Code::PackageFailed, name).limit(TRANSACTION_LIMIT).uninterrupted();
    let program = program.env("DEBIAN_FRONTEND", "noninteractive").env("APT_LISTCHANGES_FRONTEND", "none");
    program.env("UCF_FORCE_CONFFOLD", "1").env("NEEDRESTART_SUSPEND", "1")
}

fn apt_get() -> Program {
    let options = [
        "Dpkg::Options::=--force-confdef",
        "Dpkg::Options::=--force-confold",
        "Dpkg::Use-Pty=0",
        // Another program can still take the lock between the wait for it and this run.
        "DPkg::Lock::Timeout=120",
    ];
    tool("apt-get").arg("--quiet").args(options.into_iter().flat_map(|option| ["-o", option]))
}

fn entries(folder: &str) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// Whether there are lists, made after the last change to the sources.
fn lists_cover_sources() -> bool {
    let modified = |path: &Path| fs::metadata(path).and_then(|found| found.modified()).ok();
    let mut sources = entries("/etc/apt/sources.list.d").into_iter().chain(["/etc/apt/sources.list".into()]);
    entries(LISTS).iter().any(|list| list.to_string_lossy().contains("_Packages"))
        && sources.all(|source| modified(&source) <= modified(Path::new(LISTS)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_configured_package_counts() {
        let status = "Package: mawk\nStatus: hold ok installed\nProvides: awk, other (= 1)\nDescription: x\n Package: no\n\n\
                      Package: gone\nStatus: deinstall ok config-files\n\n\
                      Package: half\nStatus: install ok half-configured\nProvides: part\n";
        let database = Database::parse(status);
        assert!(["mawk", "awk", "other", "mawk:amd64", "mawk=1.3"].iter().all(|name| database.has(name)));
        assert!(!["no", "gone", "half", "part", "maw", ""].iter().any(|name| database.has(name)));
        assert!(database.unfinished);
    }
}
