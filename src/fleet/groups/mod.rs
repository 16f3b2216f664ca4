//! Reads and changes the groups in the cluster, for the controller and for the operator's commands.

mod content;
mod publish;

use std::collections::BTreeMap;

pub use content::{Content, Found};
use futures_util::stream::{BoxStream, StreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ListParams, ObjectMeta, Patch, PatchParams, PostParams};
use kube::runtime::watcher;
use kube::{Api, Client};
pub use publish::{Limits, publish, revert};
use serde_json::{Value, json};

use super::client::{self, OrApiProblem, status_code};
use super::objects::{Group, GroupName, NAMESPACE, Progress, Spec, label};
use crate::problem::{Code, Problem, Result};

pub type Groups = BTreeMap<GroupName, Group>;

/// The controller writes the same ConfigMap at every turn, so a busy rollout may get in first many times.
const TRIES: usize = 100;

fn api(client: &Client) -> Api<ConfigMap> {
    Api::namespaced(client.clone(), NAMESPACE)
}

/// One group that cannot be read fails all, since it may be the one in which a control plane has its turn.
pub async fn list(client: &Client) -> Result<Groups> {
    let listed = api(client).list(&ListParams::default().labels(label::GROUP)).await.or_api("list the groups")?;
    let named = listed.items.iter().filter_map(|map| Some((Group::name_of(map)?, map)));
    named.map(|(name, map)| Ok((name.clone(), Group::read(name, map)?))).collect()
}

pub fn watch(client: &Client) -> BoxStream<'static, watcher::Event<ConfigMap>> {
    client::watch(api(client), watcher::Config::default().labels(label::GROUP)).boxed()
}

/// The group as it then is, or `None` if it had changed since it was read.
pub async fn record(client: &Client, group: &Group, progress: &Progress) -> Result<Option<Group>> {
    write(client, group, progress.data()).await
}

/// Changes what the operator wants of a group that exists.
pub async fn change(client: &Client, name: &GroupName, edit: impl Fn(&mut Group)) -> Result<Group> {
    for _ in 0..TRIES {
        let mut group = existing(client, name).await?;
        edit(&mut group);
        if let Some(written) = write(client, &group, group.spec.data()).await? {
            return Ok(written);
        }
    }
    Err(contended(name))
}

async fn get(client: &Client, name: &GroupName) -> Result<Option<Group>> {
    let map = api(client).get_opt(&name.object_name()).await.or_api(format_args!("read the group {name}"))?;
    map.map(|map| Group::read(name.clone(), &map)).transpose()
}

async fn existing(client: &Client, name: &GroupName) -> Result<Group> {
    get(client, name).await?.ok_or_else(|| unknown(name))
}

pub fn unknown(name: &GroupName) -> Problem {
    Problem::new(Code::InputInvalid, format!("nothing was ever published for the group {name}"))
}

async fn write(client: &Client, group: &Group, data: Value) -> Result<Option<Group>> {
    let patch = Patch::Merge(json!({"metadata": {"resourceVersion": group.resource_version}, "data": data}));
    written(&group.name, api(client).patch(&group.name.object_name(), &PatchParams::default(), &patch).await)
}

async fn create(client: &Client, name: &GroupName, spec: &Spec) -> Result<Option<Group>> {
    let labels = Some([(label::GROUP.to_owned(), name.to_string())].into());
    let metadata = ObjectMeta { name: Some(name.object_name()), labels, ..ObjectMeta::default() };
    let map = ConfigMap { metadata, data: serde_json::from_value(spec.data()).ok(), ..ConfigMap::default() };
    written(name, api(client).create(&PostParams::default(), &map).await)
}

fn written(name: &GroupName, reply: kube::Result<ConfigMap>) -> Result<Option<Group>> {
    match reply {
        Err(error) if status_code(&error) == Some(409) => Ok(None),
        reply => Group::read(name.clone(), &reply.or_api(format_args!("write the group {name}"))?).map(Some),
    }
}

fn contended(name: &GroupName) -> Problem {
    Problem::new(Code::ApiServerUnreachable, format!("the group {name} changed during each of {TRIES} tries"))
}
