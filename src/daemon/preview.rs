//! What a pass would do on this machine, found without changing anything.

use std::path::Path;

use super::assigned::{self, Assigned};
use super::choice::{self, Choice};
use super::node::{boot_id, engine};
use super::upgrade::{self, Rendering};
use crate::cloud::aws::{LIFECYCLE_PATH, LifecycleState};
use crate::engine::Change;
use crate::facts::Facts;
use crate::fleet::agent::kept::Kept;
use crate::plan::{Concern, Outline};
use crate::problem::Result;
use crate::settings::Settings;
use crate::source::{Clients, Config, Entry, Planned, native};
use crate::state::phases::Phases;
use crate::state::{self, paths};

pub struct Preview {
    pub config: Config,
    /// They include the lifecycle state, so that they give the same plan elsewhere.
    pub facts: Facts,
    pub planned: Planned,
    pub changes: Vec<Change>,
    /// Against the revision that runs.
    pub concerns: Vec<Concern>,
}

/// How far a preview got, for a bundle of a node that has none.
#[derive(Default)]
pub struct Reached {
    pub entry: Option<Entry>,
    pub config: Option<Config>,
}

pub async fn of_this_machine(source: Option<&String>, reached: &mut Reached) -> Result<Preview> {
    let (settings, clients) = (Settings::load()?, Clients::default());
    let phases: Phases = state::load(Path::new(paths::PHASES))?.unwrap_or_default();
    let named = choice::named(&settings, &phases, source);
    let Choice { settings, location } = Choice::new(settings, named.as_deref())?;
    // With rollouts off, `nodeupd apply` would drop the fleet's revision.
    let kept = state::load(&Kept::path())?.filter(|_| settings.fleet.rollouts);
    let assigned = kept.and_then(Assigned::of);
    let settings = assigned.iter().try_fold(settings, |own, assigned| assigned.settings(own))?;
    let entry = match &location {
        Some(location) => Entry::read(&clients, location).await?,
        None => Entry::discover(&clients, &settings).await?,
    };
    let with_drop_ins = location.is_none() && settings.eks.sources.is_empty();
    let entry = assigned.iter().try_fold(entry, |own, assigned| assigned.entry(own, with_drop_ins))?;
    let (provider, saved) = (entry.provider(&settings), state::load::<Config>(Path::new(paths::FETCHED))?);
    let saved = assigned::own(&entry, saved.as_ref()).or(saved);
    let entry = &*reached.entry.insert(entry);
    let (base, kept_because) = entry.load(&clients, &settings, saved.as_ref().map(|saved| &saved.base)).await?;
    let settings = base.settings(&settings)?;
    let own = native::Snapshot::load(&clients, &settings, provider, saved.as_ref().map(|saved| &saved.own)).await?;
    let config = Config { provider, base, own }.on_this_machine()?;
    reached.config = Some(config.clone());

    let lifecycle = if config.can_be_warm()? { clients.aws.lifecycle_state().await? } else { None };
    let warm = lifecycle.as_ref().is_some_and(LifecycleState::is_warm);
    let mut planned = config.plan(warm)?;
    planned.warnings.extend(kept_because);
    let mut facts = config.facts().clone();
    facts.metadata.0.extend(lifecycle.map(|state| (LIFECYCLE_PATH.to_owned(), state.to_string())));

    let concerns = match state::load::<Config>(Path::new(paths::APPLIED))? {
        Some(running) => {
            let is_same = running.hash() == config.hash();
            let rendered = state::load::<Rendering>(Path::new(paths::RENDERED)).ok().flatten();
            let outline = match rendered.and_then(|rendered| rendered.outline_of(&running, warm)) {
                Some(outline) => outline,
                None => Outline::of(&running.with_identity_of(&config).on_this_machine()?.plan(warm)?.plan),
            };
            upgrade::concerns(&outline, &planned.plan, is_same)
        }
        None => Vec::new(),
    };
    let changes = engine(&clients, &settings, &boot_id()?).preview(&planned.plan).await?;
    Ok(Preview { config, facts, planned, changes, concerns })
}
