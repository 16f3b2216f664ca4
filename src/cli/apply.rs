//! `nodeupd apply`.

use std::io::Write;
use std::process::ExitCode;
use std::time::Instant;

use super::terminal::Terminal;
use super::{logging, process};
use crate::daemon::control::{Connection, Request};
use crate::daemon::node::Node;
use crate::daemon::pass::Report;
use crate::daemon::schedule::{self, Urgency};
use crate::problem::Result;
use crate::report::board::Board;
use crate::report::text;
use crate::state::lock::Lock;

#[derive(clap::Args)]
pub struct Arguments {
    /// The boot config's path or URL. If it is valid, the daemon follows it from now on [default: the daemon's]
    source: Option<String>,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let report = run(arguments.source.as_deref(), Some(0))?;
    Ok(super::exit_code(report.status.state.is_good()))
}

/// Passes until one settles the matter or `retries` is used up. `None` is for ever.
pub fn run(source: Option<&str>, mut retries: Option<u64>) -> Result<Report> {
    super::require_root()?;
    let source = source.map(super::absolute_source).transpose()?;
    process::adopt_unit_environment();
    logging::for_command();
    let began = Instant::now();
    process::block_on(async {
        loop {
            let report = one_pass(source.clone()).await?;
            super::print_findings(&report.status.problems);
            super::print(|out, _| writeln!(out, "{}: {}", report.status.state, text::changes(report.changed.len())))?;
            if report.is_final() || retries == Some(0) {
                return Ok(report);
            }
            retries = retries.map(|left| left.saturating_sub(1));
            tokio::time::sleep(schedule::retry(Urgency::High, began.elapsed())).await;
        }
    })
}

async fn one_pass(source: Option<String>) -> Result<Report> {
    let request = Request { source, ..Request::default() };
    let mut terminal = Terminal::default();
    if let Some(daemon) = Connection::open().await? {
        return daemon.ask(&request, |update| terminal.show(update)).await;
    }
    let _lock = Lock::take()?;
    let board = Board::new(false, |_| {});
    let mut updates = board.follow();
    let mut node = Node::new(board.clone())?;
    let follow = async {
        loop {
            if let Ok(update) = updates.recv().await {
                terminal.show(update);
            }
        }
    };
    let report = tokio::select! {
        (report, _) = node.pass(request.cause()) => report,
        never = follow => never,
        never = board.clone().keep_published() => match never {},
    };
    std::iter::from_fn(|| updates.try_recv().ok()).for_each(|update| terminal.show(update));
    board.publish();
    Ok(report)
}
