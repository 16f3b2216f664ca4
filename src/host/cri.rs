//! Lists and stops the containers of pods, through the runtime's CRI socket.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use prost::Message;

use super::probe;

const LIST_LIMIT: Duration = Duration::from_secs(10);
/// Kubernetes' default time between SIGTERM and SIGKILL.
const GRACE_SECONDS: u8 = 30;

#[derive(Message)]
struct Containers {
    #[prost(message, repeated, tag = "1")]
    containers: Vec<Container>,
}

#[derive(Clone, Message)]
pub struct Container {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, optional, tag = "3")]
    metadata: Option<Metadata>,
    #[prost(int32, tag = "6")]
    state: i32,
    /// Nanoseconds since 1970.
    #[prost(int64, tag = "7")]
    pub created_at: i64,
    #[prost(btree_map = "string, string", tag = "8")]
    labels: BTreeMap<String, String>,
}

#[derive(Clone, Message)]
struct Metadata {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(uint32, tag = "2")]
    attempt: u32,
}

#[derive(Message)]
struct StopRequest {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(int64, tag = "2")]
    timeout: i64,
}

impl Container {
    pub fn is_running(&self) -> bool {
        self.state == 1
    }

    pub fn has_exited(&self) -> bool {
        self.state == 2
    }

    /// How often kubelet has started it before, in this pod.
    pub fn attempt(&self) -> u32 {
        self.metadata.as_ref().map_or(0, |metadata| metadata.attempt)
    }

    /// A static pod gets a new one when its manifest changes.
    pub fn pod_uid(&self) -> &str {
        self.label("io.kubernetes.pod.uid")
    }

    pub fn is(&self, wanted: &crate::plan::Container) -> bool {
        self.metadata.as_ref().is_some_and(|metadata| metadata.name == wanted.name)
            && self.label("io.kubernetes.pod.namespace") == wanted.namespace
            && self.label("io.kubernetes.pod.name").strip_prefix(&wanted.pod).is_some_and(|rest| rest.starts_with('-'))
    }

    fn label(&self, name: &str) -> &str {
        self.labels.get(name).map_or("", String::as_str)
    }
}

pub async fn containers(socket: &Path) -> Result<Vec<Container>> {
    let reply = probe::call(socket, "/runtime.v1.RuntimeService/ListContainers", None, &[], LIST_LIMIT).await?;
    Ok(Containers::decode(reply.as_slice()).context("the list of containers")?.containers)
}

/// kubelet then starts another in its place.
pub async fn stop(socket: &Path, id: &str) -> Result<()> {
    let request = StopRequest { id: id.to_owned(), timeout: GRACE_SECONDS.into() }.encode_to_vec();
    let limit = Duration::from_secs(GRACE_SECONDS.into()) * 2;
    probe::call(socket, "/runtime.v1.RuntimeService/StopContainer", None, &request, limit).await.map(drop)
}
