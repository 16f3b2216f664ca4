//! AKS node configs, through `check` and `plan --facts` of the built binary.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use nodeupd::facts::Facts;
use nodeupd::plan::{Content, Spec};
use nodeupd::source::aks::{Input, Snapshot};
use serde_json::{Value, json};

const SECRET: &str = "s3cr3tmarker0123";
const FLAGS: &str = "/etc/default/kubelet";
const FILE: &str = "/etc/default/kubeletconfig.json";
const PLAN: &str = "plan node.json --facts facts.json --output json";

/// The least that can join, with `more` laid over it.
fn config(more: Value) -> Value {
    let ca = rcgen::generate_simple_self_signed(["ca".to_owned()]).unwrap().cert.pem();
    let mut config = json!({
        "version": "v1",
        "kubernetes_version": "1.33.2",
        "kubernetes_ca_cert": BASE64_STANDARD.encode(ca),
        "api_server_config": {"api_server_name": "api.invalid"},
        "bootstrapping_config": {"tls_bootstrapping_token": format!("abcdef.{SECRET}")},
        "auth_config": {"service_principal_secret": BASE64_STANDARD.encode(format!("{SECRET}\"\\"))},
    });
    merge(&mut config, more);
    config
}

fn merge(base: &mut Value, over: Value) {
    match over {
        Value::Object(over) if base.is_object() => over.into_iter().for_each(|(key, it)| merge(&mut base[key], it)),
        over => *base = over,
    }
}

/// Whether it succeeded, its output and its errors. Neither may hold a secret.
fn nodeupd(line: &str, text: impl ToString, more_facts: Value) -> (bool, String, String) {
    let folder = tempfile::tempdir().unwrap();
    let mut facts = json!({"arch": "amd64", "osRelease": {"ID": "debian", "VERSION_ID": "12"}, "hostname": "N1"});
    merge(&mut facts, more_facts);
    fs::write(folder.path().join("facts.json"), facts.to_string()).unwrap();
    fs::write(folder.path().join("node.json"), text.to_string()).unwrap();
    // Nothing here should ask a cloud. If something does, it finds a closed port.
    let endpoints = ["AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_ENDPOINT_URL", "NODEUPD_METADATA_ENDPOINT"];
    let mut command = Command::new(env!("CARGO_BIN_EXE_nodeupd"));
    command.args(line.split(' ')).current_dir(&folder).env_clear();
    let output = command.envs(endpoints.map(|name| (name, "http://127.0.0.1:1"))).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(matches!(output.status.code(), Some(0 | 1)), "{stderr}");
    assert!(!stdout.contains(SECRET) && !stderr.contains(SECRET), "{stdout}{stderr}");
    (output.status.success(), stdout, stderr)
}

fn check(text: impl ToString) -> (bool, String) {
    let (is_valid, stdout, stderr) = nodeupd("check node.json", text, json!({}));
    (is_valid, stdout + &stderr)
}

struct Plan(Value);

impl Plan {
    fn of(config: impl ToString, facts: Value) -> Self {
        let (succeeded, stdout, stderr) = nodeupd(PLAN, config, facts);
        assert!(succeeded, "{stderr}");
        Self(serde_json::from_str(&stdout).unwrap())
    }

    fn with(more: Value) -> Self {
        Self::of(config(more), json!({}))
    }

    fn change(&self, id: &str) -> Option<&Value> {
        self.0["changes"].as_array().unwrap().iter().find(|change| change["id"] == id)
    }

    fn file(&self, path: &str) -> String {
        let change = self.change(&format!("file:{path}")).unwrap_or_else(|| panic!("{path} is not planned"));
        let lines = change["diff"].as_str().unwrap().lines().skip(3);
        lines.filter_map(|line| line.strip_prefix('+')).collect::<Vec<_>>().join("\n")
    }

    fn warnings(&self) -> String {
        self.0["problems"].to_string()
    }
}

#[track_caller]
fn assert_has(text: &str, present: &[&str], absent: &[&str]) {
    present.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in {text}"));
    absent.iter().for_each(|part| assert!(!text.contains(part), "{part:?} in {text}"));
}

#[test]
fn flags_labels_and_containerd_follow_the_config() {
    let plan = Plan::with(json!({
        "needs_cgroupv2": false,
        "kube_binary_config": {"pod_infra_container_image_url": "registry.invalid/pause:3"},
        "kubelet_config": {
            "kubelet_flags": {"--v": "4", "--node-labels": "b=2", "--provider-id": "a b --port=1"},
            "kubelet_node_labels": {"kubernetes.azure.com/role": "agent", "a": ""},
            "container_data_dir": "/mnt/containers",
        },
    }));
    let wanted = ["--v=4", "--cgroup-driver=cgroupfs", "a=,b=2,kubernetes.azure.com/role=agent"];
    assert_has(&plan.file(FLAGS), &wanted, &["--v=2"]);
    assert_has(&plan.file(FLAGS), &[r#"\"--provider-id=a b --port=1\""#], &[]);
    let wanted = ["SystemdCgroup = false", "registry.invalid/pause:3", "root = \"/mnt/containers\""];
    assert_has(&plan.file("/etc/containerd/config.toml"), &wanted, &[]);
    // With no word on access, kubelet gets a config file, whose defaults refuse anonymous requests.
    assert_has(&plan.file(FILE), &["/etc/kubernetes/certs/ca.crt"], &[]);
    assert!(plan.change("file:/etc/kubernetes/certs/kubeletserver.key").is_some());
    assert_eq!(plan.warnings(), "[]");
}

#[test]
fn the_config_file_has_kubelets_spellings_and_rotation_replaces_the_own_certificate() {
    let file = json!({
        "server_tls_bootstrap": true, "clusterDNS": ["10.0.0.10"], "max_pods": "30", "cpu_cfs_quota": false,
        "event_record_qps": 0, "read_only_port": 0, "feature_gates": {"A_b": false},
        "tls_cert_file": "/etc/kubernetes/certs/kubeletserver.crt",
        "authentication": {"x509": {"client_ca_file": "/ca"}, "anonymous": {}},
    });
    let plan = Plan::with(json!({"kubeletConfig": {"enableKubeletConfigFile": true, "kubeletConfigFileConfig": file}}));
    let expected = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "serverTLSBootstrap": true,
        "clusterDNS": ["10.0.0.10"], "maxPods": 30, "cpuCFSQuota": false, "eventRecordQPS": 0,
        "featureGates": {"A_b": false}, "authentication": {"x509": {"clientCAFile": "/ca"}},
    });
    assert_eq!(serde_json::from_str::<Value>(&plan.file(FILE)).unwrap(), expected);
    assert_has(&plan.file(FLAGS), &["kubernetes.azure.com/kubelet-serving-ca=cluster"], &[]);
    assert!(plan.change("file:/etc/kubernetes/certs/kubeletserver.key").is_none());
}

#[test]
fn a_flag_is_dropped_from_the_release_that_lacks_it() {
    let flags = json!({"--cloud-config": "/a", "--pod-infra-container-image": "registry.invalid/p:1"});
    let names = ["--cloud-config", "--pod-infra-container-image"];
    for (version, dropped) in [("1.33.2", 0), ("1.34.0", 1), ("1.35.1", 2)] {
        let plan = Plan::with(json!({"kubernetes_version": version, "kubelet_config": {"kubelet_flags": flags}}));
        assert_has(&plan.file(FLAGS), &names[dropped..], &names[..dropped]);
        assert_has(&plan.warnings(), &names[..dropped], &names[dropped..]);
        assert_has(&plan.file("/etc/containerd/config.toml"), &["registry.invalid/p:1"], &[]);
    }
}

#[test]
fn flags_that_need_an_aks_image_stay_only_where_the_machine_has_the_file() {
    let (resolved, provider) = ("/run/systemd/resolve/resolv.conf", "/var/lib/kubelet/credential-provider-config.yaml");
    let config = config(json!({"kubelet_config": {"kubelet_flags": {
        "--resolv-conf": resolved,
        "--image-credential-provider-bin-dir": "/providers",
        "--image-credential-provider-config": provider,
    }}}));
    let names = ["--resolv-conf", "--image-credential-provider-bin-dir", "--image-credential-provider-config"];
    let stock = Plan::of(&config, json!({}));
    assert_has(&stock.file(FLAGS), &[], &names);
    assert_has(&stock.warnings(), &names, &[]);
    let aks = Plan::of(&config, json!({"files": {resolved: "", "/providers/acr-credential-provider": ""}}));
    assert_has(&aks.file(FLAGS), &names, &[]);
    assert_has(&aks.file(provider), &["*.azurecr.io", "/etc/kubernetes/azure.json"], &[]);
}

#[test]
fn the_os_config_becomes_sysctls_limits_swap_and_huge_pages() {
    let plan = Plan::with(json!({"custom_linux_os_config": {
        "sysctl_config": {
            "net_core_somaxconn": 32768, "netIpv4TcpkeepaliveIntvl": 30, "net_ipv4_tcp_tw_reuse": false,
            "net_ipv4_ip_local_port_range": "32768 65535", "fs_file_max": 100_000, "vm_swappiness": 0,
        },
        "ulimit_config": {"no_file": "1024:4096", "max_locked_memory": "unlimited"},
        "enable_swap_config": true, "swap_file_size": 1500, "transparent_defrag": "defer+madvise",
    }}));
    let wanted = [
        "net.core.somaxconn=32768",
        "net.ipv4.tcp_keepalive_intvl=30",
        "net.ipv4.tcp_tw_reuse=0",
        "net.ipv4.ip_local_reserved_ports=65330",
        "net.ipv4.tcp_retries2=8",
        "fs.file-max=100000",
        "vm.swappiness=0",
    ];
    assert_has(&plan.file("/etc/sysctl.d/999-sysctl-aks.conf"), &wanted, &["somaxconn=16384"]);
    let limits = plan.file("/etc/systemd/system/containerd.service.d/set_ulimits.conf");
    assert_has(&limits, &["LimitNOFILE=1024:4096", "LimitMEMLOCK=infinity"], &[]);
    assert_has(&plan.file("/etc/systemd/system/nodeupd-swap.service"), &["1500000KiB", "Before=kubelet"], &[]);
    assert_has(&plan.file(FLAGS), &["--fail-swap-on=false"], &[]);
    assert_has(&plan.file("/etc/tmpfiles.d/nodeupd-huge-pages.conf"), &["defrag - - - - defer+madvise"], &["enabled"]);
}

/// Through the library, since no command shows a file that holds a secret.
#[test]
fn azure_json_has_the_given_values_and_the_defaults() {
    let config = config(json!({"cluster_config": {
        "location": "China East 2", "vm_type": 2, "cloud_provider_config": {"backoff": false, "rate_limit_qps": 2.5},
        "load_balancer_config": {"load_balancer_sku": "LOAD_BALANCER_SKU_STANDARD"},
    }}));
    let input = Input::given("node.json", config.to_string().as_bytes()).unwrap();
    let snapshot = Snapshot::offline(input, Facts { hostname: "n1".into(), ..Facts::default() }).unwrap();
    let plan = snapshot.plan(false, &Default::default()).unwrap();
    let file = plan.resources().iter().find(|resource| resource.id.name == "/etc/kubernetes/azure.json").unwrap();
    let Spec::File(file) = &file.spec else { panic!("not a file") };
    let Content::Bytes(bytes) = &file.content else { panic!("not plain") };
    let written: Value = serde_json::from_slice(bytes).unwrap();
    let mut expected = written.clone();
    let some = json!({
        "cloud": "AzureChinaCloud", "vmType": "vmss", "aadClientSecret": format!("{SECRET}\"\\"),
        "loadBalancerSku": "standard", "excludeMasterFromStandardLB": true, "maximumLoadBalancerRuleCount": 148,
        "cloudProviderBackoff": false, "cloudProviderRateLimitQPS": 2.5, "cloudProviderBackoffRetries": 6,
    });
    merge(&mut expected, some);
    assert_eq!((written, file.mode), (expected, 0o600));
}

#[test]
fn what_is_set_and_not_implemented_is_named_and_only_an_unknown_key_fails_the_check() {
    let mut config = config(json!({
        "is_kata": true, "enable_ssh": false, "enable_artifact_streaming": false, "custom_ca_certs": [],
        "gpu_config": {"enable_nvidia": true, "gpu_device_plugin": false},
        "custom_search_domain_config": {"realm_password": SECRET},
        "network_config": {"network_plugin": "NETWORK_PLUGIN_KUBENET", "network_policy": 1},
        "kube_binary_config": {"kube_binary_url": format!("https://a.invalid/?{SECRET}")},
        "bootstrapping_config": {"bootstrapping_auth_method": 2},
    }));
    let named = ["is_kata", "enable_ssh", "gpu_config.enable_nvidia", "realm_password", "KUBENET", "kube_binary_url"];
    let unset = ["enable_artifact_streaming", "custom_ca_certs", "gpu_device_plugin", "network_policy"];
    let (is_valid, said) = check(&config);
    assert!(is_valid, "{said}");
    assert_has(&said, &named, &unset);
    assert_has(&said, &["SECURE_TLS_BOOTSTRAPPING"], &[]);

    merge(&mut config, json!({"cluster_config": {"locaton": "x", "vm_type": "VM_TYPE_NEW"}}));
    let unknown = ["cluster_config.locaton", "cluster_config.vm_type", "config-unknown-key"];
    assert!(!check(&config).0);
    assert_has(&Plan::of(&config, json!({})).warnings(), &[&named[..], &unknown].concat(), &unset);
}

#[test]
fn a_node_on_azure_is_warned_that_pods_can_reach_the_wire_server() {
    let plan = Plan::with(json!({"cluster_config": {"use_instance_metadata": true}}));
    assert_has(&plan.warnings(), &["WireServer"], &[]);
}

#[test]
fn a_bad_value_is_refused_with_its_place() {
    let kubelet = |field: &str, value| json!({"kubelet_config": {field: value}});
    let os = |field: &str, value| json!({"custom_linux_os_config": {field: value}});
    let mut swap = kubelet("kubelet_flags", json!({"--fail-swap-on": "true"}));
    merge(&mut swap, json!({"custom_linux_os_config": {"enable_swap_config": true, "swap_file_size": 1}}));
    for (more, expected) in [
        (json!({"version": "v2"}), "version"),
        (json!({"kubernetes_version": "latest"}), "kubernetes_version"),
        (json!({"kubernetesVersion": "1.34.0"}), "given twice"),
        (json!({"kubernetes_ca_cert": "aGk="}), "kubernetes_ca_cert"),
        (json!({"api_server_config": null}), "api_server_config.api_server_name"),
        (json!({"api_server_config": {"api_server_name": format!("a:{SECRET}@b")}}), "api_server_name"),
        (json!({"bootstrapping_config": {"tls_bootstrapping_token": SECRET}}), "tls_bootstrapping_token"),
        (json!({"bootstrapping_config": {"tls_bootstrapping_token": "", "bootstrapping_auth_method": 3}}), "ARC_MSI"),
        (json!({"auth_config": {"service_principal_secret": format!("{SECRET}!")}}), "service_principal_secret"),
        (json!({"auth_config": SECRET}), "auth_config"),
        (json!({"pre_provision_only": true}), "pre_provision_only"),
        (kubelet("kubelet_node_labels", json!({"node-role.kubernetes.io/agent": ""})), "label-forbidden"),
        (kubelet("kubelet_flags", json!({"--node-labels": "kubernetes.io/role=agent"})), "label-forbidden"),
        (kubelet("kubelet_node_labels", json!({"a": "b,c=d"})), "kubelet_node_labels"),
        (kubelet("kubelet_flags", json!({"--register-with-taints": "a=b:Never"})), "--register-with-taints"),
        (kubelet("kubelet_flags", json!({"max-pods": "1"})), "max-pods"),
        (kubelet("kubelet_flags", json!({"--v": "1\nA=b"})), "--v"),
        (kubelet("kubelet_config_file_config", json!({"max_pods": 1.5})), "max_pods"),
        (os("sysctl_config", json!({"fs_file_max": 1_u64 << 31})), "sysctl_config.fs_file_max"),
        (os("sysctl_config", json!({"net_ipv4_ip_local_port_range": "2 1"})), "net_ipv4_ip_local_port_range"),
        (os("ulimit_config", json!({"no_file": "1 User=nobody"})), "no_file"),
        (os("transparent_defrag", json!("sometimes")), "transparent_defrag"),
        (swap, "fail_swap_on"),
    ] {
        let (is_valid, said) = check(config(more));
        assert!(!is_valid, "{expected}: {said}");
        assert_has(&said, &["node.json", expected], &[]);
    }
}

#[test]
fn a_damaged_document_is_refused_and_a_byte_order_mark_is_not() {
    let text = config(json!({})).to_string();
    assert!(check(format!("\u{feff}{text}\r\n")).0);
    let repeated = text.replacen('{', "{\"version\": \"v1\",", 1);
    for (text, expected) in [(&text[..text.len() - 3], "line 1"), (&repeated, "\"version\" is given twice")] {
        let (is_valid, said) = check(text);
        assert!(!is_valid);
        assert_has(&said, &[expected], &[]);
    }
}

/// AgentBaker's own samples have no server, CA or token, and are given them here.
#[test]
fn the_conformance_samples_are_planned() {
    let cases = std::env::var_os("NODEUPD_CASES").map_or_else(|| "../shared/conformance".into(), PathBuf::from);
    let Ok(samples) = fs::read_dir(cases.join("aks/node-configs")) else {
        return eprintln!("skipped: no samples under {}", cases.display());
    };
    for path in samples.map(|entry| entry.unwrap().path()) {
        let mut sample: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        let (is_valid, said) = check(&sample);
        if !is_valid {
            assert_has(&said, &["cannot join without", "api_server_name", "tls_bootstrapping_token"], &[]);
            sample = config(sample);
        }
        assert!(Plan::of(&sample, json!({})).change("unit:kubelet.service").is_some(), "{}", path.display());
    }
}
