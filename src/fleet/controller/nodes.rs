//! The one watch of Nodes, which all the controller's loops share.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;

use futures_util::StreamExt;
use kube::api::{ListParams, Patch, PatchParams};
use kube::runtime::watcher::{Config, Event};
use kube::{Api, Client};
use serde_json::Value;
use tokio::sync::watch;

pub use super::node::Node;
use super::node::Object;
use crate::fleet::client::{self, OrApiProblem};
use crate::problem::Result;

/// A page is held as text, twice over, and a Node's text can be 30 KiB.
const PAGE: u32 = 250;

pub type ByName = BTreeMap<String, Arc<Node>>;

#[derive(Clone)]
pub struct Nodes {
    api: Api<Object>,
    store: watch::Sender<ByName>,
    seen: watch::Receiver<ByName>,
    listed: watch::Receiver<bool>,
}

impl Nodes {
    /// The future never ends. The Nodes are current while it is polled.
    pub fn watch(client: Client) -> (Self, impl Future<Output = ()> + Send) {
        let ((store, seen), (announce, listed)) = (watch::channel(ByName::new()), watch::channel(false));
        let nodes = Self { api: Api::all(client), store, seen, listed };
        (nodes.clone(), nodes.follow(announce))
    }

    /// Returns once the first list is complete.
    pub async fn listed(&self) {
        self.listed.clone().wait_for(|listed| *listed).await.ok();
    }

    /// A lock: let go of it before any `await`, and before calling `get`.
    pub fn all(&self) -> watch::Ref<'_, ByName> {
        self.seen.borrow()
    }

    pub fn get(&self, name: &str) -> Option<Arc<Node>> {
        self.all().get(name).cloned()
    }

    /// Returns once anything but a resource version has changed since this last returned.
    pub async fn changed(&mut self) {
        self.seen.changed().await.ok();
    }

    /// A merge patch that fails if another Node has taken the name. Its result shows in `all` at once.
    pub async fn patch(&self, node: &Node, mut patch: Value) -> kube::Result<Arc<Node>> {
        if let Some(patch) = patch.as_object_mut()
            && let Value::Object(metadata) = patch.entry("metadata").or_insert_with(|| serde_json::json!({}))
        {
            metadata.insert("uid".to_owned(), node.uid.clone().into());
        }
        let patched = self.api.patch(&node.name, &PatchParams::default(), &Patch::Merge(patch)).await?.node;
        self.store.send_if_modified(|all| {
            all.get(&patched.name).is_some_and(|held| held.uid == patched.uid) && put(all, patched.clone())
        });
        Ok(patched)
    }

    async fn follow(self, listed: watch::Sender<bool>) {
        let mut events = pin!(client::watch(self.api.clone(), Config::default().page_size(PAGE)));
        let mut listing = ByName::new();
        while let Some(event) = events.next().await {
            match event {
                Event::Init => listing.clear(),
                Event::InitApply(Object { node, .. }) => _ = listing.insert(node.name.clone(), node),
                Event::InitDone => {
                    self.store.send_modify(|all| {
                        all.retain(|name, _| listing.contains_key(name));
                        std::mem::take(&mut listing).into_values().for_each(|node| _ = put(all, node));
                    });
                    listed.send_replace(true);
                }
                Event::Apply(Object { node, .. }) => _ = self.store.send_if_modified(|all| put(all, node)),
                Event::Delete(Object { node, .. }) => {
                    self.store.send_if_modified(|all| all.remove(&node.name).is_some());
                }
            }
        }
    }
}

/// Says whether that is news. The watch may lag behind the reply to a patch, and must not undo it.
fn put(all: &mut ByName, node: Arc<Node>) -> bool {
    let held = all.get(&node.name);
    if held.is_some_and(|held| held.is_after(&node)) {
        return false;
    }
    let is_news = held.is_none_or(|held| !held.says_the_same(&node));
    all.insert(node.name.clone(), node);
    is_news
}

/// All Nodes, once.
pub async fn list(client: &Client) -> Result<ByName> {
    let api = Api::<Object>::all(client.clone());
    let (mut all, mut parameters) = (ByName::new(), ListParams::default().limit(PAGE));
    loop {
        let page = api.list(&parameters).await.or_api("list Nodes")?;
        all.extend(page.items.into_iter().map(|Object { node, .. }| (node.name.clone(), node)));
        parameters.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if parameters.continue_token.is_none() {
            return Ok(all);
        }
    }
}
