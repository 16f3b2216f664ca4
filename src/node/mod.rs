//! The parts of a node that do not depend on the format that describes it.

pub mod distribution;
pub mod env;
pub mod kubeconfig;
pub mod pod;
#[cfg(test)]
pub mod testing;
pub mod unit;
pub mod version;
pub mod yaml;

pub const CONTAINERD: &str = "containerd.service";
pub const KUBELET: &str = "kubelet.service";
