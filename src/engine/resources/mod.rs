//! How each kind of resource is observed and changed.

pub mod assets;
pub mod certificates;
pub mod files;
pub mod packages;
pub mod system;
pub mod unit_states;
pub mod units;
pub mod unpack;
