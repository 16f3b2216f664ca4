//! The cases under `aks`.

use std::path::{Path, PathBuf};

use libtest_mimic::Trial;

pub fn trials(_: &Path, _: &[PathBuf]) -> Vec<Trial> {
    Vec::new()
}
