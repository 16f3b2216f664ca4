//! The control plane's names in `/etc/hosts`, for clusters that publish no DNS records.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use super::kops_controller;
use crate::plan::{Builder, Hosts};
use crate::source::kops::planner::Context;

/// protokube keeps its names between the same two lines, so they are kops' own.
const BEGIN: &str = "# Begin host entries managed by kops - do not edit";
const END: &str = "# End host entries managed by kops";

pub fn plan(cx: &Context, plan: &mut Builder) {
    let (other_name, addresses) =
        if cx.role.is_control_plane() && (cx.config.uses_legacy_gossip || cx.config.uses_none_dns) {
            let public_name = cx.config.api_server_config.as_ref().map(|config| config.api.public_name.clone());
            (public_name.filter(|name| !name.is_empty()), vec![Ipv4Addr::LOCALHOST.into()])
        } else {
            (Some(kops_controller::host_name(cx)), cx.boot.api_server_ips.clone())
        };
    if !addresses.is_empty() {
        let names = [cx.api_internal_name()].into_iter().chain(other_name);
        let records: BTreeMap<_, _> = names.map(|name| (name, addresses.clone())).collect();
        plan.add(Hosts { name: "control-plane-address".into(), begin: BEGIN.into(), end: END.into(), records });
    }
}
