//! One module per cloud provider: metadata, proof of identity and API calls.

pub mod aws;
mod azure;
mod claim;
mod digitalocean;
mod gce;
mod hetzner;
mod instance;
mod linode;
pub mod metadata;
mod metal;
mod openstack;
mod provider;
mod scaleway;

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::BoxFuture;
pub use instance::Instance;
pub use provider::Provider;

use crate::facts::Metadata;
use crate::fetch::http::Http;
use crate::problem::Result;
use crate::secret::Secret;

pub type Answer<'a, T> = BoxFuture<'a, Result<T>>;
pub type UserData = Option<Secret<Vec<u8>>>;
pub type Tokens = Vec<Secret<String>>;

pub trait Cloud: Send + Sync {
    /// What [`Provider::instance`] reads. It holds no secret, and nothing that changes while the machine runs.
    fn metadata(&self) -> Answer<'_, Metadata>;

    /// `None` on bare metal.
    fn instance_id(&self) -> Answer<'_, Option<String>>;

    fn user_data(&self) -> Answer<'_, UserData>;

    /// `Authorization` values for a request to kops-controller with this body: each format to try, in order.
    fn tokens<'a>(&'a self, body: &'a [u8]) -> Answer<'a, Tokens>;
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// A TPM's device, or the socket of an emulator.
    pub tpm: Option<PathBuf>,
}

/// Does no I/O.
pub fn connect(provider: Provider, http: &Http, aws: &Arc<aws::Aws>, options: &Options) -> Arc<dyn Cloud> {
    let service = metadata::Service::new(provider, http);
    match provider {
        Provider::Aws => aws.clone(),
        Provider::Gce => Arc::new(gce::Gce { service, tpm: options.tpm.clone() }),
        Provider::Azure => Arc::new(azure::Azure(service)),
        Provider::DigitalOcean => Arc::new(digitalocean::DigitalOcean(service)),
        Provider::Hetzner => Arc::new(hetzner::Hetzner(service)),
        Provider::OpenStack => Arc::new(openstack::OpenStack::new(service)),
        Provider::Scaleway => Arc::new(scaleway::Scaleway(service)),
        Provider::Linode => Arc::new(linode::Linode(service)),
        Provider::Metal => Arc::new(metal::Metal),
    }
}

fn token(scheme: &str, payload: &str) -> Secret<String> {
    Secret::new(format!("{scheme} {payload}"))
}
