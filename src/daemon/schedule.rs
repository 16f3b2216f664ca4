//! How long to wait before looking again. Every delay is jittered, so that a fleet does not act in step.

use std::time::Duration;

pub use crate::fetch::retry::jittered;

/// A running warm instance is put into service without a reboot, and someone is waiting for it.
pub const LIFECYCLE_WHILE_WARM: Duration = Duration::from_millis(500);
pub const LIFECYCLE_IN_SERVICE: Duration = Duration::from_secs(20);

/// How much a delay in trying again costs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// The node runs, and all that can be gained is news.
    Low,
    /// The node runs, but not as it should.
    Medium,
    /// The node has not joined, or will be terminated unless this succeeds.
    High,
}

/// A quarter of the time for which it has been failing, so that recovery takes a fraction of the outage.
pub fn retry(urgency: Urgency, failing_for: Duration) -> Duration {
    let (shortest, longest) = match urgency {
        Urgency::High => (Duration::from_millis(250), Duration::from_secs(15)),
        Urgency::Medium => (Duration::from_secs(2), Duration::from_secs(120)),
        Urgency::Low => (Duration::from_secs(30), Duration::from_secs(600)),
    };
    jittered((failing_for / 4).clamp(shortest, longest))
}
