//! Calls the node bootstrapping API.

use std::time::Duration;

use reqwest::StatusCode;
use reqwest::header::ACCEPT;
use url::{Host, Url};

use super::request::Request;
use crate::fetch::http::{Http, shown};
use crate::fetch::retry::{self, Reply, Service, Verdict};
use crate::problem::{Code, Problem, Result};
use crate::secret::Secret;
use crate::userdata::input::{invalid, require};

const FAILED: Code = Code::BootstrapApiFailed;
const LARGEST_REPLY: usize = 4 << 20;
/// A message may have been cut in the middle of the bearer token, so this much of its start is looked for.
const TELLING_PREFIX: usize = 8;

pub struct Client {
    endpoint: Url,
    bearer: Option<Secret<String>>,
    limit: Duration,
}

impl Client {
    /// An endpoint without a scheme is HTTPS. `limit` is for all attempts together.
    pub fn new(endpoint: &str, bearer: Option<Secret<String>>, limit: Duration) -> Result<Self> {
        let scheme = if endpoint.contains("://") { "" } else { "https://" };
        let url = Url::parse(&format!("{scheme}{endpoint}")).ok();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https") && url.query().is_none());
        let url = url.filter(|url| url.username().is_empty() && url.password().is_none());
        let endpoint =
            url.ok_or_else(|| invalid("--endpoint", "expected an HTTP or HTTPS URL without login or query"))?;
        if let Some(bearer) = &bearer {
            let is_word = !bearer.expose().is_empty() && bearer.expose().bytes().all(|byte| byte.is_ascii_graphic());
            require(is_word, "the bearer token", "expected the token alone, on one line")?;
            let is_private = endpoint.scheme() == "https" || is_loopback(&endpoint);
            require(is_private, "--endpoint", "a bearer token is sent only over HTTPS, or to this machine")?;
        }
        Ok(Self { endpoint, bearer, limit })
    }

    /// The body of a 200.
    pub async fn send(&self, request: &Request) -> Result<Vec<u8>> {
        let mut url = self.endpoint.clone();
        url.set_path(&format!("{}{}", self.endpoint.path().trim_end_matches('/'), request.path));
        let place = shown(&url);
        let client = if is_loopback(&url) { Http::new().direct() } else { Http::new().proxied() }?;
        let mut builder = client.get(url).header(ACCEPT, "application/json").json(&request.body);
        if let Some(bearer) = &self.bearer {
            builder = builder.bearer_auth(bearer.expose());
        }
        // A slow server gets all of the time, as it does from Karpenter.
        let service = Service { silence: self.limit, limit: LARGEST_REPLY, ..Service::new(FAILED, judge) };
        match tokio::time::timeout(self.limit, retry::require(&service, builder)).await {
            Ok(reply) => reply.map(|reply| reply.body).map_err(|problem| self.without_bearer(problem)),
            Err(_) => Err(Problem::new(FAILED, format!("no reply within {:?}", self.limit)).at(place)),
        }
    }

    /// A server may quote the request's headers in its error.
    fn without_bearer(&self, problem: Problem) -> Problem {
        let Some(bearer) = &self.bearer else { return problem };
        let start: String = bearer.expose().chars().take(TELLING_PREFIX).collect();
        let words = problem.message.split(' ').map(|word| if word.contains(&start) { "…" } else { word });
        Problem::new(problem.code, words.collect::<Vec<_>>().join(" "))
    }
}

fn judge(reply: &Reply) -> Verdict {
    match retry::by_status(reply, FAILED) {
        _ if reply.status == StatusCode::OK => Verdict::Done,
        Verdict::Later => Verdict::Later,
        _ => Verdict::Final(FAILED),
    }
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}
