//! Judges one file of any format, offline, and finds all that is wrong with it.

mod aks;
mod eks;
mod eksctl;
mod format;
mod kops;
mod locate;
mod machine;
mod search;
mod secrecy;
mod toml;

pub use format::Format;
use serde::Serialize;

use crate::input;
use crate::problem::Result;
use crate::report::status::Finding;
pub use crate::source::kubelet_rules::Machine;

pub struct Verdict {
    /// `None` only if it is not valid.
    pub format: Option<Format>,
    /// In the order of the file.
    pub findings: Vec<Finding>,
    /// One for each finding.
    pub places: Vec<Place>,
}

/// What a finding's message says of its place, for programs.
#[derive(Clone, Default, Serialize)]
pub struct Place {
    pub line: Option<u64>,
    pub key: Option<String>,
    /// Left out if it may be secret, or is a list or a map.
    pub value: Option<serde_json::Value>,
}

impl Verdict {
    pub fn is_valid(&self) -> bool {
        !self.findings.iter().any(Finding::is_error)
    }

    /// For a file that could not be read as any format.
    pub fn refusal(problem: crate::problem::Problem) -> Self {
        let place = Place { line: locate::line_in(&problem.message), ..Place::default() };
        Self { format: None, findings: vec![Finding::error(problem)], places: vec![place] }
    }
}

/// `name` is what the findings call the file.
pub fn check(name: &str, bytes: &[u8]) -> Verdict {
    check_for(name, bytes, Machine::default())
}

/// What `machine` knows takes the place of what the file says of the node.
pub fn check_for(name: &str, bytes: &[u8], machine: Machine) -> Verdict {
    let recognised = input::unwrap(bytes).and_then(|plain| Ok((Format::of(name, &plain)?, plain)));
    let (format, plain) = match recognised {
        Ok(recognised) => recognised,
        Err(problem) => return Verdict::refusal(problem.at(name)),
    };
    let verdict = match findings(format, name, &plain, machine) {
        Ok(found) => {
            let (findings, places) = found.into_iter().unzip();
            Verdict { format: None, findings, places }
        }
        Err(problem) => Verdict::refusal(problem),
    };
    Verdict { format: Some(format), ..verdict }
}

fn findings(format: Format, name: &str, plain: &[u8], machine: Machine) -> Result<search::Found> {
    let text = || input::decode(plain).map_err(|problem| problem.at(name));
    match format {
        Format::KopsBootConfig => Ok(kops::boot_config(name, &text()?)),
        Format::KopsNodeConfig => Ok(kops::node_config(name, &text()?, machine)),
        Format::KopsUserData => kops::user_data(name, plain),
        Format::EksNodeConfig => eks::check(name, plain, machine),
        Format::EksctlClusterConfig => Ok(eksctl::check(name, &text()?, machine)),
        Format::AksNodeConfig => Ok(aks::check(name, &text()?, machine)),
        Format::Settings => toml::check(name, &text()?, machine),
    }
}
