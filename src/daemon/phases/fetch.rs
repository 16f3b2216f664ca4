//! `fetch-config`: gets a valid config, and saves it. Failing that, it goes on with the saved one.

use std::path::Path;

use crate::daemon::lead::Lead;
use crate::daemon::pass::{Cause, Halt, Pass, Running, Standing};
use crate::daemon::schedule::Urgency;
use crate::daemon::{assigned, choice, takeover};
use crate::digest::Digest;
use crate::fetch::store::Location;
use crate::problem::{Code, Problem, Result};
use crate::report::status::{Finding, ReleaseChoice};
use crate::settings::Settings;
use crate::source::kops::boot::Origin;
use crate::source::{Base, Config, Entry, native};
use crate::state::phases::{ChosenSource, Phase, Summary};
use crate::state::{self, paths};

const KEPT: &str = "went on with the saved config";

pub async fn run(pass: &mut Pass<'_>, mut lead: Lead) -> Result<Config, Halt> {
    let is_current =
        matches!((&lead.entry, &lead.saved), (Ok(entry), Some(saved)) if is_current(&pass.cause, entry, saved));
    let earlier_findings = pass.findings.len();
    let config = match lead.saved.take_if(|_| is_current && pass.resume(Phase::FetchConfig, lead.key)) {
        Some(saved) => saved,
        None => fetch(pass, &mut lead).await?,
    };
    let has_failed = pass.findings.iter().skip(earlier_findings).any(Finding::is_error);
    let fleet = lead.assigned.map(|it| it.status((!has_failed && it.led_to(&config.base)).then(|| config.hash())));
    if let Some(snapshot) = config.base.kops() {
        for location in pass.or_halt(snapshot.needs())?.objects.iter().filter_map(|named| Location::parse(named).ok()) {
            pass.watch(&location);
        }
    }
    if pass.findings.iter().any(|found| found.code.will_pass()) {
        pass.retry(if pass.findings.iter().any(Finding::is_error) { Urgency::Medium } else { Urgency::Low });
    }
    pass.node.board.edit(|status| {
        let chosen = config.base.kops().map(|snapshot| &snapshot.release);
        status.kops_release =
            chosen.map(|chosen| ReleaseChoice { release: chosen.release.to_string(), reason: chosen.reason.clone() });
        status.fleet = fleet;
        status.config_hash = pass.node.phases.applied_hash.or(Some(config.hash()));
    });
    Ok(config)
}

/// Whether nothing about this pass suggests that the source has changed.
fn is_current(cause: &Cause, entry: &Entry, saved: &Config) -> bool {
    let unchanged = match (cause, entry) {
        (Cause::Operator(_) | Cause::Retry, _) => false,
        (_, Entry::Kops(boot)) => match boot.origin() {
            // Each request costs kops-controller two cloud calls, only for it to tell a Ready node 409.
            Ok(Origin::Controller(_)) => true,
            Ok(Origin::Store(document)) => *cause != Cause::Poll && document.local_path().is_none(),
            Err(_) => false,
        },
        // It may name a file with the CA.
        (_, Entry::Native) => *cause != Cause::Poll,
        _ => true,
    };
    unchanged && entry.led_to(&saved.base)
}

async fn fetch(pass: &mut Pass<'_>, lead: &mut Lead) -> Result<Config, Halt> {
    let running = pass.begin(Phase::FetchConfig);
    let loaded = running.traced(load(pass, lead)).await;
    let loaded = loaded.and_then(|loaded| state::save(Path::new(paths::FETCHED), &loaded.0).map(|()| loaded));
    match (loaded, lead.saved.take()) {
        (Ok((config, kept_because)), _) => keep(pass, running, lead.key, config, kept_because),
        (Err(problem), Some(saved)) => {
            pass.fail(running, [Finding::error(problem)]);
            pass.forget(Phase::FetchConfig);
            Ok(saved)
        }
        (Err(problem), None) if problem.code == Code::AlreadyRegistered && takeover::kubelet_runs().await => {
            pass.standing = Standing::Running;
            pass.retry(Urgency::Low);
            Err(pass.fail(running, [Finding::error(takeover::unmanaged())]))
        }
        (Err(problem), None) => Err(pass.fail(running, [Finding::error(problem)])),
    }
}

/// Plans as well, so that a config that cannot be planned never replaces the saved one.
async fn load(pass: &Pass<'_>, lead: &Lead) -> Result<(Config, Option<Problem>)> {
    let (node, provider, saved) = (&pass.node, lead.provider, lead.saved.as_ref());
    let (base, kept_because) = match (load_base(pass, lead).await, saved) {
        (Err(problem), Some(saved)) if problem.code.is_outage() && stands_in(pass, lead, saved) => {
            (saved.base.clone(), Some(problem))
        }
        (loaded, _) => loaded?,
    };
    let settings = base.settings(&node.settings)?;
    let own = native::Snapshot::load(&node.clients, &settings, provider, saved.map(|saved| &saved.own)).await?;
    let config = Config { provider, base, own };
    if saved != Some(&config) {
        config.on_this_machine()?.plan(false)?.require_fit()?;
    }
    Ok((config, kept_because))
}

async fn load_base(pass: &Pass<'_>, lead: &Lead) -> Result<(Base, Option<Problem>)> {
    let entry = lead.entry.as_ref().map_err(Problem::clone)?;
    if let Some(problem) = &lead.cut_off {
        return Err(problem.clone());
    }
    pass.node.board.waiting_for(match entry {
        Entry::Kops(boot) => match boot.origin()? {
            Origin::Controller(_) => "kops-controller".to_owned(),
            Origin::Store(location) => location.to_string(),
        },
        _ => "facts from the cloud".to_owned(),
    });
    assigned::keep_own(entry, lead.saved.as_ref())?;
    let own = assigned::own(entry, lead.saved.as_ref());
    let saved = own.as_ref().or(lead.saved.as_ref());
    entry.load(&pass.node.clients, &pass.node.settings, saved.map(|saved| &saved.base)).await
}

/// Whether, in an outage, nothing says that the node should have another config than the saved one.
fn stands_in(pass: &Pass<'_>, lead: &Lead, saved: &Config) -> bool {
    let is_as_assigned = lead.assigned.as_ref().is_none_or(|assigned| assigned.led_to(&saved.base));
    let is_same = lead.entry.as_ref().map_or(is_as_assigned, |entry| entry.led_to(&saved.base));
    is_same && pass.cause.named_source().is_none()
}

fn keep(
    pass: &mut Pass<'_>,
    running: Running,
    key: Digest,
    config: Config,
    kept_because: Option<Problem>,
) -> Result<Config, Halt> {
    if let Some(location) = pass.cause.named_source().cloned() {
        let in_place_of = choice::configured(&pass.or_halt(Settings::load())?).cloned();
        pass.node.phases.chosen_source = Some(ChosenSource { location, in_place_of });
    }
    let detail = if kept_because.is_some() { KEPT.to_owned() } else { config.base.summary() };
    pass.finish(running, key, Summary::done(detail).warning(kept_because));
    Ok(config)
}
