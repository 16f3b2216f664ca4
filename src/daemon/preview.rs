//! What a pass would do on this machine, found without changing anything.

use std::path::Path;

use super::lead;
use super::node::{boot_id, engine};
use super::phases::warm_pool;
use crate::cloud::aws::LIFECYCLE_PATH;
use crate::engine::Change;
use crate::fetch::store::Location;
use crate::problem::Result;
use crate::settings::Settings;
use crate::source::kops::boot::Boot;
use crate::source::kops::load::{Loaded, Loader};
use crate::source::kops::snapshot::{Planned, Snapshot};
use crate::source::{Clients, Saved};
use crate::state::phases::Phases;
use crate::state::{self, paths};

pub struct Preview {
    /// Its facts include the lifecycle state, so that they give the same plan elsewhere.
    pub snapshot: Snapshot,
    pub planned: Planned,
    pub changes: Vec<Change>,
}

pub async fn of_this_machine(source: Option<&str>) -> Result<Preview> {
    let (settings, clients) = (Settings::load()?, Clients::default());
    let phases: Phases = state::load(Path::new(paths::PHASES))?.unwrap_or_default();
    let location = Location::parse(&source.map_or_else(|| lead::source(&settings, &phases), str::to_owned))?;
    let boot = Boot::read(&clients.stores, &location).await?;
    let saved = state::load::<Saved>(Path::new(paths::FETCHED))?.map(|saved| saved.kops);
    let cloud = clients.cloud(boot.config.cloud_provider, &settings);
    let loader =
        Loader { clients: &clients, cloud: &cloud, settings: &settings.kops, boot: &boot, saved: saved.as_ref() };
    let Loaded { snapshot, kept_because } = loader.load().await?;
    let mut snapshot = snapshot.on_this_machine()?;
    let lifecycle = if warm_pool::applies_to(&boot.config) { clients.aws.lifecycle_state().await? } else { None };
    let mut planned = snapshot.plan(warm_pool::is_warm(lifecycle.as_ref()))?;
    planned.warnings.extend(kept_because);
    snapshot.facts.metadata.0.extend(lifecycle.map(|state| (LIFECYCLE_PATH.to_owned(), state.to_string())));
    let changes = engine(&clients, &settings, &boot_id()?).preview(&planned.plan).await?;
    Ok(Preview { snapshot, planned, changes })
}
