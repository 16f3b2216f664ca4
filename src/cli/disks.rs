//! `nodeupd local-disks`.

use std::process::ExitCode;

use crate::problem::Result;

#[derive(clap::Args)]
pub struct Arguments {}

pub fn main(_: &Arguments) -> Result<ExitCode> {
    Ok(ExitCode::FAILURE)
}
