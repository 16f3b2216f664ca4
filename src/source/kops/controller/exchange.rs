//! One request to kops-controller, made at each address of each server until one answers.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use reqwest::StatusCode;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use rustls::{ClientConfig, RootCertStore};
use tokio::sync::OnceCell;
use tokio::time::timeout;
use url::{Host, Url};

use super::callback::{Callback, Challenges};
use super::{Client, race, wire};
use crate::cloud::Tokens;
use crate::fetch::http::{Http, Resolver, shown};
use crate::fetch::retry::{self, Reply, Service, Verdict};
use crate::pki;
use crate::problem::{Code, OrProblem, Problem, Result};

const UNREACHABLE: Code = Code::ControllerUnreachable;
/// What kops puts in DNS until the control plane is up.
const PLACEHOLDERS: [&str; 2] = ["203.0.113.123", "fd00:dead:add::"];
/// For one address, with its retries: time for a first attempt to fall silent, and for a second, longer one.
const DEADLINE: Duration = Duration::from_secs(22);
const ATTEMPTS: u32 = 4;

/// One attempt, since a challenge cannot be sent twice. The controller asks its cloud before it answers, so after a
/// first silence it is given as long as nodeup gives it.
fn service(attempt: u32) -> Service {
    Service {
        untrusted: Code::ControllerUntrusted,
        attempts: 1,
        silence: Duration::from_secs(if attempt == 0 { 5 } else { 15 }),
        limit: 16 << 20,
        ..Service::new(UNREACHABLE, judge)
    }
}

fn judge(reply: &Reply) -> Verdict {
    match reply.status {
        StatusCode::CONFLICT | StatusCode::FORBIDDEN => Verdict::Done,
        _ => retry::by_status(reply, Code::ControllerRefused),
    }
}

fn refusal(reply: &Reply) -> Problem {
    match reply.clock_skew() {
        Some(skew) => Problem::new(Code::ClockSkew, format!("{skew}: {}", reply.describe())),
        None => Problem::new(Code::ControllerRefused, reply.describe()),
    }
}

pub type Reader<'a, T> = &'a (dyn Fn(&[u8]) -> Result<T> + Sync);

pub async fn run<T>(client: &Client, servers: &[Url], request: wire::Request, read: Reader<'_, T>) -> Result<T> {
    let options = &client.options;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(pki::certificates(&options.trust).into_iter().map(Into::into));
    if roots.is_empty() {
        return Err(Problem::new(Code::ConfigInvalid, "the cluster's CA for kops-controller is not a PEM certificate"));
    }
    let roots = Arc::new(roots);
    let mut exchange =
        Exchange { client, request, read, roots: roots.clone(), challenges: None, signed: OnceCell::new() };
    if !options.callback {
        return exchange.with_any(servers).await;
    }
    let callback = Callback::listen(&options.cluster_name, roots).await?;
    exchange.challenges = Some(callback.challenges());
    callback.serve_during(exchange.with_any(servers)).await
}

struct Exchange<'a, T> {
    client: &'a Client,
    request: wire::Request,
    read: Reader<'a, T>,
    roots: Arc<RootCertStore>,
    challenges: Option<Arc<Challenges>>,
    signed: OnceCell<Result<Signed>>,
}

#[derive(Clone)]
struct Signed {
    body: Vec<u8>,
    tokens: Tokens,
}

impl<T> Exchange<'_, T> {
    async fn with_any(&self, servers: &[Url]) -> Result<T> {
        race::first(servers.iter().map(|server| self.with_server(server)).collect()).await
    }

    /// Addresses are raced here rather than by the retry policy, because each needs a challenge of its own.
    async fn with_server(&self, server: &Url) -> Result<T> {
        let addresses = self.addresses(server).await.map_err(|problem| problem.at(shown(server)))?;
        let url = self.url(server)?;
        race::first(addresses.into_iter().map(|address| self.with_address(&url, address)).collect()).await
    }

    async fn addresses(&self, server: &Url) -> Result<Vec<IpAddr>> {
        let options = &self.client.options;
        let own_name = format!("kops-controller.internal.{}", options.cluster_name);
        let mut addresses = match server.host().filter(|_| server.scheme() == "https") {
            None => return Err(Problem::new(Code::ConfigInvalid, "kops-controller's URL must start with https://")),
            Some(Host::Ipv4(address)) => vec![address.into()],
            Some(Host::Ipv6(address)) => vec![address.into()],
            Some(Host::Domain(name)) if name.eq_ignore_ascii_case(&own_name) && !options.addresses.is_empty() => {
                options.addresses.clone()
            }
            Some(Host::Domain(name)) => {
                let found =
                    timeout(DEADLINE, tokio::net::lookup_host((name, 0))).await.or_problem(UNREACHABLE, "DNS")?;
                found.or_problem(UNREACHABLE, "not in DNS yet")?.map(|socket| socket.ip()).collect()
            }
        };
        addresses.retain(|address| !PLACEHOLDERS.contains(&address.to_string().as_str()));
        if addresses.is_empty() {
            return Err(Problem::new(UNREACHABLE, "not in DNS yet: the record still holds kops' placeholder address"));
        }
        Ok(addresses)
    }

    /// Its host is the name to verify. The address is chosen apart from it.
    fn url(&self, server: &Url) -> Result<Url> {
        let mut url = server.clone();
        url.set_path(&format!("{}/bootstrap", server.path().trim_end_matches('/')));
        if let Some(name) = self.client.options.tls_server_name.as_deref().filter(|name| !name.is_empty()) {
            url.set_host(Some(name)).or_problem(Code::ConfigInvalid, "ConfigServer.tlsServerName")?;
        }
        Ok(url)
    }

    async fn with_address(&self, url: &Url, address: IpAddr) -> Result<T> {
        let late = || Problem::new(UNREACHABLE, format!("no reply within {DEADLINE:?}")).at(shown(url)).at(address);
        timeout(DEADLINE, self.attempts(url, address)).await.unwrap_or_else(|_| Err(late()))
    }

    async fn attempts(&self, url: &Url, address: IpAddr) -> Result<T> {
        let mut attempt = 0;
        loop {
            let signed = match &self.challenges {
                Some(challenges) => self.sign(Some(challenges.create()?)).await?,
                // Signed once, since a TPM takes its time.
                None => self.signed.get_or_init(|| self.sign(None)).await.clone()?,
            };
            match self.post(&service(attempt), url, address, &signed).await {
                Err(problem) if problem.code == UNREACHABLE && attempt + 1 < ATTEMPTS => {}
                outcome => return outcome.map_err(|problem| problem.at(address)),
            }
            tokio::time::sleep(retry::pause(attempt)).await;
            attempt += 1;
        }
    }

    async fn sign(&self, challenge: Option<wire::Challenge>) -> Result<Signed> {
        let mut request = self.request.clone();
        request.challenge = challenge;
        let body = serde_json::to_vec(&request).or_problem(Code::IdentityUnavailable, "writing the request")?;
        Ok(Signed { tokens: self.client.cloud.tokens(&body).await?, body })
    }

    /// A controller says 403 to a format that it does not know, so each is offered in turn.
    async fn post(&self, service: &Service, url: &Url, address: IpAddr, signed: &Signed) -> Result<T> {
        let http = self.http(address).or_problem(UNREACHABLE, "setting up TLS")?;
        let mut outcome = Err(Problem::new(Code::IdentityUnavailable, "the cloud gave no token"));
        for token in &signed.tokens {
            let mut token = HeaderValue::try_from(token.expose()).or_problem(Code::IdentityUnavailable, "the token")?;
            token.set_sensitive(true);
            let request = http.post(url.clone()).header(AUTHORIZATION, token).header(CONTENT_TYPE, "application/json");
            let reply = retry::require(service, request.body(signed.body.clone())).await?;
            outcome = match reply.status {
                StatusCode::FORBIDDEN => Err(refusal(&reply)),
                StatusCode::CONFLICT => Err(Problem::new(Code::AlreadyRegistered, reply.describe())),
                _ => (self.read)(&reply.body),
            };
            if reply.status != StatusCode::FORBIDDEN {
                break;
            }
        }
        outcome.map_err(|problem| problem.at(shown(url)))
    }

    fn http(&self, address: IpAddr) -> anyhow::Result<reqwest::Client> {
        let tls = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
        let tls = tls.with_safe_default_protocol_versions()?.with_root_certificates(self.roots.clone());
        let builder = Http::builder().dns_resolver(Resolver::fixed(vec![address]));
        Ok(builder.tls_backend_preconfigured(tls.with_no_client_auth()).build()?)
    }
}
