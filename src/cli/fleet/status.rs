//! `nodeupd fleet status`.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use kube::Client;

use super::{Cluster, in_time};
use crate::cli::{Output, logging, print, print_json};
use crate::fleet::client;
use crate::fleet::controller::nodes::{self, Changed, Nodes};
use crate::fleet::controller::rollout::Census;
use crate::fleet::groups;
use crate::fleet::objects::GroupName;
use crate::fleet::summary::{Summary, write_summary};
use crate::problem::{Code, OrProblem, Result};
use crate::report::style::Style;

const BETWEEN_FRAMES: Duration = Duration::from_millis(500);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Arguments {
    /// Only this group
    #[arg(long, short)]
    group: Option<GroupName>,
    /// Show it again whenever it changes; as JSON, on one line each time
    #[arg(long, short)]
    watch: bool,
    /// Text for people, or JSON for programs
    #[arg(long, short, value_enum, default_value_t)]
    output: Output,
}

pub async fn main(cluster: &Cluster, arguments: &Arguments) -> Result<()> {
    let client = cluster.connect().await?;
    // A watch would only try again and again, so even then the first look tells a wrong address or credential.
    let (groups, all) = in_time(async { tokio::try_join!(groups::list(&client), nodes::list(&client)) }).await?;
    let summary = Summary::of(&groups, &Census::of(&all), arguments.group.as_ref());
    match (arguments.watch, &arguments.group, arguments.output) {
        (true, ..) => watch(&client, arguments).await,
        (_, Some(name), _) if summary.is_empty() => Err(groups::unknown(name)),
        (.., Output::Json) => print_json(&summary),
        (.., Output::Text) => print(|out, style| write_summary(out, &summary, style)),
    }
}

async fn watch(client: &Client, arguments: &Arguments) -> Result<()> {
    logging::for_daemon();
    let (mut nodes, watching) = Nodes::watch(client.clone());
    let frames = async {
        let (mut hints, mut census, mut shown) = (groups::watch(client), Census::default(), None);
        nodes.listed().await;
        loop {
            while let Some(Some(_)) = hints.next().now_or_never() {}
            census.update(&nodes, &Changed::new());
            match in_time(groups::list(client)).await {
                Err(problem) => client::log(&problem),
                Ok(groups) => {
                    let summary = Some(Summary::of(&groups, &census, arguments.group.as_ref()));
                    if let Some(summary) = summary.as_ref().filter(|_| summary != shown) {
                        match write_frame(summary, arguments.output) {
                            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
                            written => written.or_problem(Code::FileFailed, "standard output")?,
                        }
                    }
                    shown = summary;
                    tokio::select! {
                        _ = hints.next() => {}
                        changed = nodes.changed() => census.update(&nodes, &changed),
                    }
                }
            }
            tokio::time::sleep(BETWEEN_FRAMES).await;
        }
    };
    tokio::select! {
        () = watching => Ok(()),
        ended = frames => ended,
    }
}

fn write_frame(summary: &Summary, output: Output) -> io::Result<()> {
    let mut out = io::stdout().lock();
    let style = Style::of(&out);
    match output {
        Output::Json => writeln!(out, "{}", serde_json::to_string(summary)?)?,
        Output::Text => {
            let separator = if out.is_terminal() { CLEAR_SCREEN } else { "\n" };
            write!(out, "{separator}")?;
            write_summary(&mut out, summary, style)?;
        }
    }
    out.flush()
}
