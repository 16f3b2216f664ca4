//! `nodeupd schema`.

use std::io::Write;
use std::process::ExitCode;

use crate::problem::Result;
use crate::settings;

#[derive(clap::Args)]
pub struct Arguments {}

pub fn main(_: &Arguments) -> Result<ExitCode> {
    super::print(|out, _| writeln!(out, "{:#}", settings::schema()))?;
    Ok(ExitCode::SUCCESS)
}
