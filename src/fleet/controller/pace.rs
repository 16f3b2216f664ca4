//! How often the cloud is asked. Its limits are shared with all else in the account.

use std::time::Duration;

use tokio::time::Instant;

use crate::fetch::retry::jittered;
use crate::fleet::identity::BATCH;

/// How long a change waits for others to share its lookup.
pub const GATHER: Duration = Duration::from_millis(250);
const BURST: u32 = 10;
const EVERY: Duration = Duration::from_secs(5);

/// A full batch may always go. Others go at once while they are rare, and otherwise wait and fill up.
pub struct Pace {
    /// When the whole burst is allowed again.
    rested_at: Instant,
}

impl Pace {
    pub fn new() -> Self {
        Self { rested_at: Instant::now() }
    }

    /// How many of those that wait may be looked up now.
    pub fn admit(&mut self, waiting: usize, now: Instant) -> usize {
        let in_full_batches = waiting - waiting % BATCH;
        let rested_at = self.rested_at.max(now) + EVERY;
        if waiting == in_full_batches || rested_at > now + EVERY * BURST {
            return in_full_batches;
        }
        self.rested_at = rested_at;
        waiting
    }
}

/// The pause after so many failures in a row: it doubles from about a second.
pub fn backoff(failures: u32, longest: Duration) -> Duration {
    let doubled = Duration::from_millis(500).saturating_mul(2u32.saturating_pow(failures));
    jittered(doubled.min(longest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn five_thousand_nodes_that_trickle_in_take_at_most_fifty_calls() {
        for per_round in [7, 20, 199, 201, 250, 5000] {
            let (mut pace, mut now, mut coming, mut waiting, mut calls) = (Pace::new(), Instant::now(), 5000, 0, 0);
            while coming + waiting > 0 {
                let arrived = per_round.min(coming);
                (coming, waiting, now) = (coming - arrived, waiting + arrived, now + GATHER);
                let admitted = pace.admit(waiting, now);
                (waiting, calls) = (waiting - admitted, calls + admitted.div_ceil(BATCH));
            }
            assert!(calls <= 50, "{calls} calls with {per_round} in each round");
        }
    }
}
