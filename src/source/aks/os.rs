//! `custom_linux_os_config`: sysctls, containerd's limits, a swap file and transparent huge pages.

use std::collections::BTreeMap;
use std::fmt::Write as _;

use super::message::Message;
use crate::node::unit::{self, UNITS, UnitFile};
use crate::node::{CONTAINERD, HEADER, KUBELET, command, kernel};
use crate::plan::{Builder, File, Format, Unit};
use crate::problem::Result;

const SYSCTL_FILE: &str = "/etc/sysctl.d/999-sysctl-aks.conf";
const LIMITS_FILE: &str = "/etc/systemd/system/containerd.service.d/set_ulimits.conf";
const HUGE_PAGES_FILE: &str = "/etc/tmpfiles.d/nodeupd-huge-pages.conf";
pub const SWAP_UNIT: &str = "nodeupd-swap.service";
/// Not `/swapfile`, which may be the image's own.
const SWAP_FILE: &str = "/swapfile.nodeupd";

const DEFAULTS: [(&str, i32); 8] = [
    ("net.core.message_burst", 80),
    ("net.core.message_cost", 40),
    ("net.core.somaxconn", 16384),
    ("net.ipv4.neigh.default.gc_thresh1", 4096),
    ("net.ipv4.neigh.default.gc_thresh2", 8192),
    ("net.ipv4.neigh.default.gc_thresh3", 16384),
    ("net.ipv4.tcp_max_syn_backlog", 16384),
    ("net.ipv4.tcp_retries2", 8),
];

/// Each is set by the field that has underscores for its dots and dashes.
const TUNABLE: [&str; 26] = [
    "fs.aio-max-nr",
    "fs.file-max",
    "fs.inotify.max_user_watches",
    "fs.nr_open",
    "kernel.threads-max",
    "net.core.netdev_max_backlog",
    "net.core.optmem_max",
    "net.core.rmem_default",
    "net.core.rmem_max",
    "net.core.somaxconn",
    "net.core.wmem_default",
    "net.core.wmem_max",
    "net.ipv4.neigh.default.gc_thresh1",
    "net.ipv4.neigh.default.gc_thresh2",
    "net.ipv4.neigh.default.gc_thresh3",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_max_syn_backlog",
    "net.ipv4.tcp_max_tw_buckets",
    "net.netfilter.nf_conntrack_buckets",
    "net.netfilter.nf_conntrack_max",
    "vm.max_map_count",
    "vm.swappiness",
    "vm.vfs_cache_pressure",
];

/// AKS keeps this port out of the ephemeral range.
const RESERVED_PORT: u16 = 65330;

pub struct Os {
    sysctls: BTreeMap<&'static str, String>,
    limits: Vec<(&'static str, String)>,
    pub swap_megabytes: Option<u32>,
    /// By file name under `transparent_hugepage`.
    huge_pages: Vec<(&'static str, String)>,
}

impl Os {
    pub fn read(os: &mut Message) -> Result<Self> {
        Ok(Self {
            sysctls: os.message("sysctl_config", sysctls)?,
            limits: os.message("ulimit_config", limits)?,
            swap_megabytes: swap(os)?,
            huge_pages: huge_pages(os)?,
        })
    }

    pub fn plan(&self, plan: &mut Builder) -> Result<()> {
        let text = lines(&self.sysctls, |key, value| format!("{key}={value}"));
        kernel::sysctls(plan, SYSCTL_FILE, text);
        if !self.limits.is_empty() {
            let drop_in = UnitFile::default().section("Service", self.limits.iter().cloned());
            plan.add(File::new(LIMITS_FILE, Format::Unit, drop_in.render()?)).restarts(CONTAINERD);
        }
        if !self.huge_pages.is_empty() {
            let modes = self.huge_pages.iter().map(|(file, mode)| (file, mode));
            let text =
                lines(modes, |file, mode| format!("w /sys/kernel/mm/transparent_hugepage/{file} - - - - {mode}"));
            let file = plan.add(File::new(HUGE_PAGES_FILE, Format::Lines, text)).id();
            plan.add(command::after_change("huge-pages", file, &[&["systemd-tmpfiles", "--create", HUGE_PAGES_FILE]]));
        }
        self.swap_megabytes.map_or(Ok(()), |megabytes| plan_swap(plan, megabytes))
    }
}

fn lines<'a>(
    entries: impl IntoIterator<Item = (&'a &'static str, &'a String)>,
    line: fn(&str, &str) -> String,
) -> String {
    entries.into_iter().fold(HEADER.to_owned(), |mut text, (key, value)| {
        // Writing to a string cannot fail.
        let _ = writeln!(text, "{}", line(key, value));
        text
    })
}

/// The file is made anew at each start, so that one left half made, or of another size, never stays.
fn plan_swap(plan: &mut Builder, megabytes: u32) -> Result<()> {
    // AKS' megabyte is 1000 KiB.
    let size = format!("{}KiB", u64::from(megabytes) * 1000);
    let remove = unit::command(["rm", "--force", SWAP_FILE])?;
    let service = [
        ("Type", "oneshot".to_owned()),
        ("RemainAfterExit", "yes".to_owned()),
        ("UMask", "0077".to_owned()),
        ("ExecStart", remove.clone()),
        ("ExecStart", unit::command(["fallocate", "--length", &size, SWAP_FILE])?),
        ("ExecStart", unit::command(["mkswap", SWAP_FILE])?),
        ("ExecStart", unit::command(["swapon", SWAP_FILE])?),
        ("ExecStop", unit::command(["swapoff", SWAP_FILE])?),
        ("ExecStopPost", remove),
    ];
    let text = UnitFile::described("Swap file").set("Unit", "Before", KUBELET).section("Service", service);
    let text = text.wanted_by("multi-user.target").render()?;
    plan.add(File::new(format!("{UNITS}/{SWAP_UNIT}"), Format::Unit, text))
        .restarts(SWAP_UNIT)
        .disruptive("all that is swapped out must fit in memory while the swap file is replaced");
    plan.add(Unit::running(SWAP_UNIT));
    Ok(())
}

fn sysctls(given: &mut Message) -> Result<BTreeMap<&'static str, String>> {
    let mut values = BTreeMap::from(DEFAULTS.map(|(key, value)| (key, value.to_string())));
    for key in TUNABLE {
        let field = key.replace(['.', '-'], "_");
        match given.integer(&field)? {
            Some(..0) => return Err(given.invalid(&field, "must not be negative")),
            value => values.extend(value.map(|value| (key, value.to_string()))),
        }
    }
    let reuse = given.flag("net_ipv4_tcp_tw_reuse")?;
    values.extend(reuse.map(|reuse| ("net.ipv4.tcp_tw_reuse", u8::from(reuse).to_string())));
    let field = "net_ipv4_ip_local_port_range";
    if let Some(range) = given.text(field)? {
        let (first, last) = match range.split_whitespace().map(str::parse::<u16>).collect::<Vec<_>>()[..] {
            [Ok(first), Ok(last)] if 0 < first && first <= last => (first, last),
            _ => return Err(given.invalid(field, "must be the first port and the last, such as \"32768 60999\"")),
        };
        values.insert("net.ipv4.ip_local_port_range", format!("{first} {last}"));
        if last > RESERVED_PORT {
            values.insert("net.ipv4.ip_local_reserved_ports", RESERVED_PORT.to_string());
        }
    }
    Ok(values)
}

/// systemd passes over a limit that it cannot read, so that is caught here.
fn limits(given: &mut Message) -> Result<Vec<(&'static str, String)>> {
    let mut limits = Vec::new();
    for (field, key, suffixes) in [("max_locked_memory", "LimitMEMLOCK", "KMGT"), ("no_file", "LimitNOFILE", "")] {
        let Some(limit) = given.text(field)?.map(|limit| limit.replace("unlimited", "infinity")) else { continue };
        let is_bound = |bound: &str| {
            bound == "infinity" || bound.strip_suffix(|c| suffixes.contains(c)).unwrap_or(bound).parse::<u64>().is_ok()
        };
        if !limit.splitn(2, ':').all(is_bound) {
            return Err(given.invalid(field, "must be a number, \"infinity\", or SOFT:HARD"));
        }
        limits.push((key, limit));
    }
    Ok(limits)
}

fn swap(os: &mut Message) -> Result<Option<u32>> {
    let size = u32::try_from(os.integer("swap_file_size")?.unwrap_or_default());
    let size = size.map_err(|_| os.invalid("swap_file_size", "must not be negative"))?;
    Ok((os.is_on("enable_swap_config")? && size > 0).then_some(size))
}

fn huge_pages(os: &mut Message) -> Result<Vec<(&'static str, String)>> {
    let mut settings = Vec::new();
    for (field, file, modes) in [
        ("transparent_hugepage_support", "enabled", &["always", "madvise", "never"][..]),
        ("transparent_defrag", "defrag", &["always", "defer", "defer+madvise", "madvise", "never"]),
    ] {
        match os.text(field)? {
            Some(mode) if modes.contains(&mode.as_str()) => settings.push((file, mode)),
            Some(_) => return Err(os.invalid(field, format_args!("must be one of {}", modes.join(", ")))),
            None => {}
        }
    }
    Ok(settings)
}
