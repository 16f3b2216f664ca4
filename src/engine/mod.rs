//! Brings the machine in line with a plan. Knows resources, and nothing of Kubernetes or clouds.

mod change;
mod remote;

pub use change::{Action, Change, Outcome};
pub use remote::{Remote, SigningRequest};
