//! Kernel modules.

use std::fs;
use std::path::Path;

use super::program::Program;
use crate::problem::{Code, Result};

/// Loaded, or built in. A built-in module shows in `/sys/module` only if it has parameters.
pub fn is_present(name: &str) -> bool {
    let name = name.replace('-', "_");
    Path::new("/sys/module").join(&name).exists() || built_in().is_some_and(|list| lists(&list, &name))
}

fn built_in() -> Option<String> {
    let system = nix::sys::utsname::uname().ok()?;
    fs::read_to_string(Path::new("/lib/modules").join(system.release()).join("modules.builtin")).ok()
}

fn lists(list: &str, name: &str) -> bool {
    let mut names = list.lines().filter_map(|path| path.rsplit('/').next()?.strip_suffix(".ko"));
    names.any(|listed| listed.len() == name.len() && listed.replace('-', "_") == name)
}

pub async fn load(name: &str) -> Result<()> {
    Program::new(Code::KernelSettingFailed, "modprobe").args(["--", name]).run().await.map(drop)
}
