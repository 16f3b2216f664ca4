//! The settings that say where the daemon reports.

use std::path::Path;

use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::values::AbsolutePath;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Report {
    /// Keep a condition and Events on the Node, with kubelet's credential.
    pub node: bool,
    /// The device that failures are written to, or "" for none.
    #[serde(deserialize_with = "path_or_none")]
    console: String,
    /// The file of metrics for node-exporter, or "" for none.
    #[serde(deserialize_with = "metrics_file")]
    metrics_file: String,
    /// Serve the metrics on this port of 127.0.0.1. 0 is none.
    pub metrics_port: u16,
}

impl Default for Report {
    fn default() -> Self {
        let (console, metrics_file) = ("/dev/console".to_owned(), "/run/nodeupd/nodeupd.prom".to_owned());
        Self { node: true, console, metrics_file, metrics_port: 0 }
    }
}

impl Report {
    pub fn console(&self) -> Option<&Path> {
        (!self.console.is_empty()).then(|| Path::new(&self.console))
    }

    pub fn metrics_file(&self) -> Option<&Path> {
        (!self.metrics_file.is_empty()).then(|| Path::new(&self.metrics_file))
    }
}

fn path_or_none<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let text = String::deserialize(deserializer)?;
    let is_valid = text.is_empty() || text.parse::<AbsolutePath>().is_ok();
    is_valid.then_some(text).ok_or_else(|| D::Error::custom("expected an absolute path, or \"\" for none"))
}

fn metrics_file<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let path = Some(path_or_none(deserializer)?).filter(|path| path.is_empty() || path.ends_with(".prom"));
    path.ok_or_else(|| D::Error::custom("node-exporter reads only names that end in .prom"))
}
