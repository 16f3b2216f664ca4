//! For tests: makes the disk under one folder fail from a chosen step on.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// Nothing more takes effect, as if the process were gone.
    Crash,
    /// What needs new space fails.
    DiskFull,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    Space,
    Nothing,
}

struct Armed {
    fault: Fault,
    steps_left: usize,
    has_struck: bool,
}

static ARMED: Mutex<BTreeMap<PathBuf, Armed>> = Mutex::new(BTreeMap::new());

/// Runs the work with a fault that sets in after so many steps. Also gives whether it made any step fail.
pub fn during<T>(folder: &Path, fault: Fault, steps: usize, work: impl FnOnce() -> T) -> (T, bool) {
    ARMED.lock().unwrap().insert(folder.to_owned(), Armed { fault, steps_left: steps, has_struck: false });
    let result = work();
    (result, ARMED.lock().unwrap().remove(folder).unwrap().has_struck)
}

pub fn step(path: &Path, needs: Needs) -> io::Result<()> {
    let mut all = ARMED.lock().unwrap();
    let Some((_, armed)) = all.iter_mut().find(|(folder, _)| path.starts_with(folder)) else { return Ok(()) };
    if armed.fault == Fault::DiskFull && needs == Needs::Nothing {
        return Ok(());
    }
    if armed.steps_left > 0 {
        armed.steps_left -= 1;
        return Ok(());
    }
    armed.has_struck = true;
    Err(if armed.fault == Fault::Crash { io::Error::other("crashed") } else { io::ErrorKind::StorageFull.into() })
}
