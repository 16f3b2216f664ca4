//! Generators of user data. They run on a workstation or in a controller, not on the node.

pub mod aks;
pub mod eks;
