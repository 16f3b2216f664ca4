//! Watches the labels and annotations of the node's own Node.

use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::api::{WatchEvent, WatchParams};
use kube::{Api, ResourceExt};
use tokio::sync::watch::Sender;
use tokio::time::{Instant, sleep, sleep_until};

use crate::daemon::handle::Handle;
use crate::daemon::schedule::{self, Urgency};
use crate::fleet::client::{self, OrApiProblem};
use crate::fleet::objects::{Assignment, REPORT_ANNOTATION};
use crate::problem::Result;
use crate::report::status::State;

/// A server that ends each watch at once is not asked again at once.
const SHORTEST: Duration = Duration::from_secs(1);
const GONE: u16 = 410;

/// The Node, as it was last seen.
#[derive(Clone, Debug, PartialEq)]
pub struct Seen {
    pub assignment: Option<Assignment>,
    pub report: Option<String>,
}

/// What was last seen stands while the API server does not answer, and while there is no Node.
pub async fn run(handle: &Handle, seen: &Sender<Option<Seen>>) {
    let mut failing_since = None;
    loop {
        let is_in_service = |state| !matches!(state, State::Waiting | State::Warm);
        handle.board.subscribe().wait_for(|status| is_in_service(status.state)).await.map(drop).ok();
        let mut was_answered = false;
        let ended = watch(handle, seen, &mut was_answered).await;
        if was_answered {
            failing_since = None;
        }
        if let (Err(problem), None) = (ended, failing_since) {
            tracing::info!("the watch of the Node has ended, and will begin again: {problem}");
        }
        sleep(schedule::retry(Urgency::Medium, failing_since.get_or_insert_with(Instant::now).elapsed())).await;
    }
}

/// Reads kubelet's credential anew, so a renewed certificate is taken up once the old one is refused.
async fn watch(handle: &Handle, seen: &Sender<Option<Seen>>, was_answered: &mut bool) -> Result<()> {
    const PLACE: &str = "watch the Node";
    let kubelet = super::kubelet(handle)?;
    let nodes = Api::<Node>::all(kubelet.connect().await?);
    let own = WatchParams::default().fields(&format!("metadata.name={}", kubelet.node_name));
    // With none, the watch begins with the Node as it is now. "0" could give an older assignment.
    let mut version = String::new();
    while super::kubelet(handle)? == kubelet {
        let began = Instant::now();
        let mut events = pin!(super::ask(PLACE, nodes.watch_metadata(&own, &version)).await?);
        *was_answered = true;
        while let Some(event) = events.next().await {
            match event.or_api(PLACE)? {
                WatchEvent::Added(node) | WatchEvent::Modified(node) => {
                    version = node.resource_version().unwrap_or_default();
                    let report = node.annotations().get(REPORT_ANNOTATION).cloned();
                    let now = Some(Seen { assignment: Assignment::of(node.labels()), report });
                    seen.send_if_modified(|before| std::mem::replace(before, now.clone()) != now);
                }
                WatchEvent::Deleted(node) => version = node.resource_version().unwrap_or_default(),
                WatchEvent::Bookmark(bookmark) => version = bookmark.metadata.resource_version,
                WatchEvent::Error(status) if status.code == GONE => version.clear(),
                WatchEvent::Error(status) => return Err(client::problem(&kube::Error::Api(status))),
            }
        }
        sleep_until(began + SHORTEST).await;
    }
    Ok(())
}
