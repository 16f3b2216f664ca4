//! kube-apiserver's static pod, with the sidecar that answers kubelet's probes.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::{NAME, authentication, component, config, folder, store};
use crate::node::distribution::Project;
use crate::node::pod::{Container, Pod, Probe};
use crate::node::version::Version;
use crate::plan::{Builder, File, Format};
use crate::problem::{Code, Problem, Result};
use crate::source::kops::planner::control_plane::cloud_config;
use crate::source::kops::planner::{Context, KUBERNETES_CA, Subject, static_pod};
use crate::source::kops::schema::{BootConfig, NodeupConfig, StaticManifest};
use crate::source::kops::settings::Settings;

/// kubelet's probes have no credentials, so this repeats them with a client certificate.
const SIDECAR: &str = "kube-apiserver-healthcheck";
const SIDECAR_PORT: i64 = 3990;
const SIDECAR_UID: u32 = 10012;
const SIDECAR_SECRETS: &str = "/etc/kubernetes/kube-apiserver-healthcheck/secrets";

#[derive(Deserialize)]
struct Manifest {
    spec: Sidecar,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Sidecar {
    containers: Vec<Value>,
    volumes: Vec<Value>,
}

fn sidecar(config: &NodeupConfig) -> Option<&StaticManifest> {
    config.static_manifests.iter().find(|manifest| manifest.key == SIDECAR)
}

pub fn sidecar_location(boot: &BootConfig, config: &NodeupConfig) -> Option<String> {
    store::location(boot.config_base.as_ref()?, &sidecar(config)?.path)
}

pub fn plan(cx: &Context, plan: &mut Builder, settings: &Settings) -> Result<()> {
    let mut flags = Vec::new();
    if cx.release.has_in_tree_cloud_config()
        && !(cx.release.api_server_drops_cloud_config_flag() && cx.kubernetes >= Version(1, 33))
    {
        flags.push(format!("--cloud-config={}", cloud_config::IN_TREE));
    }
    let mut pod = component::pod(cx, NAME, settings, flags)?;
    // The first issuer signs new tokens, so these must stay behind it.
    let issuers = settings.list("additionalServiceAccountIssuers").iter();
    pod.container.args.extend(issuers.map(|issuer| format!("--service-account-issuer={issuer}")));
    pod.container.env.splice(..0, settings.objects("env").iter().cloned().map(variable));
    set_ports_and_probes(cx, &mut pod.container, settings);
    annotate(cx, &mut pod)?;
    mount(cx, &mut pod, settings)?;
    if sidecar(cx.config).is_some() {
        plan_sidecar(cx, plan, &mut pod)?;
    }
    static_pod::install(plan, &pod)
}

/// kubelet refuses a value that is not a string, whereas kops takes any scalar as one.
fn variable(mut variable: Value) -> Value {
    if let Some(value) = variable.get_mut("value").filter(|value| value.is_number() || value.is_boolean()) {
        *value = value.to_string().into();
    }
    variable
}

fn set_ports_and_probes(cx: &Context, container: &mut Container, settings: &Settings) {
    let secure = settings.integer("securePort").unwrap_or_default();
    let insecure = settings.integer("insecurePort").filter(|port| *port != 0);
    container.ports = [("https", secure)].into_iter().chain(insecure.map(|port| ("local", port))).collect();
    let (port, https) = match insecure {
        _ if sidecar(cx.config).is_some() => (SIDECAR_PORT, false),
        Some(port) => (port, false),
        None => (secure, true),
    };
    let health = Probe { path: "/healthz", port, https, timeout: 15, ..Probe::default() };
    if cx.release.probes_api_server_start(cx.kubernetes) {
        let alive = Probe { path: "/livez", initial_delay: 10, period: 10, ..health };
        container.startup = Some(Probe { timeout: 300, failure_threshold: 30, ..alive });
        container.liveness = Some(Probe { failure_threshold: 8, ..alive });
        container.readiness = Some(Probe { period: 1, failure_threshold: 3, ..health });
    } else {
        container.liveness = Some(Probe { initial_delay: 45, ..health });
    }
}

/// dns-controller points the names in these annotations at the node.
fn annotate(cx: &Context, pod: &mut Pod) -> Result<()> {
    let api = &config(cx)?.api;
    let mut annotate = |key: &str, value: &str| pod.annotations.insert(key.to_owned(), value.to_owned());
    annotate("kubectl.kubernetes.io/default-container", NAME);
    if cx.config.uses_none_dns {
        return Ok(());
    }
    if !api.load_balancer.use_for_internal_api {
        annotate("dns.alpha.kubernetes.io/internal", &cx.api_internal_name());
    }
    if api.dns.is_some() && !api.public_name.is_empty() {
        annotate("dns.alpha.kubernetes.io/external", &api.public_name);
    }
    Ok(())
}

fn mount(cx: &Context, pod: &mut Pod, settings: &Settings) -> Result<()> {
    static_pod::mount_log(pod);
    component::mount_trust(cx, pod, "kubernetesca");
    pod.mount("srvkapi", folder(cx));
    pod.mount("srvsshproxy", if cx.runs(Project::ContainerOs) { "/etc/srv/sshproxy" } else { "/srv/sshproxy" });
    // Whole folders, since the log is rotated by renaming, and the policy may name files beside it.
    if let Some(log) = settings.text("auditLogPath").filter(|path| *path != "-") {
        pod.mount("auditlogpathdir", parent(log)).writable();
    }
    if let Some(policies) = settings.text("auditPolicyFile").map(parent).filter(|policies| *policies != folder(cx)) {
        pod.mount("auditconfigdir", policies);
    }
    if authentication::uses_webhook(&config(cx)?.authentication) {
        pod.mount("authn-config", authentication::WEBHOOK_CONFIG);
    }
    Ok(())
}

fn parent(path: &str) -> String {
    let mut parts = Path::new(path).components();
    parts.next_back();
    let folder = parts.collect::<std::path::PathBuf>().display().to_string();
    if folder.is_empty() { ".".to_owned() } else { folder }
}

fn plan_sidecar(cx: &Context, plan: &mut Builder, pod: &mut Pod) -> Result<()> {
    let no_base = || Problem::new(Code::ConfigInvalid, "staticManifests needs ConfigBase in the boot config");
    let manifest: Manifest = store::document(cx, &sidecar_location(cx.boot, cx.config).ok_or_else(no_base)?)?;
    (pod.sidecars, pod.sidecar_volumes) = (manifest.spec.containers, manifest.spec.volumes);
    let owner = component::add_user(plan, SIDECAR, SIDECAR_UID, Some(SIDECAR_SECRETS));
    let issued = cx.certificate(plan, SIDECAR, KUBERNETES_CA, Subject::client(SIDECAR))?;
    component::add_pair(plan, &issued, &format!("{SIDECAR_SECRETS}/client"), &owner);
    plan.add(File::new(format!("{SIDECAR_SECRETS}/ca.crt"), Format::Pem, issued.ca).owner(owner));
    Ok(())
}
