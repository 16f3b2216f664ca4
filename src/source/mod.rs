//! The formats that describe a node. Each keeps its wire types to itself.

pub mod aks;
mod config;
pub mod eks;
mod entry;
pub mod kops;
pub mod kubelet_rules;
pub mod native;
pub mod supplies;

use std::sync::Arc;

pub use self::config::{ASSIGNED, Base, Config, Hook, Planned};
pub use self::entry::{Entry, Format};
use crate::cloud::aws::Aws;
use crate::cloud::{self, Cloud, Provider};
use crate::fetch::http::Http;
use crate::fetch::store::Stores;
use crate::settings::Settings;

/// The connections and credentials that one process shares. Making them does no I/O.
pub struct Clients {
    pub http: Http,
    pub aws: Arc<Aws>,
    pub stores: Stores,
}

impl Default for Clients {
    fn default() -> Self {
        let http = Http::new();
        let aws = Arc::new(Aws::new(http.clone()));
        Self { stores: Stores::new(http.clone(), aws.clone()), http, aws }
    }
}

impl Clients {
    pub fn cloud(&self, provider: Provider, settings: &Settings) -> Arc<dyn Cloud> {
        cloud::connect(provider, &self.http, &self.aws, &cloud::Options { tpm: settings.gce.tpm.clone() })
    }
}
