//! `nodeupd check`.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use crate::problem::{Code, OrProblem, Problem, Result};
use crate::report::status::Finding;
use crate::settings;
use crate::source::kops;
use crate::source::kops::snapshot::Document;

#[derive(clap::Args)]
pub struct Arguments {
    /// A name that ends in .toml is read as settings
    file: PathBuf,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let (kind, problems) = check(&arguments.file)?;
    if problems.is_empty() {
        super::print(|out, _| writeln!(out, "{}: valid {kind}", arguments.file.display()))?;
    }
    // What would be a warning at boot is an error here, where there is time to correct it.
    super::print_findings(&problems.iter().cloned().map(Finding::error).collect::<Vec<_>>());
    Ok(super::exit_code(problems.is_empty()))
}

fn check(path: &Path) -> Result<(&'static str, Vec<Problem>)> {
    let document = Document::new(path.display(), fs::read(path).or_problem(Code::ConfigMissing, path.display())?)?;
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) {
        return settings::parse(document.text.expose(), path).map(|_| ("settings", Vec::new()));
    }
    kops::check::check(document)
}
