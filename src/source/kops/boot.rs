//! Finds and reads the boot config, which says where everything else is.

use std::path::Path;
use std::sync::Arc;

use url::Url;

use super::controller;
use super::schema::BootConfig;
use super::snapshot::{Blobs, Document};
use crate::cloud::Cloud;
use crate::fetch::store::{Location, Stores};
use crate::problem::{Code, OrProblem, Problem, Result};

/// Where kops' user data puts it. The test for Container-Optimized OS is the script's own.
pub fn default_location() -> &'static str {
    if Path::new("/var/lib/toolbox").is_dir() {
        "/var/lib/toolbox/kops/conf/kube_env.yaml"
    } else {
        "/opt/kops/conf/kube_env.yaml"
    }
}

pub struct Boot {
    pub document: Document,
    pub config: BootConfig,
    pub assigned: Option<Assigned>,
}

/// What the fleet gives in place of the store or of kops-controller.
pub struct Assigned {
    pub config: Document,
    /// If `None`, the node keeps those that it has.
    pub secrets: Option<Blobs>,
}

/// Where the node config is.
pub enum Origin {
    Controller(Vec<Url>),
    Store(Location),
}

impl Boot {
    pub fn parse(document: Document) -> Result<Self> {
        let (config, _) = document.as_boot_config()?;
        let boot = Self { document, config, assigned: None };
        boot.origin()?;
        Ok(boot)
    }

    pub fn origin(&self) -> Result<Origin> {
        let place = |key: &str| format!("{}: {key}", self.document.origin);
        let servers = servers(&self.config).or_problem(Code::ConfigInvalid, place("ConfigServer.servers"))?;
        if !servers.is_empty() {
            return Ok(Origin::Controller(servers));
        }
        let location = self.config.config_location().unwrap_or_default();
        Location::parse(&location).map(Origin::Store).map_err(|problem| problem.at(place("ConfigBase")))
    }

    /// Moves the pin, and gives the node config that it pins.
    pub fn assign(&mut self, config: Document, pin: &str, secrets: Option<Blobs>) -> Result<()> {
        pin.clone_into(&mut self.config.nodeup_config_hash);
        self.config.verify(&config.bytes()).map_err(|problem| problem.at(&config.origin))?;
        self.assigned = Some(Assigned { config, secrets });
        Ok(())
    }

    pub fn is_pinned(&self) -> bool {
        !self.config.nodeup_config_hash.is_empty()
    }
}

pub fn servers(boot: &BootConfig) -> Result<Vec<Url>, url::ParseError> {
    boot.config_server.iter().flat_map(|server| &server.servers).map(|server| server.parse()).collect()
}

/// A client that trusts only these CAs, or else only those of the boot config.
pub fn controller_client(boot: &BootConfig, cloud: Arc<dyn Cloud>, trust: Option<&str>) -> controller::Client {
    let server = boot.config_server.clone().unwrap_or_default();
    let options = controller::Options {
        cluster_name: boot.cluster_name.clone(),
        trust: trust.map_or(server.ca_certificates, str::to_owned),
        tls_server_name: server.tls_server_name,
        callback: boot.cloud_provider.uses_callback(),
        addresses: boot.api_server_ips.clone(),
    };
    controller::Client::new(cloud, options)
}

pub async fn read_document(stores: &Stores, location: &Location) -> Result<Document> {
    let bytes = stores.read(location).await?;
    Document::new(location, bytes.ok_or_else(|| Problem::new(Code::ConfigMissing, "does not exist").at(location))?)
}
