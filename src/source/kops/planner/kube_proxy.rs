//! kube-proxy, as a static pod.

use std::net::IpAddr;

use super::{Context, Subject, static_pod};
use crate::node::KUBELET;
use crate::node::pod::{Pod, Priority};
use crate::node::version::Version;
use crate::plan::{Builder, File, Format};
use crate::problem::{Code, Problem, Result};
use crate::source::kops::settings::{Component, Settings};

const FOLDER: &str = "/var/lib/kube-proxy";
const KUBECONFIG: &str = "/var/lib/kube-proxy/kubeconfig";

pub fn plan(cx: &Context, plan: &mut Builder) -> Result<()> {
    let Some(given) = &cx.kube_proxy else { return Ok(()) };
    static_pod::install(plan, &pod(cx, &complete(cx, given.clone())?)?)?;
    let kubeconfig = cx.kubeconfig(plan, "kube-proxy", Subject::client("system:kube-proxy"))?;
    plan.add(File::new(KUBECONFIG, Format::Yaml, kubeconfig).mode(0o400)).only_before(KUBELET);
    Ok(())
}

/// Adds what depends on the machine.
fn complete(cx: &Context, mut settings: Settings) -> Result<Settings> {
    settings.set("hostnameOverride", cx.instance.node_name.clone().unwrap_or_default());
    match settings.text("bindAddress") {
        Some("@aws") => {
            settings.set("bindAddress", cx.required(&cx.instance.private_ipv4, "private address")?.to_string())
        }
        Some(address) if address.parse::<IpAddr>().is_err() => {
            return Err(invalid("bindAddress", "an IP address or @aws"));
        }
        _ => {}
    }
    let needs_nftables = cx.release.prefers_nftables() && cx.distribution.is_nftables_only();
    if needs_nftables
        && cx.kubernetes >= Version(1, 29)
        && matches!(settings.text("proxyMode"), None | Some("iptables"))
    {
        settings.set("proxyMode", "nftables");
    }
    let host = if cx.role.is_control_plane() { "127.0.0.1".to_owned() } else { cx.api_internal_name() };
    settings.set_default("master", format!("https://{host}"));
    settings.set_default("conntrackMaxPerCore", 131_072_i64);
    Ok(settings)
}

fn pod(cx: &Context, settings: &Settings) -> Result<Pod> {
    let flags = vec![format!("--kubeconfig={KUBECONFIG}"), "--oom-score-adj=-998".to_owned()];
    let mut pod = static_pod::new(cx, "kube-proxy", Priority::Node, settings, flags)?;
    pod.container.privileged = true;
    let labels = [("tier", "node"), ("kubernetes.io/managed-by", "nodeup")];
    pod.labels.extend(labels.map(|(name, value)| (name.to_owned(), value.to_owned())));
    static_pod::mount_log(&mut pod);
    pod.mount("kubeconfig", if cx.release.mounts_kube_proxy_folder() { FOLDER } else { KUBECONFIG });
    pod.mount("modules", "/lib/modules");
    pod.mount("ssl-certs-hosts", "/etc/ssl/certs").host_path("/usr/share/ca-certificates");
    if cx.config.uses_legacy_gossip {
        pod.mount("etchosts", "/etc/hosts");
    }
    pod.mount("iptableslock", "/run/xtables.lock").writable().host_type("FileOrCreate");
    Ok(pod)
}

fn invalid(key: &str, expected: &str) -> Problem {
    Problem::new(Code::ConfigInvalid, format!("{}.{key}: expected {expected}", Component::KubeProxy.place()))
}
