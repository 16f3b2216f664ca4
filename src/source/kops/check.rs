//! Validates one of kops' documents by itself, with neither a machine nor a store.

use super::boot::Boot;
use super::release::Release;
use super::release_choice;
use super::schema::{BootConfig, NodeupConfig};
use super::settings::{Component, Settings};
use super::snapshot::{Blobs, ChosenRelease, Document, Snapshot};
use crate::facts::{Arch, Facts};
use crate::input::typed;
use crate::problem::{Code, Problem, Result};
use crate::source::kubelet_rules::{Given, Machine};

/// Adds its warnings, also if it is not valid.
pub fn boot_config(document: Document, warnings: &mut Vec<Problem>) -> Result<()> {
    warnings.extend(document.placed(typed::parse::<BootConfig>(document.text.expose().as_bytes()))?.1);
    Boot::parse(document).map(drop)
}

/// The same for a node config.
pub fn node_config(document: &Document, machine: Machine, warnings: &mut Vec<Problem>) -> Result<()> {
    let (config, unknown_keys) = document.as_node_config()?;
    warnings.extend(unknown_keys);
    let release = release_choice::choose(None, &config);
    components(&config, release.release, machine, warnings)?;
    // Every node gets all that a worker does. Bare metal asks least of a config, but some settings exist only on AWS.
    let as_worker_on = |cloud| plain_worker(cloud, document, &config, &release)?.plan(false);
    match as_worker_on("metal") {
        Err(problem) if matches!(problem.code, Code::FactsUnavailable | Code::ConfigUnsupported) => as_worker_on("aws"),
        planned => planned,
    }
    .map(drop)
}

fn components(config: &NodeupConfig, release: Release, machine: Machine, warnings: &mut Vec<Problem>) -> Result<()> {
    let mut kubelet = Settings::read(Component::Kubelet, &config.kubelet_config, release)?;
    warnings.extend_from_slice(kubelet.warnings());
    // kops-controller sets these, not kubelet.
    kubelet.unset("nodeLabels");
    let mut given = Given::default();
    kubelet.as_flags().into_iter().for_each(|(place, name, value)| given.flag(place, name, &value));
    warnings.extend(given.problems(machine));

    for (component, given) in config.components() {
        warnings.extend_from_slice(Settings::read(component, given, release)?.warnings());
    }
    Ok(())
}

fn plain_worker(cloud: &str, document: &Document, config: &NodeupConfig, release: &ChosenRelease) -> Result<Snapshot> {
    let server = "{servers: ['https://kops-controller.invalid/'], CACertificates: none}";
    let boot = format!("{{CloudProvider: {cloud}, InstanceGroupRole: Node, ConfigServer: {server}}}");
    Ok(Snapshot {
        boot: Document::new("", boot.into())?,
        config: document.clone(),
        objects: Blobs::new(),
        node_secrets: Blobs::new(),
        facts: Facts { arch: first_arch(config).unwrap_or_default(), ..plain_machine() },
        release: release.clone(),
    })
}

fn first_arch(config: &NodeupConfig) -> Option<Arch> {
    config.assets.keys().find_map(|name| serde_json::from_value(name.as_str().into()).ok())
}

fn plain_machine() -> Facts {
    let facts = serde_json::json!({
        "arch": "amd64",
        "osRelease": {"ID": "debian", "VERSION_ID": "12"},
        "hostname": "node",
        "hostnameResolvesTo": ["192.0.2.1"],
        "users": [{"name": "root", "uid": 0, "group": "root", "gid": 0, "home": "/root"}],
        "interface": {"name": "eth0", "mac": "02:00:00:00:00:01", "addresses": ["192.0.2.1"]},
        "metadata": {
            "/latest/meta-data/instance-id": "i-0",
            "/latest/meta-data/instance-type": "any",
            "/latest/meta-data/local-ipv4": "192.0.2.1",
            "/latest/meta-data/ipv6": "2001:db8::1",
            "/latest/meta-data/mac": "02:00:00:00:00:01",
            "/latest/dynamic/instance-identity/document":
                r#"{"region": "any", "availabilityZone": "any", "instanceId": "i-0"}"#,
        },
        "ec2InstanceType": {"name": "any", "maximumNetworkInterfaces": 4, "ipv4AddressesPerInterface": 15, "gpu": false},
    });
    serde_json::from_value(facts).unwrap_or_default()
}
