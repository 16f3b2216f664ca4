//! The command line of EKS' `nodeadm`, which nodeupd takes when it is started under that name.

mod cache;
mod configure;
mod init;
mod run;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};

use self::cache::Cache;
use super::process;
use crate::problem::{Code, Problem, Result};
use crate::report::status::Finding;
use crate::source::Clients;
use crate::source::eks::Input;

/// Makes this instance a node of an EKS cluster. This is nodeupd, with nodeadm's command line.
#[derive(Parser)]
#[command(name = "nodeadm", version)]
struct Arguments {
    /// Has no effect
    #[arg(long, global = true)]
    development: bool,
    // After `init`, the same letter means --daemon.
    #[arg(short = 'd', hide = true)]
    short_development: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write the node's config, and start containerd and kubelet
    Init(init::Arguments),
    /// Check or show the NodeConfig
    #[command(subcommand)]
    Config(ConfigCommand),
}

#[derive(Subcommand)]
enum ConfigCommand {
    /// Exit 0 only if the merged NodeConfig is complete and valid
    Check(Sources),
    /// Print the merged NodeConfig as JSON, with any secrets in it
    Dump {
        #[command(flatten)]
        sources: Sources,
        #[command(flatten)]
        cache: Cache,
        /// Write it to this file
        #[arg(short = 'o', long, value_name = "PATH")]
        config_output: Option<PathBuf>,
    },
}

#[derive(Args)]
struct Sources {
    /// imds://user-data, or file:// and a file or folder. Later ones win
    #[arg(short, long, value_name = "URI", value_delimiter = ',', default_value = "imds://user-data")]
    config_source: Vec<String>,
}

impl Sources {
    fn none_has_config(&self) -> Problem {
        Problem::new(Code::ConfigMissing, "no config in chain").at(self.config_source.join(", "))
    }

    /// The cache stands in only if the sources can be read, and have no NodeConfig.
    async fn read_or(&self, clients: &Clients, cached: Option<Input>) -> Result<Input> {
        Input::read(clients, &self.config_source).await?.or(cached).ok_or_else(|| self.none_has_config())
    }
}

pub fn main(arguments: impl Iterator<Item = OsString>) -> Result<ExitCode> {
    let command = Arguments::parse_from(["nodeadm".into()].into_iter().chain(arguments)).command;
    process::adopt_unit_environment();
    match command {
        Command::Init(arguments) => init::main(&arguments),
        Command::Config(command) => process::block_on(config(&command)),
    }
}

async fn config(command: &ConfigCommand) -> Result<ExitCode> {
    let clients = Clients::default();
    match command {
        ConfigCommand::Check(sources) => {
            // As for nodeadm, an unknown key does not fail this. `nodeupd check` is stricter.
            warn(sources.read_or(&clients, None).await?.check()?);
            say("the NodeConfig is valid");
        }
        ConfigCommand::Dump { sources, cache, config_output } => {
            let (merged, warnings) = sources.read_or(&clients, cache.read()).await?.merged()?;
            warn(warnings);
            config_output.as_ref().map_or_else(|| super::print_json(&merged), |path| cache::write(path, &merged))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn warn(problems: impl IntoIterator<Item = Problem>) {
    super::print_findings(&problems.into_iter().map(Finding::warning).collect::<Vec<_>>());
}

/// To standard error, which the AMI's units copy to the console.
fn say(line: impl std::fmt::Display) {
    writeln!(io::stderr(), "{line}").ok();
}
