//! The machine's CPUs, memory and devices.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use crate::guarded::Guarded;
use crate::problem::{Code, Problem, Result};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hardware {
    /// The logical CPUs that are online.
    pub cpus: u32,
    #[serde(rename = "memoryMiB")]
    pub memory_mib: u64,
    /// Such as `0x8086`.
    #[serde(default)]
    pub pci_vendors: BTreeSet<String>,
}

impl Hardware {
    /// Read once in a process, since a large machine has a file for each of thousands of blocks of memory.
    pub fn of_this_machine() -> Result<Self> {
        static KNOWN: Mutex<Option<Hardware>> = Mutex::new(None);
        let mut known = KNOWN.held();
        match &*known {
            Some(known) => Ok(known.clone()),
            None => Ok(known.insert(Self::read("/".as_ref())?).clone()),
        }
    }

    /// `root` holds `sys` and `proc`.
    pub fn read(root: &Path) -> Result<Self> {
        let unreadable = |path: &Path| Problem::new(Code::FactsUnavailable, "it cannot be read").at(path.display());
        let (online, meminfo) = (root.join("sys/devices/system/cpu/online"), root.join("proc/meminfo"));
        let memory = online_memory(&root.join("sys/devices/system/memory")).or_else(|| usable_memory(&meminfo));
        Ok(Self {
            cpus: text(&online).as_deref().and_then(count).ok_or_else(|| unreadable(&online))?,
            memory_mib: memory.ok_or_else(|| unreadable(&meminfo))? >> 20,
            pci_vendors: entries(&root.join("sys/bus/pci/devices")).filter_map(|it| text(&it.join("vendor"))).collect(),
        })
    }
}

fn text(path: &Path) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

fn first_byte(path: &Path) -> Option<u8> {
    let mut byte = 0;
    File::open(path).and_then(|mut file| file.read_exact(std::slice::from_mut(&mut byte))).ok()?;
    Some(byte)
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Of a list such as `0-3,8`.
fn count(list: &str) -> Option<u32> {
    let size = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(u32::from(last.parse::<u16>().ok()?.checked_sub(first.parse().ok()?)?) + 1)
    };
    list.split(',').map(size).sum()
}

/// In bytes, with what the kernel keeps for itself. Only a kernel that can hot-plug memory says.
fn online_memory(folder: &Path) -> Option<u64> {
    let block = u64::from_str_radix(&text(&folder.join("block_size_bytes"))?, 16).ok()?;
    let online = entries(folder).filter(|block| first_byte(&block.join("online")) == Some(b'1'));
    block.checked_mul(online.count() as u64).filter(|bytes| *bytes > 0)
}

fn usable_memory(meminfo: &Path) -> Option<u64> {
    let text = text(meminfo)?;
    let total = text.lines().find_map(|line| line.strip_prefix("MemTotal:")?.strip_suffix("kB"))?;
    total.trim().parse::<u64>().ok()?.checked_mul(1024)
}
