//! Formats are told by content, and every problem comes at once, with its place.

use serde_json::{Value, json};

use super::{Desk, base64, gzip, mime};

const SECRET: &str = "s3cr3t";

/// A mistake: the text that it replaces, its own text, and the key and value that must be reported on its last line.
type Mistake<'a> = (&'a str, &'a str, &'a str, Value);

/// Makes all the mistakes in one file. They must be all the errors, each reported once.
#[track_caller]
fn assert_all_found(sample: &str, mistakes: &[Mistake]) {
    let desk = Desk::new();
    let text = desk.edited(sample, &mistakes.iter().map(|(old, new, ..)| (*old, *new)).collect::<Vec<_>>());
    let line = |new: &str| text[..text.find(new).unwrap() + new.len()].lines().count();
    let mut expected: Vec<_> = mistakes.iter().map(|(_, new, key, value)| json!([line(new), key, value])).collect();
    expected.sort_by_key(|place| place[0].as_u64());
    let verdict = desk.verdict(&text, "");
    let errors = || verdict["problems"].as_array().unwrap().iter().filter(|problem| problem["severity"] == "error");
    let found: Vec<_> = errors().map(|problem| json!([problem["line"], problem["key"], problem["value"]])).collect();
    assert_eq!(found, expected, "{verdict:#}");

    let said = desk.nodeupd("check input").stderr;
    for problem in errors() {
        let message = problem["message"].as_str().unwrap().replacen("standard input", "input", 1);
        let value = problem["value"].to_string();
        assert!(said.contains(&message) && message.contains(&format!("{}: ", problem["line"])), "{message}\n{said}");
        assert!(value == "null" || message.contains(value.trim_matches('"')), "{message}");
    }
    assert!(!format!("{said}{verdict}").contains(SECRET), "{said}");
}

#[test]
fn each_format_is_told_by_its_content() {
    let desk = Desk::new();
    let script = desk.read("kops-user-data.txt");
    let packed = base64(gzip(desk.read("boot.yaml"))).replace('\n', "");
    let compressed = format!("#!/bin/bash\necho \"{packed}\" | base64 -d | gzip -d > conf/kube_env.yaml\n");
    for (text, format) in [
        (desk.read("boot.yaml"), "kops-boot-config"),
        (desk.read("nodeupconfig.yaml"), "kops-node-config"),
        (mime(&[("text/cloud-config", "a: b"), ("text/x-shellscript", &script)]), "kops-user-data"),
        (mime(&[("text/x-shellscript", &base64(&script))]), "kops-user-data"),
        (script, "kops-user-data"),
        (compressed, "kops-user-data"),
        (desk.read("nodeconfig.yaml"), "eks-node-config"),
        (desk.read("eks-user-data.txt"), "eks-node-config"),
        (desk.read("eksctl.yaml"), "eksctl-cluster-config"),
        (desk.read("aks.json"), "aks-node-config"),
        (desk.read("node.toml"), "settings"),
    ] {
        let expected = json!({"version": 1, "file": "standard input", "format": format, "valid": true, "problems": []});
        assert_eq!(desk.verdict(&text, ""), expected);
        assert_eq!(desk.verdict(base64(gzip(&text)), ""), expected);
        for name in ["a.toml", "a.yaml"] {
            desk.write(name, &text);
            assert_eq!(desk.nodeupd(&format!("check {name}")).code, Some(0), "{format} as {name}");
        }
    }
}

#[test]
fn what_is_of_no_format_is_refused_as_such() {
    let desk = Desk::new();
    let cut = desk.edited("kops-user-data.txt", &[("\nEND_OF_CONFIG\n", "\n")]);
    for (text, cause) in [
        ("", "it is empty"),
        ("some word\n", "it is none of"),
        ("apiVersion: v1\nkind: Pod\n", "it is none of"),
        ("#!/bin/sh\necho a=b\n", "writes no boot config"),
        ("a: b\nc: d: e\n", "line 2: not valid YAML"),
        (&cut, "line 4: the here-document has no end"),
    ] {
        let verdict = desk.verdict(text, "");
        assert!(verdict["valid"] == false && verdict["problems"].to_string().contains(cause), "{verdict:#}");
    }
    let ran = desk.nodeupd("check absent --output json");
    assert!(ran.code == Some(1) && ran.stdout.contains("config-missing"), "{}", ran.stdout);
}

#[test]
fn it_needs_neither_root_nor_a_network() {
    // In a user namespace of its own it has no rights, and in that network namespace no interface is up.
    let ran = Desk::new().shell(
        "for file in boot.yaml nodeupconfig.yaml *.txt aks.json *.toml eksctl.yaml; do
        /usr/bin/unshare --user --net \"$0\" check $file || exit; done",
    );
    assert_eq!((ran.code, ran.stdout.lines().count()), (Some(0), 7), "{}", ran.stderr);
}

#[test]
fn every_problem_of_a_kops_node_config() {
    assert_all_found(
        "nodeupconfig.yaml",
        &[
            (
                "ClusterName: shop.example",
                "ClusterName: shop.example\nClustrDomain: s3cr3t",
                "ClustrDomain",
                Value::Null,
            ),
            ("  mode: \"0644\"", "  mode: rw-r--r--", "FileAssets[0].mode", json!("rw-r--r--")),
            (
                "  content: |\n    b25lIHR3byB0aHJl\n    ZSBmb3VyCg==",
                "  content: s3cr3t!",
                "FileAssets[1].content",
                Value::Null,
            ),
            (
                "    before: [kubelet.service]",
                "    before: kubelet.service",
                "Hooks[0][0].before",
                json!("kubelet.service"),
            ),
            (
                "- - name: greet",
                "- - name: greet\n    useRawManifest: maybe",
                "Hooks[0][0].useRawManifest",
                json!("maybe"),
            ),
            ("    memory: 256Mi", "    memory: 256MB", "KubeletConfig.kubeReserved.memory", json!("256MB")),
            ("  maxPods: 58", "  maxPods: many", "KubeletConfig.maxPods", json!("many")),
            ("  shutdownGracePeriod: 30s", "  shutdownGracePeriod: 30", "KubeletConfig.shutdownGracePeriod", json!(30)),
            (
                "KubeletConfig:",
                "KubeletConfig:\n  networkPluginName: cni",
                "KubeletConfig.networkPluginName",
                json!("cni"),
            ),
            ("  kubeconfigPath: /var/lib/kubelet/kubeconfig", "  maxPodz: 7", "KubeletConfig.maxPodz", json!(7)),
            (
                "  - dedicated=batch:NoSchedule",
                "  - a:NoExecute\n  - b=c:Never",
                "KubeletConfig.taints[1]",
                json!("b=c:Never"),
            ),
            ("KubernetesVersion: 1.34.0", "KubernetesVersion: 1.34.0\nntpUnmanaged: 2", "ntpUnmanaged", json!(2)),
        ],
    );
}

#[test]
fn every_problem_of_kops_user_data_has_the_line_of_the_script() {
    assert_all_found(
        "kops-user-data.txt",
        &[
            ("CloudProvider: metal", "CloudProvider: moon", "CloudProvider", json!("moon")),
            ("ClusterName: shop.example", "ClusterNme: shop", "ClusterNme", Value::Null),
            ("ConfigBase: file:///srv/store", "ConfigBase: ftp://me:s3cr3t@host/a", "ConfigBase", Value::Null),
            ("InstanceGroupRole: Node", "InstanceGroupRole: Worker", "InstanceGroupRole", json!("Worker")),
        ],
    );
}

#[test]
fn every_problem_of_eks_user_data() {
    let (label, taint) = ("--node-labels=node-role.kubernetes.io/a=", "--register-with-taints a=b");
    assert_all_found(
        "eks-user-data.txt",
        &[
            (
                "    name: shop",
                "    name: shop\n    enableOutpost: never",
                "spec.cluster.enableOutpost",
                json!("never"),
            ),
            ("    cidr: 10.100.0.0/16", "    cidr: 10.100.0.0", "spec.cluster.cidr", json!("10.100.0.0")),
            ("  instance:", "  instance:\n    netwrk: {}", "spec.instance.netwrk", Value::Null),
            (
                "      default:",
                "      default:\n        A: [s3cr3t]",
                "spec.instance.environment.default.A",
                Value::Null,
            ),
            ("      maxPods: 58", "      maxPods: many", "spec.kubelet.config.maxPods", json!("many")),
            (
                "        memory: 512Mi",
                "        memory: 512Gi",
                "spec.kubelet.config.kubeReserved.memory",
                json!("512Gi"),
            ),
            ("    flags:", "    flags:\n    - 7", "spec.kubelet.flags[0]", json!(7)),
            ("--node-labels=team=payments", label, "spec.kubelet.flags[1]", json!(label)),
            ("--register-with-taints=dedicated=batch:NoSchedule", taint, "spec.kubelet.flags[2]", json!(taint)),
            ("max_pods + 2", "maxPods + 2", "spec.kubelet.maxPodsExpression", json!("maxPods + 2")),
        ],
    );
}

#[test]
fn every_problem_of_a_cluster_config() {
    assert_all_found(
        "eksctl.yaml",
        &[
            ("  region: eu-west-1", "  regoin: eu-west-1", "metadata.regoin", Value::Null),
            ("    maxPodsPerNode: 58", "    maxPodsPerNode: many", "nodeGroups[0].maxPodsPerNode", json!("many")),
            (
                "      team: payments",
                "      kubernetes.io/role: a",
                "nodeGroups[0].labels.kubernetes.io/role",
                json!("a"),
            ),
            ("    labels:", "    labels:\n      b: c d", "nodeGroups[0].labels.b", json!("c d")),
            ("effect: NoSchedule}", "effect: Never}", "nodeGroups[0].taints[0]", Value::Null),
            (
                "shutdownGracePeriod: 2m",
                "kubeReserved: {cpu: 5}",
                "nodeGroups[0].kubeletExtraConfig.kubeReserved.cpu",
                json!(5),
            ),
            ("    maxPodsPerNode: 110", "    maxPodsPerNode: -1", "managedNodeGroups[0].maxPodsPerNode", json!(-1)),
        ],
    );
}

#[test]
fn every_problem_of_an_aks_node_config() {
    let flag = |name: &str| format!("kubelet_config.kubelet_flags.--{name}");
    assert_all_found(
        "aks.json",
        &[
            ("\"v1\",", "\"v1\",\n\"is_vhd\": \"yes\",", "is_vhd", json!("yes")),
            ("abcdef.0123456789abcdef", "s3cr3t", "bootstrapping_config.tls_bootstrapping_token", Value::Null),
            ("\"resource_group\"", "\"resorce_group\"", "cluster_config.resorce_group", Value::Null),
            ("32768 60999", "2 1", "custom_linux_os_config.sysctl_config.net_ipv4_ip_local_port_range", json!("2 1")),
            ("\"team\"", "\"k8s.io/team\"", "kubelet_config.kubelet_node_labels.k8s.io/team", json!("payments")),
            ("memory=1Gi", "memory=9Gi", &flag("kube-reserved"), json!("cpu=100m,memory=9Gi")),
            (
                "\"kubelet_flags\": {",
                "\"kubelet_flags\": {\n\"--cloud-config\": \"/a\",",
                &flag("cloud-config"),
                json!("/a"),
            ),
            ("\"--max-pods\": \"58\"", "\"--register-with-taints\": \"a\"", &flag("register-with-taints"), json!("a")),
        ],
    );
}

#[test]
fn every_problem_of_settings() {
    assert_all_found(
        "node.toml",
        &[
            ("abcdef.0123456789abcdef", "s3cr3t.token", "cluster.token", Value::Null),
            ("[cluster]", "[cluster]\ntokn = 's3cr3t'", "cluster.tokn", Value::Null),
            ("\"example.com/os\"", "\"k8s.io/os\"", "node.labels.\"k8s.io/os\"", json!("${fact.os}")),
            ("taints = [\"dedicated=batch:NoSchedule\"", "taints = ['a'", "node.taints[0]", json!("a")),
            ("]\n\n[kubelet]", ",\n'b:NoSchedule',\n'c'] #", "node.taints[2]", json!("c")),
            (
                "\nflags = [\"--v=2\"]",
                "\n[kubelet]\nflags = ['--log-dir=/a']",
                "kubelet.flags[0]",
                json!("--log-dir=/a"),
            ),
            ("maxPods = 58", "maxPods = '58'", "kubelet.config.maxPods", json!("58")),
            ("[kubelet.config]", "[kubelet.config]\nmaxPod = 1", "kubelet.config.maxPod", json!(1)),
            ("path = \"/etc/motd\"", "path = 'etc/motd'", "file[0].path", json!("etc/motd")),
            ("run = \"echo 你好\"", "run = ['s3cr3t']", "hook[0].run", Value::Null),
            ("name = \"agent\"", "name = 'agent'\nstate = 'on'", "unit[0].state", json!("on")),
        ],
    );
}

/// The severity and message of each problem.
fn said(desk: &Desk, text: &str, options: &str) -> String {
    let verdict = desk.verdict(text, options);
    let lines =
        verdict["problems"].as_array().unwrap().iter().map(|it| format!("{} {}", it["severity"], it["message"]));
    lines.collect::<Vec<_>>().join("\n")
}

#[test]
fn flags_and_reservations_are_judged_for_the_node_that_is_meant() {
    let desk = Desk::new();
    let eks = |old, new| desk.edited("nodeconfig.yaml", &[(old, new)]);
    let flag = |flag| eks("--node-labels=team=payments", flag);
    let kops = |lines: &str| desk.edited("nodeupconfig.yaml", &[("256Mi", "3Gi")]) + lines;
    let expression = desk.edited("nodeconfig.yaml", &[("memory: 512Mi", "cpu: 1m"), ("max_pods + 2", "'400'")]);
    let eksctl = desk.edited("eksctl.yaml", &[("shutdownGracePeriod: 2m", "systemReserved: {memory: 15Gi}")]);
    for (text, options, severity, cause) in [
        (flag("--pod-infra-container-image=a"), "--kubelet-version 1.34", "", ""),
        (flag("--pod-infra-container-image=a"), "--kubelet-version 1.35", "error", "1.35 and later do not start"),
        (flag("--pod-infra-container-image=a"), "", "warning", "1.35 and later do not start"),
        (flag("--v=2 --container-runtime remote"), "", "error", "--container-runtime, which was removed"),
        (flag("--node-lables=a=b"), "", "error", "did you mean --node-labels?"),
        (flag("--from-the-future"), "", "warning", "unknown flag"),
        (flag("--max-pods=many"), "", "error", "expected a whole number"),
        (flag("--eviction-hard=memory.available<95%"), "--memory 4Gi", "error", "starves the node"),
        (flag("--eviction-hard=nodefs.available<95%"), "", "error", "starves the node"),
        (flag("--eviction-hard=nodefs.available<100%"), "", "", ""),
        (flag("--system-reserved=cpu=500"), "", "error", "reserve 500 CPUs"),
        (eks("512Mi", "100Gi"), "--memory 2Ti", "", ""),
        (kops(""), "", "", ""),
        (kops("DefaultMachineType: t3.small\n"), "", "error", "has 2048 MiB of memory, and kubelet is to reserve 3172"),
        (expression, "--memory 4Gi", "error", "maxPodsExpression: the machine has 4096 MiB"),
        (eksctl, "", "error", "has 16384 MiB"),
    ] {
        let said = said(&desk, &text, options);
        let lines = usize::from(!severity.is_empty());
        assert!(said.lines().count() == lines && said.contains(severity) && said.contains(cause), "{cause}: {said}");
    }
}

#[test]
fn a_missing_key_or_one_given_twice_does_not_hide_the_rest() {
    let desk = Desk::new();
    for (sample, edits, causes) in [
        (
            "nodeupconfig.yaml",
            [("KubernetesVersion", "K8sVersion"), ("58", "x")],
            ["is missing", "K8sVersion", "maxPods"],
        ),
        (
            "aks.json",
            [("\"v1\"", "\"v1\", \"version\": \"v1\""), ("api_server_name", "name")],
            ["twice", "cannot join", "unknown key"],
        ),
        (
            "nodeconfig.yaml",
            [("kind: NodeConfig", "knd: a"), ("cidr", "range")],
            ["kind: it is missing", "cidr", "knd"],
        ),
    ] {
        let said = said(&desk, &desk.edited(sample, &edits), "");
        assert!(causes.iter().all(|cause| said.contains(cause)), "{said}");
    }
}

#[test]
fn a_plan_warns_of_what_the_daemon_would_refuse() {
    let desk = Desk::new();
    desk.write("over.toml", "[kubelet]\nflags = ['--node-labels=k8s.io/a=b']\nconfig.systemReserved.memory = '4Gi'\n");
    for source in ["boot.yaml --node-config nodeupconfig.yaml", "nodeconfig.yaml", "aks.json", "node.toml"] {
        let ran = desk.nodeupd(&format!("plan {source} --overlay over.toml --facts facts.json"));
        assert!(ran.stderr.contains("label-forbidden") && ran.stderr.contains("starves"), "{source}: {}", ran.stderr);
    }
}
