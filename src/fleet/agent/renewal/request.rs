//! One CertificateSigningRequest. It is named after its key, which is kept, so a restart makes no second one.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::Path;

use k8s_openapi::ByteString;
use k8s_openapi::api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestSpec};
use k8s_openapi::api::core::v1::Node;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use serde::{Deserialize, Serialize};

use crate::daemon::handle::Handle;
use crate::digest::Digest;
use crate::fleet::agent::{ask, kubelet};
use crate::pki::{self, Credential, Key};
use crate::plan::Certificate;
use crate::problem::{Code, OrProblem, Result};
use crate::secret::Secret;
use crate::state::{self, Record, paths};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Kubelet,
    Serving,
    KubeProxy,
}

impl Role {
    pub fn of(certificate: &str) -> Option<Self> {
        match certificate {
            "kubelet" => Some(Self::Kubelet),
            "kubelet-server" => Some(Self::Serving),
            "kube-proxy" => Some(Self::KubeProxy),
            _ => None,
        }
    }
}

pub enum Outcome {
    Issued(Credential),
    /// What it waits for.
    Pending(String),
    /// Kubernetes removes such a request after an hour, and it is then made again.
    Refused(String),
}

#[derive(Serialize, Deserialize)]
struct NewKey {
    key: Secret<String>,
    /// The hash of the certificate that it is to follow.
    follows: Digest,
}

impl Record for NewKey {
    const VERSION: u32 = 1;
}

/// Makes the request if there is none, and otherwise looks at it.
pub async fn advance(handle: &Handle, role: Role, wanted: &Certificate, old: &str) -> Result<Outcome> {
    let (key, kubelet) = (key(&wanted.name, old).await?, kubelet(handle)?);
    let hash: String = Digest::of(key.public_pem()).to_string().chars().take(20).collect();
    let (name, client) = (format!("nodeupd-{}-{hash}", wanted.name), kubelet.connect().await?);
    let (requests, place) = (Api::<CertificateSigningRequest>::all(client.clone()), format!("the request {name}"));
    let request = match ask(&place, requests.get_opt(&name)).await? {
        Some(request) => request,
        None => {
            let spec = spec(client, role, &kubelet.node_name, &key, old).await?;
            let metadata = ObjectMeta { name: Some(name), ..ObjectMeta::default() };
            let request = CertificateSigningRequest { metadata, spec, status: None };
            ask(&place, requests.create(&PostParams::default(), &request)).await?
        }
    };
    let status = request.status.unwrap_or_default();
    let condition = |kind| status.conditions.iter().flatten().find(|it| it.type_ == kind && it.status == "True");
    Ok(if let Some(refusal) = condition("Denied").or_else(|| condition("Failed")) {
        let why = refusal.message.as_ref().or(refusal.reason.as_ref()).map(|why| why.replace(char::is_control, " "));
        Outcome::Refused(format!("{place} is marked {}: {}", refusal.type_, why.unwrap_or_default()))
    } else if let Some(ByteString(pem)) = &status.certificate {
        let accepted = pki::accept(wanted, &key, &String::from_utf8_lossy(pem));
        accepted.map_or_else(|problem| Outcome::Refused(problem.message), Outcome::Issued)
    } else {
        let step = if condition("Approved").is_some() { "is approved, but not signed" } else { "is not approved" };
        Outcome::Pending(format!("{place} {step}"))
    })
}

async fn key(name: &str, old: &str) -> Result<Key> {
    let (path, follows) = (Path::new(paths::FLEET).join(format!("key-{name}.json")), Digest::of(old));
    let kept = state::load::<NewKey>(&path).ok().flatten().filter(|kept| kept.follows == follows);
    if let Some(key) = kept.and_then(|kept| Key::parse(kept.key.expose()).ok()) {
        return Ok(key);
    }
    let key = tokio::task::spawn_blocking(Key::generate).await.or_problem(Code::CertificateFailed, "make a key")??;
    state::save(&path, &NewKey { key: key.pem(), follows })?;
    Ok(key)
}

async fn spec(client: Client, role: Role, node: &str, key: &Key, old: &str) -> Result<CertificateSigningRequestSpec> {
    let user = format!("system:node:{node}");
    let as_node = |names| pki::request(key, &user, Some("system:nodes"), &names);
    let (signer, usage, request) = match role {
        Role::Kubelet => ("kube-apiserver-client-kubelet", "client auth", as_node(BTreeSet::new())?),
        Role::Serving => ("kubelet-serving", "server auth", as_node(serving_names(client, node, old).await?)?),
        Role::KubeProxy => {
            ("kube-apiserver-client", "client auth", pki::request(key, "system:kube-proxy", None, &BTreeSet::new())?)
        }
    };
    Ok(CertificateSigningRequestSpec {
        request: ByteString(request.into_bytes()),
        signer_name: format!("kubernetes.io/{signer}"),
        usages: Some(["digital signature", "key encipherment", usage].map(str::to_owned).into()),
        ..CertificateSigningRequestSpec::default()
    })
}

/// Those of the old certificate, but for an address that the Node no longer has, which the cloud would not confirm.
async fn serving_names(client: Client, node: &str, old: &str) -> Result<BTreeSet<String>> {
    let nodes = Api::<Node>::all(client);
    let listed = ask("read the Node", nodes.get(node)).await?.status.and_then(|status| status.addresses);
    let listed: Vec<IpAddr> = listed.iter().flatten().filter_map(|listed| listed.address.parse().ok()).collect();
    let mut names = pki::alternative_names(old);
    let is_listed = |name: &String| name.parse::<IpAddr>().ok().map(|address| listed.contains(&address));
    if names.iter().any(|name| is_listed(name) == Some(true)) {
        names.retain(|name| is_listed(name) != Some(false));
    }
    if names.is_empty() {
        names.insert(node.to_owned());
    }
    Ok(names)
}
