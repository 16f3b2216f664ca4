//! `nodeupd controller`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::{logging, process};
use crate::fleet::{client, controller};
use crate::problem::Result;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    cluster: Cluster,
    #[command(flatten)]
    options: controller::Options,
}

#[derive(clap::Args)]
pub struct Cluster {
    /// How to reach the cluster [default: KUBECONFIG, or else the pod's service account, or else ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

impl Cluster {
    pub async fn connect(&self) -> Result<kube::Client> {
        client::connect(self.kubeconfig.as_deref()).await
    }
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    logging::for_daemon();
    process::block_on(async { controller::run(arguments.cluster.connect().await?, &arguments.options).await })?;
    Ok(ExitCode::SUCCESS)
}
