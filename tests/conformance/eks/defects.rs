//! The right result for the cases marked `upstreamDefect`. Each rule corrects one kind of fault, wherever it shows.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use regex_lite::Regex;
use serde_json::{Value, json};

use super::case::{Case, Planned, host_records};
use super::recorded::{CACHE, Outcome};

const ENVIRONMENT: &str = "/etc/eks/kubelet/environment";
const KUBECONFIG: &str = "/var/lib/kubelet/kubeconfig";
const BOOTSTRAP_KUBECONFIG: &str = "/var/lib/kubelet/bootstrap-kubeconfig";

/// `/etc/hosts` and the cache need no rule: every case is checked for a second pass, and for reading back.
pub fn correct(case: &Case, planned: &Planned, expected: &mut Outcome) -> Result<()> {
    let source = String::from_utf8_lossy(case.source.as_deref().unwrap_or_default());
    replace_in(expected, ENVIRONMENT, r"(--node-ip=\S+)(\n[0-9a-f:]+)+", "$1")?;
    for path in expected.files.keys().filter(|path| path.ends_with("environment.conf")).cloned().collect::<Vec<_>>() {
        replace_in(expected, &path, r#"(?m)([^\\](\\\\)*\\")$"#, "$1\"")?;
    }
    dns_address(expected)?;
    let integers: Vec<u64> =
        Regex::new(r"\d{16,}")?.find_iter(&source).filter_map(|it| it.as_str().parse().ok()).collect();
    expected.files.values_mut().for_each(|value| restore_integers(value, &integers));
    let last_switch = Regex::new(r"enableOutpost\W+(true|false)")?.captures_iter(&source).last();
    if last_switch.is_some_and(|switch| &switch[1] == "false") {
        turn_outpost_off(expected)?;
    }
    if Regex::new(r"(?ms)^kind:.*^---\s*\napiVersion:")?.is_match(&source) {
        ensure!(planned.warns_of("only the first YAML document"), "no warning of the second document");
    }
    Ok(())
}

fn replace_in(expected: &mut Outcome, path: &str, pattern: &str, with: &str) -> Result<()> {
    let file = expected.files.get_mut(path).context(path.to_owned())?;
    *file = Regex::new(pattern)?.replace_all(file.as_str().context("text")?, with).into();
    Ok(())
}

/// One that is outside the service range, or is no address, becomes the range's tenth. Any other loses its leading zeros.
fn dns_address(expected: &mut Outcome) -> Result<()> {
    let range: IpNet = expected.files[CACHE]["spec"]["cluster"]["cidr"].as_str().context("cidr")?.parse()?;
    let config = expected.files.get_mut("/etc/kubernetes/kubelet/config.json").context("kubelet's config")?;
    let recorded = config["clusterDNS"][0].as_str().and_then(|address| address.parse::<IpAddr>().ok());
    let tenth = range.hosts().find(|host| last_byte(*host) & 0xf == 10);
    let sound = recorded.filter(|address| range.contains(address) && last_byte(*address) == 10);
    config["clusterDNS"] = json!([sound.or(tenth)]);
    Ok(())
}

fn last_byte(address: IpAddr) -> u8 {
    match address {
        IpAddr::V4(address) => address.octets()[3],
        IpAddr::V6(address) => address.octets()[15],
    }
}

/// A number that is one of the input's integers, rounded, becomes that integer again.
fn restore_integers(value: &mut Value, integers: &[u64]) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| restore_integers(item, integers)),
        Value::Object(entries) => entries.values_mut().for_each(|entry| restore_integers(entry, integers)),
        _ => {
            if let Some(exact) = integers.iter().find(|exact| value.as_f64() == Some(**exact as f64)) {
                *value = json!(exact);
            }
        }
    }
}

fn turn_outpost_off(expected: &mut Outcome) -> Result<()> {
    let cluster = &mut expected.files.get_mut(CACHE).context("the cache")?["spec"]["cluster"];
    cluster["enableOutpost"] = false.into();
    let name = cluster["name"].clone();
    if let Some(mut kubeconfig) = expected.files.remove(BOOTSTRAP_KUBECONFIG) {
        kubeconfig["users"][0]["user"]["exec"]["args"][2] = name;
        expected.files.insert(KUBECONFIG.to_owned(), kubeconfig);
    }
    replace_in(expected, ENVIRONMENT, r"--bootstrap-kubeconfig=\S+ ", "")
}

pub fn is_wrong_refusal(error: &str) -> bool {
    looked_up(error).is_some()
}

/// The host and port that nodeadm took for a host name.
fn looked_up(error: &str) -> Option<(String, String)> {
    let found = Regex::new(r"lookup ([^\s:]+):(\d+): no such host").ok()?.captures(error)?;
    Some((found[1].to_owned(), found[2].to_owned()))
}

pub fn judge_refusal(case: &Case, error: &str, planned: &Planned) -> Result<()> {
    let Some((host, port)) = looked_up(error) else { return super::plain::judge(case, planned) };
    let server = &Outcome::planned(case, planned)?.files[BOOTSTRAP_KUBECONFIG]["clusters"][0]["cluster"]["server"];
    ensure!(server.as_str().is_some_and(|url| url.contains(&format!("{host}:{port}"))), "the server is {server}");
    let host = host.to_lowercase();
    let addresses: Vec<_> = host_records(case.hosts()).filter(|(_, name)| *name == host).map(|(at, _)| at).collect();
    let records = planned.plan.resources().iter().find_map(|resource| match &resource.spec {
        nodeupd::plan::Spec::Hosts(hosts) => Some(&hosts.records),
        _ => None,
    });
    ensure!(records == Some(&[(host, addresses)].into()), "the planned names are {records:?}");
    Ok(())
}
