//! The questions that admission asks the API server. None of them changes anything in the cluster.

use std::sync::Arc;

use reqwest::{Client, Method, StatusCode};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use serde_json::{Value, json};

use super::Expected;
use crate::fetch::http::Http;
use crate::fetch::retry::{self, Reply, Service, Verdict};
use crate::pki::{self, Credential};
use crate::problem::{Code, OrProblem, Problem, Result};

const SERVICE: Service =
    Service { untrusted: Code::ApiServerUntrusted, attempts: 2, ..Service::new(Code::ApiServerUnreachable, judge) };

fn judge(reply: &Reply) -> Verdict {
    match reply.status.as_u16() {
        400 | 401 | 403 | 404 | 409 | 422 => Verdict::Done,
        _ => retry::by_status(reply, Code::ApiServerUnreachable),
    }
}

pub struct Api<'a> {
    expected: &'a Expected,
    client: Client,
    token: Option<&'a str>,
}

impl<'a> Api<'a> {
    pub fn with_token(expected: &'a Expected) -> Result<Self> {
        Ok(Self { expected, client: client(&expected.ca, None)?, token: Some(expected.token.expose()) })
    }

    pub fn with_certificate(expected: &'a Expected, credential: &Credential) -> Result<Self> {
        Ok(Self { expected, client: client(&expected.ca, Some(credential))?, token: None })
    }

    /// Whether the token is known, and may ask for a certificate.
    pub async fn check_token(&self) -> Result<()> {
        let action =
            json!({"verb": "create", "group": "certificates.k8s.io", "resource": "certificatesigningrequests"});
        let review = json!({"spec": {"resourceAttributes": action}});
        let path = "apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
        let reply = self.ask(Method::POST, path, Some(review)).await?;
        let body: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
        // The part before the dot is the token's public name.
        let id = self.expected.token.expose().split_once('.').map_or_else(String::new, |(id, _)| format!(" {id}"));
        let cause = if reply.status == StatusCode::UNAUTHORIZED {
            format!("the bootstrap token{id} has expired, or is not one of this cluster's (401 Unauthorized)")
        } else if body.pointer("/status/allowed") == Some(&Value::Bool(false)) {
            format!("the bootstrap token{id} may not request a certificate: bind its group to system:node-bootstrapper")
        } else {
            // A cluster may forbid the question itself, which says nothing against the token.
            return Ok(());
        };
        Err(self.problem(Code::TokenRejected, cause))
    }

    pub async fn has_node(&self) -> Result<bool> {
        let reply = self.ask(Method::GET, &format!("api/v1/nodes/{}", self.expected.node_name), None).await?;
        match reply.status {
            StatusCode::OK => Ok(true),
            StatusCode::NOT_FOUND => Ok(false),
            _ => {
                Err(self.problem(Code::NotRegistered, format!("kubelet's certificate is refused: {}", reason(&reply))))
            }
        }
    }

    /// Creates the Node as a dry run, to hear what the cluster's admission rules tell kubelet.
    pub async fn rehearse_registration(&self) -> Result<()> {
        let Some(refusal) = self.refusal_of(json!(self.expected.labels)).await? else { return Ok(()) };
        // A policy words its refusal as it likes. The labels are at fault if it passes the Node without them.
        let is_over_labels = self.expected.labels.keys().any(|key| key.contains('/') && refusal.contains(key))
            || self.refusal_of(json!({})).await?.is_none();
        Err(match is_over_labels {
            true => self.problem(Code::LabelForbidden, format!("the Node's labels are refused: {refusal}")),
            false => self.problem(Code::NotRegistered, format!("the Node is refused: {refusal}")),
        })
    }

    async fn refusal_of(&self, labels: Value) -> Result<Option<String>> {
        let node = json!({"metadata": {"name": self.expected.node_name, "labels": labels}});
        let reply = self.ask(Method::POST, "api/v1/nodes?dryRun=All", Some(node)).await?;
        Ok((!reply.status.is_success() && reply.status != StatusCode::CONFLICT).then(|| reason(&reply)))
    }

    async fn ask(&self, method: Method, path: &str, body: Option<Value>) -> Result<Reply> {
        let url = format!("{}/{path}", self.expected.server.as_str().trim_end_matches('/'));
        let mut request = self.client.request(method, url);
        if let Some(token) = self.token {
            request = request.bearer_auth(token);
        }
        if let Some(body) = body {
            request = request.json(&body);
        }
        retry::require(&SERVICE, request).await
    }

    fn problem(&self, code: Code, cause: String) -> Problem {
        Problem::new(code, cause).at(self.expected.server.origin().ascii_serialization())
    }
}

/// The message of a Kubernetes `Status`, which a policy's name alone can make longer than `describe` allows.
fn reason(reply: &Reply) -> String {
    match reply.field("message", &["/message"]) {
        Some(message) => message.replace(char::is_control, " ").chars().take(1000).collect(),
        None => reply.describe(),
    }
}

/// Trusts the cluster's CA alone, as kubelet does.
fn client(ca: &str, credential: Option<&Credential>) -> Result<Client> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(pki::certificates(ca).into_iter().map(CertificateDer::from));
    let tls = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let tls = tls.with_safe_default_protocol_versions().or_problem(Code::ApiServerUnreachable, "set up TLS")?;
    let tls = tls.with_root_certificates(roots);
    let tls = match credential {
        None => tls.with_no_client_auth(),
        Some(Credential { certificate, key }) => {
            let chain = pki::certificates(certificate).into_iter().map(CertificateDer::from).collect();
            let key = PrivateKeyDer::from_pem_slice(key.expose().as_bytes());
            let key = key.map_err(|_| Problem::new(Code::CertificateFailed, "kubelet's key cannot be read"))?;
            tls.with_client_auth_cert(chain, key).or_problem(Code::CertificateFailed, "kubelet's certificate")?
        }
    };
    let client = Http::proxied_builder()?.tls_backend_preconfigured(tls).build();
    client.or_problem(Code::ApiServerUnreachable, "set up the HTTP client")
}
