//! Judges one file of any format, offline.

use std::fmt;
use std::path::Path;

use crate::problem::{Code, Problem, Result};
use crate::report::status::Finding;
use crate::settings;
use crate::source::kops::snapshot::Document;
use crate::source::{self, aks, eks, kops, native};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    KopsBootConfig,
    KopsNodeConfig,
    EksNodeConfig,
    AksNodeConfig,
    Settings,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::KopsBootConfig => "kops boot config",
            Self::KopsNodeConfig => "kops node config",
            Self::EksNodeConfig => "EKS NodeConfig",
            Self::AksNodeConfig => "AKS node config",
            Self::Settings => "settings",
        })
    }
}

pub struct Verdict {
    /// `None` only if it is not valid.
    pub format: Option<Format>,
    pub findings: Vec<Finding>,
}

impl Verdict {
    pub fn is_valid(&self) -> bool {
        !self.findings.iter().any(Finding::is_error)
    }
}

/// `name` is what the findings call the file.
pub fn check(name: &str, bytes: &[u8]) -> Verdict {
    // What would be a warning at boot is an error here, where there is time to correct it. But a valid field that
    // nodeupd does not implement is no fault of the file.
    let finding = |problem: Problem| match problem.code {
        Code::ConfigUnsupported => Finding::warning(problem),
        _ => Finding::error(problem),
    };
    match problems(name, bytes) {
        Ok((format, problems)) => {
            Verdict { format: Some(format), findings: problems.into_iter().map(finding).collect() }
        }
        Err(problem) => Verdict { format: None, findings: vec![Finding::error(problem)] },
    }
}

fn problems(name: &str, bytes: &[u8]) -> Result<(Format, Vec<Problem>)> {
    let path = Path::new(name);
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) {
        // The rest of a whole node may be in the machine's other files.
        let settings = match path.canonicalize().is_ok_and(|path| path.starts_with(settings::FOLDER)) {
            true => settings::Settings::load_with(Some(path))?,
            false => settings::parse(Document::new(name, bytes.to_vec())?.text.expose(), path)?,
        };
        return Ok((Format::Settings, native::check(&settings)?));
    }
    match source::Format::of(bytes) {
        source::Format::Eks => Ok((Format::EksNodeConfig, eks::check(name, bytes)?)),
        source::Format::Aks => Ok((Format::AksNodeConfig, aks::check(name, bytes)?)),
        source::Format::Kops => {
            let (kind, problems) = kops::check::check(Document::new(name, bytes.to_vec())?)?;
            Ok((if kind == "kops boot config" { Format::KopsBootConfig } else { Format::KopsNodeConfig }, problems))
        }
    }
}
