//! `fetch-config`: gets a valid config, and saves it. Failing that, it goes on with the saved one.

use std::path::Path;

use crate::daemon::lead::Lead;
use crate::daemon::pass::{Cause, Halt, Pass, Running, Standing};
use crate::daemon::schedule::Urgency;
use crate::daemon::takeover;
use crate::digest::Digest;
use crate::fetch::store::Location;
use crate::problem::{Code, Result};
use crate::report::status::{Finding, ReleaseChoice};
use crate::source::Saved;
use crate::source::kops::boot::{Boot, Origin};
use crate::source::kops::load::{Loaded, Loader};
use crate::source::kops::snapshot::Snapshot;
use crate::state::phases::{ChosenSource, Phase, Summary};
use crate::state::{self, paths};

const KEPT: &str = "went on with the saved config";

pub async fn run(pass: &mut Pass<'_>, lead: Lead) -> Result<Snapshot, Halt> {
    let is_current =
        matches!((&lead.boot, &lead.saved), (Ok(boot), Some(saved)) if is_current(&pass.cause, boot, saved));
    let snapshot = match lead.saved {
        Some(saved) if is_current && pass.resume(Phase::FetchConfig, lead.key) => saved,
        _ => fetch(pass, lead).await?,
    };
    for location in pass.or_halt(snapshot.needs())?.objects.iter().filter_map(|location| Location::parse(location).ok())
    {
        pass.watch(&location);
    }
    if pass.findings.iter().any(|found| found.code.will_pass()) {
        pass.retry(if pass.findings.iter().any(Finding::is_error) { Urgency::Medium } else { Urgency::Low });
    }
    pass.node.board.edit(|status| {
        let chosen = &snapshot.release;
        status.kops_release =
            Some(ReleaseChoice { release: chosen.release.to_string(), reason: chosen.reason.clone() });
        status.config_hash = pass.node.phases.applied_hash.or(Some(snapshot.config_hash()));
    });
    Ok(snapshot)
}

/// Whether nothing about this pass suggests that the source has changed.
fn is_current(cause: &Cause, boot: &Boot, saved: &Snapshot) -> bool {
    let unchanged = match (cause, boot.origin()) {
        (Cause::Operator { .. } | Cause::Retry, _) | (_, Err(_)) => false,
        // Each request costs kops-controller two cloud calls, only for it to tell a Ready node 409.
        (_, Ok(Origin::Controller(_))) => true,
        (Cause::Poll, Ok(Origin::Store(_))) => false,
        (_, Ok(Origin::Store(document))) => document.local_path().is_none(),
    };
    unchanged && boot.document == saved.boot
}

async fn fetch(pass: &mut Pass<'_>, lead: Lead) -> Result<Snapshot, Halt> {
    let Lead { boot, saved, cut_off, key, .. } = lead;
    let running = pass.begin(Phase::FetchConfig);
    let same_boot = |saved: &Snapshot| boot.as_ref().map_or(true, |boot| boot.document == saved.boot);
    let loaded = match (&boot, cut_off) {
        (Ok(boot), None) => running.traced(load(pass, boot, saved.as_ref())).await,
        (Ok(_), Some(problem)) => Err(problem),
        (Err(problem), _) => Err(problem.clone()),
    };
    let chosen_now = pass.cause.named_source().is_some();
    match (loaded, saved) {
        (Ok(loaded), saved) => keep(pass, running, key, loaded, saved.as_ref()),
        (Err(problem), Some(saved)) if problem.code.is_outage() && same_boot(&saved) && !chosen_now => {
            pass.finish(running, key, Summary::done(KEPT).warning([problem]))?;
            Ok(saved)
        }
        (Err(problem), Some(saved)) => {
            pass.fail(running, [Finding::error(problem)]);
            pass.forget(Phase::FetchConfig)?;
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
async fn load(pass: &Pass<'_>, boot: &Boot, saved: Option<&Snapshot>) -> Result<Loaded> {
    let node = &pass.node;
    node.board.waiting_for(match boot.origin()? {
        Origin::Controller(_) => "kops-controller".to_owned(),
        Origin::Store(location) => location.to_string(),
    });
    let cloud = node.clients.cloud(boot.config.cloud_provider, &node.settings);
    let loaded =
        Loader { clients: &node.clients, cloud: &cloud, settings: &node.settings.kops, boot, saved }.load().await?;
    if saved != Some(&loaded.snapshot) {
        loaded.snapshot.on_this_machine()?.plan(false)?;
    }
    Ok(loaded)
}

fn keep(
    pass: &mut Pass<'_>,
    running: Running,
    key: Digest,
    loaded: Loaded,
    saved: Option<&Snapshot>,
) -> Result<Snapshot, Halt> {
    let Loaded { snapshot, kept_because } = loaded;
    let is_new = saved != Some(&snapshot);
    let record = Saved { kops: snapshot };
    if is_new {
        pass.or_halt(state::save(Path::new(paths::FETCHED), &record))?;
    }
    if let Some(location) = pass.cause.named_source() {
        let chosen = ChosenSource { location: location.clone(), in_place_of: pass.node.settings.kops.conf.clone() };
        pass.node.phases.chosen_source = Some(chosen);
    }
    let detail = if kept_because.is_some() { KEPT } else { &record.kops.config.origin };
    pass.finish(running, key, Summary::done(detail).warning(kept_because))?;
    Ok(record.kops)
}
