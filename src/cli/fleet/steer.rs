//! `nodeupd fleet pause`, `resume` and `revert`.

use kube::Client;

use super::{Cluster, say};
use crate::fleet::controller::nodes;
use crate::fleet::groups::{self, Limits};
use crate::fleet::objects::{Group, GroupName, label};
use crate::problem::{Code, Problem, Result};

#[derive(clap::Args)]
pub struct Pause {
    /// Only this group [default: all]
    #[arg(long, short)]
    group: Option<GroupName>,
}

#[derive(clap::Args)]
pub struct Resume {
    /// Only this group [default: all]
    #[arg(long, short)]
    group: Option<GroupName>,
    /// Leave this node out until the group's target changes
    #[arg(long, value_name = "NODE", requires = "group")]
    skip: Vec<String>,
    #[command(flatten)]
    limits: Limits,
}

#[derive(clap::Args)]
pub struct Revert {
    /// The group to revert
    #[arg(long, short)]
    group: GroupName,
    /// An earlier revision, as `fleet status` shows it [default: the one before the target]
    #[arg(long, value_name = "REVISION", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    to: Option<String>,
    #[command(flatten)]
    limits: Limits,
}

pub async fn pause(cluster: &Cluster, arguments: &Pause) -> Result<()> {
    let client = cluster.connect().await?;
    for name in chosen(&client, arguments.group.as_ref()).await? {
        groups::change(&client, &name, |group| group.spec.paused = true).await?;
        say(&format!("The rollout of {name} is paused."))?;
    }
    Ok(())
}

pub async fn resume(cluster: &Cluster, Resume { group, skip, limits }: &Resume) -> Result<()> {
    let client = cluster.connect().await?;
    if let Some(name) = group.as_ref().filter(|_| !skip.is_empty()) {
        let all = nodes::list(&client).await?;
        let is_in_group = |node: &&String| {
            all.get(*node).and_then(|node| node.labels.get(label::GROUP)).is_some_and(|own| own == name.as_str())
        };
        if let Some(stranger) = skip.iter().find(|node| !is_in_group(node)) {
            return Err(Problem::new(Code::InputInvalid, format!("--skip: the group {name} has no Node {stranger:?}")));
        }
    }
    let go_on = |group: &mut Group| {
        group.spec.round = group.spec.round.saturating_add(group.halt().is_some().into());
        group.spec.paused = false;
        group.spec.skipped.extend(skip.iter().cloned());
        limits.set(&mut group.spec);
    };
    for name in chosen(&client, group.as_ref()).await? {
        groups::change(&client, &name, go_on).await?;
        say(&format!("The rollout of {name} goes on."))?;
    }
    Ok(())
}

pub async fn revert(cluster: &Cluster, Revert { group: name, to, limits }: &Revert) -> Result<()> {
    let group = groups::revert(&cluster.connect().await?, name, to.as_deref(), *limits).await?;
    let Some(target) = group.spec.target() else { return Ok(()) };
    say(&format!("The target of {name} is now revision {}: {}", target.id.short(), target.summary))
}

async fn chosen(client: &Client, group: Option<&GroupName>) -> Result<Vec<GroupName>> {
    let names: Vec<_> = match group {
        Some(name) => vec![name.clone()],
        None => groups::list(client).await?.into_keys().collect(),
    };
    if names.is_empty() { Err(Problem::new(Code::InputInvalid, "nothing was ever published")) } else { Ok(names) }
}
