//! The logs in a bundle. Those of hooks, scripts and pods are left out: they may hold anything.

use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::process::Command;

use crate::problem::{Code, OrProblem, Problem, Result};

const LIMIT: Duration = Duration::from_secs(30);
const LARGEST: u64 = 16 << 20;

/// Each with its matches for `journalctl`. A unit's whole log would have the output of what users add to it.
pub const ALL: [(&str, &[&str]); 5] = [
    ("logs/nodeupd.log", &["SYSLOG_IDENTIFIER=nodeupd", "+", "UNIT=nodeupd.service"]),
    ("logs/kubelet.log", &["SYSLOG_IDENTIFIER=kubelet", "+", "_COMM=kubelet", "+", "UNIT=kubelet.service"]),
    ("logs/containerd.log", &["SYSLOG_IDENTIFIER=containerd", "+", "_COMM=containerd", "+", "UNIT=containerd.service"]),
    ("logs/systemd.log", &["--boot", "--priority=notice", "_PID=1"]),
    ("logs/kernel.log", &["--dmesg", "--priority=warning"]),
];

pub async fn read(matches: &[&str]) -> Result<Vec<u8>> {
    let mut command = Command::new("journalctl");
    command.args(["--quiet", "--no-pager", "--utc", "--output=short-iso-precise", "--lines=5000"]).args(matches);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
    let run = async {
        let (mut child, mut bytes) = (command.spawn()?, Vec::new());
        if let Some(output) = child.stdout.take() {
            output.take(LARGEST).read_to_end(&mut bytes).await?;
        }
        std::io::Result::Ok((child.wait().await?, bytes))
    };
    let ended = tokio::time::timeout(LIMIT, run).await.or_problem(Code::CommandFailed, "journalctl")?;
    match ended.or_problem(Code::CommandFailed, "journalctl")? {
        (status, bytes) if bytes.is_empty() && !status.success() => {
            Err(Problem::new(Code::CommandFailed, format!("journalctl ended with {status}")))
        }
        (_, bytes) => Ok(bytes),
    }
}
