//! `nodeupd check`, and how every command reads its input, through the built binary.

mod check;
mod limits;
mod saved;

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use flate2::write::GzEncoder;
use serde_json::Value;
use tempfile::TempDir;

const PLAN_KOPS: &str = "plan boot.yaml --node-config nodeupconfig.yaml --facts facts.json --output json";
const USER_DATA: &str = "userdata eks eksctl.yaml --node-group batch --cluster cluster.json --format mime";
const CLUSTER: &str = r#"{"endpoint": "https://api.invalid", "certificateAuthority": {"data": "Y2E="},
"kubernetesNetworkConfig": {"serviceIpv4Cidr": "10.100.0.0/16"}}
"#;

/// A folder with a copy of every sample.
struct Desk(TempDir);

struct Ran {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Desk {
    fn new() -> Self {
        let (desk, repository) = (Self(TempDir::new().unwrap()), Path::new(env!("CARGO_MANIFEST_DIR")));
        let samples = fs::read_dir(repository.join("tests/samples")).unwrap().map(|entry| entry.unwrap().path());
        for path in samples.chain([repository.join("examples/userdata/eksctl.yaml")]) {
            fs::copy(&path, desk.0.path().join(path.file_name().unwrap())).unwrap();
        }
        desk.write("cluster.json", CLUSTER);
        desk
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    /// The sample with each text replaced by another.
    fn edited(&self, name: &str, edits: &[(&str, &str)]) -> String {
        edits.iter().fold(self.read(name), |text, (old, new)| {
            assert!(text.contains(old), "{name} has no {old:?}");
            text.replacen(old, new, 1)
        })
    }

    fn nodeupd(&self, line: &str) -> Ran {
        self.shell(&format!("exec \"$0\" {line}"))
    }

    /// `$0` is nodeupd.
    fn shell(&self, script: &str) -> Ran {
        // Nothing here should ask a cloud. If something does, it finds a closed port.
        let endpoints = ["AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_ENDPOINT_URL", "NODEUPD_METADATA_ENDPOINT"];
        let mut command = Command::new("/bin/sh");
        command.args(["-c", script, env!("CARGO_BIN_EXE_nodeupd")]).current_dir(&self.0).env_clear();
        let output = command.envs(endpoints.map(|name| (name, "http://127.0.0.1:1"))).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ran { code: output.status.code(), stdout, stderr }
    }

    /// What `check` says of these bytes, from standard input and so without a name to go by.
    fn verdict(&self, bytes: impl AsRef<[u8]>, options: &str) -> Value {
        self.write("input", bytes);
        let ran = self.nodeupd(&format!("check - --output json {options} <input"));
        let verdict: Value = serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{}", ran.stderr));
        assert_eq!(ran.code, Some(i32::from(verdict["valid"] != true)), "{verdict:#}");
        verdict
    }
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// In lines, as `base64` writes it.
fn base64(bytes: impl AsRef<[u8]>) -> String {
    data_encoding::BASE64_MIME.encode(bytes.as_ref()).replace('\r', "")
}

fn mime(parts: &[(&str, &str)]) -> String {
    let parts =
        parts.iter().fold(String::new(), |all, (kind, body)| format!("{all}--B\nContent-Type: {kind}\n\n{body}\n"));
    format!("Content-Type: multipart/mixed; boundary=B\n\n{parts}--B--\n")
}
