//! What nodeupd says of a node, to people and to programs.

pub mod board;
pub mod certificates;
pub mod changes;
pub mod history;
pub mod joining;
pub mod status;
pub mod style;
pub mod text;
