//! What nodeupd says of a node, to people and to programs.

pub mod board;
pub mod boot;
pub mod bundle;
pub mod certificates;
pub mod changes;
pub mod console;
pub mod history;
pub mod joining;
pub mod journal;
pub mod metrics;
mod public;
pub mod scrub;
pub mod status;
pub mod style;
pub mod text;
