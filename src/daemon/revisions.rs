//! Keeps the history, and the configs that the node can go back to.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::pass::{Halt, Pass};
use crate::digest::Digest;
use crate::engine::assets_of;
use crate::fetch::assets::AssetKey;
use crate::problem::{Code, Problem, Result};
use crate::source::Config;
use crate::state::history::{self, Attempt, History, Rejected, Revision, Verdict};
use crate::state::{self, paths};

/// The change holds for this process even if it cannot be written: a full disk must not bring a bad revision back.
pub fn edit(pass: &mut Pass<'_>, change: impl FnOnce(&mut History)) -> Result<(), Halt> {
    let before = pass.node.history.clone();
    change(&mut pass.node.history);
    if pass.node.history == before {
        return Ok(());
    }
    pass.or_halt(state::save(Path::new(paths::HISTORY), &pass.node.history))
}

/// What was decided about a config lapses when the input moves on.
pub fn follow_input(pass: &mut Pass<'_>, fetched: Digest) -> Result<(), Halt> {
    let overtaken = pass.node.history.attempt.filter(|attempt| attempt.one_way && attempt.hash != fetched);
    if let Some(config) = overtaken.and_then(|attempt| load(attempt.hash).ok()) {
        // The machine may have moved, so a return to the old config is a change like any other, and may be held.
        make_running(pass, &config)?;
    }
    let lapse = |history: &mut History| {
        history.rejected.take_if(|rejected| !rejected.hashes.contains(&fetched));
        history.attempt.take_if(|attempt| attempt.hash != fetched);
        history.put_off.take_if(|put_off| put_off.hash != fetched);
    };
    edit(pass, lapse).ok();
    Ok(())
}

/// Before the first change, so that even an attempt that takes the machine down is counted.
pub fn note_attempt(pass: &mut Pass<'_>, config: &Config, attempt: Attempt) -> Result<(), Halt> {
    if attempt.one_way {
        pass.or_halt(state::save(&History::config_path(attempt.hash), config))?;
    }
    let before = pass.node.history.attempt;
    edit(pass, |history| history.attempt = Some(attempt)).inspect_err(|Halt| pass.node.history.attempt = before)
}

/// The failure to write is among the findings, and must not keep the node from going back.
pub fn reject(pass: &mut Pass<'_>, hash: Digest, reason: &str) {
    let rejected = Rejected { hashes: vec![hash], reason: reason.to_owned() };
    edit(pass, |history| (history.rejected, history.attempt) = (Some(rejected), None)).ok();
}

pub fn load(hash: Digest) -> Result<Config> {
    let gone = || Problem::new(Code::RollbackImpossible, "its config is no longer kept");
    state::load(&History::config_path(hash))?.ok_or_else(gone)
}

/// The revision with this number, or else the one before that which runs.
pub fn find(pass: &Pass<'_>, number: Option<u32>, running: Digest) -> Result<(u32, Config)> {
    let (history, impossible) = (&pass.node.history, |cause: &str| Problem::new(Code::RollbackImpossible, cause));
    let entry = match number {
        Some(number) => (history.entries.iter().find(|entry| entry.number == number))
            .ok_or_else(|| impossible(&format!("there is no revision {number}")))?,
        None => history.previous(running).ok_or_else(|| impossible("there is no earlier revision"))?,
    };
    let config = match entry.result {
        Verdict::Applied if entry.config_hash == running => Err(impossible("the node runs on its config already")),
        Verdict::Applied => load(entry.config_hash),
        Verdict::RolledBack | Verdict::Failed => Err(impossible("it never ran")),
    };
    Ok((entry.number, config.map_err(|problem| problem.at(format_args!("revision {}", entry.number)))?))
}

fn entry(pass: &Pass<'_>, config: &Config, result: Verdict, changes: usize) -> Revision {
    let (number, at, source) = (pass.node.history.next_number(), history::now(), config.base.origin());
    Revision {
        number,
        at,
        config_hash: config.hash(),
        source,
        result,
        restores: None,
        untried: pass.node.is_warm(),
        changes,
        problem: None,
    }
}

/// From here on, it is this config that a new one is compared with.
pub fn make_running(pass: &mut Pass<'_>, config: &Config) -> Result<(), Halt> {
    pass.or_halt(state::save(Path::new(paths::APPLIED), config))?;
    pass.node.phases.applied_hash = Some(config.hash());
    Ok(())
}

/// `restores` is the revision that an operator went back to, with the config that the source asks for.
pub fn note_success(
    pass: &mut Pass<'_>,
    config: &Config,
    changes: usize,
    restores: Option<(u32, Digest)>,
) -> Result<(), Halt> {
    let hash = config.hash();
    let history = &pass.node.history;
    if let Some((number, fetched)) = restores {
        // Going back may remove a settings file, and so make an input of one of the revisions in between.
        let newer = history.entries.iter().filter(|entry| entry.number > number).map(|entry| entry.config_hash);
        let hashes = newer.chain([fetched]).filter(|other| *other != hash).collect();
        let reason = format!("an operator went back to revision {number}");
        // First, so that a crash cannot let the newer config in again.
        edit(pass, |history| history.rejected = Some(Rejected { hashes, reason }))?;
    }
    pass.or_halt(state::save(&History::config_path(hash), config))?;
    make_running(pass, config)?;
    let is_new = pass.node.history.current().is_none_or(|current| current.config_hash != hash);
    let revision =
        Revision { restores: restores.map(|(number, _)| number), ..entry(pass, config, Verdict::Applied, changes) };
    edit(pass, |history| {
        history.attempt.take_if(|attempt| attempt.hash == hash);
        history.put_off.take_if(|put_off| put_off.hash == hash);
        history.rejected.take_if(|rejected| rejected.hashes.contains(&hash));
        if !revision.untried {
            history
                .entries
                .iter_mut()
                .filter(|entry| entry.config_hash == hash)
                .for_each(|entry| entry.untried = false);
        }
        if is_new {
            history.add(revision);
        }
    })?;
    prune(pass, hash);
    Ok(())
}

/// Gives the revision's number.
pub fn note_failure(pass: &mut Pass<'_>, config: &Config, result: Verdict, changes: usize, problem: &Problem) -> u32 {
    let revision = Revision { problem: Some(problem.clone()), ..entry(pass, config, result, changes) };
    // The failure to write is among the findings, and must not keep the node from going back.
    edit(pass, |history| history.add(revision)).ok();
    pass.node.history.entries.last().map_or(0, |last| last.number)
}

fn retained(pass: &Pass<'_>, newest: Digest) -> Vec<Digest> {
    pass.node.history.retained(newest, pass.node.settings.daemon.keep_revisions as usize)
}

/// A file that cannot be removed is tried again after the next change.
fn prune(pass: &Pass<'_>, running: Digest) {
    let attempted = pass.node.history.attempt.map(|attempt| attempt.hash);
    let kept: Vec<_> = retained(pass, running).into_iter().chain(attempted).map(History::config_path).collect();
    for path in fs::read_dir(paths::REVISIONS).into_iter().flatten().flatten().map(|file| file.path()) {
        if !kept.contains(&path) {
            fs::remove_file(path).ok();
        }
    }
}

/// What the older revisions need from the cache, once `newest` runs.
pub fn assets_to_keep(pass: &mut Pass<'_>, newest: Digest) -> BTreeSet<AssetKey> {
    let older: Vec<_> = retained(pass, newest).into_iter().filter(|hash| *hash != newest).collect();
    let known = &mut pass.node.assets;
    known.retain(|hash, _| older.contains(hash));
    for hash in older {
        let planned = || load(hash)?.on_this_machine()?.plan(false);
        known.entry(hash).or_insert_with(|| planned().map(|planned| assets_of(&planned.plan)).unwrap_or_default());
    }
    known.values().flatten().cloned().collect()
}
