//! `nodeupd check`.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use crate::daemon::choice::is_toml;
use crate::problem::{Code, OrProblem, Problem, Result};
use crate::report::status::Finding;
use crate::settings;
use crate::source::kops::snapshot::Document;
use crate::source::{Format, aks, eks, kops, native};

#[derive(clap::Args)]
pub struct Arguments {
    /// A name that ends in .toml is read as settings
    file: PathBuf,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let (kind, problems) = check(&arguments.file)?;
    // What would be a warning at boot is an error here, where there is time to correct it. But a valid field that
    // nodeupd does not implement is no fault of the file.
    let finding = |problem: Problem| match problem.code {
        Code::ConfigUnsupported => Finding::warning(problem),
        _ => Finding::error(problem),
    };
    let findings: Vec<_> = problems.into_iter().map(finding).collect();
    let is_valid = !findings.iter().any(Finding::is_error);
    if is_valid {
        super::print(|out, _| writeln!(out, "{}: valid {kind}", arguments.file.display()))?;
    }
    super::print_findings(&findings);
    Ok(super::exit_code(is_valid))
}

fn check(path: &Path) -> Result<(&'static str, Vec<Problem>)> {
    let (origin, bytes) = (path.display().to_string(), fs::read(path).or_problem(Code::ConfigMissing, path.display())?);
    if is_toml(path) {
        // The rest of a whole node may be in the machine's other files.
        let settings = match path.canonicalize().is_ok_and(|path| path.starts_with(settings::FOLDER)) {
            true => settings::Settings::load_with(Some(path))?,
            false => settings::parse(Document::new(origin, bytes)?.text.expose(), path)?,
        };
        return Ok(("settings", native::check(&settings)?));
    }
    match Format::of(&bytes) {
        Format::Eks => Ok(("EKS NodeConfig", eks::check(&origin, &bytes)?)),
        Format::Aks => Ok(("AKS node config", aks::check(&origin, &bytes)?)),
        Format::Kops => kops::check::check(Document::new(origin, bytes)?),
    }
}
