//! Nodes and their controller, which meet only in the Kubernetes API. `docs/fleet.md` says who is trusted with what.

pub mod agent;
pub mod client;
pub mod controller;
pub mod groups;
pub mod identity;
pub mod objects;
pub mod summary;
