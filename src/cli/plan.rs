//! `nodeupd plan`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::Serialize;

use super::{Output, process};
use crate::daemon::preview::{self, Preview};
use crate::digest::Digest;
use crate::engine::{self, Change};
use crate::facts;
use crate::fetch::store::Location;
use crate::plan::Resource;
use crate::problem::Result;
use crate::report::changes;
use crate::report::status::Finding;
use crate::source::Clients;
use crate::source::kops::offline::{self, StandIns};
use crate::source::kops::snapshot::ChosenRelease;

#[derive(clap::Args, Default)]
pub struct Arguments {
    /// The boot config's path or URL [default: the daemon's]
    source: Option<String>,
    /// Plan for a blank machine with these facts, not for this one; needs neither root nor a node
    #[arg(long, value_name = "FILE", requires = "source")]
    facts: Option<PathBuf>,
    /// With --facts: the node config, in place of the store's or kops-controller's
    #[arg(long, value_name = "FILE", requires = "facts")]
    node_config: Option<PathBuf>,
    /// With --facts: a copy of the state store, in place of ConfigBase
    #[arg(long, value_name = "FOLDER", requires = "facts")]
    store: Option<PathBuf>,
    /// Write this machine's facts, without secrets, for use with --facts
    #[arg(long, value_name = "FILE", conflicts_with = "facts")]
    save_facts: Option<PathBuf>,
    #[arg(long, short, value_enum, default_value_t)]
    output: Output,
}

impl Arguments {
    pub fn of_source(source: String) -> Self {
        Self { source: Some(source), ..Self::default() }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Json<'a> {
    version: u32,
    config_hash: Digest,
    kops_release: &'a ChosenRelease,
    changes: &'a [Change],
    resources: &'a [Resource],
    problems: &'a [Finding],
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let source = arguments.source.as_deref().map(super::absolute_source).transpose()?;
    let Preview { snapshot, planned, changes } = match (&arguments.facts, &source) {
        (Some(facts), Some(source)) => process::block_on(of_blank_machine(source, facts, arguments))?,
        _ => {
            super::require_root()?;
            process::adopt_unit_environment();
            process::block_on(preview::of_this_machine(source.as_deref()))?
        }
    };
    if let Some(path) = &arguments.save_facts {
        facts::file::save(path, &snapshot.facts)?;
    }
    let problems: Vec<_> = planned.warnings.into_iter().map(Finding::warning).collect();
    match arguments.output {
        Output::Text => {
            super::print(|out, style| changes::write_changes(out, &changes, style))?;
            super::print_findings(&problems);
        }
        Output::Json => super::print_json(&Json {
            version: 1,
            config_hash: snapshot.config_hash(),
            kops_release: &snapshot.release,
            changes: &changes,
            resources: planned.plan.resources(),
            problems: &problems,
        })?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn of_blank_machine(source: &str, facts: &Path, arguments: &Arguments) -> Result<Preview> {
    let stand_ins = StandIns { node_config: arguments.node_config.clone(), store: arguments.store.clone() };
    let (facts, source) = (facts::file::load(facts)?, Location::parse(source)?);
    let (snapshot, warming) = offline::load(&Clients::default().stores, &source, facts, &stand_ins).await?;
    let planned = snapshot.plan(warming)?;
    Ok(Preview { changes: engine::preview_blank(&planned.plan), snapshot, planned })
}
