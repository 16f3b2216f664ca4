//! Lets only one process at a time change the machine.

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};

use super::paths;
use crate::problem::{Code, OrProblem, Problem, Result};

/// Held until it is dropped, or the process ends.
pub struct Lock {
    _file: File,
}

impl Lock {
    pub fn take() -> Result<Self> {
        let file = open()?;
        match file.try_lock() {
            Ok(()) => Ok(Self { _file: file }),
            Err(TryLockError::WouldBlock) => Err(Problem::new(Code::Busy, "another nodeupd process is at work")),
            Err(TryLockError::Error(error)) => Err(error).or_problem(Code::StateUnwritable, paths::LOCK),
        }
    }

    /// Blocks until the holder lets go.
    pub fn wait() -> Result<Self> {
        let file = open()?;
        file.lock().or_problem(Code::StateUnwritable, paths::LOCK)?;
        Ok(Self { _file: file })
    }
}

fn open() -> Result<File> {
    let folder = DirBuilder::new().recursive(true).mode(0o755).create(paths::RUNTIME);
    // Whoever can open the file can hold the lock, and so stop the daemon.
    let file = folder.and_then(|()| File::options().append(true).create(true).mode(0o600).open(paths::LOCK));
    file.or_problem(Code::StateUnwritable, paths::LOCK)
}
