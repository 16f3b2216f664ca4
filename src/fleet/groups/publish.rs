//! Gives a group a new target, or an earlier one, and deletes the revisions that it no longer lists.

use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, PostParams, Preconditions};
use kube::{Api, Client};

use super::{Content, TRIES, contended, create, existing, get, write};
use crate::fleet::client::{OrApiProblem, status_code};
use crate::fleet::objects::{Group, GroupName, NAMESPACE, Published, Revision, RevisionId, Spec};
use crate::problem::{Code, Problem, Result};
use crate::state::history;

/// The target, and the earlier revisions to which a group can be reverted.
const KEPT: usize = 10;

#[derive(Clone, Copy, Default, clap::Args)]
pub struct Limits {
    /// How many of the group's nodes may change at once, from now on [default for a new group: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1000))]
    max_parallel: Option<u16>,
    /// How long a node has for its drain, and then for its result, from now on [default for a new group: 900]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    deadline: Option<u32>,
}

impl Limits {
    pub fn set(self, spec: &mut Spec) {
        spec.max_parallel = self.max_parallel.unwrap_or(spec.max_parallel);
        spec.deadline_seconds = self.deadline.unwrap_or(spec.deadline_seconds);
    }
}

/// Gives the group as it then is, and whether its target is new. `follows` makes it do nothing if this is what the
/// controller found in the store last time too.
pub async fn publish(
    client: &Client,
    name: &GroupName,
    content: &Content,
    limits: Limits,
    follows: bool,
) -> Result<(Group, bool)> {
    let followed = Some(content.over(Revision::default()).seal(name)?.0).filter(|_| follows);
    for _ in 0..TRIES {
        let old = get(client, name).await?;
        if let Some(old) = old.as_ref().filter(|old| follows && old.spec.followed == followed) {
            return Ok((old.clone(), false));
        }
        let mut spec = old.as_ref().map(|old| old.spec.clone()).unwrap_or_default();
        let target = spec.target().map(|target| target.id);
        // One that halted before any node had it is neither built upon nor reverted to. Only the last success is
        // recorded, so one that was reverted to counts as proven.
        if !spec.reverted && old.as_ref().is_some_and(|old| old.halt().is_some() && old.progress.proven != target) {
            spec.revisions.pop();
        }
        let revision = content.over(earlier(client, name, &spec, content).await?);
        let entry = store(client, name, &revision, &content.origin).await?;
        let is_new = target != Some(entry.id);
        spec.revisions.retain(|kept| kept.id != entry.id);
        spec.revisions.push(entry);
        spec.revisions.drain(..spec.revisions.len().saturating_sub(KEPT));
        spec.followed = followed.or(spec.followed);
        limits.set(&mut spec);
        if is_new {
            spec.reverted = false;
            begin_round(&mut spec);
        }
        if let Some(group) = replace(client, name, old.as_ref(), &spec).await? {
            return Ok((group, is_new));
        }
    }
    Err(contended(name))
}

/// To the revision whose ID starts so, or else the one before the target. Before the first is each node's own source.
pub async fn revert(client: &Client, name: &GroupName, to: Option<&str>, limits: Limits) -> Result<Group> {
    let refused = |cause: String| Err(Problem::new(Code::InputInvalid, cause).at(format_args!("the group {name}")));
    let seen = existing(client, name).await?.spec.round;
    for _ in 0..TRIES {
        let old = existing(client, name).await?;
        if old.spec.round != seen {
            return refused("someone else has just changed its rollout".to_owned());
        }
        let mut spec = Spec { reverted: true, paused: false, ..old.spec.clone() };
        let dropped = spec.revisions.pop();
        if let Some(prefix) = to {
            let is_named = |(_, kept): &(usize, &Published)| kept.id.to_string().starts_with(prefix);
            match spec.revisions.iter().enumerate().filter(is_named).collect::<Vec<_>>()[..] {
                [(index, _)] => spec.revisions.truncate(index + 1),
                [] => return refused(format!("no earlier revision starts with {prefix:?}")),
                _ => return refused(format!("several revisions start with {prefix:?}")),
            }
        }
        match spec.target() {
            Some(target) => drop(load(client, name, target.id).await?),
            None if dropped.is_none_or(|dropped| dropped.empty) => return refused("it has no earlier revision".into()),
            None => spec.revisions.push(store(client, name, &Revision::default(), "a revert").await?),
        }
        limits.set(&mut spec);
        begin_round(&mut spec);
        if let Some(group) = replace(client, name, Some(&old), &spec).await? {
            return Ok(group);
        }
    }
    Err(contended(name))
}

fn begin_round(spec: &mut Spec) {
    spec.round = spec.round.saturating_add(1);
    spec.skipped.clear();
}

fn secrets(client: &Client) -> Api<Secret> {
    Api::namespaced(client.clone(), NAMESPACE)
}

/// What the new revision keeps its other part from.
async fn earlier(client: &Client, name: &GroupName, spec: &Spec, content: &Content) -> Result<Revision> {
    let Some(target) = spec.target() else { return Ok(Revision::default()) };
    match load(client, name, target.id).await {
        // Publishing the same again is how a lost Secret is put back.
        Err(problem) if problem.code == Code::RevisionInvalid => {
            let is_same = content.over(Revision::default()).seal(name)?.0 == target.id;
            let cause = format!("{problem}, so its other part cannot be kept: revert first");
            if is_same { Ok(Revision::default()) } else { Err(Problem::new(problem.code, cause)) }
        }
        loaded => loaded,
    }
}

async fn find(client: &Client, name: &GroupName, id: RevisionId) -> Result<Option<Secret>> {
    secrets(client).get_opt(&name.secret_name(id)).await.or_api(format_args!("revision {}", id.short()))
}

async fn load(client: &Client, name: &GroupName, id: RevisionId) -> Result<Revision> {
    Revision::open(find(client, name, id).await?.as_ref(), name, id)
}

async fn store(client: &Client, name: &GroupName, revision: &Revision, origin: &str) -> Result<Published> {
    let (id, secret) = revision.seal(name)?;
    let found = find(client, name, id).await?;
    match Revision::open(found.as_ref(), name, id) {
        Err(problem) if problem.code == Code::RevisionInvalid => {
            // Only the damaged one: another publisher may have stored the same since, and nodes may be reading that.
            if let Some(damaged) = found {
                delete(client, name, id, damaged.metadata.uid).await?;
            }
            match secrets(client).create(&PostParams::default(), &secret).await {
                Err(error) if status_code(&error) == Some(409) => {}
                created => drop(created.or_api(format_args!("store revision {}", id.short()))?),
            }
        }
        loaded => drop(loaded?),
    }
    let (summary, empty) = (format!("{}, from {origin}", revision.summary()), *revision == Revision::default());
    Ok(Published { id, time: history::now(), summary, empty })
}

async fn delete(client: &Client, name: &GroupName, id: RevisionId, uid: Option<String>) -> Result<()> {
    let only = DeleteParams::default().preconditions(Preconditions { uid, resource_version: None });
    match secrets(client).delete(&name.secret_name(id), &only).await {
        Err(error) if matches!(status_code(&error), Some(404 | 409)) => Ok(()),
        deleted => deleted.map(drop).or_api(format_args!("delete revision {}", id.short())),
    }
}

/// `None` if the group had changed since it was read.
async fn replace(client: &Client, name: &GroupName, old: Option<&Group>, spec: &Spec) -> Result<Option<Group>> {
    let Some(old) = old else { return create(client, name, spec).await };
    let Some(group) = write(client, old, spec.data()).await? else { return Ok(None) };
    for dropped in old.spec.revisions.iter().filter(|entry| spec.revisions.iter().all(|kept| kept.id != entry.id)) {
        let done = |problem: Problem| problem.at("the group has its new target, but an old revision is left");
        delete(client, name, dropped.id, None).await.map_err(done)?;
    }
    Ok(Some(group))
}
