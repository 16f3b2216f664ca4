//! kubelet: its program, its service and its credentials.

pub mod config;
mod image_credentials;
mod mounter;

use super::{Context, KUBERNETES_CA, Needs, Subject};
use crate::cloud::Provider;
use crate::node::distribution::Project;
use crate::node::kubelet::{KUBECONFIG, run};
use crate::node::unit::UnitFile;
use crate::node::{CONTAINERD, KUBELET, guards};
use crate::plan::{Builder, Directory, File, Format, UnitName};
use crate::problem::{Code, Problem, Result};
use crate::source::kops::schema::{BootConfig, NodeupConfig};

const FOLDER: &str = "/var/lib/kubelet";

pub fn needs(boot: &BootConfig, config: &NodeupConfig, needs: &mut Needs) {
    needs.facts.hostname_addresses |= boot.instance_group_role.has_api_server() && boot.cloud_provider != Provider::Aws;
    config::needs(config, needs);
}

pub fn plan(cx: &Context, plan: &mut Builder) -> Result<()> {
    let program = format!("{}/kubelet", program_folder(cx));
    let file = cx.assets.program(plan, "kubelet", &program)?;
    guards::program(plan.add(file).restarts(KUBELET), "kubelet", Some(cx.kubernetes));
    plan.add(Directory::new(FOLDER));
    if let Some(manifests) = cx.kubelet.text("podManifestPath") {
        plan.add(Directory::new(manifests));
    }
    credentials(cx, plan)?;
    let flags = [image_credentials::plan(cx, plan)?, mounter::plan(cx, plan)?].concat();
    config::plan(cx, plan, flags)?;
    slices(cx, plan)?;
    service(cx, plan, &program)
}

fn program_folder(cx: &Context) -> &'static str {
    if cx.runs(Project::Flatcar) { "/opt/kubernetes/bin" } else { cx.tool_folder() }
}

fn service(cx: &Context, plan: &mut Builder, program: &str) -> Result<()> {
    let definition = UnitFile::described("Kubernetes node agent")
        .set("Unit", "After", CONTAINERD)
        .section(
            "Service",
            [
                ("User", "root"),
                ("EnvironmentFile", config::FLAGS),
                ("ExecStart", &format!("{program} \"$DAEMON_ARGS\"")),
                ("Restart", "always"),
                ("RestartSec", "2s"),
                ("StartLimitInterval", "0"),
                ("KillMode", "process"),
                ("CPUAccounting", "true"),
                ("MemoryAccounting", "true"),
            ],
        )
        .section("Service", slice(cx, "kubeletCgroups").map(|slice| ("Slice", slice.to_string())))
        .wanted_by("multi-user.target");
    plan.add(cx.unit_file(&KUBELET.into(), definition.render()?)).restarts(KUBELET);
    run(plan, cx.warming);
    Ok(())
}

/// The slice for the cgroup that this setting names. A nested cgroup has none.
pub fn slice(cx: &Context, setting: &str) -> Option<UnitName> {
    let cgroup = cx.kubelet.text(setting).filter(|_| makes_slices(cx))?;
    Some(UnitName::from(format!("{}.slice", cgroup.trim_matches('/')).as_str())).filter(UnitName::is_valid)
}

fn makes_slices(cx: &Context) -> bool {
    cx.release.always_makes_slices() || cx.kubelet.text("cgroupDriver") == Some("systemd")
}

fn slices(cx: &Context, plan: &mut Builder) -> Result<()> {
    let definition = UnitFile::default().section("Unit", [("DefaultDependencies", "no"), ("Before", "slices.target")]);
    for setting in ["kubeletCgroups", "runtimeCgroups", "systemCgroups"] {
        if let Some(slice) = slice(cx, setting) {
            // Restarting a slice would stop all that runs in it.
            plan.add(cx.unit_file(&slice, definition.render()?));
        }
    }
    Ok(())
}

fn credentials(cx: &Context, plan: &mut Builder) -> Result<()> {
    let srv = cx.srv();
    plan.add(File::new(format!("{srv}/ca.crt"), Format::Pem, cx.ca(KUBERNETES_CA)?).mode(0o600)).restarts(KUBELET);

    // Where the cloud gives no name, kops-controller may know the machine by another than its host name.
    let certain = cx.instance.node_name.is_some();
    let subject = Subject { certain, ..Subject::client(format!("system:node:{}", cx.node_name())) };
    let kubeconfig = cx.kubeconfig(plan, "kubelet", subject.organization("system:nodes"))?;
    let kubeconfig = File::new(KUBECONFIG, Format::Yaml, kubeconfig).mode(0o400);
    plan.add(kubeconfig).only_before(KUBELET).restarts(KUBELET);

    let local = cx.role.has_api_server();
    let subject = if local { serving_subject(cx)? } else { Subject { certain, ..Subject::server(cx.node_name()) } };
    let issued = cx.certificate(plan, "kubelet-server", KUBERNETES_CA, subject)?;
    if local {
        plan.add(Directory::new(srv));
    }
    let [certificate, key] = serving_paths(cx);
    let like_control_plane = local && !cx.release.treats_serving_keys_alike();
    let key = issued.key_file(key).mode(if like_control_plane { 0o600 } else { 0o400 });
    for file in [issued.certificate_file(certificate), key] {
        plan.add(file).restarts(KUBELET).only_before.extend((!like_control_plane).then(|| KUBELET.into()));
    }
    Ok(())
}

/// The certificate's and the key's.
fn serving_paths(cx: &Context) -> [String; 2] {
    ["crt", "key"].map(|suffix| format!("{}/kubelet-server.{suffix}", cx.srv()))
}

fn serving_subject(cx: &Context) -> Result<Subject> {
    let instance = &cx.instance;
    let names: Vec<String> = if cx.provider == Provider::Aws {
        let addresses = [instance.private_ipv4, instance.public_ipv4, instance.ipv6].into_iter().flatten();
        let names = [&instance.id, &instance.local_hostname].into_iter().flatten().cloned();
        names.chain(addresses.map(|address| address.to_string())).collect()
    } else {
        // On Linode the plan itself sets the host name.
        let label = instance.node_name.as_ref().filter(|_| cx.provider == Provider::Linode);
        let hostname = label.unwrap_or(&cx.facts.hostname).clone();
        cx.facts.hostname_resolves_to.iter().map(ToString::to_string).chain([hostname]).collect()
    };
    let first = names.first().filter(|name| !name.is_empty());
    let first = first.ok_or_else(|| Problem::new(Code::FactsUnavailable, "the machine has no name"))?;
    Ok(Subject::server(first).names(&names))
}
