//! The images in containerd.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use prost::Message;
use tokio::time::{Instant, sleep};

use super::probe;
use super::program::Program;
use crate::plan::ContainerRuntime;
use crate::problem::{Code, OrProblem, Result};

const REGISTRIES: &str = "/etc/containerd/certs.d";
const START_LIMIT: Duration = Duration::from_secs(60);
const TRANSFER_LIMIT: Duration = Duration::from_mins(20);

pub async fn answers(runtime: &ContainerRuntime) -> anyhow::Result<()> {
    probe::grpc(&runtime.socket, "/containerd.services.version.v1.Version/Version").await
}

/// A unit can be active before its socket answers.
pub async fn wait_for(runtime: &ContainerRuntime) -> Result<()> {
    let deadline = Instant::now() + START_LIMIT;
    loop {
        match answers(runtime).await {
            Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(25)).await,
            result => return result.or_problem(Code::ImageFailed, "containerd does not answer"),
        }
    }
}

fn images(runtime: &ContainerRuntime) -> Program {
    let ctr = Program::new(Code::ImageFailed, &runtime.ctr).arg("--address").arg(&runtime.socket);
    ctr.args(["--namespace", &runtime.namespace, "images"]).limit(TRANSFER_LIMIT)
}

pub async fn import(runtime: &ContainerRuntime, archive: &Path) -> Result<()> {
    images(runtime).arg("import").arg(archive).run().await.map(drop)
}

/// As kubelet does, it takes an image that is there already, such as one that came with the machine's image.
pub async fn pull(runtime: &ContainerRuntime, reference: &str) -> Result<()> {
    if presence(runtime, reference).await.is_some_and(|found| found != Presence::Absent) {
        return Ok(());
    }
    // Unlike containerd itself, `ctr` knows of mirrors only if it is told where they are listed.
    let mirrors = ["--hosts-dir", REGISTRIES].into_iter().filter(|_| Path::new(REGISTRIES).is_dir());
    images(runtime).arg("pull").args(mirrors).arg(reference).run().await.map(drop)
}

pub async fn export(runtime: &ContainerRuntime, name: &str, archive: &Path) -> Result<()> {
    images(runtime).arg("export").arg(archive).arg(name).run().await.map(drop)
}

/// kubelet's garbage collector passes over an image with this label.
const PINNED: (&str, &str) = ("io.cri-containerd.pinned", "pinned");

pub async fn pin(runtime: &ContainerRuntime, name: &str) -> Result<()> {
    images(runtime).args(["label", name, &format!("{}={}", PINNED.0, PINNED.1)]).run().await.map(drop)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Absent,
    Present,
    Pinned,
}

#[derive(Message)]
struct ListRequest {
    #[prost(string, repeated, tag = "1")]
    filters: Vec<String>,
}

#[derive(Message)]
struct ListReply {
    #[prost(message, repeated, tag = "1")]
    images: Vec<Listed>,
}

#[derive(Message)]
struct Listed {
    #[prost(btree_map = "string, string", tag = "2")]
    labels: BTreeMap<String, String>,
}

/// Asked on the socket, since starting `ctr` costs far more. `None` if containerd does not answer.
pub async fn presence(runtime: &ContainerRuntime, name: &str) -> Option<Presence> {
    const LIST: &str = "/containerd.services.images.v1.Images/List";
    let request = ListRequest { filters: vec![format!("name=={name:?}")] }.encode_to_vec();
    let reply = probe::call(&runtime.socket, LIST, Some(&runtime.namespace), &request, probe::LIMIT).await.ok()?;
    Some(match ListReply::decode(reply.as_slice()).ok()?.images.first() {
        None => Presence::Absent,
        Some(image) if image.labels.get(PINNED.0).is_some_and(|value| value == PINNED.1) => Presence::Pinned,
        Some(_) => Presence::Present,
    })
}
