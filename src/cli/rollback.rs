//! `nodeupd rollback`.

use std::io::Write;
use std::process::ExitCode;

use super::apply;
use crate::daemon::cause::{Order, Request};
use crate::problem::Result;

#[derive(clap::Args)]
pub struct Arguments {
    /// A number from `nodeupd history` [default: the revision before the running one]
    revision: Option<u32>,
    /// Go back even if that disturbs running pods or the cluster
    #[arg(long)]
    allow_disruption: bool,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let Arguments { revision, allow_disruption } = *arguments;
    let report = apply::run(Request { order: Order::Rollback(revision), source: None, allow_disruption }, Some(0))?;
    if let Some(number) = report.restored {
        super::print(|out, _| writeln!(out, "The node is back on the config of revision {number}."))?;
    }
    Ok(super::exit_code(report.restored.is_some()))
}
