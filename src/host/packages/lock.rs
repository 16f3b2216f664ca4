//! Waits for another program to let go of the package manager.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use tokio::time::{Instant, sleep};

use crate::problem::{Code, Problem, Result};

/// cloud-init or an automatic update may be upgrading the whole machine.
const LIMIT: Duration = Duration::from_mins(20);

/// A file whose name ends in `.pid` names its holder. The others are locked with `fcntl`.
pub async fn wait_for(locks: &[&str], held_up: &(dyn Fn(String) + Sync)) -> Result<()> {
    let deadline = Instant::now() + LIMIT;
    let mut told = None;
    while let Some((lock, pid)) = locks.iter().find_map(|lock| Some((lock, holder(lock)?))) {
        let name = fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_else(|_| "a process".to_owned());
        let reason = format!("{} (PID {pid}) holds {lock}", name.trim());
        if Instant::now() >= deadline {
            return Err(Problem::new(Code::PackageFailed, format!("after {} s, {reason}", LIMIT.as_secs())));
        }
        if told.replace(pid) != Some(pid) {
            held_up(reason);
        }
        sleep(Duration::from_millis(200)).await;
    }
    Ok(())
}

fn holder(lock: &str) -> Option<i32> {
    if Path::new(lock).extension() == Some("pid".as_ref()) {
        let pid: i32 = fs::read_to_string(lock).ok()?.trim().parse().ok()?;
        // The file may be left from an earlier boot, and its number be that of another process by now.
        let command = fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
        return (command.contains("dnf") || command.contains("yum")).then_some(pid);
    }
    let mut query = libc::flock { l_type: libc::F_WRLCK as _, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
    fcntl(File::open(lock).ok()?, FcntlArg::F_GETLK(&mut query)).ok()?;
    (i32::from(query.l_type) != libc::F_UNLCK).then_some(query.l_pid)
}
