//! What a pass must know before its phases: the settings, the boot config, and whose the saved state is.

use std::path::Path;
use std::{fs, io};

use super::pass::{Cause, Halt, Pass, Standing};
use super::schedule::Urgency;
use crate::cloud::Provider;
use crate::digest::Digest;
use crate::engine::Engine;
use crate::fetch::store::Location;
use crate::problem::{Code, OrProblem, Problem, Result};
use crate::report::status::Finding;
use crate::settings::Settings;
use crate::source::Saved;
use crate::source::kops::boot::{self, Boot, Origin};
use crate::source::kops::snapshot::Snapshot;
use crate::state::phases::{Phase, Phases};
use crate::state::{self, paths};

pub struct Lead {
    pub provider: Provider,
    pub boot: Result<Boot>,
    pub saved: Option<Snapshot>,
    /// Why the metadata service could not be asked, in which case nothing else in the cloud can.
    pub cut_off: Option<Problem>,
    /// The key of `fetch-config`.
    pub key: Digest,
}

/// The boot config to use, unless an operator names another.
pub fn source(settings: &Settings, phases: &Phases) -> String {
    let chosen = phases.chosen_source.as_ref().filter(|chosen| chosen.in_place_of == settings.kops.conf);
    let named = chosen.map(|chosen| &chosen.location).or(settings.kops.conf.as_ref());
    named.map_or_else(|| boot::default_location().to_owned(), String::clone)
}

/// No metadata service is asked until a boot config, new or saved, names the cloud.
pub async fn find(pass: &mut Pass<'_>) -> Result<Lead, Halt> {
    let saved = state::load_or_set_aside::<Saved>(Path::new(paths::FETCHED), &mut pass.node.lasting);
    let mut saved = pass.or_halt(saved)?.map(|saved| saved.kops);
    let settings_read = Settings::load().map(|settings| pass.node.use_settings(settings));
    let source = pass.cause.named_source().cloned().unwrap_or_else(|| source(&pass.node.settings, &pass.node.phases));
    let key = pass.key(&(env!("CARGO_PKG_VERSION"), &source, &pass.node.settings.kops));
    let boot = match settings_read {
        Ok(()) => read_boot(pass, &source, saved.as_ref(), key).await,
        Err(problem) => Err(problem),
    };
    let saved_provider = || Some(saved.as_ref()?.boot.as_boot_config().ok()?.0.cloud_provider);
    let provider =
        match boot.as_ref().map(|boot| boot.config.cloud_provider).or_else(|problem| saved_provider().ok_or(problem)) {
            Ok(provider) => provider,
            Err(problem) => {
                if problem.code == Code::ConfigMissing {
                    pass.standing = Standing::NoConfig;
                    let is_watched = Location::parse(&source).is_ok_and(|location| location.local_path().is_some());
                    pass.retry(if is_watched { Urgency::Low } else { Urgency::High });
                }
                let running = pass.begin(Phase::FetchConfig);
                return Err(pass.fail(running, [Finding::error(problem.clone())]));
            }
        };
    let cut_off = confirm_instance(pass, provider, &mut saved).await?.err();
    if cut_off.is_some() {
        pass.retry(Urgency::Medium);
    }
    if let Ok(boot) = &boot
        && saved.as_ref().is_some_and(|saved| is_withdrawn(pass, saved, boot))
    {
        let applied = go_back_to_applied(&mut pass.node.lasting);
        saved = pass.or_halt(applied)?;
    }
    Ok(Lead { provider, boot, saved, cut_off, key })
}

/// A config that never ran is no fallback once the boot config has moved away from it.
fn is_withdrawn(pass: &Pass<'_>, fetched: &Snapshot, boot: &Boot) -> bool {
    let is_still_pinned = boot.is_pinned() && boot.config.verify(fetched.config.bytes()).is_ok();
    fetched.boot != boot.document && !is_still_pinned && pass.node.phases.applied_hash != Some(fetched.config_hash())
}

fn go_back_to_applied(warnings: &mut Vec<Problem>) -> Result<Option<Snapshot>> {
    let applied = state::load_or_set_aside::<Saved>(Path::new(paths::APPLIED), warnings)?;
    applied
        .as_ref()
        .map_or_else(|| remove(paths::FETCHED), |applied| state::save(Path::new(paths::FETCHED), applied))?;
    Ok(applied.map(|applied| applied.kops))
}

async fn read_boot(pass: &mut Pass<'_>, source: &str, saved: Option<&Snapshot>, key: Digest) -> Result<Boot> {
    let location = Location::parse(source)?;
    pass.node.board.edit(|status| status.source = Some(location.to_string()));
    pass.watch(&location);
    let settled = pass.node.phases.result(Phase::FetchConfig, key).is_some() && !pass.cause.suggests_remote_change();
    let boot = match saved {
        Some(saved) if settled && location.local_path().is_none() => Boot::parse(saved.boot.clone())?,
        _ => Boot::read(&pass.node.clients.stores, &location).await?,
    };
    if let Origin::Store(document) = boot.origin()? {
        pass.watch(&document);
    }
    Ok(boot)
}

/// A disk image may carry another instance's state. The inner error is that the cloud could not be asked.
async fn confirm_instance(
    pass: &mut Pass<'_>,
    provider: Provider,
    saved: &mut Option<Snapshot>,
) -> Result<Result<()>, Halt> {
    if pass.node.instance_confirmed && !matches!(pass.cause, Cause::Operator { .. }) {
        return Ok(Ok(()));
    }
    pass.node.board.waiting_for("the metadata service");
    let instance = match pass.node.clients.cloud(provider, &pass.node.settings).instance_id().await {
        Ok(instance) => instance,
        Err(problem) => return Ok(Err(problem)),
    };
    if let Some(earlier) = pass.node.phases.instance.as_ref().filter(|earlier| Some(*earlier) != instance.as_ref()) {
        tracing::warn!("the state on this disk is that of instance {earlier}: dropping it, and keeping the cache");
        pass.or_halt(drop_state())?;
        *saved = None;
        pass.node.phases = Phases { chosen_source: pass.node.phases.chosen_source.take(), ..Phases::default() };
    }
    pass.node.phases.instance = instance;
    pass.node.instance_confirmed = true;
    Ok(Ok(()))
}

/// The file that names the instance is replaced last, so that a crash in between only means doing this again.
fn drop_state() -> Result<()> {
    Engine::forget_instance(Path::new(paths::ENGINE))?;
    [paths::FETCHED, paths::APPLIED].into_iter().try_for_each(remove)
}

fn remove(path: &str) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result.or_problem(Code::StateUnwritable, path),
    }
}
