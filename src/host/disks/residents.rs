//! Moves services' folders onto the array, and mounts them back in their places.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::FAILED;
use crate::host::program::Program;
use crate::host::systemd::{Job, Systemd};
use crate::host::{files, mounts};
use crate::plan::{BindMount, UnitName};
use crate::problem::{OrProblem, Result};

/// An image may come with many gigabytes of containers' layers.
const COPY_LIMIT: Duration = Duration::from_mins(60);

pub struct Resident {
    pub folder: PathBuf,
    /// It must not run while the folder moves.
    pub service: UnitName,
}

pub async fn move_onto(array: &Path, residents: &[Resident]) -> Result<()> {
    let systemd = Systemd::connect().await?;
    let (mut binds, mut running) = (Vec::new(), Vec::new());
    for Resident { folder, service } in residents {
        let source = array.join(folder.file_name().unwrap_or_default());
        let bind = BindMount { source, path: folder.clone(), options: Vec::new(), recursive: false };
        if !mounts::is_bound(&bind)? {
            binds.push(bind);
            if !running.contains(&service) && systemd.state(service).await?.is_active() {
                running.push(service);
            }
        }
    }
    let moved = async {
        for service in &running {
            systemd.run(Job::Stop, service, || {}).await?;
        }
        for bind in &binds {
            // After a reboot the array has the folder, and what lies under the mount point is stale.
            if !bind.source.exists() {
                copy(&bind.path, &bind.source).await?;
            }
            mounts::bind(bind).await?;
        }
        Ok(())
    };
    let moved = moved.await;
    for service in running.iter().rev() {
        // Not waited for: the service may be ordered after the unit that runs this.
        systemd.queue(Job::Start, service).await?;
    }
    moved
}

/// The copy gets its name only when it is whole and on the disk.
async fn copy(from: &Path, to: &Path) -> Result<()> {
    let draft = to.with_extension("partial");
    if draft.exists() {
        fs::remove_dir_all(&draft).or_problem(FAILED, draft.display())?;
    }
    files::ensure_directory(from)?;
    let cp = Program::new(FAILED, "cp").args(["--archive", "--one-file-system", "--no-target-directory", "--"]);
    cp.arg(from.join(".")).arg(&draft).limit(COPY_LIMIT).run().await?;
    Program::new(FAILED, "sync").arg("--file-system").arg(&draft).limit(COPY_LIMIT).run().await?;
    fs::rename(&draft, to).or_problem(FAILED, to.display())
}
