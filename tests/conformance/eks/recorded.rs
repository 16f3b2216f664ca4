//! What nodeadm did and what nodeupd plans, in one form.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use nodeupd::host::hosts;
use nodeupd::plan::{Activity, Content, Id, Kind, Owner, Plan, Resource, Spec};
use serde_json::{Value, json};

use super::case::{Case, Planned, host_records};
use crate::diff::Differences;

pub const CACHE: &str = "/run/eks/nodeadm/config.json";
const DISKS: &str = "nodeupd-local-disks.service";
const RELOAD: &str = "systemctl daemon-reload";
const RESOLVER: &str = "restart systemd-resolved.service";

#[derive(Default)]
pub struct Outcome {
    /// By path: a document's value, or else the text.
    pub files: BTreeMap<String, Value>,
    /// What follows from the files, in any order and however often.
    effects: BTreeSet<String>,
    /// What starts the node, in order.
    steps: Vec<String>,
}

impl Outcome {
    pub fn recorded(case: &Case) -> Result<Self> {
        let mut outcome = Self::default();
        let root = case.folder.join("expected");
        for path in glob::glob(&format!("{}/**/*", glob::Pattern::escape(&root.to_string_lossy())))? {
            let path = path?;
            if path.is_file() {
                outcome.add_file(&Path::new("/").join(path.strip_prefix(&root)?), &fs::read(&path)?)?;
            }
        }
        outcome.files.entry(hosts::PATH.to_owned()).or_insert(records(case.hosts()));
        for command in case.listed("commands") {
            match command {
                // containerd converts the file as it reads it. The recording has the file before conversion.
                "containerd config migrate" => {}
                RELOAD | RESOLVER => _ = outcome.effects.insert(command.to_owned()),
                _ => outcome.steps.push(command.to_owned()),
            }
        }
        Ok(outcome)
    }

    pub fn planned(case: &Case, Planned { plan, cache }: &Planned) -> Result<Self> {
        let mut outcome = Self::default();
        let mut hosts_file = case.hosts().as_bytes().to_vec();
        let mut previous_step: Option<&Id> = None;
        for resource in plan.resources() {
            let step = match &resource.spec {
                Spec::Unit(unit) if unit.name.as_str() == DISKS => disks_command(plan)?,
                _ if resource.extra => continue,
                Spec::Unit(unit) if unit.activity == Activity::Running => format!("restart {}", unit.name),
                Spec::Command(command) => command.steps.concat().join(" "),
                Spec::Hosts(planned) => {
                    hosts_file = hosts::merge(&hosts_file, planned).unwrap_or(hosts_file);
                    ensure!(hosts::merge(&hosts_file, planned).is_none(), "a second pass changes /etc/hosts again");
                    continue;
                }
                _ => {
                    outcome.add_planned_file(resource)?;
                    continue;
                }
            };
            // The order of the list proves nothing, since the engine starts whatever it can.
            if let Some(previous) = previous_step.replace(&resource.id) {
                ensure!(waits_for(plan, resource, previous), "{} does not wait for {previous}", resource.id);
            }
            outcome.steps.push(step);
        }
        outcome.add_file(hosts::PATH.as_ref(), &hosts_file)?;
        outcome.files.insert(CACHE.to_owned(), meaning(CACHE, cache.to_string().as_bytes())?);
        Ok(outcome)
    }

    fn add_planned_file(&mut self, resource: &Resource) -> Result<()> {
        let Spec::File(file) = &resource.spec else { bail!("{} has no counterpart", resource.id) };
        let Content::Bytes(bytes) = &file.content else { bail!("{} has no text", resource.id) };
        ensure!(file.mode == 0o644 && file.owner == Owner::default(), "{} is not root's, with mode 0644", resource.id);
        self.effects.extend(resource.spec.is_unit_file().then(|| RELOAD.to_owned()));
        self.effects.extend(resource.restarts.contains(&"systemd-resolved".into()).then(|| RESOLVER.to_owned()));
        self.add_file(&file.path, bytes)
    }

    fn add_file(&mut self, path: &Path, bytes: &[u8]) -> Result<()> {
        let path = path.display().to_string();
        let value = meaning(&path, bytes).with_context(|| path.clone())?;
        self.files.insert(path, value);
        Ok(())
    }

    pub fn compare(&self, planned: &Self, differences: &mut Differences) {
        for path in self.files.keys().chain(planned.files.keys()).collect::<BTreeSet<_>>() {
            match (self.files.get(path), planned.files.get(path)) {
                (Some(expected), Some(planned)) => differences.equal(path, expected, planned),
                (Some(_), None) => differences.add(path, "missing"),
                _ => differences.add(path, "extra"),
            }
        }
        differences.equal("effects", &self.effects, &planned.effects);
        differences.equal("steps", &self.steps, &planned.steps);
    }
}

fn meaning(path: &str, bytes: &[u8]) -> Result<Value> {
    let Ok(text) = str::from_utf8(bytes) else { return Ok(json!({"hex": hex::encode(bytes)})) };
    Ok(match path {
        hosts::PATH => records(text),
        CACHE => {
            let mut cache: Value = serde_json::from_str(text)?;
            // The recording has whatever metadata the documents had, which has no effect.
            cache["metadata"].take();
            if let Some(config) = cache.pointer_mut("/spec/containerd/config") {
                *config = toml::from_str(config.as_str().context("text")?)?;
            }
            cache
        }
        _ if path.ends_with(".json") || path.contains("/config.json.d/") => serde_json::from_str(text)?,
        _ if path.ends_with(".toml") => toml::from_str(text)?,
        _ if path.ends_with("kubeconfig") => kubeconfig(text)?,
        _ => text.into(),
    })
}

/// nodeupd's lines are in a marked block, and have names in lower case.
pub fn records(text: &str) -> Value {
    json!(host_records(text).collect::<BTreeSet<_>>())
}

/// With nodeupd's token command in place of the `aws` CLI's.
fn kubeconfig(text: &str) -> Result<Value> {
    let mut config: Value = serde_saphyr::from_str(text)?;
    let exec = config.pointer_mut("/users/0/user/exec").context("no exec plugin")?;
    if let [service, action, flag, cluster, region_flag, region] =
        &exec["args"].as_array().context("no args")?.clone()[..]
    {
        let words = json!([exec["command"], service, action, flag, region_flag]);
        ensure!(words == json!(["aws", "eks", "get-token", "--cluster-name", "--region"]), "an unknown command");
        exec["command"] = "/etc/eks/kubelet/nodeupd".into();
        exec["args"] = json!(["eks-token", "--cluster", cluster, "--region", region]);
    }
    Ok(config)
}

/// nodeupd's own command takes the arguments of the image's script.
fn disks_command(plan: &Plan) -> Result<String> {
    let unit = plan.get(&Id::of_path(Kind::File, format!("/etc/systemd/system/{DISKS}"))).context("no unit file")?;
    let Spec::File(nodeupd::plan::File { content: Content::Bytes(bytes), .. }) = &unit.spec else { bail!("no text") };
    let mut lines = str::from_utf8(bytes)?.lines();
    let arguments = lines.find_map(|line| line.strip_prefix("ExecStart=/etc/eks/kubelet/nodeupd local-disks "));
    Ok(format!("setup-local-disks {}", arguments.context("no command")?.replace('"', "")))
}

fn waits_for(plan: &Plan, resource: &Resource, earlier: &Id) -> bool {
    let mut needs = resource.needs.iter().filter_map(|need| plan.get(need));
    resource.needs.contains(earlier) || needs.any(|need| waits_for(plan, need, earlier))
}
