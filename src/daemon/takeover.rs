//! Taking a node over from kops' nodeup.

use std::fs;
use std::path::{Path, PathBuf};

use crate::host::files;
use crate::host::systemd::{FileState, Job, Systemd};
use crate::node::own;
use crate::plan::UnitName;
use crate::problem::{Code, OrProblem, Problem, Result};
use crate::state::paths;

const NODEUPS_UNIT: &str = "kops-configuration.service";
const UNIT_FOLDERS: [&str; 3] = ["/etc/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"];

/// Moves nodeup's unit aside, so that two programs never set up one machine, and takes over its name.
pub async fn retire_nodeup() -> Result<()> {
    // nodeupd's own alias is a link.
    let is_nodeups = |path: &PathBuf| fs::symlink_metadata(path).is_ok_and(|found| found.is_file());
    let in_folder = |folder: &&str| Path::new(folder).join(NODEUPS_UNIT);
    let Some(path) = UNIT_FOLDERS.iter().map(in_folder).find(is_nodeups) else { return Ok(()) };

    let systemd = Systemd::connect().await?;
    let (old, own) = (UnitName::from(NODEUPS_UNIT), UnitName::from(own::UNIT));
    let state = systemd.state(&old).await?;
    if state.name == NODEUPS_UNIT && (state.is_active() || state.will_start()) {
        systemd.run(Job::Stop, &old, || {}).await?;
    }
    files::write(
        Path::new(paths::RETIRED_UNIT),
        &fs::read(&path).or_problem(Code::FileFailed, path.display())?,
        0o600,
    )?;
    // Disabling by name could disable nodeupd, whose alias that name may already be.
    fs::remove_file(format!("/etc/systemd/system/multi-user.target.wants/{NODEUPS_UNIT}")).ok();
    fs::remove_file(&path).or_problem(Code::FileFailed, path.display())?;
    if systemd.file_state(&own).await? == FileState::Enabled {
        systemd.enable(&own).await?;
    }
    systemd.reload().await?;
    tracing::info!("moved nodeup's {} to {}", path.display(), paths::RETIRED_UNIT);
    Ok(())
}

pub(super) async fn kubelet_runs() -> bool {
    let Ok(systemd) = Systemd::connect().await else { return false };
    systemd.state(&"kubelet.service".into()).await.is_ok_and(|state| state.is_active())
}

/// A worker that joined before nodeupd was installed, so that there is no saved config to go on from.
pub(super) fn unmanaged() -> Problem {
    Problem::new(
        Code::AlreadyRegistered,
        "this node joined before nodeupd had its config, and kops-controller gives none to a Ready node. \
         kubelet is running and is left as it is. nodeupd watches the boot config and keeps asking, and takes over \
         once kops-controller answers, as it does while the Node is not Ready. \
         Until then it cannot manage files, units, packages or certificates",
    )
}
