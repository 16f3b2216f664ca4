//! What nodes, the controller and the operator's commands keep in the cluster, and under which names.

mod assignment;
mod group;
mod names;
mod report;
mod revision;

pub use assignment::{Assignment, is_control_plane};
pub use group::{Group, Halt, Move, Progress, Published, Spec};
pub use names::{GroupName, NAMESPACE, REPORT_ANNOTATION, RevisionId, label};
pub use report::{Answer, Certificate, Fault, Report, Step};
pub use revision::{Base, Revision};

/// Milliseconds since 1970.
pub type Millis = u64;

pub fn now() -> Millis {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis().try_into().unwrap_or(Millis::MAX))
}
