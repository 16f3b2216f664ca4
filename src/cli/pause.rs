//! `nodeupd pause` and `nodeupd resume`.

use std::io::Write;
use std::process::ExitCode;

use super::process;
use super::terminal::Terminal;
use crate::daemon::control::{Connection, Request};
use crate::problem::Result;
use crate::state::pause;

/// Returns once the daemon has acted on it, so that nothing changes after `pause` has returned.
pub fn main(paused: bool) -> Result<ExitCode> {
    super::require_root()?;
    pause::set(paused)?;
    process::block_on(async {
        let Some(daemon) = Connection::open().await? else { return Ok(()) };
        let mut terminal = Terminal::default();
        daemon.ask(&Request::default(), |update| terminal.show(update)).await.map(drop)
    })?;
    let text = if paused { "Paused: nodeupd reports new configs and drift, and acts on neither." } else { "Resumed." };
    super::print(|out, _| writeln!(out, "{text}")).map(|()| ExitCode::SUCCESS)
}
