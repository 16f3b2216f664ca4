//! `nodeupd userdata eks`.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use clap::ValueEnum;
use url::Url;

use super::{STREAM, parse_file, read, write_all};
use crate::cli::process;
use crate::cloud::aws::Aws;
use crate::digest::Digest;
use crate::fetch::http::Http;
use crate::problem::{Problem, Result};
use crate::settings;
use crate::userdata::eks::{self, Cluster, ClusterConfig, Download, Group, Install, Release};
use crate::userdata::input::require;

#[derive(clap::Args)]
pub struct Arguments {
    /// eksctl's ClusterConfig, or - for standard input
    config: PathBuf,
    /// Needed if the config has several
    #[arg(long, value_name = "NAME")]
    node_group: Option<String>,
    /// The eksctl whose output is wanted
    #[arg(long, value_enum, default_value_t)]
    eksctl_version: Version,
    #[command(flatten)]
    cluster: ClusterArguments,
    #[command(flatten)]
    install: InstallArguments,
    #[command(flatten)]
    output: OutputArguments,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The cluster (with none of these, the EKS API is asked)")]
struct ClusterArguments {
    /// The output of `aws eks describe-cluster`; the options below override it
    #[arg(long, value_name = "FILE")]
    cluster: Option<PathBuf>,
    /// The API server
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// A PEM file, or its content in base64
    #[arg(long, value_name = "FILE|BASE64")]
    certificate_authority: Option<String>,
    /// The range of Service addresses, IPv4 or IPv6
    #[arg(long, value_name = "CIDR")]
    service_cidr: Option<String>,
    /// For a control plane on Outposts
    #[arg(long, value_name = "ID")]
    cluster_id: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "For a stock image")]
struct InstallArguments {
    /// Add a script that installs nodeupd from this .deb, .rpm or bare binary
    #[arg(long, value_name = "URL", requires = "install_sha256")]
    install_url: Option<Url>,
    /// The download's checksum
    #[arg(long, value_name = "HEX", requires = "install_url")]
    install_sha256: Option<Digest>,
    /// nodeupd settings for the node, such as where kubelet and containerd come from
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
struct OutputArguments {
    /// The encoding
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Compress the MIME document
    #[arg(long)]
    gzip: bool,
    /// Write it even if it is over EC2's 16 KB
    #[arg(long)]
    allow_oversize: bool,
    /// Where to write it
    #[arg(long, value_name = "FILE", default_value = STREAM)]
    out: PathBuf,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Version {
    #[default]
    #[value(name = "0.230", alias = "0.230.0")]
    Current,
    #[value(name = "0.199", alias = "0.199.0")]
    Old,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Format {
    #[default]
    Base64,
    Mime,
}

pub fn run(arguments: &Arguments, warnings: &mut Vec<Problem>) -> Result<()> {
    let config = parse_file(&arguments.config, ClusterConfig::parse)?;
    let group = config.group(arguments.node_group.as_deref());
    let group = group.map_err(|problem| problem.at(arguments.config.display()))?;
    let install = arguments.install.read()?;
    let cluster = arguments.cluster.read(&config, &group)?;
    let release = match arguments.eksctl_version {
        Version::Current => Release::Current,
        Version::Old => Release::V0_199,
    };
    let document = eks::generate(&group, &cluster, release, &install, warnings)?;

    let output = &arguments.output;
    let sent = if output.gzip { eks::compress(&document, &group)? } else { document.clone().into_bytes() };
    if !output.allow_oversize {
        eks::check_size(&sent, &document, &group)?;
    }
    let bytes = match output.format {
        Format::Base64 if !sent.is_empty() => format!("{}\n", BASE64_STANDARD.encode(sent)).into_bytes(),
        _ => sent,
    };
    write_all(&[(&output.out, &bytes)])
}

impl ClusterArguments {
    fn read(&self, config: &ClusterConfig, group: &Group) -> Result<Cluster> {
        let has_options =
            self.endpoint.is_some() || self.certificate_authority.is_some() || self.service_cidr.is_some();
        let mut cluster = match &self.cluster {
            Some(path) => parse_file(path, Cluster::parse)?,
            None if has_options || !group.needs_cluster() => Cluster::default(),
            None => {
                let aws = Aws::new(Http::new());
                let reply = process::block_on(aws.describe_cluster(&config.name, config.region.as_deref()))?;
                Cluster::parse(&reply).map_err(|problem| problem.at("the reply to eks:DescribeCluster"))?
            }
        };
        if let Some(authority) = &self.certificate_authority {
            let path = Path::new(authority);
            cluster.set_authority(&if path.exists() { read(path)? } else { authority.clone() })?;
        }
        if let Some(range) = &self.service_cidr {
            cluster.set_service_range(range);
        }
        cluster.endpoint = self.endpoint.clone().unwrap_or(cluster.endpoint);
        cluster.id = self.cluster_id.clone().unwrap_or(cluster.id);
        Ok(cluster)
    }
}

impl InstallArguments {
    fn read(&self) -> Result<Install> {
        let is_http = self.install_url.as_ref().is_none_or(|url| matches!(url.scheme(), "http" | "https"));
        require(is_http, "--install-url", "expected an http:// or https:// URL")?;
        let download = self.install_url.clone().zip(self.install_sha256).map(|(url, sha256)| Download { url, sha256 });
        let checked = |path: &Path| read(path).and_then(|text| settings::parse(&text, path).map(|_| text));
        Ok(Install { download, settings: self.settings.as_deref().map(checked).transpose()? })
    }
}
