//! The questions that admission asks the API server. None of them changes anything in the cluster.

use std::sync::Arc;

use reqwest::{Client, Method, StatusCode};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use serde_json::{Value, json};

use super::{Applicant, Proof};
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

pub struct Api {
    pub applicant: Applicant,
    client: Client,
}

/// What the Node says of itself.
pub struct Node {
    /// Of the boot in which kubelet last reported.
    pub boot_id: String,
    /// kubelet's reason, unless the Node is Ready.
    pub not_ready: Option<String>,
}

impl Api {
    pub fn new(applicant: Applicant) -> Result<Self> {
        Ok(Self { client: client(&applicant)?, applicant })
    }

    /// The Node, or why there is none. Unless `thorough`, no request is spent on the reason.
    pub async fn node(&self, thorough: bool) -> Result<Node> {
        if let Proof::Bootstrap(token) = &self.applicant.proof {
            if thorough {
                self.check_token(token.expose()).await?;
            }
            let cause = "the API server accepts the bootstrap token, but kubelet has been given no certificate";
            return Err(Problem::new(Code::NotRegistered, cause));
        }
        let name = &self.applicant.node_name;
        // From the server's cache, since a whole pool may be asking.
        let reply = self.ask(Method::GET, &format!("api/v1/nodes/{name}?resourceVersion=0"), None).await?;
        match reply.status {
            StatusCode::OK => return Ok(read_node(&serde_json::from_slice(&reply.body).unwrap_or_default())),
            StatusCode::NOT_FOUND if thorough => self.rehearse_registration().await?,
            StatusCode::NOT_FOUND => {}
            _ => return Err(self.rejection(&reply)),
        }
        let cause = format!("the API server accepts kubelet, but kubelet has not registered the Node {name}");
        Err(Problem::new(Code::NotRegistered, cause))
    }

    /// Whether the token is known, and may ask for a certificate.
    async fn check_token(&self, token: &str) -> Result<()> {
        let action =
            json!({"verb": "create", "group": "certificates.k8s.io", "resource": "certificatesigningrequests"});
        let review = json!({"spec": {"resourceAttributes": action}});
        let path = "apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
        let reply = self.ask(Method::POST, path, Some(review)).await?;
        let body: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
        // The six characters before the dot are the token's public name.
        let id = token.split_once('.').filter(|(id, _)| id.len() == 6);
        let id = id.map_or_else(String::new, |(id, _)| format!(" {id}"));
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

    fn rejection(&self, reply: &Reply) -> Problem {
        let Applicant { proof, ca, .. } = &self.applicant;
        let credential = match (proof, reply.clock_skew()) {
            (Proof::Certificate(own), _) if !pki::is_issued_by(&own.certificate, ca) => {
                "certificate, which the configured CA did not issue,"
            }
            (Proof::Certificate(_), _) => "certificate",
            // A token from a plugin is signed with this machine's time.
            (_, Some(skew)) => return self.problem(Code::ClockSkew, format!("{skew}: {}", reason(reply))),
            (_, None) => "token",
        };
        let cause = format!("kubelet's {credential} is refused: {} ({})", reason(reply), reply.status.as_u16());
        self.problem(Code::CredentialRejected, cause)
    }

    /// Creates the Node as a dry run, to hear what the cluster's admission rules tell kubelet.
    async fn rehearse_registration(&self) -> Result<()> {
        let Some(refusal) = self.refusal_of(json!(self.applicant.labels)).await? else { return Ok(()) };
        // A policy words its refusal as it likes. The labels are at fault if it passes the Node without them.
        let is_over_labels = self.applicant.labels.keys().any(|key| key.contains('/') && refusal.contains(key))
            || self.refusal_of(json!({})).await?.is_none();
        Err(match is_over_labels {
            true => self.problem(Code::LabelForbidden, format!("the Node's labels are refused: {refusal}")),
            false => self.problem(Code::NotRegistered, format!("the Node is refused: {refusal}")),
        })
    }

    async fn refusal_of(&self, labels: Value) -> Result<Option<String>> {
        let node = json!({"metadata": {"name": self.applicant.node_name, "labels": labels}});
        let reply = self.ask(Method::POST, "api/v1/nodes?dryRun=All", Some(node)).await?;
        Ok((!reply.status.is_success() && reply.status != StatusCode::CONFLICT).then(|| reason(&reply)))
    }

    async fn ask(&self, method: Method, path: &str, body: Option<Value>) -> Result<Reply> {
        let url = format!("{}/{path}", self.applicant.server.as_str().trim_end_matches('/'));
        let mut request = self.client.request(method, url);
        if let Proof::Token(token) | Proof::Bootstrap(token) = &self.applicant.proof {
            request = request.bearer_auth(token.expose());
        }
        if let Some(body) = body {
            request = request.json(&body);
        }
        retry::require(&SERVICE, request).await.map_err(|problem| match problem.code {
            Code::ApiServerUntrusted => {
                let trusted = pki::names(&self.applicant.ca);
                Problem::new(problem.code, format!("{problem}; kubelet trusts only the CA {trusted}"))
            }
            _ => problem,
        })
    }

    fn problem(&self, code: Code, cause: String) -> Problem {
        Problem::new(code, cause).at(self.applicant.server.origin().ascii_serialization())
    }
}

fn read_node(node: &Value) -> Node {
    let text = |value: &Value, pointer| value.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned();
    let conditions = node.pointer("/status/conditions").and_then(Value::as_array).map(Vec::as_slice);
    let not_ready = match conditions.unwrap_or_default().iter().find(|it| text(it, "/type") == "Ready") {
        Some(ready) if text(ready, "/status") == "True" => None,
        Some(ready) => Some(text(ready, "/message").replace(char::is_control, " ").chars().take(1000).collect()),
        None => Some("it has no Ready condition".to_owned()),
    };
    Node { boot_id: text(node, "/status/nodeInfo/bootID"), not_ready }
}

/// The message of a Kubernetes `Status`, which a policy's name alone can make longer than `describe` allows.
fn reason(reply: &Reply) -> String {
    match reply.field("message", &["/message"]) {
        Some(message) => message.replace(char::is_control, " ").chars().take(1000).collect(),
        None => reply.describe(),
    }
}

/// Trusts the cluster's CA alone, as kubelet does.
fn client(Applicant { ca, proof, variables, .. }: &Applicant) -> Result<Client> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(pki::certificates(ca).into_iter().map(CertificateDer::from));
    let tls = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let tls = tls.with_safe_default_protocol_versions().or_problem(Code::ApiServerUnreachable, "set up TLS")?;
    let tls = tls.with_root_certificates(roots);
    let tls = match proof {
        Proof::Token(_) | Proof::Bootstrap(_) => tls.with_no_client_auth(),
        Proof::Certificate(Credential { certificate, key }) => {
            let chain = pki::certificates(certificate).into_iter().map(CertificateDer::from).collect();
            let key = PrivateKeyDer::from_pem_slice(key.expose().as_bytes());
            let key = key.map_err(|_| Problem::new(Code::CertificateFailed, "kubelet's key cannot be read"))?;
            tls.with_client_auth_cert(chain, key).or_problem(Code::CertificateFailed, "kubelet's certificate")?
        }
    };
    let builder = variables.clone().map_or_else(Http::proxied_builder, Http::builder_with)?;
    let client = builder.tls_backend_preconfigured(tls).build();
    client.or_problem(Code::ApiServerUnreachable, "set up the HTTP client")
}
