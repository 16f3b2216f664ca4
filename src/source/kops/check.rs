//! Validates one of kops' documents by itself, with neither a machine nor a store.

use super::boot::Boot;
use super::release::Release;
use super::release_choice;
use super::schema::NodeupConfig;
use super::settings::{Component, Settings};
use super::snapshot::{Blobs, ChosenRelease, Document, Snapshot};
use crate::facts::{Arch, Facts};
use crate::problem::{Code, Problem, Result};
use crate::secret::Secret;

/// Which kind of document it is, and its warnings.
pub fn check(document: Document) -> Result<(&'static str, Vec<Problem>)> {
    if is_boot_config(&document) {
        let (_, unknown_keys) = document.as_boot_config()?;
        return Boot::parse(document).map(|_| ("kops boot config", unknown_keys));
    }
    let (config, _) = document.as_node_config()?;
    let release = release_choice::choose(None, &config);
    let control_plane = control_plane_warnings(&config, release.release, &document.origin)?;
    // Every node gets all that a worker does. Bare metal asks least of a config, but some settings exist only on AWS.
    let as_worker_on = |cloud| plain_worker(cloud, &document, &config, &release).plan(false);
    let planned = match as_worker_on("metal") {
        Err(problem) if matches!(problem.code, Code::FactsUnavailable | Code::ConfigUnsupported) => as_worker_on("aws"),
        planned => planned,
    };
    let warnings = planned?.warnings.into_iter().chain(control_plane);
    Ok(("kops node config", warnings.filter(|warning| warning.code == Code::ConfigUnknownKey).collect()))
}

/// By a key that only a boot config has, so that a broken one is still judged as what it is meant to be.
fn is_boot_config(document: &Document) -> bool {
    let Ok(keys) = serde_saphyr::from_str::<serde_json::Map<_, _>>(document.text.expose()) else {
        return document.as_boot_config().is_ok();
    };
    let marks = ["InstanceGroupRole", "InstanceGroupName", "CloudProvider", "ConfigBase", "ConfigServer"];
    keys.keys().any(|key| marks.iter().any(|mark| mark.eq_ignore_ascii_case(key)))
}

fn control_plane_warnings(config: &NodeupConfig, release: Release, origin: &str) -> Result<Vec<Problem>> {
    let api_server = config.api_server_config.iter().map(|given| (Component::ApiServer, &given.kube_api_server));
    let others = config.control_plane_config.iter().flat_map(|given| {
        [(Component::ControllerManager, &given.kube_controller_manager), (Component::Scheduler, &given.kube_scheduler)]
    });
    let mut warnings = Vec::new();
    for (component, given) in api_server.chain(others) {
        let settings = Settings::read(component, given, release).map_err(|problem| problem.at(origin))?;
        warnings.extend(settings.warnings().iter().map(|warning| warning.clone().at(origin)));
    }
    Ok(warnings)
}

fn plain_worker(cloud: &str, document: &Document, config: &NodeupConfig, release: &ChosenRelease) -> Snapshot {
    let server = "{servers: ['https://kops-controller.invalid/'], CACertificates: none}";
    let boot = format!("{{CloudProvider: {cloud}, InstanceGroupRole: Node, ConfigServer: {server}}}");
    Snapshot {
        boot: Document { origin: String::new(), text: Secret::new(boot) },
        config: document.clone(),
        objects: Blobs::new(),
        node_secrets: Blobs::new(),
        facts: Facts { arch: first_arch(config).unwrap_or_default(), ..plain_machine() },
        release: release.clone(),
    }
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
