//! The parts of a node that do not depend on the format that describes it.

pub mod admission;
pub mod azure_disks;
pub mod command;
pub mod containerd;
pub mod distribution;
pub mod env;
pub mod firewall;
pub mod guards;
pub mod health;
pub mod join;
pub mod kernel;
pub mod kubeconfig;
pub mod kubelet;
pub mod labels;
pub mod own;
pub mod pod;
pub mod programs;
#[cfg(test)]
pub mod testing;
pub mod unit;
pub mod version;
pub mod volume;
pub mod yaml;

pub const CONTAINERD: &str = "containerd.service";
pub const KUBELET: &str = "kubelet.service";

/// Opens the files in which `#` starts a comment.
pub const HEADER: &str = "# Written by nodeupd. Changes are overwritten.\n";
