//! What the sources give kubelet alike: its usual paths, the frames of its config files, and its unit.

use serde_json::{Map, Value, json};

use super::unit::{self, UnitFile};
use super::{CONTAINERD, KUBELET, health};
use crate::plan::{Activity, Builder, Enablement, File, Format, Id, Kind, Resource, Unit};

pub const KUBECONFIG: &str = "/var/lib/kubelet/kubeconfig";
/// With this one, kubelet gets a certificate and writes the other itself.
pub const BOOTSTRAP_KUBECONFIG: &str = "/var/lib/kubelet/bootstrap-kubeconfig";
/// systemd-resolved's list of real name servers. Pods cannot reach its stub on the loopback address.
pub const UPSTREAM_RESOLVERS: &str = "/run/systemd/resolve/resolv.conf";

/// Makes the keys a `KubeletConfiguration`.
pub fn configuration(mut keys: Map<String, Value>) -> Value {
    keys.entry("apiVersion").or_insert("kubelet.config.k8s.io/v1beta1".into());
    keys.entry("kind").or_insert("KubeletConfiguration".into());
    keys.into()
}

pub fn config_file(path: &str, keys: Map<String, Value>) -> File {
    File::new(path, Format::Json, format!("{:#}\n", configuration(keys)))
}

/// The config that has kubelet ask one program for logins to registries. `provider` is its entry.
pub fn credential_provider_config(mut provider: Value) -> Value {
    if let Some(entry) = provider.as_object_mut() {
        entry.insert("apiVersion".to_owned(), "credentialprovider.kubelet.k8s.io/v1".into());
    }
    json!({"apiVersion": "kubelet.config.k8s.io/v1", "kind": "CredentialProviderConfig", "providers": [provider]})
}

/// `start` is in systemd's syntax, so that it can name the variables of `env_file`.
pub fn definition(env_file: &str, start: &str) -> UnitFile {
    UnitFile::described("Kubernetes node agent")
        .section("Unit", [("After", CONTAINERD), ("Wants", CONTAINERD), ("StartLimitIntervalSec", "0")])
        .section(
            "Service",
            [
                ("EnvironmentFile", "-/etc/environment"),
                ("EnvironmentFile", &unit::literal(env_file)),
                ("ExecStart", start),
                ("Restart", "always"),
                ("RestartSec", "2"),
                ("KillMode", "process"),
                ("CPUAccounting", "true"),
                ("MemoryAccounting", "true"),
            ],
        )
        .wanted_by("multi-user.target")
}

/// An instance that is warming must not join, neither now nor when it boots again.
pub fn run(plan: &mut Builder, warming: bool) -> &mut Resource {
    let unit = if warming {
        Unit::new(KUBELET, Activity::Stopped, Enablement::Disabled)
    } else {
        plan.check(health::kubelet(health::KUBELET_PORT));
        Unit::running(KUBELET)
    };
    let containerd = Some(Id::new(Kind::Unit, CONTAINERD)).filter(|id| plan.contains(id));
    let kubelet = plan.add(unit);
    kubelet.needs.extend(containerd);
    kubelet
}
