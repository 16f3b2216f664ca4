//! Gathers the facts that a NodeConfig needs.

use std::collections::BTreeMap;
use std::fs;
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::config::Config;
use super::spec::{INSTANCE_ID_NODE_NAME, Spec};
use super::{Input, Snapshot, limits, planner};
use crate::cloud::aws::Aws;
use crate::cloud::{Instance, Provider};
use crate::facts::{self, AddressLimits, Eks, Facts, Hardware, ProgramVersion};
use crate::fetch::retry;
use crate::host::program::Program;
use crate::node::programs::Programs;
use crate::node::{HEADER, own};
use crate::problem::{Code, OrProblem, Problem, Result};
use crate::settings::Settings;
use crate::source::{Clients, native};

impl Snapshot {
    /// Reads, and changes nothing on the machine or in the cloud.
    pub async fn load(clients: &Clients, settings: &Settings, input: &Input, saved: Option<&Self>) -> Result<Self> {
        let spec = Config::valid(input)?.spec;
        input.adopt_environment();
        let (saved, programs) = (saved.map(|saved| &saved.facts), native::programs(settings)?);
        // Planning will need it, and reports a failure.
        let hardware = async { Ok(tokio::task::spawn_blocking(Hardware::of_this_machine).await) };
        let (_, facts, versions, addresses) = tokio::try_join!(
            hardware,
            from_cloud(&clients.aws, &spec, saved),
            versions(&programs, saved),
            api_server_addresses(&spec, saved)
        )?;
        let eks = Eks { versions, addresses, ..facts.eks };
        Ok(Self { input: input.clone(), facts: Facts { eks, ..facts } })
    }
}

/// What cannot have changed is not asked again: a fleet that asked EC2 on every poll would be throttled.
async fn from_cloud(aws: &Aws, spec: &Spec, saved: Option<&Facts>) -> Result<Facts> {
    let needs_name = !spec.is_on(INSTANCE_ID_NODE_NAME);
    let get_ready = async {
        if needs_name && saved.is_none() {
            // The call that needs them reports a failure.
            aws.credentials().await.ok();
        }
    };
    let (metadata, ()) = tokio::join!(aws.node_metadata(spec.cluster.is_ipv6()), get_ready);
    let metadata = metadata?;
    let known = saved.filter(|saved| saved.metadata == metadata).map(|saved| &saved.eks);
    let Instance { id, machine_type, .. } = Provider::Aws.instance(&metadata)?;
    let name = async {
        match known.and_then(|known| known.private_dns_name.clone()) {
            _ if !needs_name => Ok(None),
            None => aws.private_dns_name(&id.unwrap_or_default()).await.map(Some),
            known => Ok(known),
        }
    };
    let limits = async { Ok(asked_limits(aws, &machine_type.unwrap_or_default(), known).await) };
    let (private_dns_name, limits) = tokio::try_join!(name, limits)?;
    Ok(Facts { metadata, eks: Eks { private_dns_name, limits, ..Eks::default() }, ..Facts::default() })
}

/// Without them the planner falls back on a default, and warns.
async fn asked_limits(aws: &Aws, instance_type: &str, known: Option<&Eks>) -> Option<AddressLimits> {
    if limits::built_in(instance_type).is_some() {
        return None;
    }
    match known.and_then(|known| known.limits) {
        None => aws.address_limits(instance_type).await.inspect_err(|problem| tracing::warn!("{problem}")).ok(),
        known => known,
    }
}

/// A program is run only if neither the settings nor a file give its version, and then once for each build of it.
async fn versions(programs: &Programs, saved: Option<&Facts>) -> Result<BTreeMap<String, ProgramVersion>> {
    let ask = async |name: &str, is_configured: bool| {
        if is_configured || planner::version_file(name).exists() {
            return None;
        }
        let paths = ["/usr/bin", "/usr/local/bin"].map(|folder| Path::new(folder).join(name));
        let (path, found) = paths.iter().find_map(|path| Some((path, fs::metadata(path).ok()?)))?;
        let build = format!("{} {} {}", found.ino(), found.len(), found.mtime());
        let version = match saved.and_then(|saved| saved.eks.versions.get(name)).filter(|known| known.build == build) {
            Some(known) => known.clone(),
            None => {
                let program = Program::new(Code::FactsUnavailable, path).arg("--version");
                let output = program.limit(Duration::from_secs(30)).run().await;
                ProgramVersion { output: output.inspect_err(|problem| tracing::warn!("{problem}")).ok()?, build }
            }
        };
        Some((name.to_owned(), version))
    };
    let (kubelet, containerd) =
        tokio::join!(ask("kubelet", programs.kubelet.is_some()), ask("containerd", programs.containerd.is_some()));
    Ok(kubelet.into_iter().chain(containerd).collect())
}

/// An Outpost keeps them in `/etc/hosts`, since it has no DNS while it is cut off from its region.
async fn api_server_addresses(spec: &Spec, saved: Option<&Facts>) -> Result<BTreeMap<String, Vec<IpAddr>>> {
    const ATTEMPTS: u32 = 4;
    let Some(host) = spec.cluster.host_name().filter(|_| spec.cluster.is_outpost()) else { return Ok(BTreeMap::new()) };
    for attempt in 0..ATTEMPTS {
        let found = tokio::net::lookup_host((host.as_str(), 0)).await.into_iter().flatten();
        let mut addresses: Vec<_> = found.map(|found| found.ip()).collect();
        addresses.sort();
        addresses.dedup();
        let known = saved.and_then(|saved| saved.eks.addresses.get(&host)).cloned();
        match Some(addresses).filter(|addresses| !addresses.is_empty()).or(known) {
            Some(addresses) => return Ok([(host.clone(), addresses)].into()),
            None => tokio::time::sleep(retry::pause(attempt)).await,
        }
    }
    Err(Problem::new(Code::ApiServerUnreachable, format!("the name {host} has no address")))
}

pub(super) fn with_local(saved: Facts, spec: &Spec) -> Result<Facts> {
    let facts = facts::with_local(saved, &planner::wanted(spec))?;
    let eks = Eks { prepared_image: is_prepared_image(), own_program: Some(own_program()?), ..facts.eks };
    Ok(Facts { eks, hardware: Some(Hardware::of_this_machine()?), ..facts })
}

/// A machine that was once set up as a stock one stays so, whatever unit the settings have given it since.
fn is_prepared_image() -> bool {
    let unit = |folder| fs::read_to_string(format!("{folder}/systemd/system/kubelet.service")).ok();
    let unit = ["/etc", "/usr/lib"].into_iter().find_map(unit);
    unit.is_some_and(|text| text.contains(planner::ARGUMENTS) && !text.starts_with(HEADER))
        && !Path::new(planner::SYSCTL_FILE).exists()
}

/// The package's file if there is one, so that the plan does not depend on the name that nodeupd was started by.
fn own_program() -> Result<PathBuf> {
    if Path::new(own::PROGRAM).exists() {
        return Ok(own::PROGRAM.into());
    }
    let path = std::env::current_exe().or_problem(Code::FactsUnavailable, "nodeupd's own path")?;
    Ok(path.to_str().and_then(|path| path.strip_suffix(" (deleted)")).map_or_else(|| path.clone(), PathBuf::from))
}
