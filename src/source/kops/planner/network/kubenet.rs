//! Routed pod networking without a plugin's pod: containerd fills in a CNI template, and the node masquerades.

use ipnet::IpNet;
use serde_json::json;

use crate::node::firewall;
use crate::plan::{Builder, File, Format};
use crate::problem::{Code, Problem, Result};
use crate::source::kops::planner::{Context, system};

pub const TEMPLATE: &str = "/etc/containerd/config-cni.template";

pub fn plan(cx: &Context, plan: &mut Builder) -> Result<()> {
    plan.add(File::new(TEMPLATE, Format::Json, template(cx)));
    let range = &cx.config.networking.non_masquerade_cidr;
    if range.is_empty() || range.ends_with("/0") {
        return Ok(());
    }
    let invalid = |_| Problem::new(Code::ConfigInvalid, "Networking.nonMasqueradeCIDR: expected a range of addresses");
    let script = firewall::masquerade(range.parse::<IpNet>().map_err(invalid)?);
    system::firewall_service(cx, plan, "cni-iptables-setup", "cni-iptables-setup", "Masquerading for pods", &script)
}

fn template(cx: &Context) -> String {
    let everywhere = ["0.0.0.0/0"].into_iter().chain(cx.config.networking.is_ipv6_only().then_some("::/0"));
    let routes: Vec<_> = everywhere.map(|range| json!({"dst": range})).collect();
    let template = json!({
        "cniVersion": if cx.release.uses_cni_spec_1() { "1.0.0" } else { "0.4.0" },
        "name": "k8s-pod-network",
        "plugins": [
            {"type": "ptp", "ipam": {"type": "host-local", "ranges": [[{"subnet": "{{.PodCIDR}}"}]], "routes": routes}},
            {"type": "portmap", "capabilities": {"portMappings": true}},
        ],
    });
    format!("{template:#}\n")
}
