//! SELinux labels.

use std::path::{Path, PathBuf};

use super::program::{self, Program};
use crate::problem::{Code, Result};

/// Enforcing or permissive: a wrong label would outlast a switch from one to the other.
pub fn is_on() -> bool {
    Path::new("/sys/fs/selinux/enforce").exists()
}

/// Gives each path the label that the policy names. Without the policy's tools, files keep that of their folder.
pub async fn relabel(paths: &[PathBuf]) -> Result<()> {
    const PATHS_PER_RUN: usize = 500;
    if !program::exists("restorecon") {
        return Ok(());
    }
    for paths in paths.chunks(PATHS_PER_RUN) {
        Program::new(Code::FileFailed, "restorecon").args(["-i", "--"]).args(paths).run().await?;
    }
    Ok(())
}
