//! kubelet's config and flags.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde_json::{Map, Value, json};

use super::containerd::SOCI_SOCKET;
use super::{Context, credentials, json_file, required, reservations};
use crate::node::kubelet::{UPSTREAM_RESOLVERS, config_file, configuration};
use crate::node::version::Version;
use crate::node::{KUBELET, containerd};
use crate::plan::{Builder, File, Format};
use crate::problem::{Code, Problem, Result};
use crate::source::eks::read::schema::merge_json;
use crate::source::eks::spec::INSTANCE_ID_NODE_NAME;

pub const ARGUMENTS: &str = "NODEADM_KUBELET_ARGS";
pub const ENVIRONMENT: &str = "/etc/eks/kubelet/environment";
const CONFIG: &str = "/etc/kubernetes/kubelet/config.json";
const DROP_INS: &str = "/etc/kubernetes/kubelet/config.json.d";
const NVIDIA: &str = "0x10de";

const CIPHERS: [&str; 8] = [
    "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
    "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384",
    "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305",
    "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
    "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384",
    "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305",
    "TLS_RSA_WITH_AES_128_GCM_SHA256",
    "TLS_RSA_WITH_AES_256_GCM_SHA384",
];

/// By name, without the dashes.
pub type Flags = BTreeMap<&'static str, String>;

pub fn plan(cx: &Context, plan: &mut Builder) -> Result<()> {
    let mut flags = Flags::from([
        ("cloud-provider", "external".to_owned()),
        ("config", CONFIG.to_owned()),
        ("hostname-override", node_name(cx)?.clone()),
        ("node-ip", node_address(cx)?.to_string()),
        ("runtime-cgroups", "/runtime.slice/containerd.service".to_owned()),
    ]);
    if cx.kubelet >= Version(1, 35) && cx.hardware.pci_vendors.contains(NVIDIA) {
        flags.insert("node-labels", "nvidia.com/gpu.present=true".to_owned());
    }
    credentials::cluster(cx, plan, &mut flags)?;
    credentials::registry(cx, plan, &mut flags)?;
    let defaults = defaults(cx, plan)?;
    plan.add(json_file(CONFIG, &defaults)).restarts(KUBELET);

    let mut environment = String::new();
    if !cx.spec.kubelet.config.is_empty() {
        plan.add(config_file(&format!("{DROP_INS}/40-nodeadm.conf"), cx.spec.kubelet.config.clone())).restarts(KUBELET);
        flags.insert("config-dir", DROP_INS.to_owned());
        if cx.kubelet < Version(1, 30) {
            environment.push_str("KUBELET_CONFIG_DROPIN_DIR_ALPHA=on\n");
        }
    }
    let mut words: Vec<_> = flags.iter().map(|(name, value)| format!("--{name}={value}")).collect();
    words.sort();
    words.extend(user_flags(cx, plan));
    // Unquoted, since configs rely on one entry holding several flags, and on quotes of their own.
    let arguments = words.join(" ").replace(['\r', '\n'], " ");
    plan.add(File::new(ENVIRONMENT, Format::Env, format!("{environment}{ARGUMENTS}={arguments}"))).restarts(KUBELET);
    Ok(())
}

fn user_flags(cx: &Context, plan: &mut Builder) -> Vec<String> {
    const REMOVED: &str = "--pod-infra-container-image";
    let is_fatal = |flag: &str| {
        cx.kubelet >= Version(1, 35) && flag.starts_with(&format!("{REMOVED}=")) && !flag.trim_end().contains(' ')
    };
    let (dropped, kept): (Vec<_>, _) = cx.spec.kubelet.flags.iter().cloned().partition(|flag| is_fatal(flag));
    if !dropped.is_empty() {
        let cause = format!("{REMOVED} is left out, since kubelet refuses it from 1.35 on");
        plan.warn(Problem { code: Code::ConfigUnsupported, ..cx.config.problem("spec.kubelet.flags", cause) });
    }
    kept
}

/// EKS lets the node's role use no other name, whatever host name DHCP gives.
fn node_name<'a>(cx: &'a Context) -> Result<&'a String> {
    if cx.spec.is_on(INSTANCE_ID_NODE_NAME) {
        required(cx.instance.id.as_ref(), "the instance's ID")
    } else {
        required(cx.facts.eks.private_dns_name.as_ref(), "the instance's private DNS name")
    }
}

fn node_address(cx: &Context) -> Result<IpAddr> {
    if cx.spec.cluster.is_ipv6() {
        required(cx.instance.ipv6, "an IPv6 address of the primary interface, which an IPv6 cluster needs")
    } else {
        required(cx.instance.private_ipv4, "the instance's IPv4 address")
    }
}

fn defaults(cx: &Context, plan: &mut Builder) -> Result<Value> {
    let max_pods = reservations::max_pods(cx, plan)?;
    let access = json!({
        "address": "0.0.0.0",
        "readOnlyPort": 0,
        "authentication": {
            "anonymous": {"enabled": false},
            "webhook": {"enabled": true, "cacheTTL": "2m0s"},
            "x509": {"clientCAFile": credentials::CA},
        },
        "authorization": {"mode": "Webhook", "webhook": {"cacheAuthorizedTTL": "5m0s", "cacheUnauthorizedTTL": "30s"}},
        "serverTLSBootstrap": true,
        "featureGates": {"RotateKubeletServerCertificate": true},
        "tlsCipherSuites": CIPHERS,
    });
    let resources = json!({
        "maxPods": max_pods,
        "kubeReserved": reservations::kube_reserved(cx, plan, max_pods),
        "kubeReservedCgroup": "/runtime",
        "systemReservedCgroup": "/system",
        "cgroupDriver": "systemd",
        "cgroupRoot": "/",
        "evictionHard": {"memory.available": "100Mi", "nodefs.available": "10%", "nodefs.inodesFree": "5%"},
    });
    let node = json!({
        "providerID": required(cx.instance.provider_id.as_ref(), "the instance's ID and zone")?,
        "clusterDNS": [cx.spec.cluster.dns_address()],
        "clusterDomain": "cluster.local",
        "hairpinMode": "hairpin-veth",
        "containerRuntimeEndpoint": format!("unix://{}", containerd::SOCKET),
        "serializeImagePulls": false,
        "protectKernelDefaults": true,
        "logging": {"verbosity": 2},
    });
    let from_1_34 = json!({
        "featureGates": {"MutableCSINodeAllocatableCount": true},
        "shutdownGracePeriod": "2m30s",
        "shutdownGracePeriodCriticalPods": "30s",
    });
    let conditional = [
        (cx.kubelet >= Version(1, 33), json!({"featureGates": {"DynamicResourceAllocation": true}})),
        (cx.kubelet >= Version(1, 34), from_1_34),
        (cx.uses_soci(), json!({"imageServiceEndpoint": format!("unix://{SOCI_SOCKET}")})),
        (cx.is_stock() && cx.has(UPSTREAM_RESOLVERS), json!({"resolvConf": UPSTREAM_RESOLVERS})),
    ];
    let conditional = conditional.into_iter().filter_map(|(applies, layer)| applies.then_some(layer));
    let mut config = configuration(Map::new());
    [access, resources, node].into_iter().chain(conditional).for_each(|layer| merge_json(&mut config, layer));
    Ok(config)
}
