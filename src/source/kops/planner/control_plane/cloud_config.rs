//! `cloud.config`, which the cloud's controller manager and volume driver read.

use std::fmt::Display;

use serde_json::{Map, Value};

use crate::cloud::Provider;
use crate::node::KUBELET;
use crate::plan::{Builder, File, Format};
use crate::problem::{Code, Problem, Result};
use crate::source::kops::planner::{Context, Needs};
use crate::source::kops::schema::{BootConfig, NodeupConfig, Openstack};

const EXTERNAL: &str = "/etc/kubernetes/cloud.config";
/// For the cloud code inside Kubernetes' own programs, which refuses keys that it does not know.
pub const IN_TREE: &str = "/etc/kubernetes/in-tree-cloud.config";

/// Each key, and the variables that may give its value.
const OPENSTACK_LOGIN: [(&str, &[&str]); 10] = [
    ("auth-url", &["OS_AUTH_URL"]),
    ("username", &["OS_USERNAME"]),
    ("password", &["OS_PASSWORD"]),
    ("region", &["OS_REGION_NAME"]),
    ("tenant-id", &["OS_TENANT_ID", "OS_PROJECT_ID"]),
    ("tenant-name", &["OS_TENANT_NAME", "OS_PROJECT_NAME"]),
    ("domain-name", &["OS_DOMAIN_NAME"]),
    ("domain-id", &["OS_DOMAIN_ID"]),
    ("application-credential-id", &["OS_APPLICATION_CREDENTIAL_ID"]),
    ("application-credential-secret", &["OS_APPLICATION_CREDENTIAL_SECRET"]),
];

pub fn needs(needs: &mut Needs, boot: &BootConfig) {
    if boot.cloud_provider == Provider::OpenStack {
        needs.facts.env.extend(OPENSTACK_LOGIN.iter().flat_map(|(_, names)| *names).map(ToString::to_string));
    }
}

pub fn plan(cx: &Context, plan: &mut Builder) -> Result<()> {
    let kubelet = &cx.kubelet;
    let is_read = cx.role.has_api_server() || kubelet.text("cloudProvider") != Some("external");
    if !is_read || (cx.provider == Provider::Azure && !cx.release.writes_azure_cloud_config()) {
        return Ok(());
    }
    plan.add(file(cx, EXTERNAL)?);
    warn_of_quotes(cx, plan);
    if cx.release.has_in_tree_cloud_config() {
        let in_tree = plan.add(file(cx, IN_TREE)?);
        if kubelet.text("cloudProvider").is_some_and(|provider| provider != "external") {
            in_tree.restarts(KUBELET);
        }
    }
    Ok(())
}

fn file(cx: &Context, path: &str) -> Result<File> {
    let (config, mut ini) = (cx.config, Ini::default());
    ini.section("global");
    match cx.provider {
        Provider::Azure => return Ok(File::new(path, Format::Json, azure(config).to_string())),
        Provider::Aws => {
            ini.each("DisableSecurityGroupIngress", config.disable_security_group_ingress);
            ini.each("ElbSecurityGroup", &config.elb_security_group);
            ini.each("NLBSecurityGroupMode", &config.nlb_security_group_mode);
            ini.each("NodeIPFamilies", config.node_ip_families.iter().filter(|_| path != IN_TREE));
        }
        Provider::Gce => {
            ini.each("node-tags", &config.node_tags);
            ini.each("node-instance-prefix", &config.node_instance_prefix);
            ini.each("multizone", config.multizone);
        }
        Provider::OpenStack => {
            for (key, names) in OPENSTACK_LOGIN {
                ini.set(key, format_args!("\"{}\"", first_set(cx, names)));
            }
            openstack_services(&mut ini, &config.openstack);
        }
        _ => {}
    }
    let file = File::new(path, Format::Unit, ini.finish()?);
    Ok(if cx.provider == Provider::OpenStack { file.secret() } else { file })
}

fn first_set<'a>(cx: &'a Context, variables: &[&str]) -> &'a str {
    variables.iter().find_map(|name| cx.facts.env(name)).unwrap_or_default()
}

/// kops puts these values between quotes as they are. They stay on their line, but may be read as other text.
fn warn_of_quotes(cx: &Context, plan: &mut Builder) {
    for (key, names) in OPENSTACK_LOGIN {
        if cx.provider == Provider::OpenStack && first_set(cx, names).contains(['"', '\\']) {
            let cause = format!("{EXTERNAL}: {key} has a quote or a backslash, which its readers take as syntax");
            plan.warn(Problem::new(Code::ConfigUnsupported, cause));
        }
    }
}

fn azure(config: &NodeupConfig) -> Value {
    let network =
        if config.networking.network_id.is_empty() { &config.cluster_name } else { &config.networking.network_id };
    let always =
        [("cloudConfigType", "file"), ("vmType", "vmss"), ("tenantId", &config.azure_tenant_id), ("vnetName", network)];
    let if_set = [
        ("location", &config.azure_location),
        ("resourceGroup", &config.azure_resource_group),
        ("routeTableName", &config.azure_route_table_name),
        ("subscriptionId", &config.azure_subscription_id),
    ];
    let if_set = if_set.into_iter().map(|(key, value)| (key, value.as_str())).filter(|(_, value)| !value.is_empty());
    let mut fields: Map<_, _> =
        always.into_iter().chain(if_set).map(|(key, value)| (key.into(), value.into())).collect();
    for key in ["disableAvailabilitySetNodes", "useInstanceMetadata", "useManagedIdentityExtension"] {
        fields.insert(key.to_owned(), true.into());
    }
    fields.into()
}

fn openstack_services(ini: &mut Ini, openstack: &Openstack) {
    if let Some(balancer) = &openstack.loadbalancer {
        let suffix = Some(balancer.ingress_hostname_suffix.as_str()).filter(|suffix| !suffix.is_empty());
        ini.section("LoadBalancer");
        ini.set("floating-network-id", &balancer.floating_network_id);
        ini.set("lb-method", &balancer.method);
        ini.set("lb-provider", &balancer.provider);
        ini.set("use-octavia", balancer.use_octavia);
        ini.set("manage-security-groups", balancer.manage_security_groups);
        ini.set("enable-ingress-hostname", balancer.enable_ingress_hostname);
        ini.set("ingress-hostname-suffix", suffix.unwrap_or("nip.io"));
        if let Some(monitor) = &openstack.monitor {
            ini.set("create-monitor", "yes");
            ini.set("monitor-delay", &monitor.delay);
            ini.set("monitor-timeout", &monitor.timeout);
            ini.set("monitor-max-retries", monitor.max_retries);
        }
    }
    if let Some(storage) = &openstack.block_storage {
        ini.section("BlockStorage");
        ini.set("bs-version", &storage.bs_version);
        ini.set("ignore-volume-az", storage.ignore_volume_az);
        ini.set("ignore-volume-microversion", storage.ignore_volume_microversion);
    }
    let network = &openstack.network;
    if *network != Default::default() {
        ini.section("Networking");
        ini.each("ipv6-support-disabled", network.ipv6_support_disabled);
        ini.each("public-network-name", &network.public_network_names);
        ini.each("internal-network-name", &network.internal_network_names);
        ini.each("address-sort-order", &network.address_sort_order);
    }
}

/// The dialect of Git's config files, which Go's `gcfg` reads.
#[derive(Default)]
struct Ini {
    lines: Vec<String>,
    /// The first key whose value would not stay on its line.
    broken: Option<&'static str>,
}

impl Ini {
    fn section(&mut self, name: &str) {
        self.lines.push(format!("[{name}]"));
    }

    fn set(&mut self, key: &'static str, value: impl Display) {
        let line = format!("{key} = {value}");
        if line.contains(char::is_control) || line.ends_with('\\') {
            self.broken.get_or_insert(key);
        }
        self.lines.push(line);
    }

    fn each(&mut self, key: &'static str, values: impl IntoIterator<Item = impl Display>) {
        values.into_iter().for_each(|value| self.set(key, value));
    }

    fn finish(self) -> Result<String> {
        match self.broken {
            Some(key) => {
                let cause = format!("cloud.config: the value of {key} has a control character, or ends in a backslash");
                Err(Problem::new(Code::ConfigInvalid, cause))
            }
            None => Ok(self.lines.join("\n") + "\n"),
        }
    }
}
