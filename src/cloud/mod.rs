//! One module per cloud provider: metadata, proof of identity and API calls.

pub mod aws;
pub mod azure;
pub mod digitalocean;
pub mod gce;
pub mod hetzner;
mod instance;
pub mod linode;
pub mod openstack;
mod provider;
pub mod scaleway;

pub use instance::Instance;
pub use provider::Provider;
