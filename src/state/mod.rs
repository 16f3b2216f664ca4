//! What nodeupd keeps on disk.

mod record;

pub use record::{Record, load, save};
