//! Validates one of kops' documents by itself, with neither a machine nor a store.

use super::boot::Boot;
use super::release::Release;
use super::release_choice;
use super::schema::NodeupConfig;
use super::settings::{Component, Settings};
use super::snapshot::{Blobs, Document, Snapshot};
use crate::facts::{Account, Facts, Interface, OsRelease};
use crate::problem::{Code, Problem, Result};
use crate::secret::Secret;

/// A worker on bare metal needs nothing from a cloud or a store, and every node gets all that a worker does.
const PLAIN_WORKER: &str = "\
CloudProvider: metal
InstanceGroupRole: Node
ConfigServer: {servers: [https://kops-controller.invalid/], CACertificates: none}
";

/// Which kind of document it is, and its warnings.
pub fn check(document: Document) -> Result<(&'static str, Vec<Problem>)> {
    if is_boot_config(&document) {
        let (_, unknown_keys) = document.as_boot_config()?;
        return Boot::parse(document).map(|_| ("kops boot config", unknown_keys));
    }
    let (config, _) = document.as_node_config()?;
    let release = release_choice::choose(None, &config);
    let control_plane = control_plane_warnings(&config, release.release, &document.origin)?;
    let boot = Document { origin: String::new(), text: Secret::new(PLAIN_WORKER.to_owned()) };
    let (objects, node_secrets) = (Blobs::new(), Blobs::new());
    let snapshot = Snapshot { boot, config: document, objects, node_secrets, facts: plain_machine(&config), release };
    let warnings = snapshot.plan(false)?.warnings.into_iter().chain(control_plane);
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

fn plain_machine(config: &NodeupConfig) -> Facts {
    let arch = config.assets.keys().find_map(|name| serde_json::from_value(name.as_str().into()).ok());
    let address = std::net::Ipv4Addr::new(192, 0, 2, 1).into();
    Facts {
        arch: arch.unwrap_or_default(),
        os_release: OsRelease { id: "debian".to_owned(), version_id: "12".to_owned() },
        hostname: "node".to_owned(),
        hostname_resolves_to: vec![address],
        users: vec![Account {
            name: "root".to_owned(),
            uid: 0,
            group: "root".to_owned(),
            gid: 0,
            home: "/root".into(),
        }],
        interface: Some(Interface { name: "eth0".to_owned(), mac: String::new(), addresses: vec![address] }),
        ..Facts::default()
    }
}
