//! `nodeupd check`.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use crate::check;
use crate::problem::{Code, OrProblem, Result};

#[derive(clap::Args)]
pub struct Arguments {
    /// A name that ends in .toml is read as settings
    file: PathBuf,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let name = arguments.file.display().to_string();
    let verdict = check::check(&name, &fs::read(&arguments.file).or_problem(Code::ConfigMissing, &name)?);
    if let Some(format) = verdict.format.filter(|_| verdict.is_valid()) {
        super::print(|out, _| writeln!(out, "{name}: valid {format}"))?;
    }
    super::print_findings(&verdict.findings);
    Ok(super::exit_code(verdict.is_valid()))
}
