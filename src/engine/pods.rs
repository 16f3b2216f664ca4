//! Restarts the containers whose files changed, and sees that the planned static pods that ran before run again.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::meaning;
use super::resources::files::LARGEST_TEXT;
use crate::host::{cri, files};
use crate::plan::{Check, Container, Content, File, Format, Probe, Resource, Spec};
use crate::problem::{Code, OrProblem, Problem, Result};

const STEADY: Duration = Duration::from_secs(3);
/// A new image has to be pulled, and an API server waits for etcd.
const LIMIT: Duration = Duration::from_mins(5);
/// kubelet reads its folder every 20 s, and a container has 30 s to end. One that outlives both is not being replaced:
/// the change spelled out a default.
const REPLACEMENT_LIMIT: Duration = Duration::from_secs(60);
/// As for units, one exit is forgiven.
const CRASHES: u32 = 2;

/// The containers that ran before the first change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Before {
    socket: PathBuf,
    containers: Vec<Ran>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Ran {
    container: Container,
    id: String,
    pod_uid: String,
    attempt: u32,
    /// None for a DaemonSet's.
    manifest: Option<Manifest>,
}

/// What becomes of a static pod's manifest.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Manifest {
    Kept,
    Replaced,
    Restored,
}

impl Ran {
    fn gets_new_pod(&self) -> bool {
        matches!(self.manifest, Some(Manifest::Replaced | Manifest::Restored))
    }
}

/// Empty if the runtime does not answer.
pub async fn running<'a>(checks: &[Check], resources: impl IntoIterator<Item = &'a Resource>) -> Before {
    let resources: Vec<_> = resources.into_iter().filter(|it| !it.runs.is_empty() || !it.read_by.is_empty()).collect();
    let socket = checks.iter().find_map(|check| match &check.probe {
        Some(Probe::Grpc { socket, .. }) => Some(socket.clone()),
        _ => None,
    });
    let Some(socket) = socket.filter(|_| !resources.is_empty()) else { return Before::default() };
    let all = cri::containers(&socket).await.unwrap_or_default();
    let named: BTreeSet<_> =
        resources.iter().flat_map(|resource| resource.runs.iter().chain(&resource.read_by)).collect();
    let ran = |container: &Container| {
        let found = all.iter().find(|found| found.is_running() && found.is(container))?;
        let manifest = resources.iter().find(|resource| resource.runs.contains(container));
        Some(Ran {
            container: container.clone(),
            id: found.id.clone(),
            pod_uid: found.pod_uid().to_owned(),
            attempt: found.attempt(),
            manifest: manifest.map(|it| if replaces(it, found) { Manifest::Replaced } else { Manifest::Kept }),
        })
    };
    Before { containers: named.into_iter().filter_map(ran).collect(), socket }
}

/// A manifest that is newer than the container was not its own, so writing over that tells nothing.
fn replaces(manifest: &Resource, container: &cri::Container) -> bool {
    let Spec::File(File { path, content: Content::Bytes(planned), .. }) = &manifest.spec else { return false };
    path.metadata().is_ok_and(|found| found.mtime() <= container.created_at / 1_000_000_000)
        && files::read(path, LARGEST_TEXT).is_ok_and(|text| !meaning::is_same(Format::Yaml, &text, planned))
}

impl Before {
    /// What to expect once the old manifests are back.
    #[must_use]
    pub fn restored(mut self) -> Self {
        for ran in self.containers.iter_mut().filter(|ran| ran.gets_new_pod()) {
            ran.manifest = Some(Manifest::Restored);
        }
        self
    }
}

/// To be called once kubelet is healthy, since it is kubelet that starts them again.
pub async fn settle(before: &Before, outdated: &BTreeSet<Container>) -> Result<()> {
    let is_outdated = |ran: &Ran| outdated.contains(&ran.container);
    let expected: Vec<_> = before.containers.iter().filter(|ran| ran.manifest.is_some() || is_outdated(ran)).collect();
    // While another pod restarts, one that needs it may exit many times.
    let restarting = expected.iter().filter(|ran| ran.gets_new_pod() || is_outdated(ran));
    let restarting: BTreeSet<_> = restarting.map(|ran| &ran.container.pod).collect();
    let one = async |ran: &&Ran| {
        if is_outdated(ran) && !ran.gets_new_pod() {
            restart(before, ran).await?;
        }
        runs_again(before, ran, restarting.iter().all(|pod| **pod == ran.container.pod)).await
    };
    try_join_all(expected.iter().map(one)).await.map(drop)
}

async fn restart(before: &Before, ran: &Ran) -> Result<()> {
    let all = cri::containers(&before.socket).await.or_problem(Code::Unhealthy, &ran.container)?;
    for found in all.iter().filter(|found| found.is_running() && found.is(&ran.container)) {
        tracing::info!("restart {}", ran.container);
        cri::stop(&before.socket, &found.id).await.or_problem(Code::Unhealthy, &ran.container)?;
    }
    Ok(())
}

async fn runs_again(before: &Before, ran: &Ran, is_alone: bool) -> Result<()> {
    let began = Instant::now();
    let mut seen = (String::new(), began);
    let cause = loop {
        let all = cri::containers(&before.socket).await.unwrap_or_default();
        let is_withdrawn =
            |it: &cri::Container| ran.manifest == Some(Manifest::Restored) && it.pod_uid() != ran.pod_uid;
        if let Some(newest) =
            all.iter().filter(|it| it.is(&ran.container) && !is_withdrawn(it)).max_by_key(|it| it.created_at)
        {
            let is_same_pod = newest.pod_uid() == ran.pod_uid;
            if seen.0 != newest.id {
                seen = (newest.id.clone(), Instant::now());
            }
            let is_steady = newest.id == ran.id || seen.1.elapsed() >= STEADY;
            let is_leaving =
                ran.manifest == Some(Manifest::Replaced) && is_same_pod && began.elapsed() < REPLACEMENT_LIMIT;
            if newest.is_running() && is_steady && !is_leaving {
                return Ok(());
            }
            let first_attempt = if is_same_pod { ran.attempt.saturating_add(1) } else { 0 };
            if is_alone && newest.has_exited() && newest.attempt() >= first_attempt.saturating_add(CRASHES - 1) {
                break "keeps exiting";
            }
        }
        if began.elapsed() >= LIMIT {
            break "ran before the change, and has not come back";
        }
        sleep(Duration::from_millis(500)).await;
    };
    Err(Problem::new(Code::Unhealthy, format!("{} {cause}", ran.container)))
}
