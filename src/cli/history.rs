//! `nodeupd history`.

use std::path::Path;
use std::process::ExitCode;

use serde::Serialize;

use super::Output;
use crate::problem::Result;
use crate::report::history::write_history;
use crate::state::history::{History, Revision};
use crate::state::{self, paths};

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, short, value_enum, default_value_t)]
    output: Output,
}

#[derive(Serialize)]
struct Json<'a> {
    version: u32,
    current: Option<u32>,
    revisions: Vec<Listed<'a>>,
}

#[derive(Serialize)]
struct Listed<'a> {
    #[serde(flatten)]
    revision: &'a Revision,
    /// Whether `rollback` can go to it.
    retained: bool,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    super::require_root()?;
    let history: History = state::load(Path::new(paths::HISTORY))?.unwrap_or_default();
    match arguments.output {
        Output::Text => super::print(|out, style| write_history(out, &history, style))?,
        Output::Json => super::print_json(&json(&history))?,
    }
    Ok(ExitCode::SUCCESS)
}

pub fn json(history: &History) -> impl Serialize {
    let listed = history.entries.iter().map(|revision| Listed {
        revision,
        retained: revision.problem.is_none() && History::config_path(revision.config_hash).exists(),
    });
    Json { version: 1, current: history.current().map(|entry| entry.number), revisions: listed.collect() }
}
