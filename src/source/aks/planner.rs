//! Plans an AKS node: the shared token join, and what AKS has beyond it.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::azure_json;
use super::config::Config;
use super::kubelet::{self, Kubelet};
use crate::cloud::Provider;
use crate::facts::{Facts, Wanted};
use crate::node::admission::{self, Expected};
use crate::node::join::{self, Join};
use crate::node::kubelet::credential_provider_config;
use crate::node::programs::{Program, Programs};
use crate::node::unit::{UNITS, UnitFile};
use crate::node::version::Version;
use crate::node::{KUBELET, containerd, yaml};
use crate::plan::{Builder, Certificate, File, Format, Part};
use crate::problem::{Code, Problem, Result};

/// Where an AKS image has kubelet, and where a downloaded one goes.
pub const KUBELET_PROGRAM: &str = "/opt/bin/kubelet";
const SERVING_HOURS: u32 = 7300 * 24;

pub fn wanted(config: &Config) -> Wanted {
    Wanted { paths: kubelet::wanted_paths(config).chain([KUBELET_PROGRAM.into()]).collect(), ..Wanted::default() }
}

pub struct Node<'a> {
    pub config: &'a Config,
    pub facts: &'a Facts,
}

impl Node<'_> {
    /// `installed` is the release of the kubelet that the machine has. Gives the warnings.
    pub fn plan(
        &self,
        plan: &mut Builder,
        programs: &Programs,
        installed: Option<Version>,
        warming: bool,
    ) -> Result<Vec<Problem>> {
        let Self { config, facts } = self;
        let version = programs.kubelet.as_ref().map_or(installed, Program::series).or(config.kubernetes);
        let mut kubelet = Kubelet::new(config, facts, version)?;
        if version >= Some(Version(1, 29))
            && config.azure.uses_instance_metadata()
            && !facts.metadata.0.is_empty()
            && let Some(address) = Provider::Azure.instance(&facts.metadata)?.private_ipv4
        {
            kubelet.or_flag("--node-ip", &address.to_string());
        }
        let is_at_aks_path = programs.kubelet.is_some() || facts.files.contains_key(Path::new(KUBELET_PROGRAM));
        let labels: Vec<_> = kubelet::labels(config).iter().map(|(key, value)| format!("{key}={value}")).collect();
        let join = Join {
            server: self.server(),
            ca: config.ca.clone(),
            token: config.token.clone(),
            flags: kubelet.flags.iter().map(|(name, value)| format!("{name}={value}")).collect(),
            labels: labels.join(","),
            config: kubelet.file.clone(),
            program: if is_at_aks_path { KUBELET_PROGRAM } else { "kubelet" },
            containerd: self.containerd(programs, &kubelet),
            programs,
            warming,
        };
        join.plan(plan)?;
        config.os.plan(plan)?;
        plan.add(File::new(azure_json::PATH, Format::Json, config.azure.render()).mode(0o600).secret());
        if let Some(key) = &config.api_server_key {
            plan.add(File::new("/etc/kubernetes/certs/apiserver.crt", Format::Exact, key.as_str()));
        }
        if !config.kubelet.rotates_serving {
            serving_certificate(plan, &self.name()?);
        }
        if kubelet::provider_program(&kubelet.flags).is_some() {
            credential_provider(plan)?;
        }
        // From this release on, kubelet feeds systemd's watchdog.
        if version >= Some(Version(1, 32)) {
            let drop_in = UnitFile::default().set("Service", "WatchdogSec", "60s").render()?;
            plan.add(File::new(format!("{UNITS}/{KUBELET}.d/10-watchdog.conf"), Format::Unit, drop_in))
                .restarts(KUBELET);
        }
        if config.azure.uses_instance_metadata() {
            let cause = "keeping pods from Azure's WireServer, where they could get the bootstrap token, is not \
                         implemented: drop forwarded TCP to its ports 80 and 32526 in the image's firewall";
            kubelet.warnings.push(Problem::new(Code::ConfigUnsupported, cause));
        }
        Ok(kubelet.warnings)
    }

    pub fn admission(&self) -> Result<Expected> {
        Ok(Expected {
            server: self.config.server.clone(),
            ca: self.config.ca.clone(),
            token: self.config.token.secret().clone(),
            node_name: self.name()?,
            labels: kubelet::labels(self.config),
            cert_dir: PathBuf::from(self.flag("--cert-dir").unwrap_or(admission::CERT_DIR)),
        })
    }

    fn flag(&self, name: &str) -> Option<&str> {
        self.config.kubelet.flags.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The name that kubelet gives its Node.
    fn name(&self) -> Result<String> {
        let name = self.flag("--hostname-override").unwrap_or(&self.facts.hostname).trim().to_lowercase();
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c)) {
            let cause = format!("{name:?} cannot be a Node's name: correct the host name, or --hostname-override");
            return Err(Problem::new(Code::ConfigInvalid, cause));
        }
        Ok(name)
    }

    fn server(&self) -> String {
        let url = &self.config.server;
        format!("https://{}:{}", url.host_str().unwrap_or_default(), url.port().unwrap_or(443))
    }

    fn containerd(&self, programs: &Programs, kubelet: &Kubelet) -> containerd::Config {
        let mut settings = join::containerd_config(programs, None);
        settings.set_handler("runc", &["options", "SystemdCgroup"], kubelet.has_systemd_cgroups());
        let given = self.config.pause_image.as_deref().or(self.flag("--pod-infra-container-image"));
        if let Some(image) = programs.pause_image.as_deref().or(given) {
            settings.set_sandbox_image(image);
        }
        if let Some(folder) = &self.config.kubelet.container_data_dir {
            settings.set(&["root"], folder.as_str());
        }
        settings
    }
}

fn serving_certificate(plan: &mut Builder, host: &str) {
    let name = "kubelet-server";
    plan.add(Certificate::self_signed(name, host, SERVING_HOURS));
    let certificate = File::new(kubelet::SERVING_CERTIFICATE, Format::Pem, vec![Part::Certificate(name.to_owned())]);
    let key = File::new(kubelet::SERVING_KEY, Format::Pem, vec![Part::Key(name.to_owned())]).mode(0o600);
    for file in [certificate, key] {
        plan.add(file).restarts(KUBELET);
    }
}

/// Has kubelet ask the image's own provider for logins to Azure Container Registry.
fn credential_provider(plan: &mut Builder) -> Result<()> {
    let hosts =
        ["*", "*.*.geo"].iter().flat_map(|start| ["io", "cn", "de", "us"].map(|end| format!("{start}.azurecr.{end}")));
    let text = yaml::to_string(&credential_provider_config(json!({
        "name": kubelet::PROVIDER,
        "matchImages": hosts.collect::<Vec<_>>(),
        "defaultCacheDuration": "10m",
        "args": [azure_json::PATH],
    })))?;
    plan.add(File::new(kubelet::PROVIDER_CONFIG, Format::Yaml, text)).restarts(KUBELET);
    Ok(())
}
