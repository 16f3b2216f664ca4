//! What a pass must know before its phases: the settings, the source's first document, and whose the saved state is.

use std::path::Path;

use super::assigned::Assigned;
use super::cause::Order;
use super::choice::{self, Choice};
use super::foreign;
use super::pass::{Cause, Halt, Pass, Standing};
use super::schedule::Urgency;
use crate::cloud::Provider;
use crate::digest::Digest;
use crate::fetch::store::Location;
use crate::fleet::agent::kept::Kept;
use crate::problem::{Code, Problem, Result};
use crate::report::status::Finding;
use crate::settings::Settings;
use crate::source::kops::boot::{self, Boot, Origin};
use crate::source::{Base, Config, Entry, eks};
use crate::state::history::History;
use crate::state::phases::{Phase, Phases};
use crate::state::{self, paths};

pub struct Lead {
    pub provider: Provider,
    pub entry: Result<Entry>,
    pub saved: Option<Config>,
    pub assigned: Option<Assigned>,
    /// Why the metadata service could not be asked, in which case nothing else in the cloud can.
    pub cut_off: Option<Problem>,
    /// The key of `fetch-config`.
    pub key: Digest,
}

/// No metadata service is asked until the firmware, a setting or a source, new or saved, names the cloud.
pub async fn find(pass: &mut Pass<'_>) -> Result<Lead, Halt> {
    let saved = state::load_or_set_aside::<Config>(Path::new(paths::FETCHED), &mut pass.node.lasting);
    // Without it, a Ready kops worker would never be managed again.
    let mut saved = pass.or_halt(saved)?.or_else(|| state::load(Path::new(paths::APPLIED)).ok()?);
    if let Some(Base::Eks(saved)) = saved.as_ref().map(|saved| &saved.base) {
        saved.input.adopt_environment();
    }
    let settings = Settings::load();
    let last_valid = settings.as_ref().unwrap_or(&pass.node.settings);
    let named = choice::named(last_valid, &pass.node.phases, pass.cause.named_source());
    let named_at = named.as_deref().and_then(|named| Location::parse(named).ok());
    named_at.iter().for_each(|location| pass.watch(location));
    let saved_from = saved.as_ref().filter(|saved| saved.base.kops().is_none()).map(|saved| saved.base.origin());
    let shown = named_at.as_ref().map(ToString::to_string).or(saved_from);
    let shown = shown.unwrap_or_else(|| boot::default_location().to_owned());
    pass.node.board.edit(|status| status.source = status.source.take().filter(|_| named.is_none()).or(Some(shown)));

    let choice = settings.and_then(|settings| Choice::new(settings, named.as_deref()));
    let assigned = assigned(pass, choice.as_ref().ok())?;
    let location = choice.and_then(|choice| follow(pass, choice, assigned.as_ref()));
    let (settings, id) = (&pass.node.settings, assigned.as_ref().map(|assigned| assigned.id));
    let key = pass.key(&(env!("CARGO_PKG_VERSION"), &named, &settings.kops, settings.description(), id));
    let entry = match location {
        Ok(location) => read_entry(pass, location, saved.as_ref(), assigned.as_ref(), key).await,
        Err(problem) => Err(problem),
    };
    if matches!(&entry, Ok(Entry::Eks(input)) if input.has_scripts()) && waited_for_scripts(pass).await? {
        // They may have written drop-ins and settings.
        return Box::pin(find(pass)).await;
    }
    let provider = match (&entry, &saved) {
        (Ok(entry), _) => entry.provider(&pass.node.settings),
        (Err(_), Some(saved)) => saved.provider,
        (Err(problem), None) => {
            if problem.code == Code::ConfigMissing {
                pass.standing = Standing::NoConfig;
                let is_watched = named_at.is_none_or(|location| location.local_path().is_some());
                pass.retry(if is_watched { Urgency::Low } else { Urgency::High });
            }
            let running = pass.begin(Phase::FetchConfig);
            return Err(pass.fail(running, [Finding::error(problem.clone())]));
        }
    };
    let cut_off = confirm_instance(pass, provider, &mut saved).await?.err();
    if assigned.is_some() && !Kept::path().exists() {
        // It was another instance's.
        return Box::pin(find(pass)).await;
    }
    if cut_off.is_some() {
        pass.retry(Urgency::Medium);
    }
    if let Ok(entry) = &entry
        && saved.as_ref().is_some_and(|saved| is_withdrawn(pass, saved, entry))
    {
        let applied = go_back_to_applied(&mut pass.node.lasting);
        saved = pass.or_halt(applied)?;
    }
    Ok(Lead { provider, entry, saved, assigned, cut_off, key })
}

/// A node that leaves the fleet stays on its revision until an operator has it apply its own source.
fn assigned(pass: &mut Pass<'_>, choice: Option<&Choice>) -> Result<Option<Assigned>, Halt> {
    let is_ordered = pass.cause.request().is_some_and(|request| request.order == Order::Apply);
    if is_ordered && choice.is_some_and(|choice| !choice.settings.fleet.rollouts) {
        pass.or_halt(state::remove(&Kept::path()))?;
    }
    let kept = state::load_or_set_aside(&Kept::path(), &mut pass.node.lasting);
    Ok(pass.or_halt(kept)?.and_then(Assigned::of))
}

/// Takes up the settings, and gives the source's location.
fn follow(pass: &mut Pass<'_>, choice: Choice, assigned: Option<&Assigned>) -> Result<Option<Location>> {
    let Choice { settings, location } = choice;
    let (settings, fault) = match assigned.map(|assigned| assigned.settings(settings.clone())) {
        Some(Ok(both)) => (both, None),
        // The node's own settings keep it in the fleet, which can then correct this.
        other => (settings, other.and_then(Result::err)),
    };
    pass.node.use_settings(settings);
    if pass.cause.named_source().is_some() && assigned.is_some_and(Assigned::replaces_source) {
        let cause = "the fleet's revision is in the place of any source: set fleet.rollouts = false first";
        return Err(Problem::new(Code::SettingsInvalid, cause));
    }
    fault.map_or(Ok(location), Err)
}

/// An order is carried out at once, since it may come from one of the scripts. So is the pass of `nodeadm init`.
async fn waited_for_scripts(pass: &mut Pass<'_>) -> Result<bool, Halt> {
    let is_order = pass.cause.request().is_some_and(|request| request.order != Order::Look);
    if is_order || pass.node.adjust.is_some() || !pass.or_halt(eks::scripts::are_pending().await)? {
        return Ok(false);
    }
    pass.node.board.waiting_for("cloud-init to run the scripts in the user data");
    pass.node.board.announce_started();
    pass.or_halt(eks::scripts::wait().await).map(|()| true)
}

/// A config that never ran is no fallback once the source has moved away from it.
fn is_withdrawn(pass: &Pass<'_>, fetched: &Config, entry: &Entry) -> bool {
    let is_still_pinned = matches!((entry, fetched.base.kops()), (Entry::Kops(boot), Some(fetched))
        if boot.is_pinned() && boot.config.verify(&fetched.config.bytes()).is_ok());
    !entry.led_to(&fetched.base) && !is_still_pinned && pass.node.phases.applied_hash != Some(fetched.hash())
}

fn go_back_to_applied(warnings: &mut Vec<Problem>) -> Result<Option<Config>> {
    let fetched = Path::new(paths::FETCHED);
    let applied = state::load_or_set_aside::<Config>(Path::new(paths::APPLIED), warnings)?;
    applied.as_ref().map_or_else(|| state::remove(fetched), |applied| state::save(fetched, applied))?;
    Ok(applied)
}

async fn read_entry(
    pass: &mut Pass<'_>,
    location: Option<Location>,
    saved: Option<&Config>,
    assigned: Option<&Assigned>,
    key: Digest,
) -> Result<Entry> {
    let settled = pass.node.phases.result(Phase::FetchConfig, key).is_some() && !pass.cause.suggests_remote_change();
    location.iter().for_each(|location| pass.watch(location));
    let entry = match (&location, saved.and_then(|saved| saved.base.kops())) {
        (Some(location), Some(saved)) if settled && location.local_path().is_none() => {
            Entry::Kops(Box::new(Boot::parse(saved.boot.clone())?))
        }
        (Some(location), _) => Entry::read(&pass.node.clients, location).await?,
        (None, _) => Entry::discover(&pass.node.clients, &pass.node.settings).await?,
    };
    pass.node.follows_aks = matches!(entry, Entry::Aks(_));
    let entry = match assigned {
        Some(assigned) => assigned.entry(entry, location.is_none() && pass.node.settings.eks.sources.is_empty())?,
        None => entry,
    };
    pass.node.board.edit(|status| status.source = Some(entry.origin()));
    if let Entry::Kops(boot) = &entry
        && let Origin::Store(document) = boot.origin()?
    {
        pass.watch(&document);
    }
    Ok(entry)
}

/// A disk image may carry another instance's state. The inner error is that the cloud could not be asked.
async fn confirm_instance(
    pass: &mut Pass<'_>,
    provider: Provider,
    saved: &mut Option<Config>,
) -> Result<Result<()>, Halt> {
    if pass.node.instance_confirmed && !matches!(pass.cause, Cause::Operator { .. }) {
        return Ok(Ok(()));
    }
    if provider != Provider::Metal {
        pass.node.board.waiting_for("the metadata service");
    }
    let instance = match pass.node.clients.cloud(provider, &pass.node.settings).instance_id().await {
        Ok(instance) => instance,
        Err(problem) => return Ok(Err(problem)),
    };
    if let Some(earlier) = pass.node.phases.instance.as_ref().filter(|earlier| Some(*earlier) != instance.as_ref()) {
        tracing::warn!("the state on this disk is that of instance {earlier}: dropping it, and keeping the cache");
        pass.or_halt(foreign::drop_state(saved.as_ref()).await)?;
        *saved = None;
        pass.node.history = History::default();
        pass.node.phases = Phases { chosen_source: pass.node.phases.chosen_source.take(), ..Phases::default() };
    }
    pass.node.phases.instance = instance;
    pass.node.instance_confirmed = true;
    Ok(Ok(()))
}
