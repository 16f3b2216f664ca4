//! The host's own iptables rules, as scripts that can run any number of times.

use ipnet::IpNet;

use super::unit::{self, UnitFile};
use crate::problem::Result;

/// Accepts TCP, UDP and ICMP in the chains whose policy is to drop.
pub const OPEN: &str = include_str!("scripts/open-firewall.sh");

/// Masquerades IPv4 traffic unless it is bound for this range.
pub fn masquerade(cluster: IpNet) -> String {
    let exempt = if matches!(cluster, IpNet::V4(_)) { cluster.to_string() } else { String::new() };
    include_str!("scripts/masquerade.sh").replace("@CLUSTER@", &exempt)
}

/// A unit that runs the script in each boot, before the network is up.
pub fn unit(description: &str, script: &str) -> Result<String> {
    UnitFile::described(description)
        .set("Unit", "Before", "network.target")
        .section("Service", [("Type", "oneshot"), ("RemainAfterExit", "yes"), ("ExecStart", &unit::command([script])?)])
        .wanted_by("basic.target")
        .render()
}
