//! Keeps a node off a URL whose whole download proved useless, since learning that again costs the whole download.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use url::Url;

use super::entry;
use crate::guarded::Guarded;
use crate::plan::Asset;
use crate::problem::Problem;

const LONGEST: Duration = Duration::from_secs(300);
/// A case that has not come up again for this long is closed.
const FORGET_AFTER: Duration = Duration::from_secs(3600);

struct Case {
    since: Instant,
    until: Instant,
    problem: Problem,
}

/// By entry and URL, so a corrected checksum or URL is tried at once.
#[derive(Clone, Default)]
pub struct Quarantine(Arc<Mutex<BTreeMap<(String, Url), Case>>>);

impl Quarantine {
    /// Holds the URL for a quarter of the time that it has been wrong, so a fault that is soon mended costs little.
    pub fn note(&self, asset: &Asset, url: &Url, problem: &Problem, now: Instant) {
        let mut cases = self.0.held();
        cases.retain(|_, case| now < case.until + FORGET_AFTER);
        let new = || Case { since: now, until: now, problem: problem.clone() };
        let case = cases.entry((entry::name(asset), url.clone())).or_insert_with(new);
        case.until = now + (now.duration_since(case.since) / 4).min(LONGEST);
        case.problem = problem.clone();
    }

    /// What was wrong with the URL, for as long as it is held.
    pub fn problem(&self, asset: &Asset, url: &Url) -> Option<Problem> {
        let cases = self.0.held();
        let case = cases.get(&(entry::name(asset), url.clone()))?;
        (Instant::now() < case.until).then(|| case.problem.clone())
    }
}
