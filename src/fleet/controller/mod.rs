//! The controller: of its replicas, the one that holds the Lease watches the Nodes and runs the loops.
//!
//! No loop may spawn a task that writes, since only what runs inside `lead` is stopped when the Lease is lost.

mod approver;
pub mod events;
mod follow;
mod labeller;
mod lease;
mod node;
pub mod nodes;
mod pace;
pub mod rollout;

use std::future::pending;

use kube::Client;
use tokio::signal::unix::{SignalKind, signal};

use self::lease::Election;
use self::nodes::Nodes;
use super::identity::Identifier;
use crate::cloud::aws::{self, Aws};
use crate::fetch::http::Http;
use crate::problem::{Code, OrProblem, Problem, Result};

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Where Nodes get their identity [default: aws if a region, an endpoint or the machine's firmware names AWS]
    #[arg(long, value_enum)]
    cloud: Option<Cloud>,
    /// The AWS region [default: AWS_REGION, or else the instance's]
    #[arg(long, value_parser = aws::parse_region)]
    region: Option<String>,
    /// Keep each instance's labels for 60 minutes, instead of asking EC2 whenever its Node changes
    #[arg(long, alias = "cache")]
    cache_identities: bool,
    /// Also approve requests for kube-proxy's certificate. This needs the permission in kube-proxy-renewal.yaml
    #[arg(long)]
    approve_kube_proxy: bool,
    /// How long the other replicas wait for a leader that has fallen silent
    #[arg(long, value_name = "SECONDS", default_value_t = 15, value_parser = clap::value_parser!(u16).range(2..=3600))]
    lease_seconds: u16,
    #[command(flatten)]
    follow: follow::Options,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Cloud {
    Aws,
    /// Groups come from the operator's labels, and no certificate request is approved
    None,
}

impl Options {
    fn aws(&self) -> Result<Option<Aws>> {
        let region = self.region.clone().or_else(aws::configured_region);
        let is_aws = match self.cloud {
            Some(cloud) => cloud == Cloud::Aws,
            None => region.is_some() || aws::endpoint_override("ec2")?.is_some() || aws::is_evident(),
        };
        let needs = [(self.approve_kube_proxy, "--approve-kube-proxy"), (self.cache_identities, "--cache-identities")];
        match needs.into_iter().find(|(is_given, _)| *is_given && !is_aws) {
            Some((_, flag)) => Err(Problem::new(Code::InputInvalid, format!("{flag} needs --cloud aws"))),
            None => Ok(is_aws.then(|| Aws::in_region(Http::new(), region))),
        }
    }
}

/// Runs until SIGTERM or SIGINT.
pub async fn run(client: Client, options: &Options) -> Result<()> {
    let listen = |kind| signal(kind).or_problem(Code::FactsUnavailable, "listen for signals");
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    let aws = options.aws()?;
    let election = Election::new(client.clone(), options.lease_seconds);
    if aws.is_none() {
        tracing::info!("no cloud: groups come from the operator's labels, and no certificate request is approved");
    }
    let terms = async {
        loop {
            tracing::info!("waiting for the Lease, as {}", election.name());
            let term = election.win().await;
            tracing::info!("leading");
            match election.during(term, lead(&client, options, aws.as_ref())).await {
                Some(ended) => return ended,
                None => tracing::warn!("lost the Lease, and stopped"),
            }
        }
    };
    let ended = tokio::select! {
        ended = terms => ended,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    election.release().await;
    ended
}

/// Ends only if a loop finds its options unusable.
async fn lead(client: &Client, options: &Options, aws: Option<&Aws>) -> Result<()> {
    let (nodes, watching) = Nodes::watch(client.clone());
    let loops = async {
        nodes.listed().await;
        tokio::select! {
            () = rollout::run(client, nodes.clone()) => Ok(()),
            () = follow::run(client, &options.follow, nodes.clone()) => Ok(()),
            () = identify(client, options, aws, nodes) => Ok(()),
        }
    };
    tokio::select! {
        () = watching => Ok(()),
        ended = loops => ended,
    }
}

async fn identify(client: &Client, options: &Options, aws: Option<&Aws>, nodes: Nodes) {
    let Some(aws) = aws else {
        drop(nodes);
        return pending().await;
    };
    let labels = labeller::run(client, nodes.clone(), Identifier::new(aws, options.cache_identities));
    // Never from the cache: an address may have gone to another instance since.
    let approvals = approver::run(client, nodes, Identifier::new(aws, false), options.approve_kube_proxy);
    tokio::join!(labels, approvals);
}
