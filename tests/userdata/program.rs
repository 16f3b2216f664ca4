//! Runs `nodeupd userdata` in a folder of its own, which starts with the example inputs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use tempfile::TempDir;

pub const AKS: &str = "aks karpenter.yaml --cluster az-aks-show.json --vm-size Standard_D4s_v5 --cpus 4 --memory 16Gi";

pub struct Desk(TempDir);

pub struct Ran {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Desk {
    pub fn new() -> Self {
        let desk = Self(TempDir::new().unwrap());
        for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/userdata")).unwrap().flatten() {
            fs::copy(entry.path(), desk.0.path().join(entry.file_name())).unwrap();
        }
        desk
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// `line` is split at spaces.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_nodeupd"));
        command.arg("userdata").args(line.split_whitespace()).current_dir(self.0.path()).env_clear();
        // Nothing here should ask a cloud. If something does, it finds a closed port.
        let endpoints = ["AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_ENDPOINT_URL", "NODEUPD_METADATA_ENDPOINT"];
        command.envs(endpoints.map(|name| (name, "http://127.0.0.1:1"))).env("HOME", self.0.path());
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        Ran::of(&mut self.command(line))
    }
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let Output { status, stdout, stderr } = command.output().unwrap();
        Self { code: status.code(), stdout, stderr: String::from_utf8(stderr).unwrap() }
    }

    #[track_caller]
    pub fn text(&self) -> &str {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        str::from_utf8(&self.stdout).unwrap()
    }

    #[track_caller]
    pub fn assert_refused(&self, mention: &str) {
        let refused = self.code == Some(1) && self.stdout.is_empty() && self.stderr.contains(mention);
        assert!(refused, "expected a refusal with {mention:?}; exit {:?}: {}", self.code, self.stderr);
    }
}

/// Each part's type and body. The parser is not the generator's.
pub fn parts(document: &str) -> Vec<(String, String)> {
    let Some((head, rest)) = document.split_once("\r\n\r\n") else { return Vec::new() };
    let boundary = head.strip_prefix("MIME-Version: 1.0\r\nContent-Type: multipart/mixed; boundary=").unwrap();
    let body = format!("\r\n{}", rest.strip_suffix(&format!("\r\n--{boundary}--\r\n")).unwrap());
    let part = |text: &str| {
        let (headers, body) = text.split_once("\r\n\r\n").unwrap();
        (headers.lines().next().unwrap().strip_prefix("Content-Type: ").unwrap().to_owned(), body.to_owned())
    };
    body.split(&format!("\r\n--{boundary}\r\n")).skip(1).map(part).collect()
}
