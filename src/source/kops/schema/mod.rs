//! The two documents that kops writes for a node, as types.

mod boot;
mod config;
mod containerd;
mod control_plane;
mod networking;
#[cfg(test)]
mod tests;
mod unused;

pub use boot::{BootConfig, ConfigServer, Role};
pub use config::{ConfigStore, ExecContainer, FileAsset, Hook, ImageArchive, NodeupConfig, VolumeMount};
pub use containerd::{Containerd, GVisor, Nri, NvidiaGpu};
pub use control_plane::{
    ApiServerConfig, Authentication, ControlPlaneConfig, DiscoveryService, Gossip, Oidc, Openstack, StaticManifest,
};
pub use networking::{EgressProxy, Networking};
