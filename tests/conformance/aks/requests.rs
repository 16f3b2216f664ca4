//! A case holds what Karpenter's request builder gets, after all defaults, so it goes to ours in the same way.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nodeupd::node::version::Version;
use nodeupd::userdata::aks::class::Spec;
use nodeupd::userdata::aks::cluster::ClusterId;
use nodeupd::userdata::aks::convert;
use nodeupd::userdata::aks::image::Family;
use nodeupd::userdata::aks::request::Node;
use nodeupd::userdata::aks::size::Size;
use nodeupd::userdata::input;
use serde_json::{Value, json};

use super::{read_json, swagger, text};
use crate::diff::Differences;

/// The keys of a case that are not an AKSNodeClass's.
const OTHER_KEYS: &str = "subscriptionID clusterResourceGroup clusterName resourceGroup subnetID kubernetesVersion \
    arch imageDistro storageProfile vmMemoryOverheadPercent instanceType labels taints startupTaints kubelet.maxPods";

pub fn check(case: &Path, swagger: Option<&Value>) -> Result<()> {
    let given = input::document(&fs::read_to_string(case.join("input.yaml"))?)?;
    let request = json!(node(&given)?.request()?);
    if let Some(swagger) = swagger {
        swagger::validate(swagger, &request)?;
    }
    let mut differences = Differences::default();
    differences.equal("request", comparable(read_json(&case.join("expected-request.json"))?), comparable(request));
    ensure!(differences.0.is_empty(), "{}", differences.0.join("\n"));
    Ok(())
}

fn node(given: &Value) -> Result<Node> {
    let spec: Spec = input::strict(given, "", OTHER_KEYS)?;
    let (size, version) = (&given["instanceType"], text(&given["kubernetesVersion"]));
    let capacity = convert::quantity(&text(&size["memory"]), "memory")?;
    let overhead = given["vmMemoryOverheadPercent"].as_f64().unwrap_or(0.075);
    Ok(Node {
        cluster: ClusterId {
            subscription: text(&given["subscriptionID"]),
            resource_group: text(&given["clusterResourceGroup"]),
            name: text(&given["clusterName"]),
        },
        node_resource_group: text(&given["resourceGroup"]),
        subnet: text(&given["subnetID"]),
        size: Size {
            name: text(&size["name"]),
            cpus: convert::quantity(&text(&size["cpu"]), "cpu")?,
            memory_gib: convert::memory_before_overhead(capacity, overhead)?,
        },
        arch: text(&given["arch"]).parse()?,
        family: Family::resolve(&spec, Version::parse(&version).context("kubernetesVersion")?)?,
        kubernetes_version: version,
        distro: text(&given["imageDistro"]),
        storage: input::lenient(&given["storageProfile"], "storageProfile")?,
        max_pods: input::lenient(&given["kubelet"]["maxPods"], "maxPods")?,
        labels: input::lenient(&given["labels"], "labels")?,
        taints: input::strict(&given["taints"], "taints", "")?,
        startup_taints: input::strict(&given["startupTaints"], "startupTaints", "")?,
        spec,
    })
}

/// Less the two fields that only later versions send when they are false, and with 2 as 2.0.
fn comparable(mut request: Value) -> Value {
    if let Some(profile) = request["body"]["provisionProfile"].as_object_mut() {
        let off = [("enableFIPS", json!(false)), ("artifactStreamingProfile", json!({"enabled": false}))];
        profile.retain(|key, value| !off.iter().any(|(name, off)| name == key && off == value));
    }
    for number in request["body"]["provisionHelperValues"].as_object_mut().into_iter().flat_map(|it| it.values_mut()) {
        *number = number.as_f64().map_or(number.clone(), Value::from);
    }
    request["path"] = json!(percent_encoding::percent_decode_str(&text(&request["path"])).decode_utf8_lossy());
    request
}
