//! Settings laid over another source's plan.

use base64::prelude::{BASE64_STANDARD, Engine};
use nodeupd::input::env_file;
use nodeupd::plan::{Builder, File, Format, Id, Kind, Plan};
use nodeupd::problem::Code;
use serde_json::{Value, json};

use super::{cluster, file, in_repository, nodeupd_with, snapshot, text};

const FLAGS: &str = "/etc/eks/kubelet/environment";
const CONTAINERD: &str = "/etc/containerd/config.toml";

fn base(flags: &str, files: &[(&str, &str)]) -> Plan {
    let mut plan = Builder::default();
    plan.add(File::new(FLAGS, Format::Env, format!("A=b\nNODEADM_KUBELET_ARGS={flags}"))).restarts("kubelet");
    for (path, text) in files {
        plan.add(File::new(path, Format::Json, *text)).restarts("kubelet");
    }
    plan.finish().unwrap()
}

fn over(base: Plan, toml: &str) -> Plan {
    snapshot(&[toml]).unwrap().plan(Some(base), false).unwrap()
}

fn flags(plan: &Plan) -> String {
    env_file::parse(&text(plan, FLAGS))["NODEADM_KUBELET_ARGS"].clone()
}

fn config(plan: &Plan, path: &str) -> Value {
    serde_json::from_str(&text(plan, path)).unwrap()
}

#[test]
fn settings_that_say_nothing_of_the_node_change_nothing() {
    assert_eq!(over(base("--v 2", &[]), "daemon.drift = 'report'"), base("--v 2", &[]));
}

#[test]
fn a_key_gets_past_flags_and_drop_ins() {
    let given = "--max_pods 9 --oom-score-adj -9 --anonymous-auth --image-gc-high-threshold=9 --config=/k.json \
        --config-dir /k.d --feature-gates=A=true,B=true --eviction-hard=memory.available<1Mi --kube-reserved=cpu=1";
    let toml = "[kubelet.config]
        maxPods = 58
        authentication.anonymous.enabled = false
        imageGCHighThresholdPercent = 80
        featureGates.B = false
        evictionHard.'nodefs.available' = '1%'";
    let plan = over(base(given, &[("/k.json", r#"{"port": 1}"#), ("/k.d/99-a.conf", r#"{"maxPods": 7}"#)]), toml);
    assert_eq!(flags(&plan), "--oom-score-adj -9 --config=/k.json --config-dir /k.d --kube-reserved=cpu=1");
    assert_eq!(config(&plan, "/k.json")["port"], 1);
    for path in ["/k.json", "/k.d/zz-nodeupd.conf"] {
        let config = config(&plan, path);
        assert_eq!((&config["kind"], &config["maxPods"]), (&json!("KubeletConfiguration"), &json!(58)));
        assert_eq!(config["featureGates"], json!({"A": true, "B": false}));
        assert_eq!(config["evictionHard"], json!({"memory.available": "1Mi", "nodefs.available": "1%"}));
        assert!(plan.get(&Id::of_path(Kind::File, path)).unwrap().restarts.contains(&"kubelet".into()));
    }
}

#[test]
fn a_kubelet_with_flags_alone_is_given_a_config_file() {
    let plan = over(base("--max-pods=9", &[]), "kubelet.config.maxPods = 58");
    assert_eq!(config(&plan, flags(&plan).strip_prefix("--config=").unwrap())["maxPods"], 58);
}

#[test]
fn labels_and_taints_add_to_the_sources_and_a_flag_replaces_its_own() {
    let toml = "node = { labels = { b = 2 }, taints = ['t=2:NoSchedule'] }\nkubelet.flags = ['--cluster-dns=b c']";
    let plan = over(
        base("--node-labels=a=1,b=1 --cluster-dns=a --register-with-taints=s:NoExecute,t=1:NoSchedule", &[]),
        toml,
    );
    let expected = "\"--cluster-dns=b c\" --node-labels=a=1,b=2 --register-with-taints=s:NoExecute,t=2:NoSchedule";
    assert_eq!(flags(&plan), expected);

    let in_file = r#"{"registerWithTaints": [{"key": "s", "effect": "NoExecute"}]}"#;
    let plan = over(base("--config=/k --config-dir=/d", &[("/k", "{}"), ("/d/40.conf", in_file)]), toml);
    assert!(flags(&plan).ends_with("--register-with-taints=s:NoExecute,t=2:NoSchedule"));
}

#[test]
fn mirrors_take_the_form_that_the_source_has() {
    let toml = "containerd.mirrors.'docker.io' = ['https://m.invalid']";
    let registry = |earlier: &str| {
        let given = format!("version = 2\n[plugins.'io.containerd.grpc.v1.cri'.registry]\n{earlier}");
        let plan = over(base("", &[(CONTAINERD, &given)]), toml);
        let config: Value = toml::from_str(&text(&plan, CONTAINERD)).unwrap();
        (config["plugins"]["io.containerd.grpc.v1.cri"]["registry"].clone(), plan)
    };
    let (inline, _) = registry("mirrors.a.endpoint = []");
    assert_eq!(inline, json!({"mirrors": {"a": {"endpoint": []}, "docker.io": {"endpoint": ["https://m.invalid"]}}}));
    let (by_folder, plan) = registry("");
    assert_eq!(by_folder, json!({"config_path": "/etc/containerd/certs.d"}));
    assert!(text(&plan, "/etc/containerd/certs.d/docker.io/hosts.toml").contains("https://m.invalid"));
}

#[test]
fn a_file_that_replaces_a_secret_stays_secret_and_restarts_the_same() {
    let mut base = Builder::default();
    base.add(File::new("/key", Format::Pem, "old").mode(0o400).secret()).restarts("a");
    let plan = over(base.finish().unwrap(), "file = [{ path = '/key', content = 'new', restart = ['b'] }]");
    assert_eq!(
        (text(&plan, "/key").as_str(), file(&plan, "/key").mode, file(&plan, "/key").secret),
        ("new", 0o400, true)
    );
    assert_eq!(plan.get(&Id::of_path(Kind::File, "/key")).unwrap().restarts, ["a".into(), "b".into()].into());
}

#[test]
fn only_root_can_read_a_secret_file_or_a_login_in_a_url() {
    let toml =
        "file = [{ path = '/a', content = '', secret = true }]\ncontainerd.config.a = ['https://me:pw@m.invalid']";
    let plan = over(base("", &[(CONTAINERD, "version = 2")]), toml);
    assert_eq!(["/a", CONTAINERD].map(|path| (file(&plan, path).mode, file(&plan, path).secret)), [(0o600, true); 2]);
}

#[test]
fn images_are_pulled_under_the_names_that_kubelet_uses() {
    let plan = over(Plan::default(), "images.pull = ['a', 'b/c:1', 'host:5000/d', 'docker.io/e@sha256:0']");
    let names: Vec<_> = plan.resources().iter().map(|resource| resource.id.name.as_str()).collect();
    let expected =
        ["docker.io/b/c:1", "docker.io/library/a:latest", "docker.io/library/e@sha256:0", "host:5000/d:latest"];
    assert_eq!(names, expected);
}

#[test]
fn a_setting_that_could_have_no_effect_is_refused() {
    for (toml, code) in [
        ("containerd.config.root = '/a'", Code::ConfigUnsupported),
        ("kubelet.config.maxPods = 1", Code::ConfigUnsupported),
        (&cluster(), Code::PlanConflict),
    ] {
        let planned = snapshot(&[toml]).unwrap().plan(Some(base("--config=/not-planned", &[])), false);
        assert_eq!(planned.unwrap_err().code, code, "{toml}");
    }
}

#[test]
fn the_same_keys_reach_an_eks_and_an_aks_node() {
    let ca = rcgen::generate_simple_self_signed(["ca".to_owned()]).unwrap().cert.pem();
    let ca = BASE64_STANDARD.encode(ca);
    let eks = json!({"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": {
        "cluster": {"name": "c", "apiServerEndpoint": "https://api.invalid", "certificateAuthority": ca, "cidr": "10.0.0.0/16"},
        "kubelet": {"config": {"maxPods": 7}, "flags": ["--max-pods=7", "--node-labels=own=1"]},
    }});
    let aks = json!({
        "version": "v1", "kubernetes_version": "1.34.1", "kubernetes_ca_cert": ca,
        "api_server_config": {"api_server_name": "api.invalid"},
        "bootstrapping_config": {"tls_bootstrapping_token": "abcdef.0123456789abcdef"},
        "kubelet_config": {"kubelet_flags": {"--max-pods": "7"}, "kubelet_node_labels": {"own": "1"}},
    });
    let toml = in_repository("examples/overlay.toml") + "[containerd.config]\noom_score = -7";
    for source in [eks, aks] {
        let arguments = ["plan", "source.json", "--facts", "facts.json", "--overlay", "a.toml"];
        let (passed, said) = nodeupd_with(&arguments, &[("a.toml", &toml), ("source.json", &source.to_string())]);
        assert!(passed && !said.contains("--max-pods"), "{said}");
        for expected in
            ["\"maxPods\": 58", "own=1", "example.com/host=Node-1", "batch=true:NoSchedule", "oom_score = -7"]
        {
            assert!(said.contains(expected), "no {expected} in {said}");
        }
        assert!(said.rfind("\"maxPods\": 58") > said.rfind("\"maxPods\": 7"), "{said}");
    }
}
