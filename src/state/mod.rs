//! What nodeupd keeps on disk.

pub mod lock;
pub mod paths;
pub mod phases;
mod record;

pub use record::{Record, load, load_or_set_aside, save};
