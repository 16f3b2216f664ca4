//! kops' boot config and node config.

pub mod boot;
pub mod check;
pub mod controller;
pub mod load;
pub mod offline;
pub mod planner;
pub mod release;
pub mod release_choice;
pub mod schema;
pub mod settings;
pub mod snapshot;
pub mod supplies;
pub mod user_data;

/// The lifecycle hook that kops gives an Auto Scaling group.
pub const HOOK: &str = "kops-warmpool";
