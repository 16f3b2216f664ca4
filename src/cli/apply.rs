//! `nodeupd apply`.

use std::io::Write;
use std::process::ExitCode;
use std::time::Instant;

use super::terminal::Terminal;
use super::{logging, process};
use crate::daemon::cause::Order;
use crate::daemon::control::{Connection, Request};
use crate::daemon::node::{Adjust, Node};
use crate::daemon::pass::Report;
use crate::daemon::schedule::{self, Urgency};
use crate::problem::Result;
use crate::report::board::Board;
use crate::report::text;
use crate::state::lock::Lock;

#[derive(clap::Args)]
pub struct Arguments {
    /// A config's path or URL. If it is valid, the daemon follows it from now on [default: the daemon's]
    source: Option<String>,
    /// Also make a change that disturbs running pods or the cluster
    #[arg(long)]
    allow_disruption: bool,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let (source, allow_disruption) = (arguments.source.clone(), arguments.allow_disruption);
    let report = run(Request { order: Order::Apply, source, allow_disruption }, Some(0))?;
    Ok(super::exit_code(report.status.state.is_good()))
}

/// Passes until one settles the matter or `retries` is used up. `None` is for ever.
pub fn run(mut request: Request, mut retries: Option<u64>) -> Result<Report> {
    super::require_root()?;
    request.source = request.source.as_deref().map(super::absolute_source).transpose()?;
    process::adopt_unit_environment();
    logging::for_command();
    let began = Instant::now();
    process::block_on(async {
        loop {
            let report = one_pass(request.clone(), None).await?;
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

/// `adjust` holds only if no daemon runs.
pub async fn one_pass(request: Request, adjust: Option<Adjust>) -> Result<Report> {
    let mut terminal = Terminal::default();
    if let Some(daemon) = Connection::open().await? {
        return daemon.ask(&request, |update| terminal.show(update)).await;
    }
    let _lock = Lock::take()?;
    let board = Board::new(false, |_| {});
    let mut updates = board.follow();
    let mut node = Node::new(board.clone())?.adjusted(adjust);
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
