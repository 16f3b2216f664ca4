//! The commands that need neither root nor a node, through the built binary.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

const MARKER: &str = "s3cr3t-marker";
const NODE_CONFIG: &str = "igconfig/node/nodes/nodeupconfig.yaml";

struct Ran {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

fn run(program: impl AsRef<Path>, arguments: &[&str], folder: &Path) -> Ran {
    // Nothing here should ask a cloud. If something does, it finds a closed port.
    let endpoints = ["AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_ENDPOINT_URL", "NODEUPD_METADATA_ENDPOINT"];
    let mut command = Command::new(program.as_ref());
    command.args(arguments).current_dir(folder).env_clear().envs(endpoints.map(|name| (name, "http://127.0.0.1:1")));
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

/// A folder with a bare-metal worker's boot config, state store and facts.
struct Worker(TempDir);

impl Worker {
    fn new() -> Self {
        let worker = Self(TempDir::new().unwrap());
        let base = format!("file://{}", worker.0.path().display());
        let boot = json!({
            "CloudProvider": "metal", "ClusterName": "c.example", "ConfigBase": base,
            "InstanceGroupName": "nodes", "InstanceGroupRole": "Node",
        });
        let asset = |digit: &str, name| format!("{}@https://mirror.invalid/{name}", digit.repeat(64));
        let assets =
            [asset("1", "kubelet"), asset("2", "containerd-2.2.4-linux-amd64.tar.gz"), asset("3", "runc.amd64")];
        let config = json!({
            "ClusterName": "c.example", "KubernetesVersion": "1.34.0", "Assets": {"amd64": assets},
            "CAs": {"kubernetes-ca": "-----BEGIN CERTIFICATE-----\nAA==\n-----END CERTIFICATE-----\n"},
            "KeypairIDs": {"kubernetes-ca": "1"},
            "KubeletConfig": {"maxPods": 58, "kubeconfigPath": "/var/lib/kubelet/kubeconfig"},
            "containerdConfig": {"version": "2.2.4", "runc": {"version": "1.3.5"}, "sandboxImage": "pause.invalid/p:1"},
            "configStore": {"keypairs": format!("{base}/pki"), "secrets": format!("{base}/secrets")},
            "FileAssets": [{"name": "token", "path": "/etc/token", "content": MARKER}],
        });
        worker.write("boot.yaml", boot);
        worker.write(NODE_CONFIG, config);
        worker.write(
            "facts.json",
            json!({"arch": "amd64", "osRelease": {"ID": "debian", "VERSION_ID": "12"}, "hostname": "n1"}),
        );
        worker
    }

    fn write(&self, name: &str, contents: impl ToString) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents.to_string()).unwrap();
    }

    fn edit(&self, name: &str, edit: impl FnOnce(&mut Value)) {
        let mut value = serde_json::from_slice(&fs::read(self.0.path().join(name)).unwrap()).unwrap();
        edit(&mut value);
        self.write(name, value);
    }

    fn nodeupd(&self, line: &str) -> Ran {
        run(env!("CARGO_BIN_EXE_nodeupd"), &line.split(' ').collect::<Vec<_>>(), self.0.path())
    }

    fn plan(&self) -> Value {
        let ran = self.nodeupd("plan boot.yaml --facts facts.json --output json");
        assert_eq!(ran.code, Some(0), "{}", ran.stderr);
        serde_json::from_str(&ran.stdout).unwrap()
    }
}

#[test]
fn a_plan_is_a_diff_without_secrets() {
    let worker = Worker::new();
    let ran = worker.nodeupd("plan boot.yaml --facts facts.json");
    assert_eq!(ran.code, Some(0), "{}", ran.stderr);
    for expected in ["+maxPods: 58", "create file:/etc/token", "start unit:kubelet.service"] {
        assert!(ran.stdout.contains(expected), "no {expected:?} in {}", ran.stdout);
    }
    assert!(!format!("{}{}{}", ran.stdout, ran.stderr, worker.plan()).contains(MARKER));
}

#[test]
fn the_config_hash_follows_the_documents_and_the_store_but_not_the_facts() {
    let worker = Worker::new();
    let first = worker.plan();
    assert_eq!(first, worker.plan());

    worker.edit("facts.json", |facts| facts["hostname"] = "n2".into());
    assert_eq!(first["configHash"], worker.plan()["configHash"]);
    worker.write("secrets/dockerconfig", json!({"Data": "e30="}));
    let with_secret = worker.plan();
    assert_ne!(first["configHash"], with_secret["configHash"]);
    worker.edit(NODE_CONFIG, |config| config["KubeletConfig"]["maxPods"] = 59.into());
    assert_ne!(with_secret["configHash"], worker.plan()["configHash"]);
}

#[test]
fn bad_input_is_refused_with_its_code_and_place() {
    type Spoil = fn(&Worker);
    let cases: [(Spoil, &str, &str); 7] = [
        (|worker| worker.write("boot.yaml", format!("a: {MARKER}\nb: [\n")), "config-invalid", "boot.yaml"),
        (|worker| worker.write(NODE_CONFIG, format!("a: 1\nb: {MARKER}: c\n")), "config-invalid", "line 2"),
        (
            |worker| worker.edit("boot.yaml", |boot| boot["InstanceGroupName"] = "gone".into()),
            "config-missing",
            "node/gone",
        ),
        (
            |worker| worker.edit("boot.yaml", |boot| boot["NodeupConfigHash"] = "AAAA".into()),
            "config-hash-mismatch",
            "AAAA",
        ),
        (
            |worker| worker.edit("facts.json", |facts| facts["osRelease"]["ID"] = "plan9".into()),
            "distribution-unsupported",
            "plan9",
        ),
        (
            |worker| worker.edit(NODE_CONFIG, |config| config["Assets"]["amd64"] = json!([])),
            "asset-missing",
            "Assets.amd64",
        ),
        (
            |worker| worker.edit(NODE_CONFIG, |config| config["FileAssets"][0]["path"] = "/etc/../x".into()),
            "config-invalid",
            "FileAssets[0]",
        ),
    ];
    for (spoil, code, place) in cases {
        let worker = Worker::new();
        spoil(&worker);
        let ran = worker.nodeupd("plan boot.yaml --facts facts.json");
        assert_eq!((ran.code, ran.stdout.as_str()), (Some(1), ""), "{code}");
        assert!(ran.stderr.contains(&format!("error[{code}]")) && ran.stderr.contains(place), "{}", ran.stderr);
        assert!(!ran.stderr.contains(MARKER), "{}", ran.stderr);
    }
}

#[test]
fn an_unknown_key_fails_check_but_not_a_plan() {
    let worker = Worker::new();
    for file in ["boot.yaml", NODE_CONFIG] {
        let ran = worker.nodeupd(&format!("check {file}"));
        assert_eq!(ran.code, Some(0), "{}", ran.stderr);
    }
    worker.edit(NODE_CONFIG, |config| config["KubeletConfig"]["maxPodz"] = 1.into());

    let ran = worker.nodeupd(&format!("check {NODE_CONFIG}"));
    assert!(ran.code == Some(1) && ran.stderr.contains("KubeletConfig.maxPodz"), "{}", ran.stderr);
    assert_eq!(worker.plan()["problems"][0]["code"], "config-unknown-key");
}

#[test]
fn settings_are_checked_line_by_line() {
    let worker = Worker::new();
    worker.write("good.toml", "[daemon]\npoll_seconds = 5\n[kops]\nrelease = \"1.35\"\n");
    assert_eq!(worker.nodeupd("check good.toml").code, Some(0));
    for bad in ["[daemon]\npoll_seconds = 0\n", "[kops]\nfollow = true\n", "[kops]\nrelease = \"1.2\"\n", "\n[kops\n"] {
        worker.write("bad.toml", bad);
        let ran = worker.nodeupd("check bad.toml");
        assert!(ran.code == Some(1) && ran.stderr.contains("error[settings-invalid]: bad.toml:2"), "{}", ran.stderr);
    }
}

#[test]
fn under_the_name_nodeup_it_has_nodeups_command_line() {
    let folder = TempDir::new().unwrap();
    let nodeup = folder.path().join("nodeup");
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_nodeupd"), &nodeup).unwrap();

    let help = run(&nodeup, &["-v", "8", "-help"], folder.path());
    assert!(help.code == Some(0) && help.stdout.starts_with("nodeup version ") && help.stderr.contains("-conf"));
    let wrong = run(&nodeup, &["--no-such-flag"], folder.path());
    assert!(wrong.code == Some(2) && wrong.stderr.contains("-no-such-flag"), "{}", wrong.stderr);
}

#[test]
fn every_config_that_kops_accepts_passes_check_unless_kubelet_would_refuse_it() {
    let default = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/conformance");
    let cases = std::env::var_os("NODEUPD_CASES").map_or_else(default, PathBuf::from).join("kops");
    let Ok(entries) = fs::read_dir(&cases) else { return eprintln!("skipped: there is no {}", cases.display()) };
    let is_accepted =
        |case: &PathBuf| fs::read_to_string(case.join("expected.yaml")).is_ok_and(|text| !text.starts_with("error:"));
    let refusals = entries.map(|entry| entry.unwrap().path()).filter(is_accepted).filter_map(|case| {
        let ran = run(env!("CARGO_BIN_EXE_nodeupd"), &["check", "nodeupconfig.yaml"], &case);
        let expected = fs::read_to_string(case.join("expected.yaml")).unwrap();
        // kops passes on malformed taints, and flags that no kubelet has any more.
        let stops_kubelet = |error: &&str| {
            let flag = error.split_once("do not start with ").and_then(|(_, rest)| rest.split(',').next());
            flag.is_some_and(|flag| expected.contains(flag)) || error.contains("is not NoSchedule")
        };
        let errors: Vec<_> = ran.stderr.lines().filter(|line| line.starts_with("error")).collect();
        let is_right = ran.code == Some(i32::from(!errors.is_empty())) && errors.iter().all(stops_kubelet);
        (!is_right).then(|| format!("{}: {}", case.display(), ran.stderr))
    });
    assert_eq!(refusals.collect::<String>(), "");
}
