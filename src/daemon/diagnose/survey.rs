//! What this node follows, found as a pass finds it, but without changing anything or giving up at a fault.

use std::path::Path;

use crate::cloud::Provider;
use crate::cloud::aws::LifecycleState;
use crate::daemon::assigned::{self, Assigned};
use crate::daemon::choice::{self, Choice};
use crate::diagnosis::briefly;
use crate::fetch::store::Location;
use crate::fleet::agent::kept::Kept;
use crate::problem::{Code, Result};
use crate::settings::Settings;
use crate::source::{Base, Clients, Config, Entry};
use crate::state::phases::Phases;
use crate::state::{self, paths};

pub struct Survey {
    pub clients: Clients,
    pub settings: Settings,
    pub phases: Phases,
    /// The newest valid config.
    pub saved: Option<Config>,
    /// Of the first document, unless that is discovered.
    pub location: Option<Location>,
    pub entry: Result<Entry>,
}

impl Survey {
    pub async fn take() -> Self {
        let (clients, phases, saved) = (Clients::default(), phases(), load(paths::FETCHED).or_else(running_config));
        if let Some(Base::Eks(saved)) = saved.as_ref().map(|saved| &saved.base) {
            saved.input.adopt_environment();
        }
        let (settings, location, entry) = match choose(&phases) {
            Ok((Choice { settings, location }, assigned)) => {
                let with_drop_ins = location.is_none() && settings.eks.sources.is_empty();
                let entry = read_entry(&clients, &settings, location.as_ref()).await;
                let entry = entry.and_then(|own| assigned.iter().try_fold(own, |own, it| it.entry(own, with_drop_ins)));
                (settings, location, entry)
            }
            Err(problem) => (Settings::default(), None, Err(problem)),
        };
        if let Ok(Entry::Eks(input)) = &entry {
            input.adopt_environment();
        }
        let saved = entry.as_ref().ok().and_then(|entry| assigned::own(entry, saved.as_ref())).or(saved);
        Self { clients, settings, phases, saved, location, entry }
    }

    /// `None` unless a source, new or saved, names a cloud.
    pub fn provider(&self) -> Option<Provider> {
        let named = self.entry.as_ref().ok().map(|entry| entry.provider(&self.settings));
        named.or(self.saved.as_ref().map(|saved| saved.provider)).filter(|provider| *provider != Provider::Metal)
    }
}

fn choose(phases: &Phases) -> Result<(Choice, Option<Assigned>)> {
    let settings = Settings::load()?;
    let named = choice::named(&settings, phases, None);
    let Choice { settings, location } = Choice::new(settings, named.as_deref())?;
    let assigned = state::load(&Kept::path()).ok().flatten().and_then(Assigned::of);
    let settings = assigned.iter().try_fold(settings, |own, assigned| assigned.settings(own))?;
    Ok((Choice { settings, location }, assigned))
}

async fn read_entry(clients: &Clients, settings: &Settings, location: Option<&Location>) -> Result<Entry> {
    match location {
        Some(location) => briefly(Code::StoreUnreachable, &location.to_string(), Entry::read(clients, location)).await,
        // Of all that is discovered, only user data is not a local file.
        None => briefly(Code::MetadataUnreachable, "the user data", Entry::discover(clients, settings)).await,
    }
}

pub fn phases() -> Phases {
    state::load(Path::new(paths::PHASES)).ok().flatten().unwrap_or_default()
}

pub fn is_warm(phases: &Phases) -> bool {
    phases.lifecycle.as_ref().is_some_and(LifecycleState::is_warm)
}

/// The one that the node runs on, or is first being given.
pub fn running_config() -> Option<Config> {
    load(paths::APPLIED).or_else(|| load(paths::FETCHED))
}

fn load(path: &str) -> Option<Config> {
    state::load(Path::new(path)).ok().flatten()
}
