//! The client for kops-controller, which gives a worker its config and signs its keys.

mod callback;
mod discovery;
mod exchange;
mod race;
mod wire;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

pub use callback::challenge_in;
pub use discovery::register;
use url::Url;
pub use wire::NodeConfig;

use crate::cloud::Cloud;
use crate::pki::SigningRequest;
use crate::problem::Result;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub cluster_name: String,
    /// PEM: the cluster's CAs. No other is trusted.
    pub trust: String,
    /// The name that the server's certificate must have, in place of its URL's host.
    pub tls_server_name: Option<String>,
    /// Whether the server calls the node back before it answers.
    pub callback: bool,
    /// What the controller's DNS name stands for, in a cluster without DNS. The hosts file does not say so yet.
    pub addresses: Vec<IpAddr>,
}

/// A Node that is Ready gets `Code::AlreadyRegistered` from either call.
pub struct Client {
    cloud: Arc<dyn Cloud>,
    options: Options,
}

impl Client {
    pub fn new(cloud: Arc<dyn Cloud>, options: Options) -> Self {
        Self { cloud, options }
    }

    pub async fn config(&self, servers: &[Url]) -> Result<NodeConfig> {
        exchange::run(self, servers, wire::Request::config(), &wire::node_config).await
    }

    /// Gives a PEM certificate under each request's name.
    pub async fn sign(&self, servers: &[Url], requests: &[SigningRequest]) -> Result<BTreeMap<String, String>> {
        let read = |reply: &[u8]| wire::certificates(reply, requests);
        exchange::run(self, servers, wire::Request::certificates(requests), &read).await
    }
}
