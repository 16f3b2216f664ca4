//! Carries a decision out.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{FutureExt, StreamExt, stream};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams};
use kube::{Api, Client};
use serde_json::{Value, json};

use super::census::{Census, Member};
use super::decide::{Orders, Steps};
use super::turn::Order;
use crate::fleet::client::{OrApiProblem, status_code};
use crate::fleet::controller::events;
use crate::fleet::controller::nodes::Nodes;
use crate::fleet::groups;
use crate::fleet::objects::{Group, GroupName, NAMESPACE, Progress, label};
use crate::problem::{Code, Problem};

const RBAC: &str = "rbac.authorization.k8s.io";
const PATCHES_AT_ONCE: usize = 16;

pub enum Setback {
    /// An object was no longer as it had been seen.
    Outdated,
    Failed(Problem),
}

impl From<Problem> for Setback {
    fn from(problem: Problem) -> Self {
        Self::Failed(problem)
    }
}

pub struct Actor {
    pub client: Client,
    pub nodes: Nodes,
    /// The Roles and RoleBindings as they were last written.
    pub granted: BTreeMap<(GroupName, &'static str), Value>,
}

impl Actor {
    /// Keeps `group` up to date with what it writes.
    pub async fn take(&mut self, steps: Steps, group: &mut Group, census: &Census) -> Result<(), Setback> {
        self.send(&steps.ends, census).await?;
        if steps.progress != group.progress {
            let written = groups::record(&self.client, group, &steps.progress).await?.ok_or(Setback::Outdated)?;
            let before = std::mem::replace(group, written).progress;
            self.announce(&before, group).await;
        }
        self.grant(group).await?;
        self.send(&steps.orders, census).await
    }

    pub async fn send(&self, orders: &Orders, census: &Census) -> Result<(), Setback> {
        let patches: Vec<_> = orders.iter().map(|(name, order)| self.order(name, order, census).boxed()).collect();
        let results: Vec<_> = stream::iter(patches).buffer_unordered(PATCHES_AT_ONCE).collect().await;
        results.into_iter().collect()
    }

    /// Only if the Node is as it was when this was decided.
    async fn order(&self, name: &str, order: &Order, census: &Census) -> Result<(), Setback> {
        let (node, member) = match (self.nodes.get(name), census.get(name)) {
            (Some(node), Some(member)) if Member::of(&node) == *member => (node, member),
            (None, None) => return self.confirm_gone(name).await,
            _ => return Err(Setback::Outdated),
        };
        let mut patch = patch(order, member);
        if let Some(Value::Object(metadata)) = patch.get_mut("metadata") {
            metadata.insert("resourceVersion".to_owned(), json!(node.resource_version));
        }
        match self.nodes.patch(&node, patch).await {
            Err(error) if matches!(status_code(&error), Some(404 | 409)) => return Err(Setback::Outdated),
            patched => drop(patched.or_api(format_args!("change the Node {name}"))?),
        }
        tracing::info!(node = name, "{name}: {order}");
        Ok(())
    }

    async fn confirm_gone(&self, name: &str) -> Result<(), Setback> {
        let kind = GroupVersionKind::gvk("", "v1", "Node");
        let api = Api::<DynamicObject>::all_with(self.client.clone(), &ApiResource::from_gvk(&kind));
        let named = ListParams::default().fields(&format!("metadata.name={name}"));
        let found = api.list(&named).await.or_api(format_args!("look for the Node {name}"))?;
        if found.items.is_empty() { Ok(()) } else { Err(Setback::Outdated) }
    }

    /// Lets the nodes that have their turn, and no others, read the group's revisions.
    async fn grant(&mut self, group: &Group) -> Result<(), Problem> {
        let (name, moves) = (group.name.object_name(), &group.progress.moves);
        let revisions = moves.values().map(|turn| turn.revision).chain(group.spec.target().map(|target| target.id));
        let secrets: BTreeSet<_> = revisions.map(|id| group.name.secret_name(id)).collect();
        // A rule with no names would be for every Secret.
        let rule = json!({"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"], "resourceNames": secrets});
        let rules = Vec::from_iter((!secrets.is_empty()).then_some(rule));
        let user = |node| json!({"apiGroup": RBAC, "kind": "User", "name": format!("system:node:{node}")});
        let subjects: Vec<_> = moves.keys().map(user).collect();
        let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": group.uid});
        let metadata = json!({"name": name, "labels": {label::GROUP: group.name}, "ownerReferences": [owner]});
        let (version, role) = (format!("{RBAC}/v1"), json!({"apiGroup": RBAC, "kind": "Role", "name": name}));
        for (kind, object) in [
            ("Role", json!({"apiVersion": version, "kind": "Role", "metadata": metadata, "rules": rules})),
            (
                "RoleBinding",
                json!({
                    "apiVersion": version, "kind": "RoleBinding", "metadata": metadata, "roleRef": role, "subjects": subjects,
                }),
            ),
        ] {
            let key = (group.name.clone(), kind);
            if self.granted.get(&key) == Some(&object) {
                continue;
            }
            // After a failure, either may be there.
            self.granted.remove(&key);
            let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(RBAC, "v1", kind));
            let api = Api::<DynamicObject>::namespaced_with(self.client.clone(), NAMESPACE, &resource);
            let applied = api.patch(&name, &PatchParams::apply("nodeupd").force(), &Patch::Apply(&object)).await;
            applied.or_api(format_args!("write the {kind} {name}"))?;
            self.granted.insert(key, object);
        }
        Ok(())
    }

    async fn announce(&self, before: &Progress, Group { name, progress, .. }: &Group) {
        let is_same_round = before.round == progress.round;
        if progress.canary_passed && !(is_same_round && before.canary_passed) {
            tracing::info!(group = %name, "{name}: the canary has passed");
        }
        let Some(halt) = progress.halt.as_ref().filter(|_| !is_same_round || before.halt.is_none()) else { return };
        let problem = Problem::new(
            Code::RolloutHalted,
            format!("the rollout of {name} is halted: {} {}", halt.node, halt.reason),
        );
        match self.nodes.get(&halt.node) {
            Some(node) => events::warn(&self.client, &node, &problem).await,
            None => crate::fleet::client::log(&problem),
        }
    }
}

fn patch(order: &Order, member: &Member) -> Value {
    let labels = match order {
        Order::Assign(assignment) => json!({
            label::REVISION: assignment.revision,
            label::ASSIGNED: assignment.assigned.to_string(),
            label::DISRUPTION: assignment.may_disrupt.then_some(assignment.revision),
        }),
        Order::Cordon => json!({label::CORDONED: "true"}),
        Order::Release => json!({label::CORDONED: null, label::DISRUPTION: null}),
        Order::Withdraw => {
            json!({label::CORDONED: null, label::DISRUPTION: null, label::REVISION: null, label::ASSIGNED: null})
        }
    };
    match order {
        Order::Cordon => json!({"metadata": {"labels": labels}, "spec": {"unschedulable": true}}),
        Order::Release | Order::Withdraw if member.cordoned => {
            json!({"metadata": {"labels": labels}, "spec": {"unschedulable": null}})
        }
        _ => json!({"metadata": {"labels": labels}}),
    }
}
