//! `nodeupd status`.

use std::process::ExitCode;
use std::time::Duration;

use super::process;
use crate::daemon::watch::Watcher;
use crate::problem::{Code, OrProblem, Result};
use crate::report::boot::{self, Boot, Chart};
use crate::report::status::{State, Status};
use crate::report::{board, text};
use crate::state::paths;

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Output {
    #[default]
    Text,
    Json,
    /// The waterfall, as a picture
    Svg,
}

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, short, value_enum, default_value_t)]
    output: Output,
    /// Draw this boot, with its critical path
    #[arg(long)]
    waterfall: bool,
    /// Wait until the node is ready or warm
    #[arg(long)]
    wait: bool,
    /// Stop waiting after this long
    #[arg(long, value_name = "SECONDS", requires = "wait")]
    timeout: Option<u32>,
    /// Also accept a node that runs, but on an older config or with something left undone
    #[arg(long)]
    allow_degraded: bool,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let accepted =
        |status: &Status| status.state.is_good() || arguments.allow_degraded && status.state == State::Degraded;
    if arguments.wait {
        let limit = arguments.timeout.map_or(Duration::MAX, |seconds| Duration::from_secs(seconds.into()));
        process::block_on(async { tokio::time::timeout(limit, wait(accepted)).await.unwrap_or(Ok(())) })?;
    }
    let status = board::read()?;
    let chart = || Boot::read().map(|boot| Chart::new(&boot, status.pid.is_some(), arguments.output == Output::Json));
    match arguments.output {
        Output::Svg => chart().and_then(|chart| super::print(|out, _| boot::svg::write_svg(out, &chart)))?,
        Output::Json if arguments.waterfall => super::print_json(&chart()?)?,
        Output::Text if arguments.waterfall => {
            let chart = chart()?;
            super::print(|out, style| boot::text::write_waterfall(out, &chart, style))?;
        }
        Output::Text => super::print(|out, style| text::write_status(out, &status, style))?,
        Output::Json => super::print_json(&status)?,
    }
    Ok(super::exit_code(accepted(&status)))
}

async fn wait(accepted: impl Fn(&Status) -> bool) -> Result<()> {
    let mut watcher = Watcher::new().or_problem(Code::DaemonUnreachable, "cannot watch the status")?;
    loop {
        watcher.watch([paths::STATUS.into()]);
        if accepted(&board::read()?) {
            return Ok(());
        }
        watcher.changed().await;
    }
}
