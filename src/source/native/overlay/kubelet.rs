//! kubelet's config, flags, labels and taints.
//!
//! kubelet prefers a flag to a drop-in, and a drop-in to its config file. A setting has to get past both.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde_json::Value;

use super::flags::{self, Flags};
use super::{Context, file_at, files, unsupported};
use crate::node::kubelet::config_file;
use crate::node::labels::{self, Taint};
use crate::node::{KUBELET, join, yaml};
use crate::plan::{Builder, File, Format, Probe};
use crate::problem::Result;
use crate::settings::kubelet_keys::is_flag_for;
use crate::settings::node::Node;
use crate::settings::tree::{self, Tree};

/// Their repeats add up. Any other flag of the settings takes the place of the source's.
const CUMULATIVE: [&str; 2] = ["feature-gates", "node-labels"];
const TAINTS: &str = "register-with-taints";

pub fn plan(cx: &Context, plan: &mut Builder) -> Result<()> {
    let (kubelet, node) = (&cx.document.kubelet, &cx.document.node);
    if kubelet.config.is_empty() && kubelet.flags.is_empty() && node.labels.is_empty() && node.taints.is_empty() {
        return Ok(());
    }
    let mut flags = Flags::find(plan).ok_or_else(|| unsupported("[kubelet] or [node]", "give kubelet its flags"))?;
    let mut config = Tree::new();
    for (key, value) in &kubelet.config {
        let inherited = drop_rivals(&mut flags, key, value);
        config.extend(Some(inherited).filter(|it| !it.is_empty()).map(|entries| (key.clone(), entries.into())));
    }
    tree::merge(&mut config, kubelet.config.clone());
    let given: Vec<_> = kubelet.flags.iter().map(|flag| [String::clone(flag)]).collect();
    flags.take(|name| !CUMULATIVE.contains(&name) && given.iter().any(|flag| flags::name_of(flag) == name));
    given.into_iter().for_each(|[flag]| flags.push(flag));
    if !config.is_empty() {
        write_config(plan, &mut flags, &config)?;
    }
    add_labels(node, &mut flags)?;
    add_taints(node, plan, &mut flags)?;
    follow_health_endpoint(plan, &flags, &config);
    flags.save(plan)
}

/// Removes the flags that would overrule this key. If such a flag holds a table, gives its entries, which are to stay.
fn drop_rivals(flags: &mut Flags, path: &str, value: &Value) -> Tree {
    let values = flags.take(|name| is_flag_for(name, path));
    let Value::Object(table) = value else { return Tree::new() };
    for (key, value) in table {
        drop_rivals(flags, &format!("{path}.{key}"), value);
    }
    let entries = values.iter().flat_map(|list| list.split(',')).filter_map(|entry| entry.split_once(['=', '<']));
    let typed = |text: &str| match path {
        "featureGates" => Value::from(text.starts_with(['t', 'T', '1'])),
        _ => text.into(),
    };
    entries.map(|(key, text)| (key.trim().to_owned(), typed(text.trim()))).collect()
}

fn write_config(plan: &mut Builder, flags: &mut Flags, config: &Tree) -> Result<()> {
    let secret = config.contains_key("staticPodURLHeader");
    let mut new_files = Vec::new();
    if let Some(path) = flags.value("config") {
        let file = file_at(plan, &path).and_then(|file| Some((file.clone(), read(file)?)));
        let (file, mut merged) = file.ok_or_else(|| unsupported("kubelet.config", "write kubelet's config file"))?;
        tree::merge(&mut merged, config.clone());
        let content = match file.format {
            Format::Yaml => yaml::to_string(&merged)?.into(),
            _ => config_file(&path, merged).content,
        };
        new_files.push(File { content, ..file });
    } else {
        flags.push(format!("--config={}", join::CONFIG));
        new_files.push(config_file(join::CONFIG, config.clone()));
    }
    let drop_in = |folder: String| config_file(&format!("{folder}/zz-nodeupd.conf"), config.clone());
    new_files.extend(flags.value("config-dir").filter(|folder| !folder.is_empty()).map(drop_in));
    for file in new_files {
        plan.replace(if secret { file.mode(0o600).secret() } else { file }).restarts(KUBELET);
    }
    Ok(())
}

fn read(file: &File) -> Option<Tree> {
    let text = file.text()?;
    serde_json::from_str(text).ok().or_else(|| serde_saphyr::from_str(text).ok())
}

fn add_labels(node: &Node, flags: &mut Flags) -> Result<()> {
    if node.labels.is_empty() {
        return Ok(());
    }
    let own = node.labels.iter().map(|(key, value)| Node::label(key, value).map(|label| label.to_string()));
    let own = own.collect::<Result<Vec<_>>>().map_err(|problem| problem.at("node.labels"))?;
    let earlier = flags.take(|name| name == "node-labels");
    let all = earlier.iter().flat_map(|list| list.split(',')).chain(own.iter().map(String::as_str));
    let by_key: BTreeMap<_, _> = all.filter(|it| !it.is_empty()).map(|it| (it.split('=').next(), it)).collect();
    flags.push(format!("--node-labels={}", labels::to_flag(by_key.values())));
    Ok(())
}

/// The flag replaces all earlier taints, so it has to repeat them.
fn add_taints(node: &Node, plan: &Builder, flags: &mut Flags) -> Result<()> {
    if node.taints.is_empty() {
        return Ok(());
    }
    let earlier = match flags.take(|name| name == TAINTS).last() {
        Some(list) => labels::from_flag(list)?,
        None => configured_taints(plan, flags)?,
    };
    let all = earlier.iter().chain(node.taints.iter().map(|taint| &taint.0));
    let distinct: BTreeMap<_, _> = all.map(|taint| ((taint.key(), taint.effect()), taint)).collect();
    flags.push(format!("--{TAINTS}={}", labels::to_flag(distinct.values())));
    Ok(())
}

fn configured_taints(plan: &Builder, flags: &Flags) -> Result<Vec<Taint>> {
    let main = flags.value("config").and_then(|path| file_at(plan, path));
    let folder = flags.value("config-dir").filter(|folder| !folder.is_empty());
    let drop_ins = files(plan).filter(|file| folder.as_ref().is_some_and(|folder| file.path.starts_with(folder)));
    let last = main.into_iter().chain(drop_ins).filter_map(|file| read(file)?.remove("registerWithTaints")).last();
    let taint = |entry: &Value| {
        let [key, value, effect] = ["key", "value", "effect"].map(|key| entry.get(key).and_then(Value::as_str));
        Taint::new(key.unwrap_or_default(), value.unwrap_or_default(), effect.unwrap_or_default())
    };
    let taints: Result<_> = last.iter().filter_map(Value::as_array).flatten().map(taint).collect();
    taints.map_err(|problem| problem.at("registerWithTaints"))
}

/// The health check would otherwise fail for a kubelet that is well.
fn follow_health_endpoint(plan: &mut Builder, flags: &Flags, config: &Tree) {
    let setting = |flag: &str, key: &str| {
        flags.value(flag).or_else(|| config.get(key).map(|value| value.to_string().trim_matches('"').to_owned()))
    };
    let port = setting("healthz-port", "healthzPort").and_then(|port| port.parse::<u16>().ok());
    let address = setting("healthz-bind-address", "healthzBindAddress").and_then(|it| it.parse::<IpAddr>().ok());
    for check in plan.checks_mut().iter_mut().filter(|check| check.unit.as_str() == KUBELET) {
        let Some(Probe::Http { url }) = &mut check.probe else { continue };
        // Neither can fail for an HTTP URL.
        let _ = port.map(|port| url.set_port(Some(port)));
        let _ = address.filter(|address| !address.is_unspecified()).map(|address| url.set_ip_host(address));
        if port == Some(0) {
            check.probe = None;
        }
    }
}
