//! `nodeupd prefetch`.

use std::io::Write;
use std::process::ExitCode;
use std::sync::Mutex;

use tokio::signal::unix::{SignalKind, signal};

use super::terminal::Terminal;
use super::{logging, process};
use crate::daemon::prefetch;
use crate::problem::{Code, OrProblem, Problem, Result};
use crate::progress::Progress;
use crate::report::board::Update;
use crate::report::status::Finding;
use crate::report::style::printable;

#[derive(clap::Args)]
pub struct Arguments {
    /// The path or URL of kops' nodeupconfig.yaml or boot config, or a TOML file [default: the settings' source]
    source: Option<String>,
    /// Fill only the asset cache, and leave containerd's images to the node
    #[arg(long)]
    no_images: bool,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    super::require_root()?;
    let source = arguments.source.as_deref().map(super::absolute_source).transpose()?;
    process::adopt_unit_environment();
    logging::for_command();
    let terminal = Mutex::new(Terminal::default());
    let progress = Progress::new(move |event| {
        if let Ok(mut terminal) = terminal.lock() {
            terminal.show(Update::Progress(event));
        }
    });
    let outcome = process::block_on(async {
        let listen = |kind| signal(kind).or_problem(Code::CommandFailed, "signals");
        let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
        let mut hangup = listen(SignalKind::hangup())?;
        // Dropping the work ends the containerd that it may have started.
        tokio::select! {
            outcome = prefetch::run(source.as_ref(), !arguments.no_images, &progress) => outcome,
            _ = interrupt.recv() => Err(stopped()),
            _ = terminate.recv() => Err(stopped()),
            _ = hangup.recv() => Err(stopped()),
        }
    })?;
    super::print(|out, _| {
        let lines = [("asset", &outcome.assets), ("image", &outcome.images)];
        lines
            .iter()
            .try_for_each(|(kind, names)| names.iter().try_for_each(|it| writeln!(out, "{kind} {}", printable(it))))
    })?;
    let findings: Vec<_> = outcome.problems.into_iter().map(Finding::error).collect();
    super::print_findings(&findings);
    Ok(super::exit_code(findings.is_empty()))
}

fn stopped() -> Problem {
    Problem::new(Code::AssetUnreachable, "stopped by a signal; another run goes on from here")
}
