//! Publishes a cluster's service-account keys to kops' discovery service.

use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::json;

use crate::fetch::http::Http;
use crate::fetch::retry::{self, Service};
use crate::pki::{self, Credential};
use crate::plan::DiscoveryRegistration;
use crate::problem::{Code, Problem, Result};

const FAILED: Code = Code::CloudApiFailed;
const SERVICE: Service = Service::new(FAILED, |reply| retry::by_status(reply, FAILED));
const GROUP: &str = "discovery.kops.k8s.io";
const VERSION: &str = "v1alpha1";

/// A server-side apply, so it can be repeated.
pub async fn register(registration: &DiscoveryRegistration, credential: &Credential) -> Result<()> {
    let DiscoveryRegistration { service, namespace, name, client_ca, keys, .. } = registration;
    let mut url = service.clone();
    url.path_segments_mut()
        .ok()
        .filter(|_| service.scheme() == "https")
        .ok_or_else(|| Problem::new(Code::ConfigInvalid, "the discovery service's URL must start with https://"))?
        .pop_if_empty()
        .extend(["apis", GROUP, VERSION, "namespaces", namespace, "discoveryendpoints", name]);
    url.set_query(Some("fieldManager=nodeup-register"));
    let endpoint = json!({
        "apiVersion": format!("{GROUP}/{VERSION}"),
        "kind": "DiscoveryEndpoint",
        "metadata": { "name": name, "namespace": namespace },
        "spec": { "oidc": { "keys": keys } },
    });

    // The service knows no CA beforehand. It takes the one in the chain as the cluster's identity.
    let chain = [&credential.certificate, client_ca].into_iter().flat_map(|pem| pki::certificates(pem));
    let key = PrivateKeyDer::from_pem_slice(credential.key.expose().as_bytes())
        .map_err(|_| Problem::new(Code::CertificateFailed, "the discovery client's key is unreadable"))?;
    let request = Http::presenting(chain.map(Into::into).collect(), key)?.patch(url);
    let request = request.header("content-type", "application/apply-patch+yaml").body(endpoint.to_string());
    retry::require(&SERVICE, request).await.map(drop)
}
