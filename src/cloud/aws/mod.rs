//! Amazon Web Services.

mod facts;
mod lifecycle;

pub(super) use facts::instance;
pub use lifecycle::{Completion, LIFECYCLE_PATH, LifecycleState};
