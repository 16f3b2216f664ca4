//! Gives each Node the labels and the group of its instance.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use kube::Client;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::events;
use super::nodes::{Node, Nodes};
use super::pace::{GATHER, Pace, backoff};
use crate::fleet::client::{self, OrApiProblem};
use crate::fleet::identity::{BATCH, Claim, Identifier, Identity};
use crate::fleet::objects::label;
use crate::problem::{Code, Problem, Result};

/// A tag can change while its Node does not.
const REFRESH: Duration = Duration::from_secs(600);
const LONGEST_OUTAGE_PAUSE: Duration = Duration::from_secs(60);
const PATCHES_AT_ONCE: usize = 16;
const PATCH_WITHIN: Duration = Duration::from_secs(30);
/// A Node has one of these roles. No other label is ever removed.
const ROLES: [&str; 3] =
    ["node-role.kubernetes.io/api-server", "node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/node"];

/// How a Node was left.
#[derive(Default)]
struct Visit {
    /// `None` makes it due.
    fingerprint: Option<u64>,
    failures: u32,
    retry_at: Option<Instant>,
    reported: Vec<Problem>,
}

impl Visit {
    fn is_current(&self, node: &Node, now: Instant) -> bool {
        self.fingerprint == Some(node.fingerprint) && self.retry_at.is_none_or(|at| at > now)
    }
}

struct Labeller<'a> {
    client: &'a Client,
    nodes: Nodes,
    identifier: Identifier<'a>,
    /// By the Node's name.
    visits: HashMap<String, Visit>,
}

pub async fn run(client: &Client, nodes: Nodes, identifier: Identifier<'_>) {
    let mut labeller = Labeller { client, nodes, identifier, visits: HashMap::new() };
    let (mut pace, mut outages, mut refresh_at) = (Pace::new(), 0, Instant::now() + REFRESH);
    loop {
        let now = Instant::now();
        if now >= refresh_at {
            labeller.visits.values_mut().for_each(|visit| visit.fingerprint = None);
            refresh_at = now + REFRESH;
        }
        let mut due = labeller.due(now);
        if due.is_empty() {
            let retry_at = labeller.visits.values().filter_map(|visit| visit.retry_at).fold(refresh_at, Instant::min);
            timeout_at(retry_at, labeller.nodes.changed()).await.ok();
        }
        due.truncate(pace.admit(due.len(), now));
        for batch in due.chunks(BATCH) {
            if let Err(problem) = labeller.visit_all(batch).await {
                client::log(&problem);
                outages += 1;
                sleep(backoff(outages, LONGEST_OUTAGE_PAUSE)).await;
                break;
            }
            outages = 0;
        }
        sleep(GATHER).await;
    }
}

impl Labeller<'_> {
    fn due(&mut self, now: Instant) -> Vec<Arc<Node>> {
        self.nodes.take_changed();
        let all = self.nodes.all();
        self.visits.retain(|name, _| all.contains_key(name));
        let is_due = |node: &&Arc<Node>| self.visits.get(&node.name).is_none_or(|visit| !visit.is_current(node, now));
        all.values().filter(is_due).cloned().collect()
    }

    /// Fails only if the cloud gives no answer.
    async fn visit_all(&mut self, nodes: &[Arc<Node>]) -> Result<()> {
        let claims: Vec<_> = nodes.iter().map(|node| Claim::new(&node.name, node.provider_id.as_deref())).collect();
        let identities = self.identifier.verify(&claims).await?;
        let visits = nodes.iter().zip(identities).map(|(node, identity)| self.visit(node, identity));
        let visits: Vec<_> = stream::iter(visits).buffer_unordered(PATCHES_AT_ONCE).collect().await;
        self.visits.extend(visits);
        Ok(())
    }

    async fn visit(&self, node: &Node, identity: Result<Arc<Identity>>) -> (String, Visit) {
        let (fingerprint, problems) = match identity {
            Err(problem) => (node.fingerprint, vec![problem]),
            Ok(identity) => match self.label(node, &identity).await {
                Ok(fingerprint) => (fingerprint, identity.skipped.clone()),
                Err(problem) => (node.fingerprint, vec![problem]),
            },
        };
        let earlier = self.visits.get(&node.name);
        for problem in problems.iter().filter(|it| earlier.is_none_or(|earlier| !earlier.reported.contains(it))) {
            match problem.code {
                // Many a Node has no ID for its first seconds, and an API server that refuses would refuse an Event.
                Code::ProviderIdMissing | Code::ApiServerUnreachable | Code::ApiServerRefused => {
                    client::log(&problem.clone().at(format_args!("Node {}", node.name)));
                }
                _ => events::warn(self.client, node, problem).await,
            }
        }
        let has_failed = problems.iter().any(may_pass);
        let failures = if has_failed { earlier.map_or(0, |earlier| earlier.failures).saturating_add(1) } else { 0 };
        let retry_at = has_failed.then(|| Instant::now() + backoff(failures, REFRESH));
        (node.name.clone(), Visit { fingerprint: Some(fingerprint), failures, retry_at, reported: problems })
    }

    /// Gives the Node's fingerprint as it is left.
    async fn label(&self, node: &Node, identity: &Identity) -> Result<u64> {
        let changes = changes(node, identity);
        if changes.is_empty() {
            return Ok(node.fingerprint);
        }
        let patch = self.nodes.patch(node, json!({"metadata": {"labels": changes}}));
        let silence = |_| Problem::new(Code::ApiServerUnreachable, "set its labels: no reply in time");
        let patched = timeout(PATCH_WITHIN, patch).await.map_err(silence)?.or_api("set its labels")?;
        tracing::info!("Node {}: labels changed: {}", node.name, json!(changes));
        // Someone may have removed another label since the Node was looked at. Then it stays due.
        Ok(if self::changes(&patched, identity).is_empty() { patched.fingerprint } else { node.fingerprint })
    }
}

/// EC2 may be slow to show a new instance, or one that has been started again.
fn may_pass(problem: &Problem) -> bool {
    !matches!(
        problem.code,
        Code::TagInvalid | Code::ProviderIdMissing | Code::ProviderIdInvalid | Code::NodeNameMismatch
    )
}

/// `None` removes a label.
fn changes<'a>(node: &Node, identity: &'a Identity) -> BTreeMap<&'a str, Option<&'a str>> {
    let group = identity.group.iter().map(|group| (label::GROUP, group.as_str()));
    let wanted = identity.labels.iter().map(|(key, value)| (key.as_str(), value.as_str())).chain(group);
    let missing = wanted.filter(|(key, value)| !node.has_label(key, value)).map(|(key, value)| (key, Some(value)));
    // Where the tags name no role, something else has given the Node its own.
    let is_tagged = |role: &&str| identity.labels.contains_key(*role);
    let has_role = ROLES.iter().any(is_tagged);
    let stale = ROLES.into_iter().filter(|role| has_role && !is_tagged(role) && node.labels.contains_key(*role));
    missing.chain(stale.map(|role| (role, None))).collect()
}
