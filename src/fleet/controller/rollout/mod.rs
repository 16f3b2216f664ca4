//! Hands each group's target out to its nodes. `decide` chooses and does no I/O; `act` and `drain` do.

mod act;
mod census;
mod decide;
mod drain;
mod planes;
#[cfg(test)]
mod tests;
mod turn;

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Client;
use kube::runtime::watcher::Event;
use tokio::time::{sleep, timeout};

use self::act::{Actor, Setback};
pub use self::census::{Census, Member};
use self::decide::{Decision, View, decide};
use self::drain::Drains;
pub use self::planes::Planes;
use self::turn::Clock;
use super::nodes::{Changed, Nodes};
use crate::fetch::retry::jittered;
use crate::fleet::client;
use crate::fleet::groups::{self, Groups};
use crate::fleet::objects::{self, Group, Millis};
use crate::problem::{Code, Problem};

/// What was done by then stays done, and the next pass goes on from there.
const LONGEST_PASS: Duration = Duration::from_secs(60);
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

struct Rollouts {
    actor: Actor,
    census: Census,
    drains: Drains,
    groups: Groups,
    /// Someone else may have changed a group, or a write may have arrived although it seemed to fail.
    is_stale: bool,
    leading_since: Millis,
}

/// Never ends. All that it must remember is in the groups and on the Nodes, so it may be stopped at any point.
pub async fn run(client: &Client, nodes: Nodes) {
    let census = Census::of(&nodes.all());
    let mut rollouts = Rollouts {
        actor: Actor { client: client.clone(), nodes, granted: BTreeMap::new() },
        census,
        drains: Drains::default(),
        groups: Groups::new(),
        is_stale: true,
        leading_since: objects::now(),
    };
    let (mut hints, mut changed, mut pause) = (groups::watch(client), Changed::new(), Duration::ZERO);
    loop {
        rollouts.census.update(&rollouts.actor.nodes, &std::mem::take(&mut changed));
        let silence = || Problem::new(Code::ApiServerUnreachable, "the API server does not answer").into();
        let wait = match timeout(LONGEST_PASS, rollouts.pass()).await.unwrap_or_else(|_| Err(silence())) {
            Ok(wait) => {
                pause = Duration::ZERO;
                wait
            }
            Err(setback) => {
                (rollouts.is_stale, pause) = (true, (pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
                match setback {
                    // News may well make the next try succeed.
                    Setback::Outdated => pause,
                    Setback::Failed(problem) => {
                        client::log(&problem);
                        sleep(jittered(pause)).await;
                        Duration::ZERO
                    }
                }
            }
        };
        tokio::select! {
            biased;
            Some(event) = hints.next() => rollouts.is_stale |= is_news(&event, &rollouts.groups),
            () = rollouts.drains.changed(client) => {}
            names = rollouts.actor.nodes.changed() => changed = names,
            () = sleep(wait) => {}
        }
    }
}

impl Rollouts {
    /// Says how long nothing will be due, unless something changes.
    async fn pass(&mut self) -> Result<Duration, Setback> {
        let mut decision = self.decide();
        if self.is_stale || decision.needs_fresh_groups(&self.groups) {
            self.groups = groups::list(&self.actor.client).await?;
            self.is_stale = false;
            decision = self.decide();
        }
        self.drains.keep(&self.actor.client, &decision.drain);
        let mut wait =
            decision.wake.map_or(Duration::MAX, |at| Duration::from_millis(at.saturating_sub(objects::now())));
        let mut result = self.actor.send(&decision.strays, &self.census).await;
        for steps in decision.groups {
            let Some(group) = self.groups.get_mut(&steps.group) else { continue };
            if steps.progress != group.progress {
                wait = Duration::ZERO;
            }
            // One group's trouble does not hold up the others.
            result = result.and(self.actor.take(steps, group, &self.census).await);
        }
        result.map(|()| wait)
    }

    fn decide(&mut self) -> Decision {
        self.census.aim_at(&self.groups);
        let clock = Clock { now: objects::now(), leading_since: self.leading_since };
        decide(&View { groups: &self.groups, census: &self.census, drains: self.drains.results(), clock })
    }
}

/// The watch also brings the controller's own writes, some of them after later ones.
fn is_news(event: &Event<ConfigMap>, groups: &Groups) -> bool {
    let is_known = |map: &ConfigMap| {
        let known: u64 = groups.get(&Group::name_of(map)?)?.resource_version.parse().ok()?;
        Some(map.metadata.resource_version.as_ref()?.parse::<u64>().ok()? <= known)
    };
    match event {
        Event::Apply(map) => is_known(map) != Some(true),
        Event::Delete(_) | Event::InitDone => true,
        Event::Init | Event::InitApply(_) => false,
    }
}
