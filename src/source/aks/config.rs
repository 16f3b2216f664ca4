//! The node config, read and validated. Every field of the schema is either used or reported.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;

use serde_json::{Map, Value};
use url::Url;

use super::azure_json::AzureJson;
use super::message::Message;
use super::os::Os;
use super::{json, kubelet_file};
use crate::node::join::Token;
use crate::node::labels::{self, Label, Taint};
use crate::node::version::Version;
use crate::pki;
use crate::problem::{Code, Problem, Result};

const UNIMPLEMENTED: &[&str] = &[
    "azure_private_registry_server",
    "bootstrap_profile_container_registry_server",
    "containerd_config",
    "cse_timeout",
    "custom_ca_certs",
    "custom_cloud_config",
    "custom_search_domain_config",
    "disable_pubkey_auth",
    "enable_artifact_streaming",
    "enable_hosts_config_agent",
    "enable_unattended_upgrade",
    "enabled_features",
    "gpu_config",
    "http_proxy_config",
    "imds_restriction_config",
    "ipv6_dual_stack_enabled",
    "is_kata",
    "kube_proxy_url",
    "linux_admin_username",
    "local_dns_profile",
    "message_of_the_day",
    "outbound_command",
    "private_egress_proxy_address",
    "provision_output",
    "runc_config",
    "service_account_image_pull_profile",
];

const SECURE_TLS: &[&str] = &[
    "secure_tls_bootstrapping_aad_resource",
    "secure_tls_bootstrapping_custom_client_download_url",
    "secure_tls_bootstrapping_get_access_token_timeout",
    "secure_tls_bootstrapping_get_attested_data_timeout",
    "secure_tls_bootstrapping_get_credential_timeout",
    "secure_tls_bootstrapping_get_instance_data_timeout",
    "secure_tls_bootstrapping_get_nonce_timeout",
    "secure_tls_bootstrapping_user_assigned_identity_id",
    "secure_tls_bootstrapping_validate_kubeconfig_timeout",
];

const DOWNLOADS: [&str; 4] =
    ["kube_binary_url", "custom_kube_binary_url", "private_kube_binary_url", "linux_credential_provider_url"];

pub struct Config {
    pub kubernetes: Option<Version>,
    pub server: Url,
    /// PEM.
    pub ca: String,
    pub token: Token,
    /// PEM.
    pub api_server_key: Option<String>,
    pub pause_image: Option<String>,
    pub needs_cgroup_v2: Option<bool>,
    pub kubelet: Kubelet,
    pub azure: AzureJson,
    pub os: Os,
}

pub struct Kubelet {
    /// By name, with its dashes. The labels are not among them.
    pub flags: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
    /// `None` unless it is enabled.
    pub file: Option<Map<String, Value>>,
    /// Whether the cluster signs the serving certificate. The file says so even where it is not enabled.
    pub rotates_serving: bool,
    pub container_data_dir: Option<String>,
}

impl Config {
    /// Adds a note for each field that is unknown, or set and not implemented.
    pub fn parse(text: &str, notes: &mut Vec<Problem>) -> Result<Self> {
        Message::read(json::object(text)?, notes, Self::read)?
    }

    /// What is missing is the inner error, so that a misspelt key, its likeliest cause, is noted first.
    fn read(config: &mut Message) -> Result<Result<Self>> {
        if !matches!(config.text("version")?.as_deref(), Some("v0" | "v1")) {
            return Err(config.invalid("version", "must be \"v1\""));
        }
        let (server, api_server_key) =
            config.message("api_server_config", |api| Ok((server(api)?, api.base64("api_server_public_key")?)))?;
        let (ca, token) = (ca(config)?, config.message("bootstrapping_config", token)?);
        let (kubernetes, needs_cgroup_v2) = (kubernetes(config)?, config.flag("needs_cgroupv2")?);
        let pause_image = config.message("kube_binary_config", pause_image)?;
        let kubelet = config.message("kubelet_config", Kubelet::read)?;
        let (azure, os) = (AzureJson::read(config)?, config.message("custom_linux_os_config", Os::read)?);
        read_unused(config)?;
        Ok(match (server, ca, token) {
            (Some(server), Some(ca), Some(token)) => Ok(Self {
                kubernetes,
                server,
                ca,
                token,
                api_server_key,
                pause_image,
                needs_cgroup_v2,
                kubelet,
                azure,
                os,
            }),
            (server, ca, token) => {
                let missing = [
                    server.is_none().then_some("api_server_config.api_server_name"),
                    ca.is_none().then_some("kubernetes_ca_cert"),
                    token.is_none().then_some("bootstrapping_config.tls_bootstrapping_token"),
                ];
                let missing = missing.into_iter().flatten().collect::<Vec<_>>().join(", ");
                Err(Problem::new(Code::ConfigInvalid, format!("the node cannot join without {missing}")))
            }
        })
    }
}

fn kubernetes(config: &mut Message) -> Result<Option<Version>> {
    let field = "kubernetes_version";
    let text = config.text(field)?;
    text.map(|text| Version::parse(&text).ok_or_else(|| config.invalid(field, "must be a version, such as 1.34.1")))
        .transpose()
}

/// AKS allows only a host here, and implies port 443.
fn server(api: &mut Message) -> Result<Option<Url>> {
    let field = "api_server_name";
    let Some(name) = api.text(field)? else { return Ok(None) };
    let name = if name.parse::<Ipv6Addr>().is_ok() { format!("[{name}]") } else { name };
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:[]".contains(c));
    let url = format!("https://{name}").parse().ok().filter(|_| is_plain);
    url.map(Some).ok_or_else(|| api.invalid(field, "must be HOST or HOST:PORT"))
}

fn ca(config: &mut Message) -> Result<Option<String>> {
    let field = "kubernetes_ca_cert";
    match config.base64(field)? {
        Some(pem) if pki::expiry(&pem).is_none() => Err(config.invalid(field, "must be a PEM certificate, in base64")),
        pem => Ok(pem),
    }
}

fn token(bootstrapping: &mut Message) -> Result<Option<Token>> {
    let (field, method_field) = ("tls_bootstrapping_token", "bootstrapping_auth_method");
    let token = bootstrapping.text(field)?.map(|text| text.parse::<Token>()).transpose();
    let token = token.map_err(|problem| problem.at(bootstrapping.place(field)))?;
    let methods = ["BOOTSTRAP_TOKEN", "SECURE_TLS_BOOTSTRAPPING", "ARC_MSI", "AZURE_MSI"];
    match bootstrapping.choice(method_field, "BOOTSTRAPPING_AUTH_METHOD", &methods)? {
        None | Some("BOOTSTRAP_TOKEN") => {}
        Some(method) if token.is_some() => {
            bootstrapping.report(method_field, format_args!("{method} is not implemented, so the token is used"));
        }
        Some(method) => {
            let cause = format!("{method} is not implemented, and there is no {field} to use instead");
            return Err(Problem::new(Code::ConfigUnsupported, cause).at(bootstrapping.place(method_field)));
        }
    }
    let ways = ["GENERATE_CSR", "USE_BOOTSTRAPPING_AUTH"];
    only(bootstrapping, "cluster_join_method", "CLUSTER_JOIN_METHOD", &ways)?;
    bootstrapping.unimplemented(SECURE_TLS)?;
    Ok(token)
}

fn pause_image(binaries: &mut Message) -> Result<Option<String>> {
    for field in DOWNLOADS {
        if binaries.text(field)?.is_some() {
            binaries.report(field, "is not implemented, since nodeupd downloads nothing without a checksum");
        }
    }
    binaries.text("pod_infra_container_image_url")
}

/// An enum of which only the first value is implemented.
fn only(message: &mut Message, name: &str, prefix: &str, values: &[&'static str]) -> Result<()> {
    if let Some(value) = message.choice(name, prefix, values)?.filter(|value| Some(value) != values.first()) {
        message.report(name, format_args!("{value} is not implemented, and has no effect"));
    }
    Ok(())
}

/// The fields that nothing is planned from.
fn read_unused(config: &mut Message) -> Result<()> {
    if config.is_on("pre_provision_only")? {
        let cause = "pre_provision_only is not implemented, and a machine that is to become an image must not join";
        return Err(Problem::new(Code::ConfigUnsupported, cause));
    }
    if config.flag("enable_ssh")? == Some(false) {
        config.report("enable_ssh", "false is not implemented: SSH stays as the image has it");
    }
    // These describe the machine, or choose among AKS' scripts, and ask for nothing.
    config.text("vm_size")?;
    config.flag("is_vhd")?;
    config.flag("disable_custom_data")?;
    only(config, "workload_runtime", "WORKLOAD_RUNTIME", &["OCI_CONTAINER"])?;
    config.message("network_config", |network| {
        only(network, "network_plugin", "NETWORK_PLUGIN", &["NONE", "AZURE", "KUBENET"])?;
        only(network, "network_policy", "NETWORK_POLICY", &["NONE", "AZURE", "CALICO"])?;
        network.unimplemented(&["vnet_cni_plugins_url", "cni_plugins_url", "standard_secondary_nic_count"])
    })?;
    config.unimplemented(UNIMPLEMENTED)
}

impl Kubelet {
    fn read(kubelet: &mut Message) -> Result<Self> {
        let mut flags = flags(kubelet)?;
        let labels = node_labels(kubelet, &flags.remove("--node-labels").unwrap_or_default())?;
        let file = kubelet.message("kubelet_config_file_config", kubelet_file::read)?;
        let container_data_dir = kubelet.text("container_data_dir")?;
        if container_data_dir.as_ref().is_some_and(|path| !path.starts_with('/') || path.contains(char::is_control)) {
            return Err(kubelet.invalid("container_data_dir", "must be an absolute path"));
        }
        only(kubelet, "kubelet_disk_type", "KUBELET_DISK", &["OS_DISK", "TEMP_DISK"])?;
        kubelet.unimplemented(&["kubelet_client_key", "kubelet_client_cert_content"])?;
        let rotates_serving = file.contains_key("serverTLSBootstrap");
        let file = kubelet.is_on("enable_kubelet_config_file")?.then_some(file);
        Ok(Self { flags, labels, file, rotates_serving, container_data_dir })
    }
}

fn flags(kubelet: &mut Message) -> Result<BTreeMap<String, String>> {
    let field = "kubelet_flags";
    let flags = kubelet.texts(field)?;
    for (name, value) in &flags {
        let is_word =
            |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        if !name.strip_prefix("--").is_some_and(is_word) {
            return Err(kubelet.invalid(field, format_args!("{name:?} is not a flag's name, such as \"--max-pods\"")));
        }
        if value.contains(char::is_control) {
            return Err(kubelet.invalid(field, format_args!("the value of {name} has a control character")));
        }
        if name == "--register-with-taints" {
            labels::from_flag::<Taint>(value).map_err(|problem| problem.at(name).at(kubelet.place(field)))?;
        }
    }
    Ok(flags)
}

/// Those of the flag come later on AKS' command line, and so win.
fn node_labels(kubelet: &mut Message, flag: &str) -> Result<BTreeMap<String, String>> {
    let allowed = |labels: Vec<Label>| labels.into_iter().map(Label::for_kubelet).collect::<Result<Vec<_>>>();
    let field = "kubelet_node_labels";
    let listed: Result<_> = kubelet.texts(field)?.iter().map(|(key, value)| Label::new(key, value)).collect();
    let listed = listed.and_then(allowed).map_err(|problem| problem.at(kubelet.place(field)))?;
    let flagged = labels::from_flag(flag).and_then(allowed);
    let flagged = flagged.map_err(|problem| problem.at("--node-labels").at(kubelet.place("kubelet_flags")))?;
    Ok(listed.iter().chain(&flagged).map(|label| (label.key().to_owned(), label.value().to_owned())).collect())
}
