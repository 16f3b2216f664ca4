//! The command line: arguments in, exit status out.

mod apply;
mod bundle;
mod check;
mod controller;
mod disks;
mod doctor;
mod eks_token;
mod fleet;
mod history;
mod identify;
mod install;
mod logging;
mod manual;
mod nodeadm;
mod nodeup;
mod pause;
mod plan;
mod prefetch;
mod process;
mod rollback;
mod schema;
mod status;
mod terminal;
mod userdata;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::{Parser, Subcommand, ValueEnum};
use serde::Serialize;

use crate::daemon;
use crate::problem::{Code, OrProblem, Problem, Result};
use crate::report::status::Finding;
use crate::report::style::Style;
use crate::report::text;

/// Turns a fresh Linux machine into a Kubernetes node, and keeps it one.
#[derive(Parser)]
#[command(name = "nodeupd", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon, as nodeupd.service does
    Run,
    /// Show the node's state, phases and problems; exit 0 only if it is ready or warm
    Status(status::Arguments),
    /// Check all that the node needs, in order, and name the first broken link; exit 0 only if there is none
    Doctor(doctor::Arguments),
    /// Show what an apply would change, and change nothing
    Plan(plan::Arguments),
    /// Run one pass through the phases, in the daemon if it is running
    Apply(apply::Arguments),
    /// Write an archive for support, with no secret in it
    Bundle(bundle::Arguments),
    /// List the node's revisions
    History(history::Arguments),
    /// Go back to an earlier revision, and stay on it until the config changes
    Rollback(rollback::Arguments),
    /// Stop applying new configs and repairing drift, also after a reboot
    Pause,
    /// End a pause
    Resume,
    /// Report all that is wrong with a config or user data in any format, offline
    Check(check::Arguments),
    /// Print the JSON Schema of nodeupd's TOML
    Schema(schema::Arguments),
    /// Generate user data for EKS or AKS
    Userdata(Box<userdata::Arguments>),
    /// Show the labels and the group that EC2 gives a Node's provider ID
    Identify(identify::Arguments),
    /// Run the cluster's controller: label Nodes, roll out revisions and approve nodes' certificate requests
    Controller(controller::Arguments),
    /// Publish revisions to groups of nodes, and follow and steer their rollouts
    Fleet(fleet::Arguments),
    /// Install this program and its units without a package, and start the daemon
    Install(install::Arguments),
    /// Download and verify a config's assets and pull its images, for a machine image; set nothing up
    Prefetch(prefetch::Arguments),
    /// Write the manual pages, shell completions or journal catalog that the packages carry
    #[command(hide = true, subcommand)]
    Manual(manual::Part),
    /// Print this node's token for an EKS cluster, as kubelet's exec plugin
    #[command(hide = true)]
    EksToken(eks_token::Arguments),
    /// Set up the instance's local disks, as an EKS NodeConfig asks
    #[command(hide = true)]
    LocalDisks(disks::Arguments),
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum Output {
    #[default]
    Text,
    Json,
}

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    process::use_built_in_name_services();
    process::share_heaps();
    let program = arguments.first().and_then(|path| Path::new(path).file_name());
    let result = match program.and_then(|name| name.to_str()) {
        Some("nodeup") => nodeup::main(arguments.into_iter().skip(1)),
        Some("nodeadm") => nodeadm::main(arguments.into_iter().skip(1)),
        _ => run(Arguments::parse_from(arguments).command),
    };
    result.unwrap_or_else(|problem| {
        print_findings(&[Finding::error(problem)]);
        ExitCode::FAILURE
    })
}

fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Run => {
            require_root()?;
            logging::for_daemon();
            process::block_on(daemon::run()).map(|()| ExitCode::SUCCESS)
        }
        Command::Status(arguments) => status::main(&arguments),
        Command::Doctor(arguments) => doctor::main(&arguments),
        Command::Plan(arguments) => plan::main(&arguments),
        Command::Apply(arguments) => apply::main(&arguments),
        Command::Bundle(arguments) => bundle::main(&arguments),
        Command::History(arguments) => history::main(&arguments),
        Command::Rollback(arguments) => rollback::main(&arguments),
        Command::Pause => pause::main(true),
        Command::Resume => pause::main(false),
        Command::Check(arguments) => check::main(&arguments),
        Command::Schema(arguments) => schema::main(&arguments),
        Command::Userdata(arguments) => userdata::main(&arguments),
        Command::Identify(arguments) => identify::main(&arguments),
        Command::Controller(arguments) => controller::main(&arguments),
        Command::Fleet(arguments) => fleet::main(&arguments),
        Command::Install(arguments) => install::main(&arguments),
        Command::Prefetch(arguments) => prefetch::main(&arguments),
        Command::Manual(part) => manual::main(&part),
        Command::EksToken(arguments) => eks_token::main(&arguments),
        Command::LocalDisks(arguments) => disks::main(&arguments),
    }
}

fn require_root() -> Result<()> {
    match nix::unistd::geteuid().is_root() {
        true => Ok(()),
        false => Err(Problem::new(Code::NotRoot, "this command needs root")),
    }
}

fn exit_code(success: bool) -> ExitCode {
    if success { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// The daemon has another working directory, so a path is made absolute.
fn absolute_source(source: &str) -> Result<String> {
    if source.contains("://") {
        return Ok(source.to_owned());
    }
    Ok(std::path::absolute(source).or_problem(Code::ConfigMissing, format_args!("{source:?}"))?.display().to_string())
}

/// A reader that has seen enough, such as `head`, is no failure.
fn print(write: impl FnOnce(&mut io::StdoutLock<'static>, Style) -> io::Result<()>) -> Result<()> {
    let mut out = io::stdout().lock();
    let style = Style::of(&out);
    match write(&mut out, style).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.or_problem(Code::FileFailed, "standard output"),
    }
}

fn print_json(value: &impl Serialize) -> Result<()> {
    print(|out, _| writeln!(out, "{}", serde_json::to_string_pretty(value)?))
}

fn print_findings(findings: &[Finding]) {
    text::write_findings(&mut io::stderr().lock(), findings, Style::of(&io::stderr())).ok();
}
