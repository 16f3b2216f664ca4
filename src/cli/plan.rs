//! `nodeupd plan`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::Serialize;

use super::{Output, process};
use crate::cloud::aws::{LIFECYCLE_PATH, LifecycleState};
use crate::daemon::choice::is_toml;
use crate::daemon::preview::{self, Preview, Reached};
use crate::digest::Digest;
use crate::engine::{self, Change};
use crate::facts::{self, Facts};
use crate::fetch::store::Location;
use crate::input;
use crate::plan::Concern;
use crate::problem::{Code, Problem, Result};
use crate::report::history::write_concerns;
use crate::report::scrub::Scrubber;
use crate::report::status::Finding;
use crate::report::{bundle, changes};
use crate::settings::Settings;
use crate::source::kops::offline::{self, StandIns};
use crate::source::kops::snapshot::ChosenRelease;
use crate::source::{Base, Clients, Config, Entry, aks, eks, native};

#[derive(clap::Args, Default)]
pub struct Arguments {
    /// A config's path or URL [default: the daemon's]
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
    /// With --facts: TOML to lay over the source, in place of the settings
    #[arg(long, value_name = "FILE", requires = "facts")]
    overlay: Option<PathBuf>,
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
    kops_release: Option<&'a ChosenRelease>,
    changes: &'a [Change],
    concerns: &'a [Concern],
    resources: serde_json::Value,
    problems: Vec<Finding>,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let source = arguments.source.as_deref().map(super::absolute_source).transpose()?;
    let preview = match (&arguments.facts, &source) {
        (Some(facts), Some(source)) => process::block_on(of_blank_machine(source, facts, arguments))?,
        _ => {
            super::require_root()?;
            process::adopt_unit_environment();
            process::block_on(preview::of_this_machine(source.as_ref(), &mut Reached::default()))?
        }
    };
    if let Some(path) = &arguments.save_facts {
        facts::file::save(path, &preview.facts)?;
    }
    match arguments.output {
        Output::Text => {
            super::print(|out, style| changes::write_changes(out, &preview.changes, style))?;
            super::print(|out, style| write_concerns(out, &preview.concerns, style))?;
            super::print_findings(&warnings(&preview));
        }
        Output::Json => super::print_json(&json(&preview))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn warnings(preview: &Preview) -> Vec<Finding> {
    preview.planned.warnings.iter().cloned().map(Finding::warning).collect()
}

pub fn json(preview: &Preview) -> impl Serialize {
    let Preview { config, planned, changes, concerns, .. } = preview;
    // A mount's options or a source's line may have a login.
    let mut resources = serde_json::to_value(planned.plan.resources()).unwrap_or_default();
    Scrubber::default().clean_json(&mut resources);
    let kops_release = config.base.kops().map(|snapshot| &snapshot.release);
    Json {
        version: 1,
        config_hash: config.hash(),
        kops_release,
        concerns,
        changes,
        resources,
        problems: warnings(preview),
    }
}

async fn of_blank_machine(source: &str, facts: &Path, arguments: &Arguments) -> Result<Preview> {
    let (facts, source) = (facts::file::load(facts)?, Location::parse(source)?);
    let config = match source.local_path().map(|path| bundle::replay(path, &facts)).transpose()?.flatten() {
        Some(_) if [&arguments.node_config, &arguments.store, &arguments.overlay].iter().any(|it| it.is_some()) => {
            let cause = "a bundle's config is whole, and takes no --node-config, --store or --overlay";
            return Err(Problem::new(Code::InputInvalid, cause).at(source));
        }
        Some(config) => config,
        None => from_documents(source, &facts, arguments).await?,
    };
    let is_warm = facts.metadata.get(LIFECYCLE_PATH).is_some_and(|state| LifecycleState::from(state).is_warm());
    let planned = config.plan(is_warm && config.can_be_warm()?)?;
    Ok(Preview { changes: engine::preview_blank(&planned.plan), concerns: Vec::new(), config, facts, planned })
}

async fn from_documents(source: Location, facts: &Facts, arguments: &Arguments) -> Result<Config> {
    let clients = Clients::default();
    let toml = source.local_path().filter(|path| is_toml(path));
    let mut settings = Settings::default();
    for path in toml.into_iter().chain(arguments.overlay.as_deref()) {
        let text = input::read_text(path, Code::SettingsInvalid)?;
        settings = settings.with(path.display(), &text)?;
    }
    let entry = if toml.is_some() { Entry::Native } else { Entry::read(&clients, &source).await? };
    let provider = entry.provider(&settings);
    let base = match entry {
        Entry::Kops(boot) => {
            let stand_ins = StandIns { node_config: arguments.node_config.clone(), store: arguments.store.clone() };
            Base::Kops(Box::new(offline::load(&clients.stores, &source, *boot, facts.clone(), &stand_ins).await?))
        }
        Entry::Eks(input) => Base::Eks(Box::new(eks::Snapshot::offline(input, facts.clone())?)),
        Entry::Aks(input) => Base::Aks(Box::new(aks::Snapshot::offline(input, facts.clone())?)),
        Entry::Native => Base::Native,
    };
    Ok(Config { provider, base, own: native::Snapshot::offline(&settings, facts.clone())? })
}
