//! Approves nodes' requests for their own certificates.
//!
//! Any other request is left pending and never denied, since another approver may be in charge of it.

mod request;

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest as Csr;
use kube::api::{Patch, PatchParams};
use kube::runtime::watcher::{Config, Event};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use self::request::Request;
use super::events;
use super::nodes::{Changed, Node, Nodes};
use super::pace::{GATHER, Pace, backoff};
use crate::fleet::client;
use crate::fleet::identity::{Claim, Identifier, Identity};
use crate::problem::{Code, Problem, Result};

const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const LONGEST_OUTAGE_PAUSE: Duration = Duration::from_secs(60);
const APPROVE_WITHIN: Duration = Duration::from_secs(30);
/// A node needs three. It can make any number, and must not fill the controller's memory with them.
const MOST_FOR_A_NODE: usize = 32;

/// A request of the right form, which the cloud has yet to confirm.
struct Waiting {
    request: Request,
    node_name: String,
    resource_version: Option<String>,
    since: Instant,
    due_at: Instant,
    failures: u32,
    reported: Option<Problem>,
}

struct Approver<'a> {
    client: &'a Client,
    api: Api<Csr>,
    nodes: Nodes,
    identifier: Identifier<'a>,
    kube_proxy: bool,
    /// By the request's name.
    waiting: BTreeMap<String, Waiting>,
}

pub async fn run(client: &Client, nodes: Nodes, identifier: Identifier<'_>, kube_proxy: bool) {
    let api = Api::<Csr>::all(client.clone());
    let mut changes = pin!(client::watch(api.clone(), Config::default()));
    let mut approver = Approver { client, api, nodes, identifier, kube_proxy, waiting: BTreeMap::new() };
    let (mut pace, mut outages, mut earliest) = (Pace::new(), 0, Instant::now());
    loop {
        let due_at = approver.waiting.values().map(|waiting| waiting.due_at).min();
        tokio::select! {
            Some(change) = changes.next() => match change {
                Event::Init => approver.waiting.clear(),
                Event::InitApply(csr) | Event::Apply(csr) => approver.see(&csr).await,
                Event::Delete(csr) => _ = approver.waiting.remove(&csr.name_any()),
                Event::InitDone => {}
            },
            () = sleep_until(due_at.unwrap_or(earliest).max(earliest)), if due_at.is_some() => {
                match approver.decide(&mut pace).await {
                    Ok(()) => outages = 0,
                    Err(problem) => {
                        client::log(&problem);
                        outages += 1;
                        sleep(backoff(outages, LONGEST_OUTAGE_PAUSE)).await;
                    }
                }
                earliest = Instant::now() + GATHER;
            }
            changed = approver.nodes.changed() => approver.hasten(&changed),
        }
    }
}

impl Approver<'_> {
    async fn see(&mut self, csr: &Csr) {
        let name = csr.name_any();
        self.waiting.remove(&name);
        let is_decided = csr.status.iter().any(|status| status.conditions.iter().any(|all| !all.is_empty()));
        let Some(node_name) = request::requester(&csr.spec).filter(|_| !is_decided) else { return };
        match Request::read(&csr.spec, node_name, self.kube_proxy) {
            Ok(None) => {}
            Err(problem) => self.report(&name, node_name, &problem).await,
            Ok(Some(request)) => {
                let own = || self.waiting.iter().filter(|(_, waiting)| waiting.node_name == node_name);
                let oldest = own().min_by_key(|(_, waiting)| waiting.since).map(|(name, _)| name.clone());
                if let Some(oldest) = oldest.filter(|_| own().count() >= MOST_FOR_A_NODE) {
                    self.waiting.remove(&oldest);
                }
                let (node_name, resource_version, since) =
                    (node_name.to_owned(), csr.resource_version(), Instant::now());
                let due_at = since + GATHER;
                let waiting =
                    Waiting { request, node_name, resource_version, since, due_at, failures: 0, reported: None };
                self.waiting.insert(name, waiting);
            }
        }
    }

    /// A Node that has just appeared, or got its provider ID, need not sit out its requests' pauses.
    fn hasten(&mut self, changed: &Changed) {
        let is_awaited = |it: &Problem| matches!(it.code, Code::NotRegistered | Code::ProviderIdMissing);
        for waiting in self.waiting.values_mut().filter(|waiting| changed.contains(&waiting.node_name)) {
            if waiting.reported.as_ref().is_some_and(is_awaited) {
                waiting.due_at = Instant::now();
            }
        }
    }

    /// Fails only if the cloud gives no answer.
    async fn decide(&mut self, pace: &mut Pace) -> Result<()> {
        let now = Instant::now();
        let due = self.waiting.iter().filter(|(_, waiting)| waiting.due_at <= now + GATHER);
        let mut due: Vec<_> = due.map(|(name, waiting)| (name.clone(), self.nodes.get(&waiting.node_name))).collect();
        due.truncate(pace.admit(due.len(), now));
        let claim = |node: &Arc<Node>| Claim::new(&node.name, node.provider_id.as_deref());
        let unknown = || Err(Problem::new(Code::NotRegistered, "there is no such Node"));
        let claims: Vec<_> = due.iter().map(|(_, node)| node.as_ref().map_or_else(unknown, claim)).collect();
        for ((name, _), identity) in due.into_iter().zip(self.identifier.verify(&claims).await?) {
            let Some(mut waiting) = self.waiting.remove(&name) else { continue };
            let Err(problem) = self.approve(&name, &waiting, identity).await else { continue };
            if waiting.reported.as_ref() != Some(&problem) {
                self.report(&name, &waiting.node_name, &problem).await;
            }
            waiting.reported = Some(problem);
            waiting.failures = waiting.failures.saturating_add(1);
            waiting.due_at = Instant::now() + backoff(waiting.failures, LONGEST_PAUSE);
            self.waiting.insert(name, waiting);
        }
        Ok(())
    }

    async fn approve(&self, name: &str, waiting: &Waiting, identity: Result<Arc<Identity>>) -> Result<()> {
        let identity = identity?;
        waiting.request.confirm(&identity)?;
        let message = format!("Requested by the node on {}", identity.instance_id);
        let approved = json!({"type": "Approved", "status": "True", "reason": "NodeIdentified", "message": message});
        // Someone may have denied it since, or put another in its place.
        let unchanged = json!({"resourceVersion": waiting.resource_version});
        let patch = Patch::Merge(json!({"metadata": unchanged, "status": {"conditions": [approved]}}));
        let silence = |_| Problem::new(Code::ApiServerUnreachable, "no reply in time");
        let sent = timeout(APPROVE_WITHIN, self.api.patch_approval(name, &PatchParams::default(), &patch)).await;
        match sent.map_err(silence)? {
            Ok(_) => tracing::info!("Node {}: approved the certificate request {name:?}", waiting.node_name),
            // The watch brings its new state.
            Err(error) if matches!(client::status_code(&error), Some(404 | 409)) => {}
            Err(error) => return Err(client::problem(&error)),
        }
        Ok(())
    }

    async fn report(&self, name: &str, node_name: &str, cause: &Problem) {
        let message = format!("the certificate request {name:?} is not approved: {cause}");
        let problem = Problem::new(Code::RenewalFailed, message);
        match self.nodes.get(node_name) {
            Some(node) => events::warn(self.client, &node, &problem).await,
            None => client::log(&problem.at(format_args!("Node {node_name:?}"))),
        }
    }
}
