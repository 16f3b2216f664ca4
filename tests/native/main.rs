//! nodeupd's own TOML: what the binary says of a file, and the plans that come of it.

mod overlay;
mod reading;
mod whole;

use std::fs;
use std::process::Command;

use nodeupd::facts::Facts;
use nodeupd::plan::{Content, File, Id, Kind, Plan, Spec};
use nodeupd::problem::Result;
use nodeupd::settings::Settings;
use nodeupd::source::native::Snapshot;
use serde_json::json;

const MARKER: &str = "s3cr3t";

/// Runs the binary in a folder that holds this text as `a.toml`. Gives its success, and all that it printed.
fn nodeupd(arguments: &[&str], toml: &str) -> (bool, String) {
    nodeupd_with(arguments, &[("a.toml", toml)])
}

fn nodeupd_with(arguments: &[&str], files: &[(&str, &str)]) -> (bool, String) {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    fs::write(folder.path().join("facts.json"), serde_json::to_string(&facts()).unwrap()).unwrap();
    // Nothing here should ask a cloud. If something does, it finds a closed port.
    let endpoints = ["AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_ENDPOINT_URL", "NODEUPD_METADATA_ENDPOINT"];
    let mut command = Command::new(env!("CARGO_BIN_EXE_nodeupd"));
    command.args(arguments).current_dir(&folder).env_clear().envs(endpoints.map(|name| (name, "http://127.0.0.1:1")));
    let output = command.output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn in_repository(path: &str) -> String {
    fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn facts() -> Facts {
    let identity = json!({"instanceId": "i-0a", "availabilityZone": "eu-west-1b", "region": "eu-west-1"});
    let facts = json!({
        "arch": "arm64", "osRelease": {"ID": "debian", "VERSION_ID": "12"}, "hostname": "Node-1",
        "hardware": {"cpus": 2, "memoryMiB": 4096},
        "metadata": {
            "/latest/dynamic/instance-identity/document": identity.to_string(),
            "/latest/meta-data/instance-type": "t3.medium",
            "/latest/meta-data/local-ipv4": "192.0.2.7",
        },
        "eks": {"privateDnsName": "node.invalid", "versions": {
            "kubelet": {"output": "Kubernetes v1.34.1"},
            "containerd": {"output": "containerd github.com/containerd/containerd/v2 v2.1.4 0"},
        }},
    });
    serde_json::from_value(facts).unwrap()
}

fn snapshot(files: &[&str]) -> Result<Snapshot> {
    let settings = files.iter().try_fold(Settings::default(), |settings, text| settings.with("a.toml", text))?;
    Snapshot::offline(&settings, facts())
}

fn file<'p>(plan: &'p Plan, path: &str) -> &'p File {
    match plan.get(&Id::of_path(Kind::File, path)).map(|resource| &resource.spec) {
        Some(Spec::File(file)) => file,
        _ => panic!("{path} is not planned"),
    }
}

fn text(plan: &Plan, path: &str) -> String {
    let Content::Bytes(bytes) = &file(plan, path).content else { panic!("{path} is not text") };
    String::from_utf8(bytes.clone()).unwrap()
}

fn cluster() -> String {
    let ca = rcgen::generate_simple_self_signed(["ca".to_owned()]).unwrap().cert.pem();
    format!("[cluster]\nserver = '192.0.2.1:6443'\ntoken = 'abcdef.{MARKER}0123456789'\nca = '''\n{ca}'''\n")
}
