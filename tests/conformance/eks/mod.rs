//! The cases under `eks`.

use std::path::PathBuf;

use libtest_mimic::Trial;

pub fn trials(_: &[PathBuf]) -> Vec<Trial> {
    Vec::new()
}
