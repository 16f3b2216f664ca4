//! What the conformance cases cannot show: secrecy, disruption, old stores, and the releases from 1.30 to 1.34.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::facts::Facts;
use crate::plan::{Content, File, Id, Issuer, Kind, LocalIssuer, Plan, Spec};
use crate::problem::{Code, Problem, Result};
use crate::secret::Secret;
use crate::source::kops::planner::{self, Inputs};
use crate::source::kops::schema::{BootConfig, NodeupConfig};

const KEYSETS: [&str; 6] = [
    "kubernetes-ca",
    "service-account",
    "apiserver-aggregator-ca",
    "etcd-clients-ca",
    "etcd-manager-ca-main",
    "etcd-peers-ca-main",
];
const API_SERVER: &str = "/etc/kubernetes/manifests/kube-apiserver.manifest";
const CA_KEYSET: &str = "s3://b/pki/private/kubernetes-ca/keyset.yaml";

/// A small control plane on bare metal, for a test to change.
struct Node {
    boot: Value,
    config: Value,
    facts: Value,
    store: BTreeMap<String, String>,
    release: &'static str,
}

fn keyset() -> String {
    let item = |id| {
        let made = rcgen::generate_simple_self_signed(Vec::new()).unwrap();
        let [public, private] =
            [made.cert.pem(), made.signing_key.serialize_pem()].map(|pem| BASE64_STANDARD.encode(pem));
        json!({"id": id, "publicMaterial": public, "privateMaterial": private})
    };
    json!({"spec": {"primaryId": "2", "keys": [item("1"), item("2")]}}).to_string()
}

impl Node {
    fn new() -> Self {
        let names = ["kubelet", "kubectl", "protokube", "channels", "runc.amd64", "containerd.tar.gz", "cni.tgz"];
        let by_keyset = |value| KEYSETS.map(|name| (name, value)).into_iter().collect::<Value>();
        let config = json!({
            "KubernetesVersion": "1.33.0",
            "ClusterName": "c.example",
            "Assets": {"amd64": names.map(|name| format!("{}@https://assets.example/{name}", "0".repeat(64)))},
            "CAs": by_keyset("trusted"),
            "KeypairIDs": by_keyset("1"),
            "configStore": {"keypairs": "s3://b/pki", "secrets": "s3://b/secrets"},
            "containerdConfig": {"version": "1.7.20"},
            "Networking": {"serviceClusterIPRange": "10.96.0.0/12"},
            "EtcdClusterNames": ["main"],
            "etcdManifests": ["s3://b/main-a.yaml"],
            "channelsManifest": "s3://b/channels.yaml",
            "APIServerConfig": {"KubeAPIServer": {"image": "a", "securePort": 443}},
            "ControlPlaneConfig": {"KubeControllerManager": {"image": "m"}, "KubeScheduler": {"image": "s"}},
        });
        let boot = json!({
            "CloudProvider": "metal", "ConfigBase": "s3://b",
            "InstanceGroupName": "a", "InstanceGroupRole": "ControlPlane",
        });
        let facts = json!({"arch": "amd64", "osRelease": {"ID": "debian", "VERSION_ID": "12"}, "hostname": "a"});
        let keysets = KEYSETS.map(|name| (format!("s3://b/pki/private/{name}/keyset.yaml"), keyset()));
        let volumes = json!([{"name": "pki", "hostPath": {"path": "/etc/kubernetes/pki/etcd-manager-main"}}]);
        let spec = json!({"containers": [{"name": "etcd", "volumeMounts": [{"name": "pki"}]}], "volumes": volumes});
        let pods = [("main-a", json!({"spec": spec}).to_string()), ("channels", "kind: Pod".to_owned())];
        let manifests = pods.map(|(name, pod)| (format!("s3://b/{name}.yaml"), pod));
        Self { boot, config, facts, store: keysets.into_iter().chain(manifests).collect(), release: "1.36" }
    }

    fn store_secret(&mut self, name: &str, data: &str) {
        self.store.insert(format!("s3://b/secrets/{name}"), json!({"Data": BASE64_STANDARD.encode(data)}).to_string());
    }

    fn try_plan(&self) -> Result<Plan> {
        let boot = &BootConfig::parse(self.boot.to_string().as_bytes())?.value;
        let config = &NodeupConfig::parse(self.config.to_string().as_bytes())?.value;
        let facts: &Facts = &serde_json::from_value(self.facts.clone()).unwrap();
        let release = self.release.parse()?;
        let stored =
            |location: String| Some((location.clone(), Secret::new(self.store.get(&location)?.clone().into())));
        let objects = &planner::needs(boot, config, release).objects.into_iter().filter_map(stored).collect();
        planner::plan(&Inputs { boot, config, release, facts, objects, node_secrets: &BTreeMap::new(), warming: false })
    }

    fn plan(&self) -> Plan {
        self.try_plan().unwrap()
    }

    fn refusal(&self) -> Problem {
        self.try_plan().map(drop).unwrap_err()
    }
}

fn files(plan: &Plan) -> impl Iterator<Item = (&File, String)> {
    plan.resources().iter().filter_map(|resource| match &resource.spec {
        Spec::File(file @ File { content: Content::Bytes(bytes), .. }) => {
            Some((file, String::from_utf8_lossy(bytes).into()))
        }
        _ => None,
    })
}

fn text(plan: &Plan, path: &str) -> String {
    files(plan).find(|(file, _)| file.path.as_os_str() == path).expect(path).1
}

fn issuer(plan: &Plan, name: &str) -> LocalIssuer {
    let Spec::Certificate(certificate) = &plan.get(&Id::new(Kind::Certificate, name)).unwrap().spec else { panic!() };
    let Issuer::Local(issuer) = &certificate.issuer else { panic!("{name} is not issued locally") };
    issuer.clone()
}

#[test]
fn every_file_with_a_credential_is_secret() {
    let mut node = Node::new();
    node.boot["CloudProvider"] = json!("openstack");
    node.facts["env"] = json!({"OS_AUTH_URL": "https://keystone.example", "OS_PASSWORD": "hunter2"});
    node.config["usesLegacyGossip"] = json!(true);
    node.config["GossipConfig"] = json!({"secret": "hunter2"});
    node.config["Networking"]["egressProxy"] = json!({"httpProxy": {"host": "me:hunter2@proxy.example"}});
    node.config["APIServerConfig"]["EncryptionConfigSecretHash"] = json!("h");
    node.store.insert("s3://b/main-a.yaml".to_owned(), "env: hunter2".to_owned());
    node.store_secret("encryptionconfig", "hunter2");
    node.store_secret("admin", "hunter2");
    let plan = node.plan();
    let holders: Vec<_> = files(&plan).filter(|(_, text)| text.contains("hunter2")).collect();
    assert_eq!(holders.len(), 9);
    for (file, _) in holders {
        assert!(file.secret, "{}", file.path.display());
    }
    assert!(!format!("{plan:?}{}", json!(plan.resources())).contains("hunter2"));
}

#[test]
fn manifests_and_what_their_pods_read_are_disruptive() {
    let mut node = Node::new();
    node.config["FileAssets"] =
        json!([{"name": "a", "path": "/etc/audit/policy.yaml"}, {"name": "b", "path": "/etc/b"}]);
    node.config["APIServerConfig"]["KubeAPIServer"]["auditPolicyFile"] = json!("/etc/audit/policy.yaml");
    let plan = node.plan();
    for (path, disrupts) in [
        (API_SERVER, true),
        ("/etc/kubernetes/manifests/etcd-main-a.manifest", true),
        ("/etc/kubernetes/pki/etcd-manager-main/etcd-peers-ca.key", true),
        ("/srv/kubernetes/kube-apiserver/server.crt", true),
        ("/var/lib/kube-scheduler/kubeconfig", true),
        ("/etc/audit/policy.yaml", true),
        ("/etc/b", false),
        ("/var/lib/kubectl/kubeconfig", false),
    ] {
        assert_eq!(plan.get(&Id::new(Kind::File, path)).unwrap().disruption.is_some(), disrupts, "{path}");
    }
}

#[test]
fn whatever_uses_a_renewed_certificate_restarts() {
    let plan = Node::new().plan();
    for resource in plan.resources() {
        let Spec::File(file @ File { content: Content::Template(_), .. }) = &resource.spec else { continue };
        // kubectl reads this one each time, and the manifest of channels is a stub here.
        if !["/var/lib/kubectl", "/var/lib/kops"].iter().any(|folder| file.path.starts_with(folder)) {
            assert!(!resource.restarts.is_empty() || !resource.read_by.is_empty(), "{}", resource.id);
        }
    }
}

#[test]
fn a_new_version_ca_or_key_is_one_way_and_a_new_flag_is_not() {
    let mut node = Node::new();
    node.config["APIServerConfig"]["KubeAPIServer"]["image"] = json!("kube-apiserver:v1.33.0");
    let (config, old) = (node.config.clone(), node.plan());
    for (key, value, one_way) in [
        ("/APIServerConfig/KubeAPIServer/securePort", json!(8443), false),
        ("/APIServerConfig/KubeAPIServer/image", json!("kube-apiserver:v1.33.1"), true),
        ("/KeypairIDs/kubernetes-ca", json!("2"), true),
        ("/KeypairIDs/etcd-peers-ca-main", json!("2"), true),
        ("/CAs/etcd-clients-ca", json!("another"), true),
    ] {
        node.config = config.clone();
        *node.config.pointer_mut(key).unwrap() = value;
        let found = crate::plan::compare(&old, &node.plan());
        assert!(found.iter().any(|concern| concern.disruptive), "{key}");
        assert_eq!(found.iter().any(|concern| concern.one_way), one_way, "{key}");
    }
}

#[test]
fn the_named_keypair_signs_even_under_the_keysets_former_name() {
    let mut node = Node::new();
    let named = issuer(&node.plan(), "master");
    let keyset = node.store.remove(CA_KEYSET).unwrap();
    assert_eq!(node.refusal().message, format!("the state store has no {CA_KEYSET}"));
    node.store.insert("s3://b/pki/private/ca/keyset.yaml".to_owned(), keyset);
    assert_eq!(issuer(&node.plan(), "master"), named);
    node.config["KeypairIDs"]["kubernetes-ca"] = json!("2");
    assert_ne!(issuer(&node.plan(), "master").signer_certificate, named.signer_certificate);
}

#[test]
fn a_damaged_keyset_is_refused_without_its_contents() {
    let mut node = Node::new();
    let material = BASE64_STANDARD.encode("hunter2");
    for (keyset, code) in [
        (json!({"spec": {"keys": [{"id": "1", "privateMaterial": material}]}}), Code::CertificateFailed),
        (json!({"spec": {"keys": "hunter2"}}), Code::ConfigInvalid),
        (json!({"spec": {"keys": []}}), Code::ConfigInvalid),
    ] {
        node.store.insert(CA_KEYSET.to_owned(), keyset.to_string());
        let Problem { code: found, message, .. } = node.refusal();
        assert_eq!(found, code);
        assert!(message.contains("kubernetes-ca") && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn certificates_of_different_nodes_expire_at_different_times() {
    let mut node = Node::new();
    let mut lifetime = |name| {
        node.facts["hostname"] = json!(name);
        issuer(&node.plan(), "master").lifetime_hours
    };
    let hours = BTreeSet::from(["a", "b", "c", "a"].map(&mut lifetime));
    assert_eq!(hours.len(), 3);
    assert!(hours.iter().all(|hours| (455 * 24..485 * 24).contains(hours)));
}

#[test]
fn a_gossip_worker_asks_for_certificates_once_protokube_runs() {
    let mut node = Node::new();
    node.boot["InstanceGroupRole"] = json!("Node");
    node.config["usesLegacyGossip"] = json!(true);
    let (plan, protokube) = (node.plan(), Id::new(Kind::Unit, "protokube.service"));
    assert!(plan.get(&Id::new(Kind::Certificate, "kubelet")).unwrap().needs.contains(&protokube));
    node.boot["APIServerIPs"] = json!(["192.0.2.1"]);
    assert_eq!(node.plan().get(&protokube), None);
}

#[test]
fn each_change_comes_with_its_release() {
    let mut node = Node::new();
    node.facts["env"] = json!({"AZURE_STORAGE_ACCOUNT": "a", "ALIYUN_ACCESS_KEY_ID": "b"});
    let (scheduler, protokube) = ("/etc/kubernetes/manifests/kube-scheduler.manifest", "/etc/sysconfig/protokube");
    for (path, mark, without, with) in [
        (API_SERVER, "startupProbe", "1.30.4", "1.31.0"),
        (API_SERVER, "--cloud-config", "1.32.2", "1.32.1"),
        (scheduler, "--authentication-skip-lookup", "1.34.3", "1.35.0"),
        (protokube, "ALIYUN_ACCESS_KEY_SECRET", "1.30.0", "1.29.2"),
        (protokube, "AZURE_STORAGE_ACCOUNT", "1.35.1", "1.35.0"),
    ] {
        let found = [without, with].map(|release| {
            node.release = release;
            text(&node.plan(), path).contains(mark)
        });
        assert_eq!(found, [false, true], "{mark}");
    }
}

#[test]
fn values_cannot_add_users_flags_or_keys() {
    let mut node = Node::new();
    node.store_secret("kube", "t,admin,admin,system:masters\n");
    node.config["usesLegacyGossip"] = json!(true);
    node.config["GossipConfig"] = json!({"secret": "a --v=9 $B"});
    let plan = node.plan();
    let tokens = text(&plan, "/srv/kubernetes/kube-apiserver/known_tokens.csv");
    assert_eq!(tokens, "\"t,admin,admin,system:masters\n\",kube,kube");
    assert!(text(&plan, "/lib/systemd/system/protokube.service").contains(r#" "--gossip-secret=a --v=9 $$B" "#));

    node.boot["CloudProvider"] = json!("openstack");
    node.facts["env"] = json!({"OS_PASSWORD": "hunter\"2"});
    assert!(node.plan().warnings().iter().any(|warning| warning.message.contains("password has a quote")));
    node.facts["env"] = json!({"OS_PASSWORD": "hunter2\n[other]"});
    let message = node.refusal().message;
    assert!(message.contains("value of password") && !message.contains("hunter2"), "{message}");
}

#[test]
fn an_unknown_setting_is_a_warning() {
    let mut node = Node::new();
    node.config["APIServerConfig"]["KubeAPIServer"]["securePrt"] = json!(1);
    let warning = Problem::new(Code::ConfigUnknownKey, "APIServerConfig.KubeAPIServer.securePrt: unknown key");
    assert!(node.plan().warnings().contains(&warning));
}

#[test]
fn the_leases_cluster_shares_the_clients_ca_from_1_36() {
    let mut node = Node::new();
    node.config["EtcdClusterNames"] = json!(["leases"]);
    for name in ["etcd-manager-ca-leases", "etcd-peers-ca-leases", "etcd-clients-ca-leases"] {
        node.config["CAs"][name] = json!(name);
        node.config["KeypairIDs"][name] = json!("1");
        node.store.insert(format!("s3://b/pki/private/{name}/keyset.yaml"), keyset());
    }
    for (release, trusted) in [("1.35", "etcd-clients-ca-leases"), ("1.36", "trusted")] {
        node.release = release;
        assert_eq!(text(&node.plan(), "/etc/kubernetes/pki/etcd-manager-leases/etcd-clients-ca.crt"), trusted);
    }
}
