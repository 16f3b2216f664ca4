//! From a NodeConfig and the facts to a plan.

mod containerd;
mod credentials;
mod kubelet;
mod reservations;
mod runtime_spec;
mod services;
mod stock;
mod system;

use std::path::{Path, PathBuf};

pub use containerd::PAUSE_IMAGE;
pub use credentials::CA;
pub use kubelet::ARGUMENTS;
pub use reservations::least_reserved_memory;
use serde_json::Value;
pub use stock::SYSCTL_FILE;

use super::config::Config;
use super::spec::{FAST_IMAGE_PULL, Spec};
use crate::cloud::{Instance, Provider};
use crate::facts::{Facts, Hardware, Wanted};
use crate::node::guards;
use crate::node::kubelet::UPSTREAM_RESOLVERS;
use crate::node::programs::{ECR_CREDENTIAL_PROVIDER, Program, Programs};
use crate::node::version::Version;
use crate::plan::{Builder, File, Format, Plan};
use crate::problem::{Code, Problem, Result};

/// A link to nodeupd that outlives its package, since kubelet needs it for every token.
pub const OWN_PROGRAM: &str = "/etc/eks/kubelet/nodeupd";
const SOCI_UNITS: [&str; 2] =
    ["/etc/systemd/system/soci-snapshotter.service", "/usr/lib/systemd/system/soci-snapshotter.service"];

struct Context<'a> {
    config: &'a Config,
    spec: &'a Spec,
    facts: &'a Facts,
    programs: &'a Programs,
    instance: Instance,
    hardware: &'a Hardware,
    kubelet: Version,
    warming: bool,
}

pub fn wanted(spec: &Spec) -> Wanted {
    let paths = [containerd::NVIDIA_RUNTIME, containerd::PAUSE_ARCHIVE, ECR_CREDENTIAL_PROVIDER, UPSTREAM_RESOLVERS];
    let chosen = spec.default_environment().and_then(|all| all.get(credentials::PROVIDER_VARIABLE).cloned());
    let chosen = chosen.or_else(|| std::env::var(credentials::PROVIDER_VARIABLE).ok());
    Wanted {
        env: [credentials::PROVIDER_VARIABLE.to_owned()].into(),
        files: ["kubelet", "containerd"].map(version_file).into(),
        paths: paths.into_iter().chain(SOCI_UNITS).chain(chosen.as_deref()).map(PathBuf::from).collect(),
        ..Wanted::default()
    }
}

pub fn plan(config: &Config, facts: &Facts, programs: &Programs, warming: bool) -> Result<Plan> {
    let cx = &Context {
        config,
        spec: &config.spec,
        facts,
        programs,
        instance: Provider::Aws.instance(&facts.metadata)?,
        hardware: required(facts.hardware.as_ref(), "the machine's CPUs and memory")?,
        kubelet: series(facts, "kubelet", programs.kubelet.as_ref())?,
        warming,
    };
    let mut plan = Builder::default();
    config.warnings.iter().for_each(|warning| plan.warn(warning.clone()));
    system::plan(cx, &mut plan)?;
    let socket = containerd::plan(cx, &mut plan)?;
    kubelet::plan(cx, &mut plan)?;
    if cx.is_stock() {
        stock::plan(cx, &mut plan)?;
    }
    services::plan(cx, &mut plan, &socket)?;
    guards::mark(&mut plan)?;
    plan.finish()
}

impl Context<'_> {
    fn has(&self, path: impl AsRef<Path>) -> bool {
        self.facts.files.contains_key(path.as_ref())
    }

    /// The image was not made for EKS, and so lacks its units and kernel settings.
    fn is_stock(&self) -> bool {
        !self.facts.eks.prepared_image
    }

    fn has_soci(&self) -> bool {
        !self.is_stock() || SOCI_UNITS.iter().any(|unit| self.has(unit))
    }

    /// On a smaller machine, pulling in parallel would starve the pods.
    fn uses_soci(&self) -> bool {
        let is_large = self.hardware.cpus >= 4 && self.hardware.memory_mib >= 7 << 10;
        self.spec.is_on(FAST_IMAGE_PULL) && is_large && self.has_soci()
    }
}

fn required<T>(fact: Option<T>, name: &str) -> Result<T> {
    fact.ok_or_else(|| Problem::new(Code::FactsUnavailable, format!("the facts lack {name}")))
}

fn json_file(path: &str, value: &Value) -> File {
    File::new(path, Format::Json, format!("{value:#}\n"))
}

pub fn version_file(program: &str) -> PathBuf {
    format!("/etc/eks/{program}-version.txt").into()
}

fn version_text<'a>(facts: &'a Facts, program: &str) -> Option<&'a String> {
    facts.files.get(&version_file(program)).or_else(|| Some(&facts.eks.versions.get(program)?.output))
}

/// The first three numbers with dots between them, in what the image says of a program. kubelet's follow a `v`.
pub fn installed_version(facts: &Facts, program: &str) -> Option<String> {
    let (text, mark) = (version_text(facts, program)?, if program == "kubelet" { "v" } else { "" });
    text.match_indices(mark).find_map(|(at, _)| {
        let word = text.get(at + mark.len()..)?.split(|c: char| !c.is_ascii_digit() && c != '.').next()?;
        let numbers: Vec<_> = word.split('.').take_while(|number| !number.is_empty()).take(3).collect();
        (numbers.len() == 3).then(|| numbers.join("."))
    })
}

fn series(facts: &Facts, name: &str, configured: Option<&Program>) -> Result<Version> {
    let missing = |cause: String| Problem::new(Code::ConfigMissing, cause);
    if let Some(program) = configured {
        return program
            .series()
            .ok_or_else(|| missing(format!("assets.{name}.version is needed, since the URL does not show it")));
    }
    if version_text(facts, name).is_none() {
        return Err(missing(format!("this image has no working {name}, and the settings have no assets.{name}")));
    }
    // As for nodeadm, text without a version counts as the oldest.
    Ok(installed_version(facts, name).as_deref().and_then(Version::parse).unwrap_or(Version(0, 0)))
}
