//! kops' boot config and node config.

pub mod controller;
pub mod planner;
pub mod release;
pub mod schema;
pub mod settings;
