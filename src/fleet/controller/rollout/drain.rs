//! Empties cordoned nodes through the Eviction API, which honours disruption budgets.

use std::collections::BTreeMap;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::{BoxFuture, poll_fn};
use futures_util::{FutureExt, StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, EvictParams, ListParams, ObjectMeta, Preconditions};
use kube::core::PartialObjectMeta;
use kube::{Api, Client};

use crate::fleet::client::{self, OrApiProblem};
use crate::fleet::objects::NAMESPACE;
use crate::problem::Result;

const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_ATTEMPT: Duration = Duration::from_secs(60);
const EVICTIONS_AT_ONCE: usize = 4;
const MIRROR: &str = "kubernetes.io/config.mirror";

#[derive(Clone, Debug, PartialEq)]
pub enum Drained {
    Fully,
    /// What is in the way.
    Not(String),
}

/// The drains under way. They advance only while [`Self::changed`] is awaited.
#[derive(Default)]
pub struct Drains {
    results: BTreeMap<String, Drained>,
    attempts: BTreeMap<String, (Duration, BoxFuture<'static, Drained>)>,
}

impl Drains {
    pub fn results(&self) -> &BTreeMap<String, Drained> {
        &self.results
    }

    /// Starts draining these nodes, and stops and forgets any other drain.
    pub fn keep(&mut self, client: &Client, nodes: &[String]) {
        self.results.retain(|name, _| nodes.contains(name));
        self.attempts.retain(|name, _| nodes.contains(name));
        for name in nodes {
            let first = || (Duration::ZERO, attempt(client.clone(), name.clone(), Duration::ZERO).boxed());
            self.attempts.entry(name.clone()).or_insert_with(first);
        }
    }

    /// Until an attempt ends. It is safe to cancel.
    pub async fn changed(&mut self, client: &Client) {
        poll_fn(|context| {
            let mut changed = Poll::Pending;
            for (name, (pause, running)) in &mut self.attempts {
                let Poll::Ready(result) = running.poll_unpin(context) else { continue };
                *pause = (*pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
                *running = attempt(client.clone(), name.clone(), *pause).boxed();
                if let Drained::Not(cause) = &result
                    && self.results.get(name) != Some(&result)
                {
                    tracing::info!(node = name, "{name} is not yet drained: {cause}");
                }
                self.results.insert(name.clone(), result);
                changed = Poll::Ready(());
            }
            changed
        })
        .await;
    }
}

async fn attempt(client: Client, node: String, pause: Duration) -> Drained {
    tokio::time::sleep(pause).await;
    match tokio::time::timeout(LONGEST_ATTEMPT, evict_all(client, node)).await {
        Ok(result) => result.unwrap_or_else(|problem| Drained::Not(problem.message)),
        Err(_) => Drained::Not("the API server does not answer".to_owned()),
    }
}

async fn evict_all(client: Client, node: String) -> Result<Drained> {
    let running = format!("spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed");
    let all = Api::<PartialObjectMeta<Pod>>::all(client.clone());
    let listed = all.list(&ListParams::default().fields(&running)).await.or_api("list its pods")?;
    let pods: Vec<_> = listed.items.into_iter().map(|pod| pod.metadata).filter(|pod| !is_spared(pod)).collect();
    let evictions: Vec<_> = pods.iter().map(|pod| evict(&client, pod).boxed()).collect();
    let refusals: Vec<_> = stream::iter(evictions).buffered(EVICTIONS_AT_ONCE).collect().await;
    refusals.into_iter().collect::<Result<()>>()?;
    Ok(pods.first().map_or(Drained::Fully, |pod| Drained::Not(format!("the pod {} has not ended", shown(pod)))))
}

/// A node's own pods would come back at once. The controller's may have nowhere else to go, as with one control plane,
/// and then nothing would ever uncordon the node.
fn is_spared(pod: &ObjectMeta) -> bool {
    let mut controllers = pod.owner_references.iter().flatten().filter(|owner| owner.controller == Some(true));
    pod.namespace.as_deref() == Some(NAMESPACE)
        || controllers.any(|owner| owner.kind == "DaemonSet")
        || pod.annotations.iter().any(|all| all.contains_key(MIRROR))
}

async fn evict(client: &Client, pod: &ObjectMeta) -> Result<()> {
    let (Some(namespace), Some(name), None) = (&pod.namespace, &pod.name, &pod.deletion_timestamp) else {
        return Ok(());
    };
    // A StatefulSet's pod may be running elsewhere under the same name by now.
    let preconditions = Some(Preconditions { uid: pod.uid.clone(), resource_version: None });
    let delete_options = Some(DeleteParams { preconditions, ..DeleteParams::default() });
    let params = EvictParams { delete_options, ..EvictParams::default() };
    let Err(error) = Api::<Pod>::namespaced(client.clone(), namespace).evict(name, &params).await else {
        return Ok(());
    };
    let mut problem = client::problem(&error);
    if let kube::Error::Api(status) = &error {
        if matches!(status.code, 404 | 409) {
            return Ok(());
        }
        // Only the cause names the budget.
        if let Some(cause) = status.details.as_ref().and_then(|details| details.causes.first()) {
            problem.message.clone_from(&cause.message);
        }
    }
    Err(problem.at(format_args!("evict {}", shown(pod))))
}

fn shown(pod: &ObjectMeta) -> String {
    format!("{}/{}", pod.namespace.as_deref().unwrap_or_default(), pod.name.as_deref().unwrap_or_default())
}
