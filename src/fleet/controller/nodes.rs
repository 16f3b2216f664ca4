//! The one watch of Nodes, which all the controller's loops share.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::pin::pin;
use std::sync::{Arc, Mutex, Weak};

use futures_util::StreamExt;
use kube::api::{ListParams, Patch, PatchParams};
use kube::runtime::watcher::{Config, Event};
use kube::{Api, Client};
use serde_json::Value;
use tokio::sync::watch;

pub use super::node::Node;
use super::node::Object;
use crate::fleet::client::{self, OrApiProblem};
use crate::guarded::Guarded;
use crate::problem::Result;

/// A page is held as text, twice over, and a Node's text can be 30 KiB.
const PAGE: u32 = 250;

pub type ByName = BTreeMap<String, Arc<Node>>;

/// The names of the Nodes that are new, gone, or changed in more than their resource version.
pub type Changed = BTreeSet<String>;

/// Each clone is told of each change. One that is kept for long must ask, or the names pile up.
pub struct Nodes {
    api: Api<Object>,
    store: watch::Sender<Store>,
    wake: watch::Receiver<Store>,
    unseen: Arc<Mutex<Changed>>,
}

#[derive(Default)]
pub struct Store {
    by_name: ByName,
    is_listed: bool,
    readers: Vec<Weak<Mutex<Changed>>>,
}

impl Nodes {
    /// The future never ends. The Nodes are current while it is polled.
    pub fn watch(client: Client) -> (Self, impl Future<Output = ()> + Send) {
        let (api, store) = (Api::all(client), watch::Sender::new(Store::default()));
        (Self::reader(api.clone(), store.clone()), follow(api, store))
    }

    fn reader(api: Api<Object>, store: watch::Sender<Store>) -> Self {
        let unseen = Arc::default();
        store.send_modify(|store| {
            store.readers.retain(|reader| reader.strong_count() > 0);
            store.readers.push(Arc::downgrade(&unseen));
        });
        Self { api, wake: store.subscribe(), store, unseen }
    }

    /// Returns once the first list is complete.
    pub async fn listed(&self) {
        self.store.subscribe().wait_for(|store| store.is_listed).await.ok();
    }

    /// A lock: let go of it before any `await`, and before any other call.
    pub fn all(&self) -> watch::Ref<'_, Store> {
        self.store.borrow()
    }

    pub fn get(&self, name: &str) -> Option<Arc<Node>> {
        self.all().get(name).cloned()
    }

    /// What has changed since this handle was made or last asked, once anything has. It is safe to cancel.
    pub async fn changed(&mut self) -> Changed {
        loop {
            let changed = self.take_changed();
            if !changed.is_empty() || self.wake.changed().await.is_err() {
                return changed;
            }
        }
    }

    /// Like `changed`, but does not wait.
    pub fn take_changed(&self) -> Changed {
        std::mem::take(&mut self.unseen.held())
    }

    /// A merge patch that fails if another Node has taken the name. Its result shows in `all` at once.
    pub async fn patch(&self, node: &Node, mut patch: Value) -> kube::Result<Arc<Node>> {
        if let Some(patch) = patch.as_object_mut()
            && let Value::Object(metadata) = patch.entry("metadata").or_insert_with(|| serde_json::json!({}))
        {
            metadata.insert("uid".to_owned(), node.uid.clone().into());
        }
        let patched = self.api.patch(&node.name, &PatchParams::default(), &Patch::Merge(patch)).await?.node;
        self.store.send_if_modified(|store| {
            store.get(&patched.name).is_some_and(|held| held.uid == patched.uid) && store.put(patched.clone())
        });
        Ok(patched)
    }
}

impl Clone for Nodes {
    fn clone(&self) -> Self {
        Self::reader(self.api.clone(), self.store.clone())
    }
}

impl Deref for Store {
    type Target = ByName;

    fn deref(&self) -> &ByName {
        &self.by_name
    }
}

impl Store {
    /// Says whether that is news. The watch may lag behind the reply to a patch, and must not undo it.
    fn put(&mut self, node: Arc<Node>) -> bool {
        let held = self.by_name.get(&node.name);
        if held.is_some_and(|held| held.is_after(&node)) {
            return false;
        }
        let is_news = held.is_none_or(|held| !held.says_the_same(&node));
        if is_news {
            self.announce(&node.name);
        }
        self.by_name.insert(node.name.clone(), node);
        is_news
    }

    fn remove(&mut self, name: &str) {
        self.by_name.remove(name);
        self.announce(name);
    }

    fn replace(&mut self, listed: ByName) {
        let gone: Vec<_> = self.by_name.keys().filter(|name| !listed.contains_key(*name)).cloned().collect();
        gone.iter().for_each(|name| self.remove(name));
        listed.into_values().for_each(|node| _ = self.put(node));
        self.is_listed = true;
    }

    fn announce(&self, name: &str) {
        for reader in self.readers.iter().filter_map(Weak::upgrade) {
            reader.held().insert(name.to_owned());
        }
    }
}

async fn follow(api: Api<Object>, store: watch::Sender<Store>) {
    let mut events = pin!(client::watch(api, Config::default().page_size(PAGE)));
    let mut listing = ByName::new();
    while let Some(event) = events.next().await {
        match event {
            Event::Init => listing.clear(),
            Event::InitApply(Object { node, .. }) => _ = listing.insert(node.name.clone(), node),
            Event::InitDone => store.send_modify(|store| store.replace(std::mem::take(&mut listing))),
            Event::Apply(Object { node, .. }) => _ = store.send_if_modified(|store| store.put(node)),
            Event::Delete(Object { node, .. }) => store.send_modify(|store| store.remove(&node.name)),
        }
    }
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
