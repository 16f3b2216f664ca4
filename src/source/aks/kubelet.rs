//! kubelet's flags, labels and config file, fitted to the kubelet and the machine that they are for.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::config::Config;
use crate::facts::Facts;
use crate::node::kubelet::{BOOTSTRAP_KUBECONFIG, KUBECONFIG, UPSTREAM_RESOLVERS};
use crate::node::version::Version;
use crate::node::{containerd, join};
use crate::problem::{Code, Problem, Result};
use crate::source::kubelet_rules::flags::removed_in;

pub const SERVING_CERTIFICATE: &str = "/etc/kubernetes/certs/kubeletserver.crt";
pub const SERVING_KEY: &str = "/etc/kubernetes/certs/kubeletserver.key";
pub const PROVIDER_CONFIG: &str = "/var/lib/kubelet/credential-provider-config.yaml";
pub const PROVIDER: &str = "acr-credential-provider";
const PROVIDER_FLAGS: [&str; 2] = ["--image-credential-provider-bin-dir", "--image-credential-provider-config"];
const STREAMING_TIMEOUT_ENDS: Version = Version(1, 34);

/// Without a config file, kubelet lets anybody use its API unless it has all of these.
const ACCESS_FLAGS: [&str; 2] = ["--anonymous-auth", "--authorization-mode"];

pub struct Kubelet {
    pub flags: BTreeMap<String, String>,
    pub file: Option<Map<String, Value>>,
    pub warnings: Vec<Problem>,
}

/// What an AKS image has and a stock one may lack.
pub fn wanted_paths(config: &Config) -> impl Iterator<Item = PathBuf> {
    provider_program(&config.kubelet.flags).into_iter().chain([UPSTREAM_RESOLVERS.into()])
}

/// `None` unless the flags ask for AKS' own credential provider.
pub fn provider_program(flags: &BTreeMap<String, String>) -> Option<PathBuf> {
    let [folder, config] = PROVIDER_FLAGS.map(|name| flags.get(name));
    (config? == PROVIDER_CONFIG).then_some(Path::new(folder?).join(PROVIDER))
}

pub fn labels(config: &Config) -> BTreeMap<String, String> {
    let mut labels = config.kubelet.labels.clone();
    if config.kubelet.rotates_serving {
        labels.insert("kubernetes.azure.com/kubelet-serving-ca".to_owned(), "cluster".to_owned());
    }
    labels
}

impl Kubelet {
    pub fn new(config: &Config, facts: &Facts, version: Option<Version>) -> Result<Self> {
        let mut kubelet =
            Self { flags: config.kubelet.flags.clone(), file: config.kubelet.file.clone(), warnings: Vec::new() };
        kubelet.drop_fixed();
        kubelet.drop_removed(version);
        kubelet.drop_what_is_absent(facts);
        kubelet.add_defaults(config);
        if config.kubelet.rotates_serving {
            kubelet.rotate_serving();
        }
        if config.os.swap_megabytes.is_some() {
            kubelet.allow_swap()?;
        }
        Ok(kubelet)
    }

    pub fn has_systemd_cgroups(&self) -> bool {
        self.flags.get("--cgroup-driver").is_some_and(|driver| driver == "systemd")
    }

    pub fn or_flag(&mut self, name: &str, value: &str) {
        self.flags.entry(name.to_owned()).or_insert_with(|| value.to_owned());
    }

    fn warn(&mut self, cause: String) {
        self.warnings.push(Problem::new(Code::ConfigUnsupported, cause).at("kubelet_config.kubelet_flags"));
    }

    /// Removes a setting, as a flag and as a key of the file, where it has this value. Says whether it had.
    fn remove(&mut self, flag: &str, key: &str, value: &str) -> bool {
        let in_flags = self.flags.get(flag).is_some_and(|it| it == value) && self.flags.remove(flag).is_some();
        let file = self.file.as_mut().filter(|file| file.get(key).is_some_and(|it| it == value));
        file.and_then(|file| file.remove(key)).is_some() || in_flags
    }

    /// The join sets these itself.
    fn drop_fixed(&mut self) {
        for (name, path) in
            [("--bootstrap-kubeconfig", BOOTSTRAP_KUBECONFIG), ("--config", join::CONFIG), ("--kubeconfig", KUBECONFIG)]
        {
            if self.flags.remove(name).is_some_and(|given| given != path) {
                self.warn(format!("{name} is dropped, since no other path than {path} is implemented"));
            }
        }
    }

    fn drop_removed(&mut self, version: Option<Version>) {
        let reason =
            |Version(major, minor)| format!("is dropped, since it is retired in kubelet {major}.{minor} and later");
        // kubelet 1.34 still takes the one flag, but it does nothing, and AKS drops it.
        let retired = |name: &str| match name {
            "--streaming-connection-idle-timeout" => Some(STREAMING_TIMEOUT_ENDS),
            _ => removed_in(name.trim_start_matches('-')),
        };
        let dropped = self.flags.keys().filter_map(|name| Some((name.clone(), retired(name)?)));
        for (name, since) in dropped.filter(|(_, since)| version >= Some(*since)).collect::<Vec<_>>() {
            self.flags.remove(&name);
            self.warn(format!("{name} {}", reason(since)));
        }
        let key = "streamingConnectionIdleTimeout";
        if version >= Some(STREAMING_TIMEOUT_ENDS) && self.file.as_mut().and_then(|file| file.remove(key)).is_some() {
            self.warn(format!("{key} {}", reason(STREAMING_TIMEOUT_ENDS)));
        }
    }

    /// kubelet would start no pod without the one, and would not start at all without the other.
    fn drop_what_is_absent(&mut self, facts: &Facts) {
        if !facts.files.contains_key(Path::new(UPSTREAM_RESOLVERS))
            && self.remove("--resolv-conf", "resolvConf", UPSTREAM_RESOLVERS)
        {
            self.warn(format!("--resolv-conf is dropped, since this machine has no {UPSTREAM_RESOLVERS}"));
        }
        if let Some(program) = provider_program(&self.flags).filter(|program| !facts.files.contains_key(program)) {
            self.flags.retain(|name, _| !PROVIDER_FLAGS.contains(&name.as_str()));
            let (flags, program) = (PROVIDER_FLAGS.join(" and "), program.display());
            self.warn(format!("{flags} are dropped, since this machine has no {program}"));
        }
    }

    fn add_defaults(&mut self, config: &Config) {
        self.or_flag("--cgroup-driver", if config.needs_cgroup_v2 == Some(false) { "cgroupfs" } else { "systemd" });
        self.or_flag("--container-runtime-endpoint", &format!("unix://{}", containerd::SOCKET));
        self.or_flag("--enable-server", "true");
        self.or_flag("--runtime-cgroups", "/system.slice/containerd.service");
        self.or_flag("--runtime-request-timeout", "15m");
        self.or_flag("--v", "2");
        self.or_flag("--volume-plugin-dir", "/etc/kubernetes/volumeplugins");
        if self.file.is_none() && !ACCESS_FLAGS.iter().all(|name| self.flags.contains_key(*name)) {
            let settings =
                [("authentication", json!({"x509": {"clientCAFile": join::CA}})), ("rotateCertificates", true.into())];
            self.file = Some(settings.into_iter().map(|(key, value)| (key.to_owned(), value)).collect());
        }
    }

    fn rotate_serving(&mut self) {
        self.remove("--tls-cert-file", "tlsCertFile", SERVING_CERTIFICATE);
        self.remove("--tls-private-key-file", "tlsPrivateKeyFile", SERVING_KEY);
        if !self.file.as_ref().is_some_and(|file| file.contains_key("serverTLSBootstrap")) {
            self.or_flag("--rotate-server-certificates", "true");
        }
    }

    /// By default kubelet does not start on a machine with swap.
    fn allow_swap(&mut self) -> Result<()> {
        let flag = self.flags.get("--fail-swap-on").map(|value| !["false", "f", "0"].contains(&&*value.to_lowercase()));
        match flag.or_else(|| self.file.as_ref()?.get("failSwapOn")?.as_bool()) {
            Some(true) => {
                let cause = "custom_linux_os_config asks for swap, with which fail_swap_on keeps kubelet from starting";
                return Err(Problem::new(Code::ConfigInvalid, cause));
            }
            Some(false) => {}
            None => self.or_flag("--fail-swap-on", "false"),
        }
        Ok(())
    }
}
