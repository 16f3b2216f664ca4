//! Compares nodeupd's plans with what the programs that it replaces decided, one test for each recorded case.

mod aks;
mod diff;
mod eks;
mod eksctl;
mod formats;
mod kops;
#[allow(dead_code)]
#[path = "../cloud/mock.rs"]
mod mock;
#[path = "../userdata/program.rs"]
mod program;
mod shell;
mod stubs;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

use libtest_mimic::Arguments;

fn main() -> ExitCode {
    if let Some(status) = stubs::run_if_called() {
        return status;
    }
    let root = env::var_os("NODEUPD_CASES").unwrap_or_else(|| "../shared/conformance".into());
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(root);
    if !root.is_dir() {
        eprintln!(
            "Skipping the conformance cases: {} does not exist. NODEUPD_CASES names their folder.",
            root.display()
        );
    }
    let mut trials = kops::trials(&cases(&root.join("kops")));
    trials.extend(eks::trials(&cases(&root.join("eks"))));
    trials.extend(eksctl::trials(&cases(&root.join("eksctl"))));
    trials.extend(aks::trials(&root.join("aks"), &cases(&root.join("aks/requests"))));
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

/// The case folders of one source. A name that starts with `_` holds what they share.
fn cases(folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(folder) else { return Vec::new() };
    let paths = entries.map(|entry| entry.expect("a readable folder").path());
    let mut cases: Vec<_> = paths.filter(|path| path.is_dir() && !name(path).starts_with(['_', '.'])).collect();
    cases.sort();
    cases
}

fn name(case: &Path) -> String {
    case.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
