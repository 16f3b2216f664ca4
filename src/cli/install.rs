//! `nodeupd install`, and the part of `nodeup --install-systemd-unit` that is the same: the daemon without a package.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

use futures_util::future::join_all;

use super::process;
use crate::daemon::takeover;
use crate::host::files::{self, Attributes};
use crate::host::program::Program;
use crate::host::systemd::{Job, Systemd};
use crate::node::{own, unit};
use crate::problem::{Code, OrProblem, Result};
use crate::report::journal;

/// The second is for Flatcar, where /usr is read-only.
const LINKS: [&str; 2] = ["/usr/local/bin/nodeupd", "/opt/bin/nodeupd"];
const CATALOG: &str = "/usr/local/lib/systemd/catalog/nodeupd.catalog";

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder for the daemon's copy of this program
    #[arg(long, value_name = "FOLDER", default_value = "/opt/nodeupd/bin")]
    to: PathBuf,
}

pub struct Installation<'a> {
    /// Where the program goes, as `nodeupd`.
    pub folder: &'a Path,
    /// The first line of each file. The packages' scripts know by it what theirs are to replace.
    pub mark: &'a str,
    /// Files of the caller's, each with its text and mode.
    pub files: Vec<(PathBuf, String, u32)>,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    super::require_root()?;
    let folder = std::path::absolute(&arguments.to).or_problem(Code::FileFailed, "--to")?;
    let installation = Installation { folder: &folder, mark: "# Written by nodeupd install.\n", files: Vec::new() };
    let done = match process::block_on(installation.carry_out())? {
        Some(program) => format!("Installed {}", program.display()),
        None => format!("The package is installed, so {} stays in use", own::PROGRAM),
    };
    super::print(|out, _| writeln!(out, "{done}. nodeupd.service is enabled and started: see `nodeupd status`."))?;
    Ok(ExitCode::SUCCESS)
}

pub fn own_path() -> Result<PathBuf> {
    env::current_exe().or_problem(Code::FileFailed, "this program's path")
}

impl Installation<'_> {
    /// Leaves the daemon starting, and does not wait for it. Gives the program's path, unless a package's is used.
    pub async fn carry_out(self) -> Result<Option<PathBuf>> {
        // All that can be refused is rendered before anything is written.
        let Self { folder, mark, files: mut wanted } = self;
        let program = (!is_packaged()).then(|| folder.join("nodeupd"));
        if let Some(program) = &program {
            let command = unit::command([program.to_string_lossy()])?;
            wanted.extend(own::UNITS.map(|(name, text)| {
                let text = mark.to_owned() + &text.replace(own::PROGRAM, &command);
                (Path::new(unit::UNITS).join(name), text, 0o644)
            }));
        }
        let systemd = Systemd::connect().await?;

        let definitions = own::UNITS.map(|(name, _)| Path::new(unit::UNITS).join(name));
        let is_first = !join_all(definitions.iter().map(|path| systemd.lacks_unit_of(path))).await.contains(&false);
        let mut written = Vec::new();
        if let Some(program) = &program {
            written.extend(install_program(program)?.then(|| program.clone()));
        }
        for (path, text, mode) in wanted {
            written.extend(update(&path, &text, mode)?.then_some(path));
        }
        takeover::retire_nodeup().await?;
        let unit = own::UNIT.into();
        systemd.enable(&unit).await?;
        // A reload takes longer than all the rest, and systemd reads a unit that it did not know without one.
        if !is_first || join_all(definitions.iter().map(|path| systemd.has_read(path))).await.contains(&false) {
            systemd.reload().await?;
        }
        systemd.queue(if written.is_empty() { Job::Start } else { Job::Restart }, &unit).await?;
        // Only now, so that the daemon need not wait for the disk.
        files::sync(&written)?;
        if program.is_some() {
            // It is only a convenience, and its folder may be read-only.
            install_catalog(mark).await.ok();
        }
        Ok(program)
    }
}

fn is_packaged() -> bool {
    let has_unit = |folder: &&str| Path::new(folder).join(own::UNIT).exists();
    Path::new(own::PROGRAM).exists() && ["/usr/lib/systemd/system", "/lib/systemd/system"].iter().any(has_unit)
}

/// Whether the file had to be written.
fn update(path: &Path, text: &str, mode: u32) -> Result<bool> {
    if fs::read(path).is_ok_and(|old| old == text.as_bytes()) {
        return Ok(false);
    }
    files::put(path, text.as_bytes(), Attributes::own(mode)).map(|()| true)
}

/// The daemon needs a file of its own: the one that was started may have another program's name, be a user's, or be
/// deleted by user data.
fn install_program(program: &Path) -> Result<bool> {
    let own_path = own_path()?;
    let changed = !program.exists() || files::digest(program)? != files::digest(&own_path)?;
    if changed {
        // A copy: the running daemon would keep a hard link's other name from being overwritten.
        files::copy(&own_path, program, Attributes::own(0o755))?;
    }
    // It is only a convenience, and both folders are read-only on Container-Optimized OS.
    for link in LINKS.map(Path::new) {
        if fs::symlink_metadata(link).is_ok() || files::link(link, program).is_ok() {
            break;
        }
    }
    Ok(changed)
}

async fn install_catalog(mark: &str) -> Result<()> {
    if update(Path::new(CATALOG), &format!("{mark}\n{}", journal::catalog()), 0o644)? {
        files::sync(&[CATALOG.into()])?;
        Program::new(Code::FileFailed, "journalctl").arg("--update-catalog").run().await?;
    }
    Ok(())
}
