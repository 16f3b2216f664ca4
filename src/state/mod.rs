//! What nodeupd keeps on disk.

pub mod history;
pub mod lock;
pub mod paths;
pub mod pause;
pub mod phases;
mod record;

pub use record::{Record, load, load_or_set_aside, remove, save};
