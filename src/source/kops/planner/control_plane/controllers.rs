//! kube-controller-manager and kube-scheduler.

use serde_json::json;

use super::keyset::{self, SERVICE_ACCOUNT};
use super::{api_server, cloud_config, component};
use crate::node::pod::Probe;
use crate::node::yaml;
use crate::plan::{Builder, File, Format, Owner};
use crate::problem::{Code, Problem, Result};
use crate::source::kops::planner::{Context, KUBERNETES_CA, Subject, kubelet, static_pod};
use crate::source::kops::settings::{Component, Settings};

const MANAGER: Controller = Controller { name: "kube-controller-manager", port: 10257 };
const SCHEDULER: Controller = Controller { name: "kube-scheduler", port: 10259 };

pub fn plan(cx: &Context, plan: &mut Builder) -> Result<()> {
    let missing = || Problem::new(Code::ConfigInvalid, "ControlPlaneConfig is missing, which this role needs");
    let config = cx.config.control_plane_config.as_ref().ok_or_else(missing)?;
    let manager = component::settings(cx, plan, Component::ControllerManager, &config.kube_controller_manager)?;
    plan_manager(cx, plan, manager)?;
    let scheduler = component::settings(cx, plan, Component::Scheduler, &config.kube_scheduler)?;
    plan_scheduler(cx, plan, scheduler)
}

struct Controller {
    name: &'static str,
    port: i64,
}

impl Controller {
    fn keys(&self, cx: &Context) -> String {
        format!("{}/{}", cx.srv(), self.name)
    }

    fn home(&self) -> String {
        format!("/var/lib/{}", self.name)
    }

    fn kubeconfig(&self) -> String {
        format!("{}/kubeconfig", self.home())
    }

    /// Plans its credentials as a client and as a server, and gives the flags with which it checks its own callers.
    fn prepare(&self, cx: &Context, plan: &mut Builder, settings: &mut Settings) -> Result<Vec<String>> {
        let name = self.name;
        settings.set_default("cpuRequest", "100m");
        let kubeconfig = cx.kubeconfig(plan, name, Subject::client(format!("system:{name}")))?;
        plan.add(File::new(self.kubeconfig(), Format::Yaml, kubeconfig).mode(0o400));
        if !settings.is_set("tlsCertFile") {
            let service = format!("{name}.kube-system.svc.{}", api_server::config(cx)?.cluster_dns_domain);
            let subject = Subject::server(name).names([service]);
            let issued = cx.certificate(plan, &format!("{name}-server"), KUBERNETES_CA, subject)?;
            let stem = format!("{}/server", self.keys(cx));
            let [certificate, key] = component::add_pair(plan, &issued, &stem, &Owner::default());
            settings.set("tlsCertFile", certificate);
            settings.set("tlsPrivateKeyFile", key);
        }
        Ok(["authentication", "authorization"]
            .map(|check| format!("--{check}-kubeconfig={}", self.kubeconfig()))
            .into())
    }

    fn probe(&self) -> Probe {
        Probe { path: "/healthz", port: self.port, https: true, initial_delay: 15, timeout: 15, ..Probe::default() }
    }
}

fn plan_manager(cx: &Context, plan: &mut Builder, mut settings: Settings) -> Result<()> {
    let keys = MANAGER.keys(cx);
    let [ca, ca_key, account_key] = ["ca.crt", "ca.key", "service-account.key"].map(|name| format!("{keys}/{name}"));
    let signer = keyset::keypair(cx, KUBERNETES_CA)?;
    plan.add(signer.certificate_file(ca.clone())?);
    plan.add(signer.key_file(ca_key.clone()));
    plan.add(keyset::keypair(cx, SERVICE_ACCOUNT)?.key_file(account_key.clone()));
    settings.set("rootCAFile", component::cluster_ca(cx));
    settings.set("serviceAccountPrivateKeyFile", account_key);

    let plugins = cx.kubelet.text("volumePluginDirectory").unwrap_or(kubelet::config::volume_plugin_folder(cx));
    let mut flags = MANAGER.prepare(cx, plan, &mut settings)?;
    flags.extend([
        format!("--kubeconfig={}", MANAGER.kubeconfig()),
        format!("--cluster-signing-cert-file={ca}"),
        format!("--cluster-signing-key-file={ca_key}"),
        format!("--flex-volume-plugin-dir={plugins}"),
    ]);
    flags.extend(cx.release.has_in_tree_cloud_config().then(|| format!("--cloud-config={}", cloud_config::IN_TREE)));
    let mut pod = component::pod(cx, MANAGER.name, &settings, flags)?;
    pod.container.liveness = Some(MANAGER.probe());
    static_pod::mount_log(&mut pod);
    component::mount_trust(cx, &mut pod, "cabundle");
    pod.mount("srvkcm", keys);
    pod.mount("varlibkcm", MANAGER.home());
    pod.mount("volplugins", plugins).writable();
    static_pod::install(plan, &pod)
}

fn plan_scheduler(cx: &Context, plan: &mut Builder, mut settings: Settings) -> Result<()> {
    let config = format!("{}/config.yaml", SCHEDULER.home());
    // kops normally sends the whole file as a file asset.
    if !cx.config.file_assets.iter().any(|asset| asset.path == config) {
        plan.add(File::new(&config, Format::Yaml, scheduler_config(cx, &settings)?).mode(0o400));
    }
    let mut flags = SCHEDULER.prepare(cx, plan, &mut settings)?;
    flags.push(format!("--config={config}"));
    if cx.release.scheduler_requires_authentication_lookup() {
        flags.extend(["skip-lookup", "tolerate-lookup-failure"].map(|name| format!("--authentication-{name}=false")));
    }
    let mut pod = component::pod(cx, SCHEDULER.name, &settings, flags)?;
    pod.container.liveness = Some(SCHEDULER.probe());
    if let Some(limit) = settings.integer("maxPersistentVolumes") {
        pod.container.add_env("KUBE_MAX_PD_VOLS", &limit.to_string());
    }
    pod.mount("varlibkubescheduler", SCHEDULER.home());
    pod.mount("srvscheduler", SCHEDULER.keys(cx));
    static_pod::mount_log(&mut pod);
    static_pod::install(plan, &pod)
}

fn scheduler_config(cx: &Context, settings: &Settings) -> Result<String> {
    let mut config = settings.config()?;
    let version = cx.release.scheduler_config_version(cx.kubernetes);
    config.insert("apiVersion".to_owned(), format!("kubescheduler.config.k8s.io/{version}").into());
    config.insert("kind".to_owned(), "KubeSchedulerConfiguration".into());
    if let Some(connection) = config.entry("clientConnection").or_insert(json!({})).as_object_mut() {
        connection.insert("kubeconfig".to_owned(), SCHEDULER.kubeconfig().into());
    }
    yaml::to_string(&config)
}
