//! NodeConfigs as the command line reads them: `check`, and `plan` from a file of facts.

use std::fs;
use std::io::Write;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::write::GzEncoder;
use nodeupd::source::eks::{self, Input};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

const HEAD: &str = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec:\n";
const CLUSTER: &str =
    "  cluster: {name: demo, apiServerEndpoint: 'https://api.test', certificateAuthority: Y2E=, cidr: 10.100.0.0/16}\n";

/// With the lines given from line 5 on.
fn config(lines: &str) -> String {
    format!("{HEAD}{CLUSTER}{lines}")
}

/// A script, and then the NodeConfigs. The first of them starts on line 11.
fn mime(parts: &[&[u8]]) -> Vec<u8> {
    let head = "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=B\n\n--B\nContent-Type: text/x-shellscript\n\n#!/bin/sh\n";
    let parts = parts.iter().flat_map(|part| [&b"--B\nContent-Type: application/node.eks.aws\n\n"[..], part, b"\n"]);
    [head.as_bytes()].into_iter().chain(parts).chain([&b"--B--\n"[..]]).collect::<Vec<_>>().concat()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Whether it succeeded, and all that it printed.
fn run(arguments: &[&str], input: &[u8], facts: &Value) -> (bool, String) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("input"), input).unwrap();
    fs::write(folder.path().join("facts"), facts.to_string()).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_nodeupd"));
    command.args(arguments).current_dir(&folder).env("AWS_EC2_METADATA_DISABLED", "true");
    let output = command.output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn check(input: impl AsRef<[u8]>) -> (bool, String) {
    run(&["check", "input"], input.as_ref(), &Value::Null)
}

fn plan(input: &str, facts: &Value) -> String {
    let (succeeded, output) = run(&["plan", "input", "--facts", "facts"], input.as_bytes(), facts);
    assert!(succeeded, "{output}");
    output
}

fn stock_machine() -> Value {
    json!({
        "arch": "amd64",
        "osRelease": {"ID": "debian", "VERSION_ID": "12"},
        "hardware": {"cpus": 2, "memoryMiB": 4096},
        "metadata": {
            "/latest/dynamic/instance-identity/document": r#"{"instanceId": "i-1", "region": "r", "availabilityZone": "z"}"#,
            "/latest/meta-data/instance-type": "t3.medium",
            "/latest/meta-data/local-ipv4": "192.0.2.1",
        },
        "eks": {
            "privateDnsName": "node.test",
            "versions": {
                "kubelet": {"output": "Kubernetes v1.35.1"},
                "containerd": {"output": "containerd github.com/containerd/containerd/v2 v2.1.4 75cb2b7"},
            },
        },
    })
}

#[test]
fn a_slip_is_reported_with_its_part_line_and_key() {
    for (lines, report) in [
        ("  kubelet:\n    Flags: [--v=2]\n", "line 16: spec.kubelet.Flags: unknown key; did you mean flags?"),
        (
            "  kubelet:\n    config:\n      maxpods: 9\n",
            "line 17: spec.kubelet.config.maxpods: unknown key; did you mean maxPods?",
        ),
        ("  featureGates: {FastImagePul: true}\n", "line 15: spec.featureGates.FastImagePul: unknown feature gate"),
        ("  kubelet: {config: {maxPods: '9'}}\n", "line 15: spec.kubelet.config.maxPods: kubelet refuses a number"),
        ("---\nkind: NodeConfig\n", "line 16: only the first YAML document counts"),
        ("  kubelet: {flags: --v=2}\n", "line 15: spec.kubelet.flags: expected a list, found text"),
        (
            "  instance: {environment: {default: {A: 010}}}\n",
            "line 15: spec.instance.environment.default.A: expected text",
        ),
        ("  instance: {environment: {../x: {A: b}}}\n", "line 15: spec.instance.environment.../x: expected `default`"),
        (
            "  instance: {network: {domains: [\"a\\nDNS=b\"]}}\n",
            "line 15: spec.instance.network.domains: it has a control",
        ),
        (
            "  instance: {localStorage: {strategy: RAID5}}\n",
            "line 15: spec.instance.localStorage.strategy: expected RAID0",
        ),
        ("  kubelet: {maxPodsExpression: maxPods}\n", "line 15: spec.kubelet.maxPodsExpression: maxPods is not one of"),
        ("  containerd: {config: 'password = hunter2'}\n", "line 15: spec.containerd.config: not valid TOML"),
        ("  kubelet: \"hunter2\" x\n", "line 15: not valid YAML"),
    ] {
        let (valid, output) = check(mime(&[config(lines).as_bytes()]));
        assert!(!valid && output.contains(&format!("part 2, {report}")), "{lines}{output}");
        assert!(!output.contains("hunter2"), "{output}");
    }
}

#[test]
fn user_data_that_is_cut_short_or_too_large_is_refused() {
    let whole = mime(&[config("").as_bytes()]);
    let bomb = gzip(&vec![b' '; 5 << 20]);
    for (input, report) in [
        (whole[..whole.len() - 6].to_vec(), "part 2, line 9: the closing line --B-- is missing"),
        (mime(&[&gzip(config("").as_bytes())[..40]]), "part 2: damaged gzip data"),
        (mime(&[&bomb]), "part 2: it unpacks to over 4 MiB"),
        (mime(&[b"kind: \xff"]), "part 2, line 11: not UTF-8"),
        (mime(&[]), "no part has the type application/node.eks.aws"),
    ] {
        let (valid, output) = check(input);
        assert!(!valid && output.contains(report), "{output}");
    }
}

#[test]
fn a_drop_in_needs_no_cluster_but_half_a_cluster_is_refused() {
    assert!(check(format!("{HEAD}  kubelet: {{config: {{maxPods: 9}}}}\n")).0);
    let (valid, output) = check(config("").replace("cidr", "CIDR"));
    assert!(
        !valid && output.contains("spec.cluster.cidr: it is missing") && output.contains("did you mean cidr?"),
        "{output}"
    );
}

#[test]
fn wrapping_and_layout_do_not_change_the_hash() {
    let flags = "  kubelet: {flags: [--v=3]}\n";
    let (whole, first, second) = (config(flags), config(""), format!("{HEAD}{flags}"));
    let hash = |bytes: &[u8]| Input::from_user_data(bytes).unwrap().config_hash();
    for form in [
        gzip(whole.as_bytes()),
        BASE64_STANDARD.encode(gzip(&mime(&[whole.as_bytes()]))).into_bytes(),
        mime(&[&gzip(first.as_bytes()), BASE64_STANDARD.encode(&second).as_bytes()]),
        format!("\u{feff}{}", String::from_utf8(mime(&[whole.as_bytes()])).unwrap().replace('\n', "\r\n")).into_bytes(),
    ] {
        assert_eq!(hash(&form), hash(whole.as_bytes()));
    }
    assert_ne!(hash(first.as_bytes()), hash(whole.as_bytes()));
}

#[test]
fn a_script_or_settings_that_quote_a_config_are_not_one() {
    let script = format!("#!/bin/sh\ncat > /etc/eks/nodeadm.d/a.yaml <<END\n{}END\n", config(""));
    let input = Input::from_user_data(script.as_bytes()).unwrap();
    assert!(input.is_empty() && input.has_scripts());
    assert!(!eks::recognises(format!("[[file]]\ncontent = '''\n{}'''\n", config("")).as_bytes()));
}

#[test]
fn a_stock_image_gets_the_units_and_settings_that_it_lacks() {
    let text = config("  instance: {localStorage: {strategy: RAID0}}\n");
    let mut facts = stock_machine();
    let stock = plan(&text, &facts);
    facts["eks"]["preparedImage"] = true.into();
    facts["files"] = json!({"/etc/eks/image-credential-provider/ecr-credential-provider": ""});
    let prepared = plan(&text, &facts);
    for only_stock in [
        "/etc/systemd/system/runtime.slice",
        "networkd.conf.d",
        "10-kubeadm.conf",
        "BinaryName = \"runc\"",
        "vm.overcommit_memory",
        "mdadm",
        "private ECR",
    ] {
        assert!(stock.contains(only_stock) && !prepared.contains(only_stock), "{only_stock}\n{stock}");
    }
}

#[test]
fn what_would_break_the_node_is_warned_of() {
    for (lines, warning) in [
        ("  kubelet: {maxPodsExpression: '400', config: {maxPods: 110}}\n", "\"110\" would reserve 1465 MiB"),
        ("  kubelet: {maxPodsExpression: 1 / 0}\n", "maxPods stays 17"),
        ("  kubelet: {flags: [--pod-infra-container-image=pause]}\n", "--pod-infra-container-image is left out"),
        (
            "  containerd: {config: \"version = 3\\n[plugins.'io.containerd.grpc.v1.cri']\\nsandbox_image = 'a'\"}\n",
            "no effect in version 3",
        ),
    ] {
        let output = plan(&config(lines), &stock_machine());
        assert!(output.contains(warning) && !output.contains("image=pause"), "{output}");
    }
}

#[test]
fn the_pause_image_of_eks_is_used_on_a_stock_image_only_with_its_archive() {
    let mut facts = stock_machine();
    let without = plan(&config(""), &facts);
    facts["files"] = json!({"/etc/eks/pause.tar": ""});
    let with = plan(&config(""), &facts);
    for sign in ["localhost/kubernetes/pause", "import-pause-image"] {
        assert!(with.contains(sign) && !without.contains(sign), "{sign}");
    }
}

#[test]
fn another_minor_version_of_the_images_own_kubelet_is_disruptive() {
    let planned = |version: &str| {
        let mut facts = stock_machine();
        facts["eks"]["versions"]["kubelet"]["output"] = version.into();
        let input = Input::given("input", config("").as_bytes()).unwrap();
        let snapshot = eks::Snapshot::offline(input, serde_json::from_value(facts).unwrap()).unwrap();
        snapshot.plan(false, &Default::default()).unwrap()
    };
    let is_held = |to| nodeupd::plan::compare(&planned("v1.35.1"), &planned(to)).iter().any(|it| it.disruptive);
    assert!(is_held("v1.36.0") && !is_held("v1.35.2"));
}

#[test]
fn a_plan_shows_no_login() {
    let text = config(concat!(
        "  instance: {environment: {default: {HTTPS_PROXY: 'http://me:hunter2@proxy.test'}}}\n",
        "  containerd: {config: 'mirror = \"https://me:hunter2@mirror.test\"'}\n",
    ));
    let output = plan(&text, &stock_machine());
    assert!(output.contains("system.conf.d/environment.conf") && !output.contains("hunter2"), "{output}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn damaged_user_data_is_read_or_refused_with_its_place(
        edits in prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(&b"\n\r\t :-{}[]&*!\"';=\0\xff"[..])), 1..4),
    ) {
        let mut bytes = mime(&[config("  kubelet: {flags: [--v=2], config: {maxPods: 9}}\n").as_bytes()]);
        for (index, byte) in edits {
            *index.get_mut(&mut bytes) = byte;
        }
        for finding in nodeupd::check::check("input", &bytes).findings {
            prop_assert!(finding.message.starts_with("input"), "{}", finding.message);
        }
    }
}
