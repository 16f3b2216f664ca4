//! `nodeupd fleet`: the operator's commands, which need only the Kubernetes API.

mod publish;
mod status;
mod steer;

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use super::controller::Cluster;
use super::process;
use crate::problem::{Code, Problem, Result};
use crate::report::style::printable;

/// For all of a command's requests.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    cluster: Cluster,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Validate a kops config, a NodeConfig or TOML, and make it a group's target
    Publish(publish::Arguments),
    /// Show each group's progress, drift and failures, and the certificates closest to expiry
    Status(status::Arguments),
    /// Start no more nodes; those that are changing finish
    Pause(steer::Pause),
    /// Go on after a pause, or try again after a halt
    Resume(steer::Resume),
    /// Roll an earlier revision out
    Revert(steer::Revert),
}

pub fn main(Arguments { cluster, command }: &Arguments) -> Result<ExitCode> {
    process::block_on(async {
        match command {
            Command::Publish(arguments) => return in_time(publish::main(cluster, arguments)).await,
            Command::Status(arguments) => status::main(cluster, arguments).await?,
            Command::Pause(arguments) => in_time(steer::pause(cluster, arguments)).await?,
            Command::Resume(arguments) => in_time(steer::resume(cluster, arguments)).await?,
            Command::Revert(arguments) => in_time(steer::revert(cluster, arguments)).await?,
        }
        Ok(ExitCode::SUCCESS)
    })
}

async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Problem::new(Code::ApiServerUnreachable, format!("no answer within {} s", PATIENCE.as_secs()));
    tokio::time::timeout(PATIENCE, work).await.map_err(late)?
}

fn say(line: &str) -> Result<()> {
    super::print(|out, _| writeln!(out, "{}", printable(line)))
}
