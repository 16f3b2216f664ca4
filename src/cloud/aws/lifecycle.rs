//! Auto Scaling: where the instance is headed, and the hook that holds it back.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::query::{self, AUTO_SCALING};
use super::{Aws, facts};
use crate::cloud::instance::word;
use crate::fetch::retry::{self, Reply, Verdict};
use crate::problem::{Code, Problem, Result};

pub const LIFECYCLE_PATH: &str = "/latest/meta-data/autoscaling/target-lifecycle-state";
const GROUP_TAG_PATH: &str = "/latest/meta-data/tags/instance/aws:autoscaling:groupName";

/// The target lifecycle state, such as `InService` or `Warmed:Stopped`. AWS adds to the list, so it is kept as text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct LifecycleState(String);

impl LifecycleState {
    pub fn is_warm(&self) -> bool {
        self.0.starts_with("Warmed:")
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&str> for LifecycleState {
    fn from(state: &str) -> Self {
        Self(state.trim().to_owned())
    }
}

impl fmt::Display for LifecycleState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    Completed,
    /// The group has no such hook.
    NoHook,
    /// The hook exists, but does not hold this instance at present.
    NothingPending,
}

#[derive(Deserialize)]
struct Described {
    #[serde(rename = "DescribeLifecycleHooksResult")]
    result: HooksResult,
}

#[derive(Deserialize)]
struct HooksResult {
    #[serde(rename = "LifecycleHooks", default)]
    hooks: Hooks,
}

#[derive(Default, Deserialize)]
struct Hooks {
    #[serde(default)]
    member: Vec<Hook>,
}

#[derive(Deserialize)]
struct Hook {
    #[serde(rename = "LifecycleHookName")]
    name: String,
}

#[derive(Deserialize)]
struct DescribedInstances {
    #[serde(rename = "DescribeAutoScalingInstancesResult")]
    result: InstancesResult,
}

#[derive(Deserialize)]
struct InstancesResult {
    #[serde(rename = "AutoScalingInstances", default)]
    instances: Memberships,
}

#[derive(Default, Deserialize)]
struct Memberships {
    #[serde(default)]
    member: Vec<Membership>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Membership {
    instance_id: String,
    auto_scaling_group_name: String,
}

impl Aws {
    /// This instance's group. Needs `autoscaling:DescribeAutoScalingInstances`, unless the metadata shows tags.
    pub async fn auto_scaling_group(&self) -> Result<Option<String>> {
        let imds = self.imds()?;
        if let Some(group) = imds.text(GROUP_TAG_PATH).await?.filter(|group| !group.trim().is_empty()) {
            return Ok(Some(group.trim().to_owned()));
        }
        let id = imds.word(facts::ID).await?;
        let described: DescribedInstances =
            self.ask(&AUTO_SCALING, "DescribeAutoScalingInstances", &[("InstanceIds.member.1", &id)]).await?;
        let own = described.result.instances.member.into_iter().find(|member| member.instance_id == id);
        Ok(own.map(|member| member.auto_scaling_group_name))
    }

    /// `None` outside an Auto Scaling group.
    pub async fn lifecycle_state(&self) -> Result<Option<LifecycleState>> {
        let imds = self.imds()?;
        let state = match imds.text(LIFECYCLE_PATH).await? {
            // Taking a blank for "no group" would start kubelet on a warm instance.
            Some(blank) if blank.trim().is_empty() => Some(imds.required(LIFECYCLE_PATH).await?),
            state => state,
        };
        Ok(word(LIFECYCLE_PATH, state.as_deref())?.map(LifecycleState))
    }

    /// Tells the group to go on with this instance.
    pub async fn complete_lifecycle_action(&self, group: &str, hook: &str) -> Result<Completion> {
        self.end_action(group, hook, "CONTINUE").await
    }

    /// Tells the group to terminate this instance, and launch another.
    pub async fn abandon_lifecycle_action(&self, group: &str, hook: &str) -> Result<Completion> {
        self.end_action(group, hook, "ABANDON").await
    }

    async fn end_action(&self, group: &str, hook: &str, result: &str) -> Result<Completion> {
        self.complete(group, hook, result).await.map_err(|problem| match problem.code {
            Code::CloudApiFailed => Problem { code: Code::LifecycleHookFailed, ..problem },
            _ => problem,
        })
    }

    async fn complete(&self, group: &str, hook: &str, result: &str) -> Result<Completion> {
        let group = ("AutoScalingGroupName", group);
        let asked = [group, ("LifecycleHookNames.member.1", hook)];
        let described: Described = self.ask(&AUTO_SCALING, "DescribeLifecycleHooks", &asked).await?;
        if !described.result.hooks.member.iter().any(|found| found.name == hook) {
            return Ok(Completion::NoHook);
        }
        let id = self.imds()?.word(facts::ID).await?;
        let asked = [group, ("LifecycleHookName", hook), ("InstanceId", &id), ("LifecycleActionResult", result)];
        let service = retry::Service { judge: judge_completion, ..query::SERVICE };
        let reply = self.call(&service, &AUTO_SCALING, "CompleteLifecycleAction", &asked).await?;
        Ok(if reply.status.is_success() { Completion::Completed } else { Completion::NothingPending })
    }
}

/// The refusal has no code of its own: it is a `ValidationError` like any other.
fn judge_completion(reply: &Reply) -> Verdict {
    let idle = reply.status.as_u16() == 400 && reply.describe().to_lowercase().contains("no active lifecycle action");
    if idle { Verdict::Done } else { query::judge(reply) }
}
