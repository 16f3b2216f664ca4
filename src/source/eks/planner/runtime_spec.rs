//! The OCI runtime spec that each container starts from: containerd's default, with higher limits on open files.

use serde_json::{Value, json};

const CAPABILITIES: &str = "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE NET_RAW SETFCAP SETGID SETPCAP SETUID SYS_CHROOT";
const MASKED_IN_PROC: &str = "acpi asound kcore keys latency_stats sched_debug scsi timer_list timer_stats";
const READ_ONLY_IN_PROC: &str = "bus fs irq sys sysrq-trigger";
/// Place, file system and options.
const MOUNTS: [(&str, &str, &str); 5] = [
    ("/dev", "tmpfs", "nosuid strictatime mode=755 size=65536k"),
    ("/dev/mqueue", "mqueue", "nosuid noexec nodev"),
    ("/dev/pts", "devpts", "nosuid noexec newinstance ptmxmode=0666 mode=0620 gid=5"),
    ("/proc", "proc", "nosuid noexec nodev"),
    ("/sys", "sysfs", "nosuid noexec nodev ro"),
];

pub fn base() -> Value {
    let each = |prefix: &str, words: &str| words.split(' ').map(|word| format!("{prefix}{word}")).collect::<Vec<_>>();
    let capabilities = each("CAP_", CAPABILITIES);
    let masked = [each("/proc/", MASKED_IN_PROC), each("/sys/", "firmware")].concat();
    let namespaces = ["ipc", "mount", "network", "pid", "uts"].map(|kind| json!({"type": kind}));
    let mounts = MOUNTS.map(|(place, kind, options)| {
        json!({"destination": place, "type": kind, "source": kind, "options": each("", options)})
    });
    json!({
        "ociVersion": "1.1.0",
        "root": {"path": "rootfs"},
        "mounts": mounts,
        "process": {
            "cwd": "/",
            "user": {"uid": 0, "gid": 0},
            "noNewPrivileges": true,
            "capabilities": {"bounding": capabilities, "effective": capabilities, "permitted": capabilities},
            "rlimits": [{"type": "RLIMIT_NOFILE", "soft": 65_536, "hard": 1_048_576}],
        },
        "linux": {
            "namespaces": namespaces,
            "maskedPaths": masked,
            "readonlyPaths": each("/proc/", READ_ONLY_IN_PROC),
            "resources": {"devices": [{"allow": false, "access": "rwm"}]},
        },
    })
}
