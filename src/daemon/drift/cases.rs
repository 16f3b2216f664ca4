//! Remembers each resource's repairs, to tell when the next one may be tried.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::engine::Drift;
use crate::plan::Id;
use crate::problem::{Code, Problem};

/// This many repairs in a row are made at once. After that, another program is taken to want the change.
const PROMPT_REPAIRS: u32 = 3;
const FIRST_TRUCE: Duration = Duration::from_mins(1);
const LONGEST_TRUCE: Duration = Duration::from_hours(1);
/// A repair that lasts this long ends the row. Configuration managers commonly run every half hour.
const PEACE: Duration = Duration::from_hours(1);
const FIRST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_mins(5);

#[derive(Default)]
pub struct Cases(BTreeMap<Id, Case>);

#[derive(Default)]
struct Case {
    /// While it differs: when it was last seen as planned.
    intact_at: Option<Duration>,
    last_attempt: Option<Instant>,
    repairs: u32,
    /// The cause of the last failure, and how many there have been in a row.
    failure: Option<(Problem, u32)>,
}

impl Case {
    /// `None` if there is nothing to wait for.
    fn next_attempt(&self) -> Option<Instant> {
        let doubled = |first: Duration, times: u32| first.saturating_mul(2_u32.saturating_pow(times));
        let delay = match &self.failure {
            Some((_, failures)) => doubled(FIRST_RETRY, failures - 1).min(LONGEST_RETRY),
            None => doubled(FIRST_TRUCE, self.repairs.checked_sub(PROMPT_REPAIRS)?).min(LONGEST_TRUCE),
        };
        Some(self.last_attempt? + delay)
    }
}

impl Cases {
    /// Takes in what a look found. `previous_look` is when the one before it began.
    pub fn update(&mut self, found: &BTreeMap<Id, Drift>, previous_look: Duration, now: Instant) {
        self.0.retain(|id, case| {
            let was_open = case.intact_at.is_some();
            if !found.contains_key(id) {
                (case.intact_at, case.failure) = (None, None);
            }
            was_open || case.last_attempt.is_some_and(|last| now < last + PEACE)
        });
        for id in found.keys() {
            self.0.entry(id.clone()).or_default().intact_at.get_or_insert(previous_look);
        }
    }

    pub fn forgive(&mut self) {
        self.0.values_mut().for_each(|case| *case = Case { intact_at: case.intact_at, ..Case::default() });
    }

    pub fn any_open(&self) -> bool {
        self.0.values().any(|case| case.intact_at.is_some())
    }

    pub fn intact_at(&self, id: &Id) -> Duration {
        self.0.get(id).and_then(|case| case.intact_at).unwrap_or_default()
    }

    pub fn next_attempt(&self, id: &Id) -> Option<Instant> {
        self.0.get(id)?.next_attempt()
    }

    pub fn note_attempt(&mut self, id: &Id, result: Result<(), Problem>, now: Instant) {
        let case = self.0.entry(id.clone()).or_default();
        let failures = case.failure.take().map_or(0, |(_, failures)| failures);
        case.last_attempt = Some(now);
        match result {
            Ok(()) => case.repairs = case.repairs.saturating_add(1),
            Err(problem) => case.failure = Some((problem, failures.saturating_add(1))),
        }
    }

    /// For drift that is still there.
    pub fn problem(&self, id: &Id, drift: &Drift) -> Problem {
        match self.0.get(id) {
            Some(Case { failure: Some((cause, _)), .. }) => {
                Problem::new(Code::DriftFound, format!("{id} {drift}, and could not be put back: {cause}"))
            }
            Some(Case { repairs, .. }) if *repairs >= PROMPT_REPAIRS => {
                let message = format!("{id} {drift}, after {repairs} repairs in a row; the next is put off");
                Problem::new(Code::DriftContested, message)
            }
            _ => Problem::new(Code::DriftFound, format!("{id} {drift}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Kind;

    /// Has the file drift `lasted` after each repair, and gives how many seconds each repair then has to wait.
    fn waits(lasted: Duration, result: &Result<(), Problem>) -> Vec<u64> {
        let id = Id::new(Kind::File, "/a");
        let (found, mut cases, mut now) = ([(id.clone(), Drift::Changed)].into(), Cases::default(), Instant::now());
        let round = |_| {
            cases.update(&found, Duration::ZERO, now);
            let wait = cases.next_attempt(&id).map_or(Duration::ZERO, |next| next.saturating_duration_since(now));
            now += wait;
            cases.note_attempt(&id, result.clone(), now);
            if result.is_ok() {
                cases.update(&BTreeMap::new(), Duration::ZERO, now);
            }
            now += lasted;
            wait.as_secs()
        };
        (0..11).map(round).collect()
    }

    #[test]
    fn repairs_that_do_not_last_become_ever_rarer() {
        assert_eq!(waits(Duration::ZERO, &Ok(())), [0, 0, 0, 60, 120, 240, 480, 960, 1920, 3600, 3600]);
    }

    #[test]
    fn repairs_that_last_are_never_put_off() {
        assert_eq!(waits(PEACE, &Ok(())), [0; 11]);
    }

    #[test]
    fn a_repair_that_fails_is_tried_again_soon() {
        let failed = Err(Problem::new(Code::FileFailed, "read-only"));
        assert_eq!(waits(Duration::ZERO, &failed), [0, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]);
    }
}
