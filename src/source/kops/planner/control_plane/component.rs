//! What the static pods of the control plane have in common.

use std::path::Path;

use serde_json::{Map, Value};

use crate::node::distribution::Family;
use crate::node::pod::{Pod, Priority};
use crate::plan::{Builder, Directory, Owner, User};
use crate::problem::Result;
use crate::source::kops::planner::{Context, Issued, static_pod};
use crate::source::kops::settings::{Component, Settings};

const TRUST_FOLDERS: [&str; 3] = ["/etc/ssl", "/etc/pki/tls", "/etc/pki/ca-trust"];
/// The runtime makes a missing folder, which it could not do under the read-only `/usr` of other distributions.
const MORE_TRUST_FOLDERS: [&str; 6] =
    ["/usr/share/ssl", "/usr/ssl", "/usr/lib/ssl", "/usr/local/openssl", "/var/ssl", "/etc/openssl"];

pub fn settings(cx: &Context, plan: &mut Builder, component: Component, map: &Map<String, Value>) -> Result<Settings> {
    let settings = Settings::read(component, map, cx.release)?;
    settings.warnings().iter().for_each(|warning| plan.warn(warning.clone()));
    Ok(settings)
}

pub fn pod(cx: &Context, name: &str, settings: &Settings, flags: Vec<String>) -> Result<Pod> {
    let mut pod = static_pod::new(cx, name, Priority::Cluster, settings, flags)?;
    for (name, value) in proxy_variables(cx) {
        pod.container.add_env(name, &value);
    }
    Ok(pod)
}

pub fn proxy_variables(cx: &Context) -> Vec<(&'static str, String)> {
    let Some(proxy) = &cx.config.networking.egress_proxy else { return Vec::new() };
    let url = match (proxy.http_proxy.host.expose(), proxy.http_proxy.port) {
        (host, 0) => format!("http://{host}"),
        (host, port) => format!("http://{host}:{port}"),
    };
    let excludes = &proxy.excludes;
    vec![
        ("http_proxy", url.clone()),
        ("https_proxy", url),
        ("NO_PROXY", excludes.clone()),
        ("no_proxy", excludes.clone()),
    ]
}

/// What it takes to call the cloud and other outside services, and the cluster's CA under this volume name.
pub fn mount_trust(cx: &Context, pod: &mut Pod, ca_volume: &str) {
    let more: &[&str] = match cx.distribution.family() {
        Family::Immutable => &["/usr/share/ca-certificates"],
        Family::Debian | Family::Rhel => &MORE_TRUST_FOLDERS,
    };
    for folder in TRUST_FOLDERS.iter().chain(more) {
        pod.mount(folder.replace('/', ""), *folder);
    }
    if cx.release.has_in_tree_cloud_config() {
        pod.mount("cloudconfig", super::cloud_config::IN_TREE);
    }
    pod.mount(ca_volume, cluster_ca(cx));
}

pub fn cluster_ca(cx: &Context) -> String {
    format!("{}/ca.crt", cx.srv())
}

/// Plans `STEM.crt` and `STEM.key` with their folder, and gives their paths.
pub fn add_pair(plan: &mut Builder, issued: &Issued, stem: &str, owner: &Owner) -> [String; 2] {
    let [certificate, key] = ["crt", "key"].map(|suffix| format!("{stem}.{suffix}"));
    if let Some(folder) = Path::new(stem).parent() {
        plan.add(Directory::new(folder));
    }
    plan.add(issued.certificate_file(certificate.clone()).owner(owner.clone()));
    plan.add(issued.key_file(key.clone()).owner(owner.clone()));
    [certificate, key]
}

/// The account of a container that does not run as root. Its number is fixed in kops' manifests.
pub fn add_user(plan: &mut Builder, name: &str, uid: u32, home: Option<&str>) -> Owner {
    plan.add(User { name: name.to_owned(), uid, shell: "/sbin/nologin".into(), home: home.map(Into::into) });
    Owner::user(name)
}
