//! Credentials that run out: kept while they last, renewed ahead of time, and dropped when a store refuses them.

use std::time::{Duration, SystemTime};

use reqwest::RequestBuilder;
use serde_json::Value;
use tokio::sync::Mutex;

use crate::fetch::retry::{self, Service};
use crate::problem::{Code, Problem, Result};
use crate::secret::Secret;

const RENEW_AHEAD: Duration = Duration::from_secs(300);
/// Also what a token is given whose issuer does not say.
const LONGEST_LIFE: Duration = Duration::from_secs(3600);

/// A service that gives out tokens.
pub const ISSUER: Service =
    Service::new(Code::StoreUnreachable, |reply| retry::by_status(reply, Code::CredentialsUnavailable));

pub struct Grant<T> {
    pub value: T,
    /// A span and not a time, since this machine's clock may differ from the issuer's.
    pub life: Option<Duration>,
}

/// On the wall clock, which unlike `Instant` goes on while a warm instance hibernates.
struct Held<T> {
    value: T,
    since: SystemTime,
    life: Duration,
}

impl<T> Held<T> {
    fn lasts(&self, margin: Duration) -> bool {
        self.since.elapsed().is_ok_and(|age| age.saturating_add(margin) < self.life)
    }
}

pub struct Renewing<T>(Mutex<Option<Held<T>>>);

impl<T> Default for Renewing<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: Clone + PartialEq> Renewing<T> {
    /// Runs a call with the credentials. If it fails for them, runs it once more with new ones.
    pub async fn call<R, G, C>(&self, obtain: impl Fn() -> G, call: impl Fn(T) -> C) -> Result<R>
    where
        G: Future<Output = Result<Grant<T>>>,
        C: Future<Output = Result<R>>,
    {
        let first = self.current(&obtain).await?;
        match call(first.clone()).await {
            Err(problem) if problem.code == Code::CredentialsUnavailable => {
                self.0.lock().await.take_if(|held| held.value == first);
                call(self.current(&obtain).await?).await.map_err(refused_again)
            }
            result => result,
        }
    }

    /// The lock is held throughout, so that reads side by side cause one request to the issuer.
    async fn current<G: Future<Output = Result<Grant<T>>>>(&self, obtain: &impl Fn() -> G) -> Result<T> {
        let mut held = self.0.lock().await;
        if let Some(held) = held.as_ref().filter(|held| held.lasts(RENEW_AHEAD.min(held.life / 2))) {
            return Ok(held.value.clone());
        }
        let since = SystemTime::now();
        match obtain().await {
            Ok(Grant { value, life }) => {
                let life = life.unwrap_or(LONGEST_LIFE).min(LONGEST_LIFE);
                Ok(held.insert(Held { value, since, life }).value.clone())
            }
            Err(problem) => {
                held.as_ref().filter(|held| held.lasts(Duration::ZERO)).map(|held| held.value.clone()).ok_or(problem)
            }
        }
    }
}

/// Credentials that are refused while new have not run out: they are wrong.
pub fn refused_again(problem: Problem) -> Problem {
    if problem.code == Code::CredentialsUnavailable { Problem { code: Code::StoreDenied, ..problem } } else { problem }
}

pub type Bearer = Secret<String>;

pub async fn request_bearer(request: RequestBuilder) -> Result<Grant<Bearer>> {
    bearer(&retry::require(&ISSUER, request).await?.body)
}

/// From a metadata service, where no token means that the instance has no identity, or none yet.
pub fn instance_bearer(reply: Option<Vec<u8>>) -> Result<Grant<Bearer>> {
    bearer(&reply.ok_or_else(|| Problem::new(Code::CredentialsUnavailable, "the instance has no identity"))?)
}

/// An OAuth 2 token reply. Azure's metadata service writes its numbers as strings.
fn bearer(body: &[u8]) -> Result<Grant<Bearer>> {
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let token = json.get("access_token").and_then(Value::as_str).filter(|token| !token.is_empty());
    let token =
        token.ok_or_else(|| Problem::new(Code::CredentialsUnavailable, "the token reply has no access_token"))?;
    let seconds = json.get("expires_in").and_then(|life| life.as_u64().or_else(|| life.as_str()?.parse().ok()));
    Ok(Grant { value: Secret::new(token.to_owned()), life: seconds.map(Duration::from_secs) })
}
