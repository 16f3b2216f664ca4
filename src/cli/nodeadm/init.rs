//! `nodeadm init`: which of its two phases are due.

use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use super::cache::Cache;
use super::{Sources, configure, run};
use crate::cli::{logging, process};
use crate::daemon::schedule::{self, Urgency};
use crate::facts::{Facts, Hardware};
use crate::node::{CONTAINERD, KUBELET};
use crate::plan::{Builder, Id, Kind, Plan, Resource, UnitName};
use crate::problem::{Code, Problem, Result};
use crate::settings::Settings;
use crate::source::Clients;
use crate::source::eks::{Input, Snapshot};
use crate::state::paths;

pub const DAEMONS: [&str; 2] = [CONTAINERD, KUBELET];

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    cache: Cache,
    /// Leave out a phase
    #[arg(short, long, value_name = "PHASE", value_delimiter = ',')]
    skip: Vec<Phase>,
    /// Set up only these; for tests
    #[arg(short, long, value_name = "NAME", value_delimiter = ',', value_parser = ["containerd", "kubelet", ""])]
    daemon: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Phase {
    /// Writes the files
    Config,
    /// Sets up disks, and starts the daemons
    Run,
}

/// The daemons that `--daemon` leaves out.
#[derive(Clone)]
pub struct LeftOut(Vec<UnitName>);

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    crate::cli::require_root()?;
    logging::for_command();
    match arguments.skip.contains(&Phase::Run) {
        true => process::block_on_one_thread(init(arguments)),
        false => process::block_on(init(arguments)),
    }
}

async fn init(arguments: &Arguments) -> Result<ExitCode> {
    let Arguments { sources, cache, skip, daemon } = arguments;
    // Read while the user data is on its way. Planning will need it, and reports a failure.
    tokio::task::spawn_blocking(Hardware::of_this_machine);
    let is_named = |unit: &UnitName| daemon.is_empty() || daemon.iter().any(|name| *unit == name.as_str().into());
    let left_out = LeftOut(DAEMONS.into_iter().map(UnitName::from).filter(|unit| !is_named(unit)).collect());
    let (clients, settings, cached) = (Clients::default(), Settings::load()?, cache.read());
    let runs = !skip.contains(&Phase::Run);
    let mut order = run::Order::new(&sources.config_source, left_out.clone())?;

    let mut prepare = async || {
        let input = match (Input::read(&clients, &sources.config_source).await?, &cached) {
            (Some(input), _) => input,
            (None, Some(cached)) => order.follow_cached(cached)?,
            (None, None) => return Err(sources.none_has_config()),
        };
        // Less strict than `config check`: at boot, a bad maxPodsExpression is only a warning.
        Snapshot::offline(input.clone(), Facts::default())?;
        order.has_scripts = input.has_scripts();
        // A script has added a drop-in since the config phase.
        let is_stale = cached.as_ref().is_some_and(|cached| cached.config_hash() != input.config_hash());
        if skip.contains(&Phase::Config) && !is_stale {
            order.keep_edits_since = Some(cache.written_at().unwrap_or(std::time::UNIX_EPOCH));
        } else if !runs || cache.path.is_some() {
            // Otherwise the run phase writes the files, since it can take them back if the node does not come up.
            let snapshot = Snapshot::load(&clients, &settings, &input, None).await?;
            if !runs {
                configure::write_files(&clients, &settings, &snapshot, &left_out).await?;
            }
            cache.save(&snapshot);
        }
        Ok(())
    };
    let mut patience = Patience::new();
    while let Err(problem) = prepare().await {
        if problem.code.will_pass() && Path::new(paths::APPLIED).exists() {
            super::warn([problem.at("going on with the saved config")]);
            break;
        }
        if !patience.waits_out(&problem).await {
            return Err(problem);
        }
    }
    if runs { order.carry_out(&clients).await } else { Ok(ExitCode::SUCCESS) }
}

impl LeftOut {
    pub fn are_only_readers_of(&self, file: &Resource) -> bool {
        let mut readers = file.restarts.iter();
        !file.spec.is_unit_file() && !file.restarts.is_empty() && readers.all(|unit| self.0.contains(unit))
    }

    /// Takes out those units, and what needs them running.
    pub fn remove_from(&self, plan: &Plan) -> Builder {
        let units: Vec<_> = self.0.iter().map(|unit| Id::new(Kind::Unit, unit)).collect();
        let goes = |resource: &&Resource| match resource.id.kind {
            Kind::Unit => units.contains(&resource.id),
            _ => resource.needs.iter().any(|id| units.contains(id)),
        };
        let mut rest = Builder::default();
        for resource in plan.resources() {
            let copy = rest.add(resource.spec.clone());
            copy.clone_from(resource);
            copy.restarts.retain(|unit| !self.0.contains(unit));
        }
        plan.resources().iter().filter(goes).for_each(|resource| rest.remove(&resource.id));
        plan.checks().iter().filter(|check| !self.0.contains(&check.unit)).for_each(|check| rest.check(check.clone()));
        plan.warnings().iter().for_each(|warning| rest.warn(warning.clone()));
        rest
    }
}

/// Nothing starts the AMI's units a second time, so a fault that may pass is waited out for as long as nodeadm does.
pub struct Patience {
    began: Instant,
    told: Option<Code>,
}

impl Patience {
    pub fn new() -> Self {
        Self { began: Instant::now(), told: None }
    }

    /// Whether to try again, which is answered after a pause.
    pub async fn waits_out(&mut self, problem: &Problem) -> bool {
        let limit = match problem.code {
            Code::MetadataUnreachable => Duration::from_mins(1),
            code if code.will_pass() || matches!(code, Code::AssetUnreachable | Code::Busy) => Duration::from_mins(10),
            _ => return false,
        };
        if self.began.elapsed() > limit {
            return false;
        }
        if self.told.replace(problem.code) != Some(problem.code) {
            super::warn([problem.clone().at("trying again")]);
        }
        tokio::time::sleep(schedule::retry(Urgency::High, self.began.elapsed())).await;
        true
    }
}
