//! A node that joins with a bootstrap token, which kubelet itself exchanges for a certificate.
//!
//! The paths are those of an AKS node.

mod credentials;
mod token;

use serde_json::{Map, Value, json};
pub use token::Token;

use super::admission::CERT_DIR;
use super::containerd::{self, Config, Layout};
use super::kubelet::{self, BOOTSTRAP_KUBECONFIG, KUBECONFIG};
use super::pod::MANIFESTS;
use super::programs::{self, CNI_PLUGINS, Programs};
use super::unit::{self, UNITS};
use super::version::Version;
use super::{CONTAINERD, HEADER, KUBELET, env, health, kernel, yaml};
use crate::plan::{Builder, Directory, File, Format, Unit};
use crate::problem::Result;

pub const CA: &str = "/etc/kubernetes/certs/ca.crt";
pub const FLAGS: &str = "/etc/default/kubelet";
pub const CONFIG: &str = "/etc/default/kubeletconfig.json";
pub const SYSCTLS: &str = "/etc/sysctl.d/99-force-bridge-forward.conf";

/// With `protectKernelDefaults`, kubelet does not start without the last three.
const KERNEL_SETTINGS: &str = "\
net.bridge.bridge-nf-call-iptables = 1
net.ipv4.conf.all.forwarding = 1
net.ipv4.ip_forward = 1
kernel.panic = 10
kernel.panic_on_oops = 1
vm.overcommit_memory = 1
";

pub struct Join<'a> {
    /// The API server's URL.
    pub server: String,
    /// PEM.
    pub ca: String,
    pub token: Token,
    /// Without those that name the kubeconfigs and the config file.
    pub flags: Vec<String>,
    /// The value of `--node-labels`.
    pub labels: String,
    /// A `KubeletConfiguration`. Without one, kubelet's flags have their older defaults.
    pub config: Option<Map<String, Value>>,
    /// kubelet's path, or its name if systemd is to look for it.
    pub program: &'a str,
    pub containerd: Config,
    pub programs: &'a Programs,
    pub warming: bool,
}

/// runc with systemd's cgroups. `version` is that of the image's containerd, where it is known.
pub fn containerd_config(programs: &Programs, version: Option<Version>) -> Config {
    let version = programs.containerd.as_ref().map_or(version, programs::Program::series);
    let layout = if version >= Some(Version(2, 0)) { Layout::V3 } else { Layout::V2 };
    let mut config = Config::new(layout);
    config.set_runtime(&["containerd", "default_runtime_name"], "runc");
    config.set_handler("runc", &["runtime_type"], "io.containerd.runc.v2");
    config.set_handler("runc", &["options", "SystemdCgroup"], true);
    config.set_images(&["registry", "config_path"], containerd::REGISTRIES);
    if layout == Layout::V2 {
        // Debian's containerd 1 would look elsewhere.
        config.set_runtime(&["cni", "bin_dir"], CNI_PLUGINS);
    }
    if let Some(image) = &programs.pause_image {
        config.set_sandbox_image(image);
    }
    config
}

impl Join<'_> {
    pub fn plan(&self, plan: &mut Builder) -> Result<()> {
        // IPv6 forwarding is left off, since with it the kernel ignores router advertisements.
        kernel::modules(plan, &["br_netfilter", "nf_conntrack", "overlay"]);
        kernel::sysctls(plan, SYSCTLS, format!("{HEADER}{KERNEL_SETTINGS}"));
        for folder in [MANIFESTS, "/etc/cni/net.d"] {
            plan.add(Directory::new(folder).only_if_absent());
        }
        plan.add(File::new(containerd::CONFIG, Format::Toml, self.containerd.render()?)).restarts(CONTAINERD);
        plan.add(Unit::running(CONTAINERD));
        plan.check(health::containerd(containerd::SOCKET));
        self.programs.install(plan, self.program)?;
        for file in self.kubelet_files()? {
            plan.add(file).restarts(KUBELET);
        }
        kubelet::run(plan, self.warming);
        Ok(())
    }

    fn kubelet_files(&self) -> Result<Vec<File>> {
        let mut flags = self.flags.clone();
        flags.extend([format!("--bootstrap-kubeconfig={BOOTSTRAP_KUBECONFIG}"), format!("--kubeconfig={KUBECONFIG}")]);
        flags.extend(self.config.as_ref().map(|_| format!("--config={CONFIG}")));
        let variables = [("KUBELET_FLAGS", env::arguments(flags)), ("KUBELET_NODE_LABELS", self.labels.clone())];
        let mut files = vec![
            File::new(CA, Format::Pem, self.ca.as_str()).mode(0o600),
            File::new(BOOTSTRAP_KUBECONFIG, Format::Yaml, self.bootstrap_kubeconfig()?).mode(0o600).secret(),
            File::new(FLAGS, Format::Env, env::render(variables)?).mode(0o600),
            File::new(format!("{UNITS}/{KUBELET}"), Format::Unit, self.service()?),
            // This hides the drop-in of kubeadm's package, which would replace the command line.
            File::new(format!("{UNITS}/{KUBELET}.d/10-kubeadm.conf"), Format::Unit, HEADER),
        ];
        files.extend(self.config.clone().map(|config| kubelet::config_file(CONFIG, config)));
        Ok(files)
    }

    fn bootstrap_kubeconfig(&self) -> Result<String> {
        let (cluster, user, context) = ("localcluster", "kubelet-bootstrap", "bootstrap-context");
        yaml::to_string(&json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": cluster, "cluster": {"certificate-authority": CA, "server": self.server}}],
            "users": [{"name": user, "user": {"token": self.token.secret()}}],
            "contexts": [{"name": context, "context": {"cluster": cluster, "user": user}}],
            "current-context": context,
        }))
    }

    fn service(&self) -> Result<String> {
        let folder = self.flags.iter().rev().find_map(|flag| flag.strip_prefix("--cert-dir=")).unwrap_or(CERT_DIR);
        let before = [
            credentials::follow_server(&self.server, KUBECONFIG),
            credentials::follow_ca(&self.ca, folder, KUBECONFIG),
        ];
        // A full disk must not keep kubelet from starting.
        let before = before.map(|words| unit::command(words).map(|line| ("ExecStartPre", format!("-{line}"))));
        let before = before.into_iter().collect::<Result<Vec<_>>>()?;
        let start = format!("{} --node-labels=${{KUBELET_NODE_LABELS}} $KUBELET_FLAGS", unit::command([self.program])?);
        kubelet::definition(FLAGS, &start).section("Service", before).render()
    }
}
