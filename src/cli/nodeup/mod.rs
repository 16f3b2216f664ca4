//! The command line of kops' `nodeup`, which nodeupd takes when it is started under that name.

mod flags;
mod install;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use self::flags::Refusal;
pub use self::install::ENVIRONMENT_FILE;
use super::{apply, plan, process};
use crate::daemon::cause::Request;
use crate::problem::Result;

/// What Go's `flag` package exits with.
const USAGE_ERROR: u8 = 2;

pub fn main(arguments: impl Iterator<Item = OsString>) -> Result<ExitCode> {
    say(concat!("nodeup version ", env!("CARGO_PKG_VERSION"), " (nodeupd)"))?;
    let flags = match flags::parse(arguments.map(|argument| argument.to_string_lossy().into_owned())) {
        Ok(flags) => flags,
        Err(Refusal::Help) => {
            write!(io::stderr(), "{}", flags::USAGE).ok();
            return Ok(ExitCode::SUCCESS);
        }
        Err(Refusal::Invalid(cause)) => {
            write!(io::stderr(), "{cause}\n{}", flags::USAGE).ok();
            return Ok(ExitCode::from(USAGE_ERROR));
        }
    };
    if flags.dry_run {
        plan::main(&plan::Arguments::of_source(flags.conf))?;
    } else if flags.install {
        super::require_root()?;
        process::block_on(install::install(&flags))?;
        return say("service installed").map(|()| ExitCode::SUCCESS);
    } else if !apply::run(Request { source: Some(flags.conf), ..Request::default() }, flags.retries)?.is_final() {
        return Ok(ExitCode::FAILURE);
    }
    say("success").map(|()| ExitCode::SUCCESS)
}

fn say(line: &str) -> Result<()> {
    super::print(|out, _| writeln!(out, "{line}"))
}
