//! The command line of EKS' `nodeadm`, which nodeupd takes when it is started under that name.

use std::ffi::OsString;
use std::process::ExitCode;

use crate::problem::Result;

pub fn main(_: impl Iterator<Item = OsString>) -> Result<ExitCode> {
    Ok(ExitCode::FAILURE)
}
