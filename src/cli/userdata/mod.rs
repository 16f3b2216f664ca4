//! `nodeupd userdata`.

mod aks;
mod eks;

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use tempfile::NamedTempFile;

use crate::input;
use crate::problem::{Code, OrProblem, Problem, Result};
use crate::report::status::Finding;
use crate::userdata::input::require;

/// As a file's name, standard input or output.
const STREAM: &str = "-";

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    cloud: Cloud,
}

#[derive(clap::Subcommand)]
enum Cloud {
    /// Write an Amazon Linux 2023 node group's user data, as eksctl does
    Eks(Box<eks::Arguments>),
    /// Request a VM's custom data and CSE command from AKS, as Karpenter does
    Aks(Box<aks::Arguments>),
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let mut warnings = Vec::new();
    let result = match &arguments.cloud {
        Cloud::Eks(arguments) => eks::run(arguments, &mut warnings),
        Cloud::Aks(arguments) => aks::run(arguments, &mut warnings),
    };
    // The hints of these codes are for a node that reads its config again.
    result.map_err(|problem| match problem.code {
        Code::ConfigInvalid | Code::SettingsInvalid => Problem { code: Code::InputInvalid, ..problem },
        _ => problem,
    })?;
    super::print_findings(&warnings.into_iter().map(Finding::warning).collect::<Vec<_>>());
    Ok(ExitCode::SUCCESS)
}

fn read(path: &Path) -> Result<String> {
    input::read_text(path, Code::InputInvalid)
}

fn parse_file<T>(path: &Path, parse: fn(&str) -> Result<T>) -> Result<T> {
    parse(&read(path)?).map_err(|problem| problem.at(path.display()))
}

/// Each file appears whole and with mode 0600, and none does unless all could be written.
fn write_all(outputs: &[(&Path, &[u8])]) -> Result<()> {
    let (streams, files): (Vec<_>, Vec<_>) = outputs.iter().partition(|(path, _)| *path == STREAM);
    let staged: Vec<_> = files.iter().map(|&&(path, bytes)| Ok((path, stage(path, bytes)?))).collect::<Result<_>>()?;
    streams.iter().try_for_each(|&&(_, bytes)| super::print(|out, _| out.write_all(bytes)))?;
    for (path, file) in staged {
        file.persist(path).map_err(|error| error.error).or_problem(Code::FileFailed, path.display())?;
    }
    Ok(())
}

fn stage(path: &Path, bytes: &[u8]) -> Result<NamedTempFile> {
    // The rename would replace a device or a link, such as /dev/stdout.
    let is_special = fs::symlink_metadata(path).is_ok_and(|found| !found.is_file());
    require(!is_special, path.display(), "is not a regular file; - means standard output")?;
    let write = || {
        let mut file = NamedTempFile::new_in(std::path::absolute(path)?.parent().unwrap_or(path))?;
        file.write_all(bytes)?;
        file.as_file().sync_all().map(|()| file)
    };
    write().or_problem(Code::FileFailed, path.display())
}
