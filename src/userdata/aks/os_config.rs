//! An AKSNodeClass's `linuxOSConfig`.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::class::{one_of, within};
use super::convert;
use crate::problem::Result;
use crate::userdata::input::{self, only_keys, require};

const PLACE: &str = "spec.linuxOSConfig";
const PORT_RANGE: &str = "netIPv4IPLocalPortRange";
const REUSE: &str = "netIPv4TCPTwReuse";

/// The other sysctls, with the least and the most that Karpenter 1.14's CRD allows.
const NUMBERS: [(&str, i32, i32); 26] = [
    ("fsAioMaxNr", 65_536, 6_553_500),
    ("fsFileMax", 8192, 12_000_500),
    ("fsInotifyMaxUserWatches", 781_250, 2_097_152),
    ("fsNrOpen", 8192, 20_000_500),
    ("kernelThreadsMax", 20, 513_785),
    ("netCoreNetdevMaxBacklog", 1000, 3_240_000),
    ("netCoreOptmemMax", 20_480, 4_194_304),
    ("netCoreRmemDefault", 212_992, 134_217_728),
    ("netCoreRmemMax", 212_992, 134_217_728),
    ("netCoreSomaxconn", 4096, 3_240_000),
    ("netCoreWmemDefault", 212_992, 134_217_728),
    ("netCoreWmemMax", 212_992, 134_217_728),
    ("netIPv4NeighDefaultGcThresh1", 128, 80_000),
    ("netIPv4NeighDefaultGcThresh2", 512, 90_000),
    ("netIPv4NeighDefaultGcThresh3", 1024, 100_000),
    ("netIPv4TCPFinTimeout", 5, 120),
    ("netIPv4TCPKeepaliveIntvl", 10, 90),
    ("netIPv4TCPKeepaliveProbes", 1, 15),
    ("netIPv4TCPKeepaliveTime", 30, 432_000),
    ("netIPv4TCPMaxSynBacklog", 128, 3_240_000),
    ("netIPv4TCPMaxTwBuckets", 8000, 1_440_000),
    ("netNetfilterNfConntrackBuckets", 65_536, 524_288),
    ("netNetfilterNfConntrackMax", 131_072, 2_097_152),
    ("vmMaxMapCount", 65_530, 262_144),
    ("vmSwappiness", 0, 100),
    ("vmVfsCachePressure", 0, 100),
];
/// The first of each pair may not exceed the second.
const ORDERED: [(&str, &str); 4] = [
    ("netCoreRmemDefault", "netCoreRmemMax"),
    ("netCoreWmemDefault", "netCoreWmemMax"),
    ("netIPv4NeighDefaultGcThresh1", "netIPv4NeighDefaultGcThresh2"),
    ("netIPv4NeighDefaultGcThresh2", "netIPv4NeighDefaultGcThresh3"),
];
/// How the API spells the same names, applied in order.
const SPELLINGS: [(&str, &str); 4] =
    [("TCPKeepaliveIntvl", "TcpkeepaliveIntvl"), ("IPv4IP", "Ipv4Ip"), ("IPv4", "Ipv4"), ("TCP", "Tcp")];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OsConfig {
    swap_file_size: String,
    sysctls: Option<Map<String, Value>>,
    transparent_huge_page_enabled: Option<String>,
    transparent_huge_page_defrag: Option<String>,
}

impl OsConfig {
    pub fn has_swap(&self) -> bool {
        !self.swap_file_size.is_empty()
    }

    pub fn check(&self) -> Result<()> {
        let (enabled, defrag) = (&self.transparent_huge_page_enabled, &self.transparent_huge_page_defrag);
        one_of(enabled.as_deref(), &["always", "madvise", "never"], &format!("{PLACE}.transparentHugePageEnabled"))?;
        let ways = ["always", "defer", "defer+madvise", "madvise", "never"];
        one_of(defrag.as_deref(), &ways, &format!("{PLACE}.transparentHugePageDefrag"))?;
        self.sysctls.as_ref().map_or(Ok(()), check_sysctls)
    }

    /// The API's `customLinuxOSConfig`, with null for what is not set.
    pub fn to_wire(&self) -> Result<Value> {
        let respell = |name: &String| SPELLINGS.iter().fold(name.clone(), |name, (from, to)| name.replace(from, to));
        let sysctls = self
            .sysctls
            .as_ref()
            .map(|sysctls| sysctls.iter().map(|(name, value)| (respell(name), value.clone())).collect::<Map<_, _>>());
        Ok(json!({
            "swapFileSizeMB": convert::mebibytes(&self.swap_file_size, &format!("{PLACE}.swapFileSize"))?,
            "transparentHugePageEnabled": self.transparent_huge_page_enabled,
            "transparentHugePageDefrag": self.transparent_huge_page_defrag,
            "sysctls": sysctls,
        }))
    }
}

fn check_sysctls(sysctls: &Map<String, Value>) -> Result<()> {
    let known = NUMBERS.map(|(name, ..)| name).join(" ");
    only_keys(sysctls.keys(), &format!("{PLACE}.sysctls"), &format!("{known} {PORT_RANGE} {REUSE}"))?;
    let place = |name: &str| format!("{PLACE}.sysctls.{name}");
    let value = |name: &str| sysctls.get(name).unwrap_or(&Value::Null);
    for (name, least, most) in NUMBERS {
        within(input::lenient(value(name), &place(name))?, least..=most, &place(name))?;
    }
    for (lower, upper) in ORDERED {
        let pair = value(lower).as_i64().zip(value(upper).as_i64());
        require(pair.is_none_or(|(lower, upper)| lower <= upper), place(lower), format_args!("exceeds {upper}"))?;
    }
    input::lenient::<Option<bool>>(value(REUSE), &place(REUSE))?;
    let ports = value(PORT_RANGE).as_str().and_then(|range| range.split_once(' '));
    let ports = ports.and_then(|(first, last)| first.parse::<u16>().ok().zip(last.parse::<u16>().ok()));
    let is_range = matches!(ports, Some((first @ 1024..=60999, last @ 32768..)) if first <= last);
    let cause = "expected a port from 1024 to 60999, a space, and a higher one from 32768 to 65535";
    require(is_range || value(PORT_RANGE).is_null(), place(PORT_RANGE), cause)
}
