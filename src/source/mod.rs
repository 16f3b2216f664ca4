//! The formats that describe a node. Each keeps its wire types to itself.

pub mod aks;
pub mod eks;
pub mod kops;
pub mod native;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::kops::snapshot::Planned;
use crate::cloud::aws::Aws;
use crate::cloud::{self, Cloud, Provider};
use crate::fetch::http::Http;
use crate::fetch::store::Stores;
use crate::settings::Settings;
use crate::state::Record;

/// A config as it is stored, under the name of its format.
#[derive(Serialize, Deserialize)]
pub struct Saved {
    pub kops: kops::snapshot::Snapshot,
}

impl Record for Saved {
    const VERSION: u32 = 1;
}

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
