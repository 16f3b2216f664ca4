//! Follows a kops state store, and publishes each group's config when it changes there.

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::time::Duration;

use kube::Client;
use tokio::time::{sleep, timeout};

use super::nodes::Nodes;
use super::rollout::Member;
use crate::fetch::store::{Location, Stores};
use crate::fleet::client;
use crate::fleet::groups::{self, Found, Limits};
use crate::fleet::objects::GroupName;
use crate::problem::{Code, Problem, Result};
use crate::source::Clients;

const LONGEST_LOOK: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Publish each group's config from this kops state store, such as s3://BUCKET/CLUSTER, whenever it changes
    #[arg(long, value_name = "CONFIG_BASE", value_parser = parse_store)]
    follow_store: Option<String>,
    /// How often to look at the store
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    follow_interval: u32,
}

fn parse_store(text: &str) -> Result<String> {
    Location::parse(text).map(|_| text.to_owned())
}

/// Never ends.
pub async fn run(client: &Client, options: &Options, nodes: Nodes) {
    let Some(store) = &options.follow_store else { return pending().await };
    let mut follower = Follower { client, store, stores: Clients::default().stores, settled: BTreeMap::new() };
    loop {
        let silence = || Problem::new(Code::ApiServerUnreachable, "it took too long");
        let looked = timeout(LONGEST_LOOK, follower.look(groups_of(&nodes))).await;
        if let Err(problem) = looked.unwrap_or_else(|_| Err(silence())) {
            client::log(&problem.at("follow the store"));
        }
        sleep(Duration::from_secs(options.follow_interval.into())).await;
    }
}

/// Those in which some node takes part, and whether that is a worker. A store cannot be listed.
fn groups_of(nodes: &Nodes) -> BTreeSet<(bool, GroupName)> {
    nodes.take_changed();
    let all = nodes.all();
    let members = all.values().map(|node| Member::of(node)).filter(Member::takes_part);
    members.filter_map(|member| Some((!member.control_plane, member.group?))).collect()
}

struct Follower<'a> {
    client: &'a Client,
    store: &'a str,
    stores: Stores,
    /// What has been published, or reported as missing.
    settled: BTreeMap<GroupName, Option<Found>>,
}

impl Follower<'_> {
    /// Workers wait only for control planes that have a new target. So theirs is read last and published first, and
    /// no worker's is published while one of theirs cannot be.
    async fn look(&mut self, groups: BTreeSet<(bool, GroupName)>) -> Result<()> {
        let mut found = Vec::new();
        for (is_worker, name) in groups.into_iter().rev() {
            found.push((is_worker, Found::in_store(&self.stores, self.store, &name).await, name));
        }
        for (is_worker, config, name) in found.into_iter().rev() {
            let settled = match config {
                Ok(config) => self.settle(name, config).await,
                Err(problem) => Err(problem),
            };
            match settled {
                Err(problem) if is_worker => client::log(&problem.at("follow the store")),
                settled => settled?,
            }
        }
        Ok(())
    }

    async fn settle(&mut self, name: GroupName, config: Option<Found>) -> Result<()> {
        if self.settled.get(&name) == Some(&config) {
            return Ok(());
        }
        match config.as_ref().map(Found::judge) {
            None => tracing::warn!(group = %name, "the store has no instance group {name}"),
            Some((None, findings)) => {
                let errors = findings.iter().filter(|finding| finding.is_error()).map(|error| error.message.as_str());
                let cause = format!("not published: {}", errors.collect::<Vec<_>>().join("; "));
                return Err(Problem::new(Code::ConfigInvalid, cause));
            }
            Some((Some(content), _)) => {
                let (group, is_new) = groups::publish(self.client, &name, &content, Limits::default(), true).await?;
                if let Some(target) = group.spec.target().filter(|_| is_new) {
                    tracing::info!(group = %name, "{name}: published revision {}: {}", target.id.short(), target.summary);
                }
            }
        }
        self.settled.insert(name, config);
        Ok(())
    }
}
