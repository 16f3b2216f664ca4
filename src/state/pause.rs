//! Whether the daemon's own changes are paused. A file of its own, so that no other damage can end a pause.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::history::now;
use super::{Record, paths};
use crate::problem::Result;

#[derive(Serialize, Deserialize)]
struct Pause {
    since: String,
}

impl Record for Pause {
    const VERSION: u32 = 1;
}

pub fn is_set() -> bool {
    Path::new(paths::PAUSED).exists()
}

pub fn set(paused: bool) -> Result<()> {
    match paused {
        true if is_set() => Ok(()),
        true => super::save(Path::new(paths::PAUSED), &Pause { since: now() }),
        false => super::remove(Path::new(paths::PAUSED)),
    }
}
