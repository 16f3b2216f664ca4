//! An AKSNodeClass's `localDNS`.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::convert;
use crate::problem::Result;
use crate::userdata::input::require;

const CLUSTER_ZONE: &str = "cluster.local";
const VNET: &str = "spec.localDNS.vnetDNSOverrides";
const KUBE: &str = "spec.localDNS.kubeDNSOverrides";

#[derive(Deserialize)]
pub struct LocalDns {
    mode: Mode,
    #[serde(default, rename = "vnetDNSOverrides")]
    vnet: Vec<Zone>,
    #[serde(default, rename = "kubeDNSOverrides")]
    kube: Vec<Zone>,
}

#[derive(PartialEq, Serialize, Deserialize)]
enum Mode {
    Preferred,
    Required,
    Disabled,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Zone {
    zone: String,
    query_logging: Logging,
    protocol: Protocol,
    forward_destination: Destination,
    forward_policy: Policy,
    max_concurrent: i32,
    cache_duration: String,
    serve_stale_duration: String,
    serve_stale: Stale,
}

#[derive(Serialize, Deserialize)]
enum Logging {
    Error,
    Log,
}

#[derive(PartialEq, Serialize, Deserialize)]
enum Protocol {
    #[serde(rename = "PreferUDP")]
    PreferUdp,
    #[serde(rename = "ForceTCP")]
    ForceTcp,
}

#[derive(PartialEq, Serialize, Deserialize)]
enum Destination {
    #[serde(rename = "ClusterCoreDNS")]
    Cluster,
    #[serde(rename = "VnetDNS")]
    Vnet,
}

#[derive(Serialize, Deserialize)]
enum Policy {
    Sequential,
    RoundRobin,
    Random,
}

#[derive(PartialEq, Serialize, Deserialize)]
enum Stale {
    Verify,
    Immediate,
    Disable,
}

impl LocalDns {
    /// Karpenter decides what `Preferred` comes to, and records that in the class's status.
    pub fn settle(&mut self, enabled: bool) {
        if self.mode == Mode::Preferred {
            self.mode = if enabled { Mode::Required } else { Mode::Disabled };
        }
    }

    pub fn is_on(&self) -> bool {
        self.mode == Mode::Required
    }

    pub fn check(&self) -> Result<()> {
        for (list, zones) in [(VNET, &self.vnet), (KUBE, &self.kube)] {
            let count = |name: &str| zones.iter().filter(|zone| zone.zone == name).count();
            require(count(".") > 0 && count(CLUSTER_ZONE) > 0, list, "needs the zones . and cluster.local")?;
            for (index, zone) in zones.iter().enumerate() {
                let rule = |holds, key: &str, cause: &str| require(holds, format_args!("{list}[{index}].{key}"), cause);
                let is_name = zone.zone.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
                rule(is_name && (1..=254).contains(&zone.zone.len()), "zone", "expected a DNS name")?;
                rule(count(&zone.zone) == 1, "zone", "is listed twice")?;
                rule(zone.max_concurrent >= 0, "maxConcurrent", "cannot be negative")?;
                let verifies_by_tcp = zone.serve_stale == Stale::Verify && zone.protocol == Protocol::ForceTcp;
                rule(!verifies_by_tcp, "serveStale", "cannot be Verify with ForceTCP")?;
                let to_cluster = zone.forward_destination == Destination::Cluster;
                match zone.zone.ends_with(CLUSTER_ZONE) {
                    true => rule(to_cluster, "forwardDestination", "must be ClusterCoreDNS for this zone")?,
                    false => rule(list == KUBE || !to_cluster, "forwardDestination", "must be VnetDNS for this zone")?,
                }
            }
        }
        Ok(())
    }

    /// The API's `localDNSProfile`, with null for what is not set.
    pub fn to_wire(&self) -> Result<Value> {
        let (vnet, kube) = (by_name(&self.vnet, VNET)?, by_name(&self.kube, KUBE)?);
        Ok(json!({"mode": self.mode, "vnetDNSOverrides": vnet, "kubeDNSOverrides": kube}))
    }
}

fn by_name(zones: &[Zone], list: &str) -> Result<Option<Map<String, Value>>> {
    let entry = |(index, zone): (usize, &Zone)| {
        let seconds = |text: &str, key: &str| convert::seconds(text, &format!("{list}[{index}].{key}"));
        let settings = json!({
            "queryLogging": zone.query_logging,
            "protocol": zone.protocol,
            "forwardDestination": zone.forward_destination,
            "forwardPolicy": zone.forward_policy,
            "maxConcurrent": zone.max_concurrent,
            "cacheDurationInSeconds": seconds(&zone.cache_duration, "cacheDuration")?,
            "serveStaleDurationInSeconds": seconds(&zone.serve_stale_duration, "serveStaleDuration")?,
            "serveStale": zone.serve_stale,
        });
        Ok((zone.zone.clone(), settings))
    };
    (!zones.is_empty()).then(|| zones.iter().enumerate().map(entry).collect()).transpose()
}
