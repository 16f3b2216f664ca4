//! What containerd and kubelet need of the machine itself. Each probe says what it saw, or what is wrong.

use std::fs;
use std::path::Path;

use nix::sys::statvfs::{FsFlags, statvfs};

use crate::host::sysctl;
use crate::node::guards::kubelet_setting;
use crate::node::version::Version;
use crate::plan::{Id, Kind, Plan, Spec};
use crate::problem::{Code, Problem, Result};
use crate::state::paths;

const FOLDERS: [&str; 7] =
    ["/var/lib/nodeupd", paths::CACHE, "/var/lib/containerd", "/var/lib/kubelet", "/var/log", "/etc", "/run"];
/// With less, no program can be installed and no pod started.
const LEAST_MIB: u64 = 16;
const LEAST_INODES: u64 = 256;

/// What kubelet insists on, with `protectKernelDefaults`.
const PROTECTED: [(&str, &str); 6] = [
    ("kernel.keys.root_maxbytes", "25000000"),
    ("kernel.keys.root_maxkeys", "1000000"),
    ("kernel.panic", "10"),
    ("kernel.panic_on_oops", "1"),
    ("vm.overcommit_memory", "1"),
    ("vm.panic_on_oom", "0"),
];

/// The messages have no figure that moves, or a lasting fault would be news on every attempt.
pub fn disk() -> Result<String> {
    let mut least = u64::MAX;
    for folder in FOLDERS {
        let Some(found) = Path::new(folder).ancestors().find_map(|path| statvfs(path).ok()) else { continue };
        let free_mib = found.blocks_available().saturating_mul(found.fragment_size()) >> 20;
        // A count of zero means that the file system has no such limit.
        let (code, cause) = if found.flags().contains(FsFlags::ST_RDONLY) {
            if !folder.starts_with("/var") {
                continue;
            }
            (Code::StateUnwritable, "is read-only".to_owned())
        } else if found.blocks() > 0 && free_mib < LEAST_MIB {
            (Code::DiskFull, format!("has under {LEAST_MIB} MiB free"))
        } else if found.files() > 0 && found.files_available() < LEAST_INODES {
            (Code::InodesExhausted, format!("has under {LEAST_INODES} inodes free"))
        } else {
            least = if folder.starts_with("/var") && found.blocks() > 0 { least.min(free_mib) } else { least };
            continue;
        };
        return Err(Problem::new(code, format!("the file system of {folder} {cause}")));
    }
    Ok(if least == u64::MAX { "no limit".to_owned() } else { format!("at least {least} MiB free under /var") })
}

/// What the planned kubelet refuses to start without.
pub struct Demands<'a>(&'a Plan);

impl<'a> Demands<'a> {
    pub fn of(plan: &'a Plan) -> Self {
        Self(plan)
    }

    fn switch(&self, key: &'static str, flag: &'static str) -> Option<bool> {
        kubelet_setting(self.0, key, flag).map(|value| value.starts_with(['t', 'T', '1']))
    }

    fn version(&self) -> Option<Version> {
        let guard = self.0.resources().iter().find_map(|resource| resource.guards.get("kubelet's version"))?;
        Version::parse(&guard.value)
    }

    pub fn cgroups(&self) -> Result<String> {
        let refuses_v1 = self.switch("failCgroupV1", "fail-cgroupv1").unwrap_or(self.version() >= Some(Version(1, 35)));
        let unified = fs::read_to_string("/sys/fs/cgroup/cgroup.controllers").ok();
        judge_cgroups(unified.as_deref(), &fs::read_to_string("/proc/self/mounts").unwrap_or_default(), refuses_v1)
    }

    pub fn swap(&self) -> Result<String> {
        let table = fs::read_to_string("/proc/swaps").unwrap_or_default();
        let devices: Vec<_> = table.lines().skip(1).filter_map(|line| line.split_whitespace().next()).collect();
        if devices.is_empty() {
            Ok("off".to_owned())
        } else if self.switch("failSwapOn", "fail-swap-on") == Some(false) {
            Ok("on, which kubelet is set to allow".to_owned())
        } else {
            Err(Problem::new(Code::SwapOn, format!("swap is on at {}, which kubelet refuses", devices.join(", "))))
        }
    }

    pub fn kernel_settings(&self) -> Result<String> {
        if self.switch("protectKernelDefaults", "protect-kernel-defaults") != Some(true) {
            return Ok("kubelet sets what it needs".to_owned());
        }
        let wrong = PROTECTED.iter().filter(|(key, _)| !self.is_yet_to_be_set(key)).filter_map(|(key, wanted)| {
            let found = sysctl::read(key)?;
            (found.trim() != *wanted).then(|| format!("{key} is {}, and kubelet demands {wanted}", found.trim()))
        });
        match wrong.collect::<Vec<_>>().join("; ") {
            wrong if wrong.is_empty() => Ok("as kubelet demands, or about to be set".to_owned()),
            wrong => Err(Problem::new(Code::KernelSettingWrong, wrong)),
        }
    }

    fn is_yet_to_be_set(&self, key: &str) -> bool {
        let planned = self.0.get(&Id::new(Kind::Sysctl, key)).map(|resource| &resource.spec);
        matches!(planned, Some(Spec::Sysctl(sysctl)) if !sysctl.file.exists())
    }
}

/// `unified` is the list of cgroup v2's controllers, where that is what the machine uses.
fn judge_cgroups(unified: Option<&str>, mounts: &str, refuses_v1: bool) -> Result<String> {
    let v1_options = mounts.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(2);
        (fields.next()? == "cgroup").then(|| fields.next()).flatten()
    });
    let (version, found, needed): (_, Vec<_>, &[&str]) = match unified {
        Some(list) => (2, list.split_whitespace().collect(), &["cpu", "memory", "pids"]),
        None => (1, v1_options.flat_map(|list| list.split(',')).collect(), &["cpu", "cpuacct", "cpuset", "memory"]),
    };
    let missing: Vec<_> = needed.iter().copied().filter(|name| !found.contains(name)).collect();
    let cause = if !missing.is_empty() {
        format!("cgroup v{version} lacks these controllers: {}", missing.join(", "))
    } else if version == 1 && refuses_v1 {
        "the machine has cgroup v1, which this kubelet refuses".to_owned()
    } else {
        return Ok(format!("v{version}"));
    };
    Err(Problem::new(Code::CgroupsUnusable, cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_cgroups_needs_its_controllers() {
        let judge = |unified, mounts, refuses| judge_cgroups(unified, mounts, refuses).map_err(|it| it.message);
        let some = "cgroup /a cgroup rw,cpu,cpuacct 0 0\ncgroup /b cgroup rw,cpuset 0 0\nx /c tmpfs rw,memory 0 0\n";
        let all = format!("{some}cgroup /d cgroup rw,memory 0 0\n");
        assert_eq!(judge(Some("cpuset cpu io memory pids\n"), "", true), Ok("v2".to_owned()));
        assert!(judge(Some("cpuset cpu pids\n"), &all, false).unwrap_err().ends_with(": memory"));
        assert_eq!(judge(None, &all, false), Ok("v1".to_owned()));
        assert!(judge(None, &all, true).unwrap_err().contains("refuses"));
        assert!(judge(None, some, false).unwrap_err().ends_with(": memory"));
    }
}
