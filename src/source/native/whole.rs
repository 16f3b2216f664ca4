//! The plain node that the rest of the settings are laid over when there is no other source.

use std::path::Path;

use serde_json::json;

use super::Context;
use crate::facts::Facts;
use crate::node::admission::{self, Expected};
use crate::node::containerd::SOCKET;
use crate::node::join::{self, Join};
use crate::node::kubelet::UPSTREAM_RESOLVERS;
use crate::node::pod::MANIFESTS;
use crate::plan::Builder;
use crate::problem::{Code, Problem, Result};
use crate::settings::Document;

pub fn plan(cx: &Context, ca_from_file: Option<&str>) -> Result<Builder> {
    let cluster = &cx.document.cluster;
    let Expected { server, ca, token, node_name, cert_dir, .. } = admission(cx.document, cx.facts, ca_from_file)?;
    let config = json!({
        "authentication": {
            "anonymous": {"enabled": false},
            "webhook": {"enabled": true},
            "x509": {"clientCAFile": join::CA},
        },
        "authorization": {"mode": "Webhook"},
        "cgroupDriver": "systemd",
        "clusterDNS": cluster.dns.as_ref().map(|address| [address.0]),
        "clusterDomain": cluster.domain.as_ref().map_or("cluster.local", |domain| domain.as_str()),
        "containerRuntimeEndpoint": format!("unix://{SOCKET}"),
        "resolvConf": cx.facts.files.contains_key(Path::new(UPSTREAM_RESOLVERS)).then_some(UPSTREAM_RESOLVERS),
        "rotateCertificates": true,
        "staticPodPath": MANIFESTS,
    });
    let mut config = config.as_object().cloned().unwrap_or_default();
    config.retain(|_, value| !value.is_null());
    let mut plan = Builder::default();
    Join {
        server: server.as_str().trim_end_matches('/').to_owned(),
        ca,
        token: token.expose().parse()?,
        flags: vec![format!("--hostname-override={node_name}"), format!("--cert-dir={}", cert_dir.display())],
        labels: String::new(),
        config: Some(config),
        program: if cx.programs.kubelet.is_some() { "/usr/local/bin/kubelet" } else { "kubelet" },
        containerd: join::containerd_config(cx.programs, None),
        programs: cx.programs,
        warming: cx.warming,
    }
    .plan(&mut plan)?;
    Ok(plan)
}

pub fn admission(document: &Document, facts: &Facts, ca_from_file: Option<&str>) -> Result<Expected> {
    let Document { cluster, node, kubelet, .. } = document;
    let missing = |key: &str| Problem::new(Code::ConfigInvalid, format!("a whole node needs {key}"));
    let flag = |name: &str| kubelet.flags.iter().rev().find_map(|flag| flag.strip_prefix(name));
    let name = flag("--hostname-override=").or(node.name.as_ref().map(|name| name.as_str()));
    let name = Some(name.unwrap_or(facts.hostname.trim())).filter(|name| !name.is_empty());
    let ca = cluster.ca.as_ref().map(|ca| ca.as_str()).or(ca_from_file);
    Ok(Expected {
        server: url::Url::clone(cluster.server.as_ref().ok_or_else(|| missing("cluster.server"))?),
        ca: ca.ok_or_else(|| missing("cluster.ca or cluster.ca_file"))?.to_owned(),
        token: cluster.token.as_ref().ok_or_else(|| missing("cluster.token"))?.secret().clone(),
        node_name: name.ok_or_else(|| missing("node.name or a host name"))?.to_lowercase(),
        labels: node.labels.iter().map(|(key, value)| (key.clone(), value.0.clone())).collect(),
        cert_dir: flag("--cert-dir=").unwrap_or(admission::CERT_DIR).into(),
    })
}
