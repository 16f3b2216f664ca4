//! The places that an asset can come from, how each has behaved, and which to try next.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use url::Url;

use super::quarantine::Quarantine;
use crate::fetch::http::shown;
use crate::fetch::retry::{self, Failure};
use crate::plan::Asset;
use crate::problem::{Code, Problem};

/// Failures in a row after which a mirror is left alone until the daemon's next attempt.
const MOST_STRIKES: u32 = 4;
/// Bytes a second under which another mirror or connection is tried. The link itself may be that slow,
/// so the bar is lowered each time that a mirror misses it.
const FLOORS: [u64; 3] = [1 << 20, 64 << 10, TRICKLE];
const TRICKLE: u64 = 4 << 10;
const LAST_FLOOR: u64 = 512;

pub enum Place {
    Url(Url),
    /// A copy that nodeup left. It is only a short cut, so its faults are not the operator's concern.
    Leftover(PathBuf),
}

pub struct Mirror {
    pub place: Place,
    pub strikes: u32,
    pub times_slow: u32,
    pub not_before: Instant,
    pub takes_ranges: bool,
    /// Whether it was asked for several parts at once. That is tried only once, in case it is what went wrong.
    pub was_split: bool,
    /// Whether `Content-Encoding: gzip` is undone. Some servers put that label on any `.gz` file.
    pub decodes: bool,
    pub sent_encoded: bool,
    /// Ruled out from the start, for what it did in an earlier fetch.
    held: bool,
    alone: bool,
    ruled_out: bool,
    problem: Option<Problem>,
}

impl Mirror {
    fn new(place: Place) -> Self {
        Self {
            place,
            strikes: 0,
            times_slow: 0,
            not_before: Instant::now(),
            takes_ranges: true,
            was_split: false,
            decodes: true,
            sent_encoded: false,
            held: false,
            alone: false,
            ruled_out: false,
            problem: None,
        }
    }

    pub fn name(&self) -> String {
        match &self.place {
            Place::Url(url) => shown(url),
            Place::Leftover(path) => path.display().to_string(),
        }
    }

    pub fn floor(&self) -> u64 {
        let floor = FLOORS.get(self.times_slow as usize).copied().unwrap_or(LAST_FLOOR);
        // With nowhere else to turn, only a trickle is worth a new connection.
        if self.alone { floor.min(TRICKLE) } else { floor }
    }

    /// A connection that got somewhere before it failed wipes the slate, so a long download survives many cuts.
    pub fn failed(&mut self, failure: Failure, got_somewhere: bool) {
        let problem = failure.problem.at(self.name());
        tracing::info!(problem = %problem.code, "{problem}");
        let asked = failure.retry_after.unwrap_or_default();
        self.strikes = if got_somewhere { 0 } else { self.strikes + 1 };
        if !failure.passing || self.strikes >= MOST_STRIKES || asked > retry::PATIENCE {
            self.ruled_out = true;
            retry::hold(self.name(), asked, &problem);
        } else if let Some(attempt) = self.strikes.checked_sub(1) {
            self.not_before = Instant::now() + asked + retry::pause(attempt);
        }
        self.problem = Some(problem);
    }

    pub fn rule_out(&mut self, problem: Problem) {
        self.failed(Failure::lasting(problem.code, problem.message), false);
    }
}

pub struct Mirrors {
    pub all: Vec<Mirror>,
    /// Whether one mirror may go on where another stopped. Off after a mismatch that no single one can be blamed for.
    pub mix: bool,
}

impl Mirrors {
    pub fn new(asset: &Asset, nodeup_cache: Option<&Path>, quarantine: &Quarantine) -> Self {
        let leftover = nodeup_cache.and_then(|folder| leftover(asset, folder)).map(Place::Leftover);
        let places = leftover.into_iter().chain(asset.urls.iter().cloned().map(Place::Url));
        let mut all: Vec<_> = places.map(Mirror::new).collect();
        for mirror in &mut all {
            let Place::Url(url) = &mirror.place else { continue };
            mirror.problem = quarantine.problem(asset, url).or(retry::held(&mirror.name()).err());
            mirror.held = mirror.problem.is_some();
            mirror.ruled_out = mirror.held;
        }
        Self { all, mix: true }
    }

    pub fn any_left(&self) -> bool {
        self.all.iter().any(|mirror| !mirror.ruled_out)
    }

    /// The first of those that have failed least. So each gets its turn before any gets a second.
    pub fn best(&mut self, allowed: impl Fn(usize) -> bool) -> Option<(usize, &mut Mirror)> {
        let usable = |(number, mirror): &(usize, &mut Mirror)| !mirror.ruled_out && allowed(*number);
        let left: Vec<_> = self.all.iter_mut().enumerate().filter(usable).collect();
        let alone = left.len() == 1;
        let (number, mirror) = left.into_iter().min_by_key(|(_, it)| it.strikes.saturating_add(it.times_slow))?;
        mirror.alone = alone;
        Some((number, mirror))
    }

    /// The URLs that served other bytes during this fetch.
    pub fn proved_wrong(&self) -> impl Iterator<Item = (&Url, &Problem)> {
        self.all.iter().filter(|mirror| !mirror.held).filter_map(|mirror| match (&mirror.place, &mirror.problem) {
            (Place::Url(url), Some(problem)) if problem.code == Code::AssetHashMismatch => Some((url, problem)),
            _ => None,
        })
    }

    /// Every mirror's last word, under the code that most needs attention.
    pub fn problem(&self) -> Problem {
        let reported = |mirror: &&Mirror| matches!(mirror.place, Place::Url(_));
        let problems: Vec<_> = self.all.iter().filter(reported).filter_map(|mirror| mirror.problem.as_ref()).collect();
        let order = [
            Code::StateUnwritable,
            Code::ArchiveInvalid,
            Code::AssetHashMismatch,
            Code::ClockSkew,
            Code::ProxyFailed,
            Code::AssetUnreachable,
        ];
        let code = order.into_iter().find(|code| problems.iter().any(|problem| problem.code == *code));
        let mut messages: Vec<_> = problems.iter().map(|problem| problem.message.as_str()).collect();
        messages.dedup();
        let message = if messages.is_empty() { "no mirror to try".to_owned() } else { messages.join("; ") };
        Problem::new(code.unwrap_or(Code::AssetMissing), message)
    }
}

/// nodeup names a download `<algorithm>:<checksum>_<file name>`, but may leave out an image's algorithm.
fn leftover(asset: &Asset, folder: &Path) -> Option<PathBuf> {
    let prefixes = [format!("{}_", asset.checksum), format!("{}_", hex::encode(asset.checksum.as_bytes()))];
    let is_its = |name: &str| prefixes.iter().any(|prefix| name.starts_with(prefix));
    let mut items = fs::read_dir(folder).ok()?.flatten();
    items.find(|item| is_its(&item.file_name().to_string_lossy())).map(|item| item.path())
}
