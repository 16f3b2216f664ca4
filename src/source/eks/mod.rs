//! EKS's NodeConfig, which nodeadm reads from user data and from files.

mod config;
mod expression;
mod leftovers;
pub mod limits;
mod load;
mod planner;
mod read;
pub mod scripts;
mod snapshot;
mod spec;

pub use config::check;
pub use planner::{OWN_PROGRAM, least_reserved_memory};
pub use read::schema::ONLY_THE_FIRST;
pub use read::{DROP_INS, Input, discover, has_config_part, recognises, watched};
pub use snapshot::Snapshot;
