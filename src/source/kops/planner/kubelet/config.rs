//! kubelet's flags and its config file.

use std::net::IpAddr;
use std::path::Path;

use super::serving_paths;
use crate::cloud::Provider;
use crate::node::distribution::Project;
use crate::node::kubelet::{UPSTREAM_RESOLVERS, configuration};
use crate::node::version::Version;
use crate::node::{KUBELET, env, yaml};
use crate::plan::{Builder, File, Format};
use crate::problem::{Code, Problem, Result};
use crate::source::kops::planner::{Context, Needs, containerd};
use crate::source::kops::schema::NodeupConfig;
use crate::source::kops::settings::Settings;

pub const FLAGS: &str = "/etc/sysconfig/kubelet";
const CONFIG: &str = "/var/lib/kubelet/kubelet.conf";

pub fn needs(config: &NodeupConfig, needs: &mut Needs) {
    let has_pod_limit =
        config.kubelet_config.iter().any(|(key, v)| key.eq_ignore_ascii_case("maxPods") && !v.is_null());
    needs.facts.instance_type |= config.networking.uses_enis() && !has_pod_limit;
    needs.facts.paths.insert(UPSTREAM_RESOLVERS.into());
}

pub fn plan(cx: &Context, plan: &mut Builder, more_flags: Vec<String>) -> Result<()> {
    let settings = complete(cx)?;
    let flags = env::arguments(flags(cx, &settings)?.into_iter().chain(more_flags));
    let variables =
        env::render([("DAEMON_ARGS", flags.as_str()), ("HOME", "/root")]).map_err(|p| p.at("KubeletConfig"))?;
    plan.add(File::new(FLAGS, Format::Env, variables)).restarts(KUBELET);
    let file = File::new(CONFIG, Format::Yaml, config_file(cx, &settings)?);
    plan.add(file).only_before(KUBELET).restarts(KUBELET);
    Ok(())
}

/// The config's settings, with those that depend on the machine.
fn complete(cx: &Context) -> Result<Settings> {
    let mut settings = cx.kubelet.clone();
    settings.set("hostnameOverride", cx.instance.node_name.clone().unwrap_or_default());
    settings.set("clientCAFile", format!("{}/ca.crt", cx.srv()));
    // kubelet may not set most labels on its own Node, so kops-controller does.
    settings.unset("nodeLabels");
    settings.set_default("authorizationMode", "Webhook");
    settings.set_default("authenticationTokenWebhook", true);
    settings.set_default("volumePluginDirectory", volume_plugin_folder(cx));
    if cx.runs(Project::Ubuntu)
        || cx.runs(Project::Flatcar)
        || cx.facts.files.contains_key(Path::new(UPSTREAM_RESOLVERS))
    {
        settings.set_default("resolvConf", UPSTREAM_RESOLVERS);
    }
    if cx.config.networking.uses_enis() && !settings.is_set("maxPods") {
        settings.set("maxPods", pod_limit(cx)?);
    }
    if cx.release.configures_kubelet_by_file() {
        settings.set_default("runtimeRequestTimeout", "15m");
    }
    if cx.release.shortens_control_plane_back_off() && cx.role.is_control_plane() && cx.kubernetes >= Version(1, 35) {
        settings.set("crashLoopBackOffMaxContainerRestartPeriod", "1m");
    }
    Ok(settings)
}

/// The usual folder is read-only on the immutable distributions.
pub fn volume_plugin_folder(cx: &Context) -> &'static str {
    match cx.distribution.project {
        Project::ContainerOs => "/home/kubernetes/flexvolume/",
        Project::Flatcar => "/var/lib/kubelet/volumeplugins/",
        _ => "/usr/libexec/kubernetes/kubelet-plugins/volume/exec/",
    }
}

/// Each interface keeps one address for itself, and two pods use the host's network.
fn pod_limit(cx: &Context) -> Result<i64> {
    const KUBERNETES_LIMIT: u64 = 110;
    let machine = cx.required(&cx.facts.ec2_instance_type, "instance type")?;
    let limit = match (machine.maximum_network_interfaces, machine.ipv4_addresses_per_interface) {
        (0, _) | (_, 0) => KUBERNETES_LIMIT,
        (interfaces, addresses) => u64::from(interfaces) * u64::from(addresses - 1) + 2,
    };
    Ok(limit.min(KUBERNETES_LIMIT).cast_signed())
}

/// Where a flag is repeated, kubelet takes the last.
fn flags(cx: &Context, settings: &Settings) -> Result<Vec<String>> {
    let mut flags = settings.flags();
    let lacks_cloud_config = cx.release.drops_cloud_config_flag() && cx.kubernetes >= Version(1, 33);
    if cx.release.has_in_tree_cloud_config() && !lacks_cloud_config {
        flags.push("--cloud-config=/etc/kubernetes/in-tree-cloud.config".to_owned());
    }
    flags.extend(node_address(cx)?.map(|address| format!("--node-ip={address}")));
    if cx.config.networking.is_ipv6_only() {
        flags.push("--node-ip=::".to_owned());
    }
    if !cx.release.configures_kubelet_by_file() {
        let [certificate, key] = serving_paths(cx);
        flags.extend([
            "--runtime-request-timeout=15m".to_owned(),
            format!("--container-runtime-endpoint=unix://{}", containerd::socket(cx)),
            format!("--tls-cert-file={certificate}"),
            format!("--tls-private-key-file={key}"),
        ]);
    }
    flags.push(format!("--config={CONFIG}"));
    Ok(flags)
}

/// The address to register, on a machine that has several.
fn node_address(cx: &Context) -> Result<Option<IpAddr>> {
    let network = &cx.config.networking;
    let has_several = network.uses_enis() || network.cni.as_ref().is_some_and(|cni| cni.uses_secondary_ip);
    match cx.provider {
        Provider::Hetzner => Ok(cx.instance.private_ipv4),
        _ if !has_several => Ok(None),
        // Such an instance has no IPv4 address, and needs none: the IPv6 flag comes later and wins.
        Provider::Aws if network.is_ipv6_only() => Ok(cx.instance.private_ipv4),
        Provider::Aws => cx.required(&cx.instance.private_ipv4, "private address").map(|address| Some(*address)),
        other => {
            let cause = format!("Networking: plugins that use secondary addresses are not supported on {other}");
            Err(Problem::new(Code::ConfigUnsupported, cause))
        }
    }
}

fn config_file(cx: &Context, settings: &Settings) -> Result<String> {
    let mut config = settings.config()?;
    let mut set = |key: &str, value: &str| config.insert(key.to_owned(), value.into());
    if cx.provider == Provider::Aws || (cx.provider == Provider::Azure && cx.release.sets_azure_provider_id()) {
        set("providerID", cx.required(&cx.instance.provider_id, "instance's identity")?);
    }
    if cx.release.configures_kubelet_by_file() {
        let [certificate, key] = serving_paths(cx);
        set("tlsCertFile", &certificate);
        set("tlsPrivateKeyFile", &key);
        set("containerRuntimeEndpoint", &format!("unix://{}", containerd::socket(cx)));
    } else {
        // As nodeup writes it, so that taking over finds nothing to change. The flag has the value.
        set("containerRuntimeEndpoint", "");
    }
    yaml::to_string(&configuration(config))
}
