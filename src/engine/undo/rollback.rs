//! Undoes an apply from its journal alone. Each step can be repeated, and the journal goes last.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::journal::{self, Journal, LastGood, Prior, Undo};
use super::units;
use crate::engine::ledger::Ledger;
use crate::engine::pass::Pass;
use crate::engine::resources::system;
use crate::engine::{health, owned};
use crate::guarded::Guarded;
use crate::host::files::{self, aside};
use crate::host::{hosts, sysctl};
use crate::plan::Kind;
use crate::problem::{Code, Problem, Result};

/// After a failure in this pass.
pub async fn roll_back(pass: &Arc<Pass>) {
    let Some(journal) = undo_all(pass).await.filter(|_| pass.outcome.held().rolled_back) else { return };
    let checks = journal.ledger.last_good.map(|good| good.checks).unwrap_or_default();
    let healthy = match health::check_all(pass, &checks).await.pop() {
        Some((_, problem)) => Err(problem),
        None => health::settle_pods(pass, &journal.undo.pods.restored()).await,
    };
    report(pass, healthy);
}

/// After a crash. Health is left to the next apply, since after a reboot the node may need that apply first.
pub async fn recover(pass: &Arc<Pass>) {
    pass.check(None, pass.blocking(|pass| journal::discard_backups(&pass.engine.state_dir)).await);
    undo_all(pass).await;
}

/// Gives the journal, if there was one and it has been undone.
async fn undo_all(pass: &Arc<Pass>) -> Option<Journal> {
    let journal = pass.blocking(open).await.inspect_err(|problem| report(pass, Err(problem.clone()))).ok()??;
    tracing::warn!("undoing the changes of an apply that did not succeed");
    let journal = undo(pass, journal).await.inspect_err(|problem| report(pass, Err(problem.clone()))).ok()?;
    let mut outcome = pass.outcome.held();
    outcome.rolled_back = journal.undo.has_begun && !outcome.untouched;
    Some(journal)
}

fn open(pass: &Pass) -> Result<Option<Journal>> {
    let mut damage = Vec::new();
    let journal = Journal::open(&pass.engine.state_dir, &mut damage)?;
    if !damage.is_empty() {
        let ledger = pass.ledger.held().clone();
        // By folder, since the ledger may have forgotten a file that was removed, and still know its neighbours.
        let paths = ledger.files.keys().chain(ledger.owned.paths.keys());
        let folders: BTreeSet<_> = paths.flat_map(|path| path.ancestors().take(2)).collect();
        folders.into_iter().try_for_each(aside::discard_all_in)?;
    }
    damage.into_iter().for_each(|problem| pass.warn(problem));
    Ok(journal)
}

/// An error leaves the journal for another attempt. What the next apply can put right is only reported.
async fn undo(pass: &Arc<Pass>, mut journal: Journal) -> Result<Journal> {
    let good = journal.ledger.last_good.clone().unwrap_or_default();
    let reload = units::lower(pass, &journal.undo).await?;
    let undo = journal.undo.clone();
    pass.blocking(move |pass| restore(pass, &undo)).await?;
    let mut ledger = journal.ledger.clone().in_boot(&pass.engine.boot_id);
    run_followers(pass, &good, &journal.undo, &mut ledger).await;
    ledger.boot.owed_restarts.extend(units::raise(pass, &good, &journal.undo, reload).await?);
    ledger.boot.owed_containers.extend(journal.undo.containers.iter().cloned());
    keep_what_stays_done(&pass.ledger.held(), &mut ledger);
    journal.ledger = ledger;
    pass.blocking(move |pass| close(pass, &journal).map(|()| journal)).await
}

fn restore(pass: &Pass, undo: &Undo) -> Result<()> {
    // What lies in a folder goes before that folder. One path that fails must not keep the others changed.
    let paths = undo.paths.iter().rev().map(|(path, prior)| restore_path(path, *prior));
    let attributes = undo.attributes.iter().map(|(path, attributes)| files::restore_attributes(path, *attributes));
    let results: Vec<_> = paths.chain(attributes).collect();
    for (path, value) in &undo.sysctls {
        report(pass, sysctl::restore(path, value));
    }
    for names in undo.hosts.iter().rev() {
        report(pass, hosts::update(&pass.engine.hosts_file, &names.hosts()));
    }
    results.into_iter().collect::<Result<()>>()?;
    files::sync(&undo.paths.keys().chain(undo.attributes.keys()).cloned().collect::<Vec<PathBuf>>())
}

fn restore_path(path: &Path, prior: Prior) -> Result<()> {
    match prior {
        Prior::Kept => aside::put_back(path),
        Prior::Seeded(digest) if files::digest(path).ok() != Some(digest) => aside::discard(path),
        Prior::Nothing | Prior::Seeded(_) => aside::remove(path),
    }
}

/// A file that goes back has changed once more, so the commands that follow it are due. One that fails stays owed.
async fn run_followers(pass: &Pass, good: &LastGood, undo: &Undo, ledger: &mut Ledger) {
    for command in good.commands.iter().filter(|command| !command.after.is_disjoint(&undo.changed)) {
        if let Err(problem) = system::run_steps(pass, &command.id, &command.steps).await {
            pass.warn(problem.at(&command.id));
            ledger.owed_commands.insert(command.id.clone(), command.steps.clone());
        }
    }
}

fn keep_what_stays_done(now: &Ledger, earlier: &mut Ledger) {
    earlier.images.clone_from(&now.images);
    let stays = |kind| matches!(kind, Kind::Command | Kind::Call | Kind::Module | Kind::Unit);
    for (id, done) in now.boot.done.iter().filter(|(id, _)| stays(id.kind)) {
        earlier.boot.done.entry(id.clone()).or_insert_with(|| done.clone());
    }
}

fn close(pass: &Pass, journal: &Journal) -> Result<()> {
    let state_dir = &pass.engine.state_dir;
    // On a full disk, the ledger as it was before the apply has to do until there is room.
    let is_saved = journal.save(state_dir).is_ok();
    pass.replace_ledger(journal.ledger.clone(), is_saved, || Journal::become_the_ledger(state_dir))?;
    if let Err(problem) = owned::drop_unused_originals(pass) {
        pass.warn(problem);
    }
    Ok(())
}

pub(super) fn report(pass: &Pass, result: Result<()>) {
    pass.check(None, result.map_err(|problem| Problem { code: Code::RollbackFailed, ..problem }.at("rolling back")));
}
