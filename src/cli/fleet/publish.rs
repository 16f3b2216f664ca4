//! `nodeupd fleet publish`.

use std::path::PathBuf;
use std::process::ExitCode;

use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;
use kube::core::PartialObjectMeta;
use kube::{Api, Client};

use super::{Cluster, say};
use crate::cli::{check, print_findings};
use crate::fleet::groups::{self, Content, Found, Limits};
use crate::fleet::objects::{GroupName, label};
use crate::problem::{Code, Problem, Result};
use crate::report::status::Finding;
use crate::source::Clients;

#[derive(clap::Args)]
pub struct Arguments {
    /// nodeupconfig.yaml or a NodeConfig, which keeps the group's TOML; or TOML, which keeps the group's config
    #[arg(required_unless_present = "store", conflicts_with = "store")]
    file: Option<PathBuf>,
    /// The group whose nodes get it
    #[arg(long, short)]
    group: GroupName,
    /// Take the group's config from this kops state store, such as s3://BUCKET/CLUSTER
    #[arg(long, value_name = "CONFIG_BASE")]
    store: Option<String>,
    /// Refuse a kops config unless this is its NodeupConfigHash
    #[arg(long, value_name = "HASH")]
    pin: Option<String>,
    #[command(flatten)]
    limits: Limits,
}

pub async fn main(cluster: &Cluster, arguments: &Arguments) -> Result<ExitCode> {
    let (content, findings) = judge(arguments).await?;
    print_findings(&findings);
    let Some(content) = content else { return Ok(ExitCode::FAILURE) };
    match (arguments.pin.as_deref(), content.pin()) {
        (Some(wanted), Some(found)) if wanted != found => {
            let cause = format!("its hash is {found}, but --pin is {}", wanted.escape_debug());
            return Err(Problem::new(Code::InputInvalid, cause).at(&content.origin));
        }
        (Some(_), None) => return Err(Problem::new(Code::InputInvalid, "--pin is only for a kops config")),
        _ => {}
    }
    let (client, name) = (cluster.connect().await?, &arguments.group);
    let (group, is_new) = groups::publish(&client, name, &content, arguments.limits, false).await?;
    if let Some(target) = group.spec.target() {
        let verb = if is_new { "is now" } else { "is already" };
        say(&format!("The target of {name} {verb} revision {}: {}", target.id.short(), target.summary))?;
    }
    if !group.is_running() {
        say(&format!("Its rollout stands still until `nodeupd fleet resume --group {name}`."))?;
    }
    if has_nodes(&client, name).await == Some(false) {
        let cause = format!("no Node has the label {}={name} yet", label::GROUP);
        print_findings(&[Finding::warning(Problem::new(Code::InputDoubtful, cause))]);
    }
    Ok(ExitCode::SUCCESS)
}

async fn judge(Arguments { file, store, group, .. }: &Arguments) -> Result<(Option<Content>, Vec<Finding>)> {
    if let Some(path) = file {
        return Ok(Content::judge(&check::name_of(path), &check::read(path)?));
    }
    let found = Found::in_store(&Clients::default().stores, store.as_deref().unwrap_or_default(), group).await?;
    let missing = || Problem::new(Code::StoreObjectMissing, format!("the store has no instance group {group}"));
    Ok(found.ok_or_else(missing)?.judge())
}

/// `None` if it cannot be told, which is no reason to fail.
async fn has_nodes(client: &Client, name: &GroupName) -> Option<bool> {
    let first = ListParams::default().labels(&format!("{}={name}", label::GROUP)).limit(1);
    Some(!Api::<PartialObjectMeta<Node>>::all(client.clone()).list(&first).await.ok()?.items.is_empty())
}
