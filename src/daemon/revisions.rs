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
/// Gives whether it is on disk.
pub fn edit(pass: &mut Pass<'_>, change: impl FnOnce(&mut History)) -> bool {
    let before = pass.node.history.clone();
    change(&mut pass.node.history);
    pass.node.history == before || pass.wrote(state::save(Path::new(paths::HISTORY), &pass.node.history))
}

/// What was decided about a config lapses when the input moves on.
pub fn follow_input(pass: &mut Pass<'_>, fetched: Digest) -> Result<(), Halt> {
    let overtaken = pass.node.history.attempt.filter(|attempt| attempt.one_way && attempt.hash != fetched);
    // The machine may have moved, so a return to the old config is a change like any other, and may be held.
    if overtaken.and_then(|attempt| load(attempt.hash).ok()).is_some_and(|config| !make_running(pass, &config)) {
        return Err(Halt);
    }
    let build = pass.node.build;
    let lapse = |history: &mut History| {
        history.rejected.take_if(|it| !it.hashes.contains(&fetched) || it.build.is_some_and(|of| of != build));
        history.attempt.take_if(|attempt| attempt.hash != fetched);
        history.put_off.take_if(|put_off| put_off.hash != fetched);
    };
    edit(pass, lapse);
    Ok(())
}

/// Before the first change, so that even an attempt that takes the machine down is counted. Gives whether it is.
pub fn note_attempt(pass: &mut Pass<'_>, config: &Config, attempt: Attempt) -> bool {
    let before = pass.node.history.attempt;
    let is_saved = (!attempt.one_way || pass.wrote(state::save(&History::config_path(attempt.hash), config)))
        && edit(pass, |history| history.attempt = Some(attempt));
    if !is_saved {
        pass.node.history.attempt = before;
    }
    is_saved
}

pub fn reject(pass: &mut Pass<'_>, hash: Digest, reason: &str) {
    // Where the fault may lie in how this build renders the config, another build may try it.
    let build = pass.node.earlier.is_some().then_some(pass.node.build);
    edit(pass, |history| {
        // The source may still ask for a later config that was given up before this one.
        let earlier = history.rejected.take().into_iter().flat_map(|rejected| rejected.hashes);
        let hashes = earlier.filter(|other| *other != hash).chain([hash]).collect();
        (history.rejected, history.attempt) = (Some(Rejected { hashes, reason: reason.to_owned(), build }), None);
    });
}

/// A revision that was listed as applied has failed after all.
pub fn withdraw(pass: &mut Pass<'_>, number: u32, cause: &Problem) {
    edit(pass, |history| {
        for entry in history.entries.iter_mut().filter(|entry| entry.number == number) {
            (entry.result, entry.problem) = (Verdict::RolledBack, Some(cause.clone()));
        }
    });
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

/// From here on, it is this config that a new one is compared with. Gives whether that is on disk.
pub fn make_running(pass: &mut Pass<'_>, config: &Config) -> bool {
    let is_saved = pass.wrote(state::save(Path::new(paths::APPLIED), config));
    if is_saved {
        pass.node.phases.applied_hash = Some(config.hash());
    }
    is_saved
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
        if !edit(pass, |history| history.rejected = Some(Rejected { hashes, reason, build: None })) {
            return Err(Halt);
        }
    }
    if !pass.wrote(state::save(&History::config_path(hash), config)) || !make_running(pass, config) {
        return Err(Halt);
    }
    let is_new = pass.node.history.current().is_none_or(|current| current.config_hash != hash);
    let revision =
        Revision { restores: restores.map(|(number, _)| number), ..entry(pass, config, Verdict::Applied, changes) };
    let is_saved = edit(pass, |history| {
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
    });
    if !is_saved {
        return Err(Halt);
    }
    prune(pass, hash);
    Ok(())
}

/// Gives the revision's number.
pub fn note_failure(pass: &mut Pass<'_>, config: &Config, result: Verdict, changes: usize, problem: &Problem) -> u32 {
    let revision = Revision { problem: Some(problem.clone()), ..entry(pass, config, result, changes) };
    edit(pass, |history| history.add(revision));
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
