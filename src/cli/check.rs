//! `nodeupd check`.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::Serialize;

use super::Output;
use crate::check::{self, Format, Machine, Place, Verdict};
use crate::input::{self, Quantity};
use crate::node::version::Version;
use crate::problem::{Code, Problem, Result};
use crate::report::status::Finding;

#[derive(clap::Args)]
pub struct Arguments {
    /// In any format that nodeupd reads, or - for standard input
    file: PathBuf,
    /// The node's kubelet, such as 1.34 [default: what the file says]
    #[arg(long, value_name = "VERSION", value_parser = version)]
    kubelet_version: Option<Version>,
    /// The node's memory, such as 4Gi [default: that of the file's machine type]
    #[arg(long, value_name = "QUANTITY", value_parser = quantity)]
    memory: Option<f64>,
    /// The node's CPUs [default: those of the file's machine type]
    #[arg(long, value_name = "NUMBER", value_parser = quantity)]
    cpus: Option<f64>,
    /// Text for people, or JSON for programs
    #[arg(long, short, value_enum, default_value_t)]
    output: Output,
}

fn version(text: &str) -> Result<Version, &'static str> {
    Version::parse(text).ok_or("expected a version, such as 1.34")
}

fn quantity(text: &str) -> Result<f64, &'static str> {
    let number = Quantity::parse(text).map(Quantity::approximately).filter(|number| *number > 0.0);
    number.ok_or("expected an amount, such as 2 or 4Gi")
}

#[derive(Serialize)]
struct Json<'a> {
    version: u32,
    file: &'a str,
    format: Option<Format>,
    valid: bool,
    problems: Vec<Placed<'a>>,
}

#[derive(Serialize)]
struct Placed<'a> {
    #[serde(flatten)]
    finding: &'a Finding,
    file: &'a str,
    #[serde(flatten)]
    place: &'a Place,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let &Arguments { ref file, kubelet_version: kubelet, memory, cpus, output } = arguments;
    let name = &name_of(file);
    let machine = Machine { kubelet, memory, cpus };
    let verdict = read(file).map_or_else(Verdict::refusal, |bytes| check::check_for(name, &bytes, machine));
    let (format, valid) = (verdict.format, verdict.is_valid());
    match output {
        Output::Text => {
            if let Some(format) = format.filter(|_| valid) {
                super::print(|out, _| writeln!(out, "{name}: valid {format}"))?;
            }
            super::print_findings(&verdict.findings);
        }
        Output::Json => {
            let pairs = verdict.findings.iter().zip(&verdict.places);
            let problems = pairs.map(|(finding, place)| Placed { finding, file: name, place }).collect();
            super::print_json(&Json { version: 1, file: name, format, valid, problems })?;
        }
    }
    Ok(super::exit_code(valid))
}

pub fn name_of(file: &Path) -> String {
    if file == "-" { "standard input".to_owned() } else { file.display().to_string() }
}

pub fn read(file: &Path) -> Result<Vec<u8>> {
    input::read(file).map_err(|error| {
        let code = if error.kind() == ErrorKind::FileTooLarge { Code::ConfigInvalid } else { Code::ConfigMissing };
        Problem::new(code, error.to_string()).at(name_of(file))
    })
}
