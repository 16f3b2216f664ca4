//! `nodeupd userdata aks`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{parse_file, read, write_all};
use crate::cli::{print_json, process};
use crate::fetch::variable;
use crate::problem::{Code, OrProblem, Problem, Result};
use crate::secret::Secret;
use crate::userdata::aks::client::Client;
use crate::userdata::aks::cluster::{Cluster, Network};
use crate::userdata::aks::image::Generation;
use crate::userdata::aks::pool::Manifests;
use crate::userdata::aks::reply::{Provisioning, Token};
use crate::userdata::aks::request::{Request, Storage};
use crate::userdata::aks::size::{Arch, SizeOptions};
use crate::userdata::aks::{self, Machine};
use crate::userdata::input::{invalid, require};

/// Karpenter's name for it.
const TOKEN_VARIABLE: &str = "KUBELET_BOOTSTRAP_TOKEN";
const BEARER_VARIABLE: &str = "NODEUPD_BEARER_TOKEN";

#[derive(clap::Args)]
pub struct Arguments {
    /// Files with an AKSNodeClass and a NodePool or NodeClaim, or - for standard input
    #[arg(required = true)]
    manifests: Vec<PathBuf>,
    /// The NodePool or NodeClaim, if there are several
    #[arg(long)]
    name: Option<String>,
    /// Print the request as JSON, and send nothing
    #[arg(long)]
    print_request: bool,
    #[command(flatten)]
    cluster: ClusterArguments,
    #[command(flatten)]
    machine: MachineArguments,
    #[command(flatten)]
    call: CallArguments,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The cluster")]
struct ClusterArguments {
    /// The output of `az aks show`; the options below override it
    #[arg(long, value_name = "FILE")]
    cluster: Option<PathBuf>,
    /// The cluster's subscription
    #[arg(long, value_name = "ID")]
    subscription: Option<String>,
    /// The resource group that holds the cluster
    #[arg(long, value_name = "NAME")]
    resource_group: Option<String>,
    /// The cluster's name
    #[arg(long, value_name = "NAME")]
    cluster_name: Option<String>,
    /// The resource group that holds its VMs
    #[arg(long, value_name = "NAME")]
    node_resource_group: Option<String>,
    /// Such as 1.33.2
    #[arg(long, value_name = "VERSION")]
    kubernetes_version: Option<String>,
    /// The subnet's resource ID, for a class without vnetSubnetID
    #[arg(long, value_name = "ID")]
    subnet: Option<String>,
    /// Sets the default pod limit and the network labels [default: overlay]
    #[arg(long, value_enum)]
    network: Option<Network>,
    /// The virtual network's resourceGuid, for an overlay's node label
    #[arg(long, value_name = "GUID")]
    vnet_guid: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The VM (a NodeClaim's status can give size, CPUs and memory)")]
struct MachineArguments {
    /// Such as Standard_D4s_v5
    #[arg(long, value_name = "NAME")]
    vm_size: Option<String>,
    /// The size's vCPUs
    #[arg(long, value_name = "COUNT")]
    cpus: Option<String>,
    /// The size's whole memory, such as 16Gi
    #[arg(long, value_name = "QUANTITY")]
    memory: Option<String>,
    /// Or its memory as Karpenter reports it, less the overhead
    #[arg(long, value_name = "QUANTITY", conflicts_with = "memory")]
    memory_capacity: Option<String>,
    /// The share of memory that Karpenter took off
    #[arg(long, value_name = "SHARE", default_value_t = 0.075)]
    memory_overhead: f64,
    /// amd64 or arm64 [default: by the size's name]
    #[arg(long)]
    arch: Option<Arch>,
    /// The Hyper-V generation
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..=2))]
    generation: u8,
    /// The node image's name, in place of the one that the class implies
    #[arg(long, value_name = "NAME")]
    distro: Option<String>,
    /// The kind of OS disk
    #[arg(long, value_enum, default_value = "managed-disks")]
    storage: Storage,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The call (output holds the token; - is standard output)")]
struct CallArguments {
    /// The node bootstrapping API; without a scheme, HTTPS
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// Holds the kubelet bootstrap token [default: $KUBELET_BOOTSTRAP_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Holds an access token for the API [default: $NODEUPD_BEARER_TOKEN, or none]
    #[arg(long, value_name = "FILE")]
    bearer_token_file: Option<PathBuf>,
    /// The limit for all attempts together
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = clap::value_parser!(u16).range(1..))]
    timeout: u16,
    /// Write JSON with cse and customData
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Write the CSE command alone
    #[arg(long, value_name = "FILE")]
    cse_out: Option<PathBuf>,
    /// Write the custom data alone, in base64
    #[arg(long, value_name = "FILE")]
    custom_data_out: Option<PathBuf>,
}

pub fn run(arguments: &Arguments, warnings: &mut Vec<Problem>) -> Result<()> {
    let files = arguments.manifests.iter().map(|path| Ok((path.display().to_string(), read(path)?)));
    let manifests = Manifests::parse(&files.collect::<Result<Vec<_>>>()?, arguments.name.as_deref())?;
    let request = aks::resolve(manifests, &arguments.cluster.read()?, arguments.machine.read(), warnings)?.request()?;
    if arguments.print_request { print_json(&request) } else { arguments.call.run(&request) }
}

impl ClusterArguments {
    fn read(&self) -> Result<Cluster> {
        let shown =
            self.cluster.as_deref().map(|path| parse_file(path, Cluster::parse)).transpose()?.unwrap_or_default();
        Ok(Cluster {
            subscription: self.subscription.clone().or(shown.subscription),
            resource_group: self.resource_group.clone().or(shown.resource_group),
            name: self.cluster_name.clone().or(shown.name),
            node_resource_group: self.node_resource_group.clone().or(shown.node_resource_group),
            kubernetes_version: self.kubernetes_version.clone().or(shown.kubernetes_version),
            subnet: self.subnet.clone().or(shown.subnet),
            vnet_guid: self.vnet_guid.clone(),
            network: self.network.unwrap_or(shown.network),
            ..shown
        })
    }
}

impl MachineArguments {
    fn read(&self) -> Machine {
        let size = SizeOptions {
            name: self.vm_size.clone(),
            cpus: self.cpus.clone(),
            memory: self.memory.clone(),
            capacity: self.memory_capacity.clone(),
            overhead: self.memory_overhead,
        };
        let generation = if self.generation == 1 { Generation::First } else { Generation::Second };
        Machine { size, arch: self.arch, generation, distro: self.distro.clone(), storage: self.storage }
    }
}

impl CallArguments {
    fn run(&self, request: &Request) -> Result<()> {
        let endpoint = self.endpoint.as_ref().ok_or_else(|| invalid("--endpoint", "is needed, or --print-request"))?;
        // Standard output often ends in a log, so it is not the default.
        let paths = [&self.out, &self.cse_out, &self.custom_data_out].map(Option::as_deref);
        let named: Vec<_> = paths.iter().flatten().collect();
        require(!named.is_empty(), "--out", "is needed, or --cse-out or --custom-data-out; - is standard output")?;
        let differ = named.iter().all(|path| named.iter().filter(|other| *other == path).count() == 1);
        require(differ, "--out, --cse-out and --custom-data-out", "must differ")?;
        let token = secret(self.token_file.as_deref(), TOKEN_VARIABLE)?;
        let token = token.ok_or_else(|| invalid("--token-file", format_args!("is needed, or {TOKEN_VARIABLE}")))?;
        let token = Token::new(&token, if self.token_file.is_some() { "--token-file" } else { TOKEN_VARIABLE })?;
        let bearer = secret(self.bearer_token_file.as_deref(), BEARER_VARIABLE)?;
        let client = Client::new(endpoint, bearer, Duration::from_secs(self.timeout.into()))?;

        let provisioning = Provisioning::from_reply(&process::block_on(client.send(request))?, &token)?;
        let json = serde_json::to_string_pretty(&provisioning).or_problem(Code::FileFailed, "--out")? + "\n";
        let contents = [&json, provisioning.cse.expose(), provisioning.custom_data.expose()];
        let outputs = paths.into_iter().zip(contents).filter_map(|(path, text)| Some((path?, text.as_bytes())));
        write_all(&outputs.collect::<Vec<_>>())
    }
}

fn secret(file: Option<&Path>, name: &str) -> Result<Option<Secret<String>>> {
    // Somebody may give the token itself where its file belongs, so the path is not repeated.
    let read = |path: &Path| {
        let unnamed = |problem: Problem| problem.message.replacen(&path.display().to_string(), "a token's file", 1);
        read(path).map_err(|problem| Problem::new(problem.code, unnamed(problem)))
    };
    let text = file.map(read).transpose()?.or_else(|| variable(name));
    Ok(text.map(|text| Secret::new(text.trim().to_owned())))
}
