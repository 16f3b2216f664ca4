//! Tells the operator what is wrong with a Node: in the log, and where `kubectl describe node` shows it.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::Client;
use serde::de::IgnoredAny;
use serde_json::json;

use super::nodes::Node;
use crate::digest::Digest;
use crate::fleet::client::{self, OrApiProblem};
use crate::problem::Problem;

/// Events about a Node, which has no namespace, go to `default`.
const EVENTS: &str = "/api/v1/namespaces/default/events";
const WITHIN: Duration = Duration::from_secs(10);

/// An Event is named by what it says, so a new leader does not repeat one that is still there.
pub async fn warn(client: &Client, node: &Node, problem: &Problem) {
    client::log(&problem.clone().at(format_args!("Node {}", node.name)));
    let digest = hex::encode(Digest::of(format!("{} {problem}", node.uid)).as_bytes());
    let now = format!("{:.0}", Timestamp::now());
    let event = json!({
        "metadata": {"name": format!("nodeupd.{digest:.32}")},
        "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid},
        "type": "Warning",
        "reason": format!("{:?}", problem.code),
        "message": problem.message,
        "source": {"component": "nodeupd-controller"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    });
    let request = http::Request::post(EVENTS).header(http::header::CONTENT_TYPE, "application/json");
    let Ok(request) = request.body(event.to_string().into_bytes()) else { return };
    let Ok(sent) = tokio::time::timeout(WITHIN, client.request::<IgnoredAny>(request)).await else { return };
    let is_there = sent.as_ref().is_err_and(|error| client::status_code(error) == Some(409));
    if let Err(problem) = sent.or_api("record an Event")
        && !is_there
    {
        client::log(&problem);
    }
}
