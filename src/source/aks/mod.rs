//! The node config of AKS' aks-node-controller: protobuf JSON, of version v1.

mod azure_json;
mod config;
mod json;
mod kubelet;
mod kubelet_file;
mod message;
mod os;
mod planner;
mod provision;
mod snapshot;

use std::io::ErrorKind;
use std::path::PathBuf;

pub use provision::report;
use serde::{Deserialize, Serialize};
pub use snapshot::Snapshot;

use self::config::Config;
use crate::cloud::Provider;
use crate::facts::Facts;
use crate::input;
use crate::node::programs::Programs;
use crate::problem::{Code, OrProblem, Problem, Result};
use crate::secret::Secret;

pub const CONFIG: &str = "/opt/azure/containers/aks-node-controller-config.json";

/// Keys that no other format has.
const MARKS: [&str; 8] = [
    "api_server_config",
    "apiServerConfig",
    "bootstrapping_config",
    "bootstrappingConfig",
    "cluster_config",
    "clusterConfig",
    "kubernetes_ca_cert",
    "kubernetesCaCert",
];

/// Whether this is meant as an AKS node config, valid or not.
pub fn recognises(bytes: &[u8]) -> bool {
    let plain = input::unwrap(bytes).unwrap_or_default();
    let text = String::from_utf8_lossy(&plain);
    let text = input::tidy(&text);
    match json::object(&text) {
        Ok(fields) => fields.keys().any(|key| key == "version" || MARKS.contains(&key.as_str())),
        Err(_) => {
            let is_json = text.trim_start().starts_with('{');
            is_json && MARKS.iter().any(|mark| text.contains(&format!("\"{mark}\"")))
        }
    }
}

/// Adds the warnings that the config would give on a machine with an AKS image, also if it is not valid.
pub fn check(origin: &str, bytes: &[u8], warnings: &mut Vec<Problem>) -> Result<()> {
    let input = Input::given(origin, bytes)?;
    let config = Config::parse(input.text.expose(), warnings)?;
    let files = planner::wanted(&config).paths.into_iter().map(|path| (path, String::new())).collect();
    let facts = Facts { hostname: "node".to_owned(), files, ..Facts::default() };
    warnings.extend_from_slice(Snapshot::offline(input, facts)?.plan(false, &Programs::default())?.warnings());
    Ok(())
}

/// The config that custom data has put in place, if any.
pub fn discover() -> Result<Option<Input>> {
    match input::read_unattended(CONFIG.as_ref()) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        // A shell makes the file before it writes to it.
        Ok(bytes) if bytes.is_empty() => Ok(None),
        read => Input::given(CONFIG, &read.or_problem(Code::ConfigMissing, CONFIG)?).map(Some),
    }
}

pub fn watched() -> Vec<PathBuf> {
    vec![CONFIG.into()]
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    origin: String,
    text: Secret<String>,
}

impl Input {
    pub fn given(origin: &str, bytes: &[u8]) -> Result<Self> {
        provision::begin();
        let text = input::decode(bytes).map_err(|problem| problem.at(origin))?;
        Ok(Self { origin: origin.to_owned(), text: Secret::new(text.into_owned()) })
    }

    pub fn origin(&self) -> String {
        self.origin.clone()
    }

    /// Whose metadata service may be asked. A machine outside Azure can join too.
    pub fn provider(&self) -> Provider {
        match self.parse() {
            Ok((config, _)) if config.azure.uses_instance_metadata() => Provider::Azure,
            _ => Provider::Metal,
        }
    }

    fn parse(&self) -> Result<(Config, Vec<Problem>)> {
        let mut notes = Vec::new();
        Ok((Config::parse(self.text.expose(), &mut notes).map_err(|problem| problem.at(&self.origin))?, notes))
    }
}
