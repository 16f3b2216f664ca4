//! The node's revisions, and what has been decided about those that it does not run.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::{Record, paths};
use crate::digest::Digest;
use crate::problem::{Code, OrProblem, Problem, Result};

/// Entries are small, but a node may live for years.
const MAX_ENTRIES: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct History {
    /// Oldest first.
    pub entries: Vec<Revision>,
    pub rejected: Option<Rejected>,
    pub attempt: Option<Attempt>,
    pub put_off: Option<PutOff>,
}

impl Record for History {
    const VERSION: u32 = 1;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Revision {
    pub number: u32,
    /// RFC 3339.
    pub at: String,
    pub config_hash: Digest,
    pub source: String,
    pub result: Verdict,
    /// The revision that an operator went back to.
    pub restores: Option<u32>,
    /// It was applied on a warm instance, and kubelet has not run on it yet.
    pub untried: bool,
    pub changes: usize,
    pub problem: Option<Problem>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Applied,
    RolledBack,
    /// It failed, and going back was not possible or not safe.
    Failed,
}

/// A move to another config that has begun, and has neither succeeded nor been given up.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    pub hash: Digest,
    /// How often it was undone or cut short, this time included.
    pub count: u32,
    /// It is disruptive and was allowed, which a crash must not take back.
    pub allowed: bool,
    /// Going back is not safe from here on.
    pub one_way: bool,
}

/// Configs that are not tried again until the input is none of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rejected {
    pub hashes: Vec<Digest>,
    pub reason: String,
    /// If it holds only for this build of nodeupd.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build: Option<Digest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PutOff {
    pub hash: Digest,
    /// Seconds since 1970.
    pub until: i64,
}

impl History {
    pub fn config_path(hash: Digest) -> PathBuf {
        Path::new(paths::REVISIONS).join(format!("{hash}.json"))
    }

    pub fn forget() -> Result<()> {
        match fs::remove_dir_all(paths::REVISIONS) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            result => result.or_problem(Code::StateUnwritable, paths::REVISIONS)?,
        }
        super::remove(Path::new(paths::HISTORY))
    }

    /// Newest first.
    fn good(&self) -> impl Iterator<Item = &Revision> {
        self.entries.iter().rev().filter(|entry| entry.result == Verdict::Applied)
    }

    /// The last that ended healthy.
    pub fn current(&self) -> Option<&Revision> {
        self.good().next()
    }

    /// Where a rollback goes by default. Repeating one goes further back, not to and fro.
    pub fn previous(&self, running: Digest) -> Option<&Revision> {
        let mut before = u32::MAX;
        self.good().find(|entry| {
            if entry.number < before && entry.config_hash == running {
                before = entry.restores.unwrap_or(entry.number);
            }
            entry.number < before && entry.config_hash != running
        })
    }

    /// The configs to keep if `running` is the newest.
    pub fn retained(&self, running: Digest, count: usize) -> Vec<Digest> {
        let mut hashes = vec![running];
        for entry in self.good() {
            if hashes.len() < count && !hashes.contains(&entry.config_hash) {
                hashes.push(entry.config_hash);
            }
        }
        hashes
    }

    pub fn next_number(&self) -> u32 {
        self.entries.last().map_or(1, |last| last.number.saturating_add(1))
    }

    /// A failure that repeats is listed once. The last good revision is never dropped.
    pub fn add(&mut self, revision: Revision) {
        let gist = |entry: &Revision| (entry.config_hash, entry.result);
        if self.entries.last().is_some_and(|last| gist(last) == gist(&revision)) {
            return;
        }
        self.entries.push(revision);
        if self.entries.len() > MAX_ENTRIES {
            let current = self.current().map(|entry| entry.number);
            let oldest = self.entries.iter().map(|entry| entry.number).find(|number| Some(*number) != current);
            self.entries.retain(|entry| Some(entry.number) != oldest);
        }
    }
}

/// RFC 3339.
pub fn now() -> String {
    OffsetDateTime::now_utc().truncate_to_second().format(&Rfc3339).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(history: &mut History, config: &str, result: Verdict, restores: Option<u32>) {
        let (number, config_hash, source) = (history.next_number(), Digest::of(config), String::new());
        let (at, untried, changes, problem) = (now(), false, 1, None);
        history.add(Revision { number, at, config_hash, source, result, restores, untried, changes, problem });
    }

    #[test]
    fn repeated_rollbacks_go_further_back_and_skip_what_never_ran() {
        let mut history = History::default();
        add(&mut history, "a", Verdict::Applied, None);
        add(&mut history, "b", Verdict::Applied, None);
        add(&mut history, "bad", Verdict::RolledBack, None);
        add(&mut history, "c", Verdict::Applied, None);
        let previous = |history: &History, running| history.previous(Digest::of(running)).map(|entry| entry.number);
        assert_eq!(previous(&history, "c"), Some(2));
        add(&mut history, "b", Verdict::Applied, Some(2));
        assert_eq!(previous(&history, "b"), Some(1));
        add(&mut history, "a", Verdict::Applied, Some(1));
        assert_eq!(previous(&history, "a"), None);
        assert_eq!(history.retained(Digest::of("d"), 3), ["d", "a", "b"].map(Digest::of));
    }

    #[test]
    fn endless_failures_do_not_push_out_the_running_revision() {
        let mut history = History::default();
        add(&mut history, "good", Verdict::Applied, None);
        (0..500).for_each(|n| add(&mut history, &(n / 2).to_string(), Verdict::RolledBack, None));
        assert_eq!((history.entries.len(), history.next_number()), (MAX_ENTRIES, 252));
        assert_eq!(history.current().map(|entry| entry.number), Some(1));
    }
}
