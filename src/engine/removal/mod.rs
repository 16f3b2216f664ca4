//! Removes what earlier plans had and this one has not, or returns it to how it was before nodeupd.
//!
//! Packages, accounts, modules, mounts, volumes and images stay, and so does a folder with anything of another's in it.

mod find;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

pub use find::{Leftovers, Removal, find};
use futures_util::future::try_join_all;

use super::Action;
use super::finding::Finding;
use super::owned::{self, Before};
use super::pass::Pass;
use super::resources::unit_states;
use super::undo::{self, Record};
use crate::guarded::Guarded;
use crate::host::files::{self, aside};
use crate::host::systemd::Job;
use crate::host::{hosts, sysctl};
use crate::plan::{Id, Kind};
use crate::problem::Result;

/// Notes what the removals will make due.
pub fn owe(pass: &Pass, leftovers: &Leftovers) {
    let boot = &mut pass.ledger.held().boot;
    boot.owed_restarts.extend(leftovers.removals.iter().flat_map(|removal| removal.effects.restarts.iter().cloned()));
    boot.owes_reload |= leftovers.needs_reload();
}

/// Comes before all other changes, so that a pod or a unit that was renamed never exists twice.
pub async fn remove(pass: &Arc<Pass>, leftovers: &Arc<Leftovers>) -> Result<()> {
    if leftovers.is_empty() {
        return Ok(());
    }
    turn_off_units(pass, leftovers).await?;
    undo::write(pass, record(leftovers)).await?;
    let shared = leftovers.clone();
    pass.blocking(move |pass| remove_the_rest(pass, &shared)).await?;
    turn_on_units(pass, leftovers).await?;
    let restarts = leftovers.removals.iter().flat_map(|removal| &removal.effects.restarts);
    pass.due.held().note_removal(restarts, leftovers.needs_reload());
    for Removal { id, detail, .. } in &leftovers.removals {
        pass.changed(id, &Finding::new(Action::Remove, detail));
    }
    forget(pass, leftovers);
    Ok(())
}

async fn turn_off_units(pass: &Pass, leftovers: &Leftovers) -> Result<()> {
    // Disabled first: stopping a unit also stops those that it is `RequiredBy`.
    let unlinked = try_join_all(leftovers.units.iter().map(|(name, was)| unit_states::unlink(pass, name, was))).await?;
    if unlinked.contains(&true) {
        pass.systemd.reload().await?;
    }
    let stops = leftovers.units.iter().map(|(name, was)| async move {
        pass.tracked(&Id::new(Kind::Unit, name), format!("{name} to stop"), unit_states::stop(pass, name, was)).await
    });
    try_join_all(stops).await.map(drop)
}

/// Those that nodeupd had turned off. Whether they then work is their own affair.
async fn turn_on_units(pass: &Pass, leftovers: &Leftovers) -> Result<()> {
    try_join_all(leftovers.units.iter().map(|(name, was)| unit_states::link(pass, name, was))).await?;
    for (name, _) in leftovers.units.iter().filter(|(_, was)| was.active == Some(true)) {
        let state = pass.systemd.state(name).await?;
        if state.exists && !state.is_active() {
            pass.systemd.reload().await?;
            pass.systemd.queue(Job::Start, name).await.unwrap_or_else(|problem| pass.warn(problem));
        }
    }
    Ok(())
}

fn remove_the_rest(pass: &Pass, leftovers: &Leftovers) -> Result<()> {
    for (path, claim) in &leftovers.files {
        match claim.before {
            Before::Saved => aside::duplicate(&owned::original(pass, path), path)?,
            _ => aside::remove(path)?,
        }
    }
    for (path, attributes) in &leftovers.attributes {
        files::restore_attributes(path, *attributes)?;
    }
    for (path, value) in &leftovers.sysctls {
        sysctl::restore(path, value).unwrap_or_else(|problem| pass.warn(problem));
    }
    leftovers.hosts.values().try_for_each(|names| hosts::update(&pass.engine.hosts_file, &names.hosts()))?;
    // The ledger must not forget them before they are gone for good.
    files::sync(&leftovers.files.keys().chain(leftovers.attributes.keys()).cloned().collect::<Vec<PathBuf>>())
}

fn record(leftovers: &Leftovers) -> Record {
    let mut record = Record::default();
    leftovers.files.keys().for_each(|path| record.path(path));
    leftovers.attributes.keys().for_each(|path| record.attributes(path));
    record.sysctls(leftovers.sysctls.keys().filter_map(|path| Some((path.clone(), sysctl::value(path)?))));
    leftovers.hosts.values().for_each(|names| record.hosts(names.hosts()));
    leftovers.removals.iter().for_each(|removal| record.cause(&removal.id, removal.effects.clone()));
    if leftovers.needs_reload() {
        record.reload();
    }
    record
}

fn forget(pass: &Pass, leftovers: &Leftovers) {
    let planned: BTreeSet<_> = pass.planned().map(|resource| &resource.id).collect();
    let ledger = &mut *pass.ledger.held();
    for path in &leftovers.released {
        ledger.owned.paths.remove(path);
        ledger.files.remove(path);
        ledger.boot.unsynced.remove(path);
    }
    for path in leftovers.attributes.keys() {
        ledger.owned.paths.entry(path.clone()).and_modify(|claim| claim.attributes = None);
    }
    for (id, gone) in &leftovers.hosts {
        ledger
            .owned
            .hosts
            .entry(id.clone())
            .and_modify(|it| it.records.retain(|name, _| !gone.records.contains_key(name)));
    }
    let owned = &mut ledger.owned;
    owned.hosts.retain(|_, names| !names.records.is_empty());
    owned.units.retain(|name, _| planned.contains(&Id::new(Kind::Unit, name)));
    owned.sysctls.retain(|id, _| planned.contains(id));
    // So that each takes effect again if it comes back.
    ledger.boot.done.retain(|id, _| !matches!(id.kind, Kind::Unit | Kind::Sysctl) || planned.contains(id));
}

/// After the apply has succeeded, and its backups have left the folders. Blocks.
pub fn finish(pass: &Pass, leftovers: &Leftovers) -> Result<()> {
    leftovers.folders.iter().rev().try_for_each(|folder| aside::remove_folder(folder))?;
    let filled: BTreeSet<_> = pass.planned().flat_map(|resource| owned::paths_of(pass, resource)).collect();
    let planned: BTreeSet<_> = pass.planned().map(|resource| &resource.id).collect();
    let ledger = &mut *pass.ledger.held();
    let owned = &mut ledger.owned;
    owned.paths.retain(|path, _| !leftovers.folders.contains(path));
    let claiming: BTreeSet<_> = owned.paths.values().map(|claim| &claim.by).collect();
    owned.effects.retain(|id, _| planned.contains(id) || claiming.contains(id));
    ledger.files.retain(|path, _| filled.contains(path) || owned.paths.contains_key(path));
    ledger.unpacked.retain(|id, _| planned.contains(id));
    Ok(())
}
