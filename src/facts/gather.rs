//! Reads facts from the running machine.

use std::collections::BTreeMap;
use std::net::{IpAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use nix::sys::statfs;

use super::{Account, Arch, Facts, Interface, OsRelease, Wanted};
use crate::problem::{Code, OrProblem, Problem, Result};
use crate::secret::Secret;

/// The machine's names and addresses. Early in a boot they may be missing, so they are saved with the cloud's facts.
///
/// `mac` names the primary interface where the cloud knows it. Blocks.
pub fn network(wanted: &Wanted, mac: Option<&str>) -> Result<Facts> {
    let hostname = nix::unistd::gethostname().or_problem(Code::FactsUnavailable, "host name")?;
    let hostname = hostname.to_string_lossy().into_owned();
    Ok(Facts {
        hostname_resolves_to: if wanted.hostname_addresses { resolve(&hostname) } else { Vec::new() },
        hostname,
        interface: primary_interface(mac),
        ..Facts::default()
    })
}

/// Adds the facts that can always be read, and that an apply may itself change. These are never saved.
pub fn with_local(saved: Facts, wanted: &Wanted) -> Result<Facts> {
    let variable = |name: &String| Some((name.clone(), Secret::new(env::var(name).ok()?)));
    Ok(Facts {
        arch: arch()?,
        os_release: os_release()?,
        env: wanted.env.iter().filter_map(variable).collect(),
        users: accounts(&read("/etc/passwd")?.unwrap_or_default(), &read("/etc/group")?.unwrap_or_default()),
        bpffs_mounted: statfs::statfs("/sys/fs/bpf").is_ok_and(|fs| fs.filesystem_type() == statfs::BPF_FS_MAGIC),
        files: files(wanted)?,
        ..saved
    })
}

fn read(path: impl AsRef<Path>) -> Result<Option<String>> {
    match fs::read(&path) {
        Ok(bytes) => Ok(Some(String::from_utf8_lossy(&bytes).into_owned())),
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
        Err(error) => Err(error).or_problem(Code::FactsUnavailable, path.as_ref().display()),
    }
}

fn files(wanted: &Wanted) -> Result<BTreeMap<PathBuf, String>> {
    let existing = wanted.paths.iter().filter(|path| path.exists());
    let mut files: BTreeMap<_, _> = existing.map(|path| (path.clone(), String::new())).collect();
    for path in &wanted.files {
        files.extend(read(path)?.map(|text| (path.clone(), text)));
    }
    Ok(files)
}

pub fn arch() -> Result<Arch> {
    match env::consts::ARCH {
        "x86_64" => Ok(Arch::Amd64),
        "aarch64" => Ok(Arch::Arm64),
        other => Err(Problem::new(Code::DistributionUnsupported, format!("architecture {other} is not supported"))),
    }
}

fn os_release() -> Result<OsRelease> {
    let text = match read("/etc/os-release")? {
        Some(text) => Some(text),
        None => read("/usr/lib/os-release")?,
    };
    let text = text.ok_or_else(|| Problem::new(Code::DistributionUnsupported, "/etc/os-release does not exist"))?;
    let value = |key: &str| {
        let raw = text.lines().rev().find_map(|line| line.trim().strip_prefix(key)?.strip_prefix('='));
        raw.unwrap_or_default().trim_matches(['"', '\'']).to_owned()
    };
    Ok(OsRelease { id: value("ID"), version_id: value("VERSION_ID") })
}

fn resolve(hostname: &str) -> Vec<IpAddr> {
    let mut addresses: Vec<_> = (hostname, 0).to_socket_addrs().into_iter().flatten().map(|found| found.ip()).collect();
    addresses.sort();
    addresses.dedup();
    addresses
}

fn accounts(passwd: &str, groups: &str) -> Vec<Account> {
    let group_name = |gid: &str| {
        groups.lines().find_map(|line| match line.split(':').collect::<Vec<_>>()[..] {
            [name, _, id, ..] if id == gid => Some(name),
            _ => None,
        })
    };
    let account = |line: &str| match line.split(':').collect::<Vec<_>>()[..] {
        [name, _, uid, gid, _, home, ..] => Some(Account {
            name: name.to_owned(),
            uid: uid.parse().ok()?,
            group: group_name(gid).unwrap_or(gid).to_owned(),
            gid: gid.parse().ok()?,
            home: home.into(),
        }),
        _ => None,
    };
    passwd.lines().filter_map(account).collect()
}

/// The interface with this MAC address, or else the first that is backed by a device, or else the first.
fn primary_interface(mac: Option<&str>) -> Option<Interface> {
    let attribute = |name: &str, file: &str| {
        fs::read_to_string(format!("/sys/class/net/{name}/{file}")).unwrap_or_default().trim().to_owned()
    };
    let names = fs::read_dir("/sys/class/net").ok()?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    let name = names.filter(|name| name != "lo").min_by_key(|name| {
        (
            !mac.is_some_and(|mac| attribute(name, "address").eq_ignore_ascii_case(mac.trim())),
            !Path::new(&format!("/sys/class/net/{name}/device")).exists(),
            attribute(name, "ifindex").parse().unwrap_or(u32::MAX),
        )
    })?;
    let addresses = nix::ifaddrs::getifaddrs().ok()?.filter(|entry| entry.interface_name == name).filter_map(|entry| {
        let address = entry.address?;
        let v4 = address.as_sockaddr_in().map(|v4| IpAddr::V4(v4.ip()));
        v4.or_else(|| address.as_sockaddr_in6().map(|v6| IpAddr::V6(v6.ip())))
    });
    Some(Interface { mac: attribute(&name, "address"), addresses: addresses.collect(), name })
}
