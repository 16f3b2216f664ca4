//! The client for every cloud's instance metadata service. It never uses a proxy.

use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::future::{select_ok, try_join_all};
use reqwest::header::HeaderValue;
use reqwest::{RequestBuilder, StatusCode};
use tokio::sync::{Mutex, OnceCell};
use url::Url;

use super::instance::{garbage, missing, word};
use super::{Provider, UserData};
use crate::facts::Metadata;
use crate::fetch::http::Http;
use crate::fetch::retry::{self, Reply, Verdict};
use crate::fetch::variable;
use crate::problem::{Code, OrProblem, Problem, Result};
use crate::secret::Secret;

pub(super) const FAILED: Code = Code::MetadataUnreachable;
const TOKEN_LIFE: Duration = Duration::from_secs(3600);

/// How one cloud's service differs from the others.
pub(super) struct Dialect {
    /// The variable that replaces `addresses`.
    pub variable: &'static str,
    /// Where there are several, the first to answer is kept.
    pub addresses: fn() -> &'static [&'static str],
    pub header: Option<(&'static str, &'static str)>,
    pub session: Option<Session>,
    pub judge: fn(&Reply) -> Verdict,
    /// How long the first attempt waits.
    pub silence: Duration,
}

/// A token that is got with a PUT and sent with each GET.
pub(super) struct Session {
    pub path: &'static str,
    pub lifetime_header: &'static str,
    pub token_header: &'static str,
}

impl Dialect {
    pub const PLAIN: Self = Self {
        variable: "NODEUPD_METADATA_ENDPOINT",
        addresses: || &["http://169.254.169.254"],
        header: None,
        session: None,
        judge,
        silence: Duration::from_secs(1),
    };
}

/// A 401 is handed on, so that a session can be renewed.
pub(super) fn judge(reply: &Reply) -> Verdict {
    if reply.status == StatusCode::UNAUTHORIZED { Verdict::Done } else { retry::by_status(reply, FAILED) }
}

pub struct Service {
    dialect: &'static Dialect,
    http: Http,
    base: OnceCell<Url>,
    token: Mutex<Option<(Instant, HeaderValue)>>,
}

impl Service {
    pub fn new(provider: Provider, http: &Http) -> Self {
        Self { dialect: provider.dialect(), http: http.clone(), base: OnceCell::new(), token: Mutex::default() }
    }

    /// `path` starts with a slash, and may have a query.
    pub async fn url(&self, path: &str) -> Result<Url> {
        let base = self.base.get_or_try_init(|| self.find_base()).await?;
        let url = format!("{}/{}", base.as_str().trim_end_matches('/'), path.trim_start_matches('/'));
        url.parse::<Url>().or_problem(FAILED, "metadata path")
    }

    /// `None` if the service has no such value.
    pub async fn get(&self, path: &str) -> Result<Option<Vec<u8>>> {
        let mut refused = None;
        loop {
            let token = self.token(refused.as_ref()).await?;
            let mut request = self.http.direct()?.get(self.url(path).await?);
            if let Some((session, token)) = self.dialect.session.as_ref().zip(token.clone()) {
                request = request.header(session.token_header, token);
            }
            match self.send(request).await? {
                None => return Ok(None),
                Some(reply) if reply.status.is_success() => return Ok(Some(reply.body)),
                // Tokens do not outlive a hibernation, whatever our clock says of their age.
                Some(_) if refused.is_none() && token.is_some() => refused = token,
                Some(reply) => return Err(Problem::new(FAILED, reply.describe()).at(without_query(path))),
            }
        }
    }

    pub(super) async fn text(&self, path: &str) -> Result<Option<String>> {
        let text = self.get(path).await?.map(String::from_utf8).transpose();
        text.map_err(|_| garbage(without_query(path), "the reply is not text"))
    }

    /// For what every instance has. Early in a boot it may be absent or blank, which means "later".
    pub(super) async fn required(&self, path: &str) -> Result<String> {
        let mut attempt = 0;
        loop {
            match self.text(path).await? {
                Some(text) if !text.trim().is_empty() => return Ok(text),
                _ if attempt + 1 < self.policy().attempts => tokio::time::sleep(retry::pause(attempt)).await,
                _ => return Err(missing(without_query(path))),
            }
            attempt += 1;
        }
    }

    pub(super) async fn word(&self, path: &str) -> Result<String> {
        word(path, Some(&self.required(path).await?))?.ok_or_else(|| missing(path))
    }

    /// Asks for all the paths at once.
    pub(super) async fn gather(&self, required: &[&str], optional: &[&str]) -> Result<Metadata> {
        let mut asked = Vec::new();
        for path in required.iter().chain(optional) {
            asked.push(self.entry(path, required.contains(path)));
        }
        Ok(Metadata(try_join_all(asked).await?.into_iter().flatten().collect()))
    }

    async fn entry(&self, path: &str, required: bool) -> Result<Option<(String, String)>> {
        let text = if required { Some(self.required(path).await?) } else { self.text(path).await? };
        Ok(text.map(|text| (without_query(path).to_owned(), text)))
    }

    pub(super) async fn user_data(&self, path: &str) -> Result<UserData> {
        Ok(self.get(path).await?.filter(|bytes| !bytes.is_empty()).map(Secret::new))
    }

    pub(super) async fn base64_user_data(&self, path: &str) -> Result<UserData> {
        let Some(encoded) = self.user_data(path).await? else { return Ok(None) };
        let decoded = BASE64_STANDARD.decode(encoded.expose().trim_ascii());
        Ok(Some(Secret::new(decoded.map_err(|_| garbage(without_query(path), "the reply is not base64"))?)))
    }

    /// The service is one hop away, so it is given less time than others, and more attempts.
    fn policy(&self) -> retry::Service {
        let usual = retry::Service::new(FAILED, self.dialect.judge);
        retry::Service { silence: self.dialect.silence, attempts: 5, ..usual }
    }

    async fn send(&self, request: RequestBuilder) -> Result<Option<Reply>> {
        let request = match self.dialect.header {
            Some((name, value)) => request.header(name, value),
            None => request,
        };
        retry::send(&self.policy(), request).await
    }

    async fn token(&self, refused: Option<&HeaderValue>) -> Result<Option<HeaderValue>> {
        let Some(session) = &self.dialect.session else { return Ok(None) };
        let mut held = self.token.lock().await;
        if let Some((_, token)) =
            held.as_ref().filter(|(at, held)| at.elapsed() < TOKEN_LIFE / 2 && Some(held) != refused)
        {
            return Ok(Some(token.clone()));
        }
        let request = self.http.direct()?.put(self.url(session.path).await?).header("content-length", 0);
        let reply = self.send(request.header(session.lifetime_header, TOKEN_LIFE.as_secs())).await?;
        let body = reply.filter(|reply| reply.status.is_success()).map(|reply| reply.body).unwrap_or_default();
        let token = HeaderValue::from_bytes(body.trim_ascii()).ok().filter(|token| !token.is_empty());
        let mut token = token.ok_or_else(|| Problem::new(FAILED, "no session token was given").at(session.path))?;
        token.set_sensitive(true);
        *held = Some((Instant::now(), token.clone()));
        Ok(Some(token))
    }

    async fn find_base(&self) -> Result<Url> {
        if let Some(url) = endpoint_variable(self.dialect.variable)? {
            return Ok(url);
        }
        let parse = |address: &str| address.parse::<Url>().or_problem(FAILED, address);
        let addresses = match (self.dialect.addresses)() {
            [] => return Err(Problem::new(FAILED, "this machine has no metadata service")),
            [only] => return parse(only),
            several => several,
        };
        let mut probes = Vec::new();
        for address in addresses {
            let url = parse(address)?;
            probes.push(Box::pin(async move { self.send(self.http.direct()?.get(url.clone())).await.map(|_| url) }));
        }
        Ok(select_ok(probes).await?.0)
    }
}

/// An override that is set but unusable is an error: falling back would reach the very endpoint that it replaces.
pub(super) fn endpoint_variable(name: &str) -> Result<Option<Url>> {
    let Some(text) = variable(name) else { return Ok(None) };
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.map(Some)
        .ok_or_else(|| Problem::new(Code::SettingsInvalid, format!("{name} is not an http:// or https:// URL")))
}

fn without_query(path: &str) -> &str {
    path.split_once('?').map_or(path, |(path, _)| path)
}
