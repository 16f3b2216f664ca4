//! The one retry policy. A service says what its replies mean; this module decides when to ask again.
//!
//! A call makes a few attempts over some seconds. Trying for ever is the daemon's job.

mod attempt;
mod cause;
mod redirect;
mod reply;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

pub(super) use attempt::{next_chunk, read};
pub use cause::{cause, layers};
pub(super) use redirect::open;
pub use reply::Reply;
use reqwest::{Client, Request, RequestBuilder, StatusCode};

use super::http::shown;
use crate::guarded::Guarded;
use crate::problem::{Code, Problem, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// A call sits out a `Retry-After` up to this long. After a longer one it fails, as do later calls until it has passed.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
/// No reply may keep a node away for longer than this.
const LONGEST_HOLD: Duration = Duration::from_secs(300);

/// What a reply means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Hand it to the caller, whatever its status.
    Done,
    Absent,
    Later,
    Final(Code),
}

/// How to talk to one service. Start from `Service::new` and replace what differs.
#[derive(Clone, Copy)]
pub struct Service {
    /// The code for a service that cannot be reached, or that keeps saying "later".
    pub unreachable: Code,
    /// The code for a refused TLS certificate.
    pub untrusted: Code,
    pub judge: fn(&Reply) -> Verdict,
    pub attempts: u32,
    /// How long a connection may stay silent on the first attempt.
    /// After a third of it, the name's next address is tried alongside.
    pub silence: Duration,
    /// The largest body accepted, in bytes.
    pub limit: usize,
    /// Whether a GET follows redirects. Not for a request with a signature or a token.
    pub redirects: bool,
}

impl Service {
    /// Each attempt waits longer, or a slow resolver or a busy server would never get through.
    fn on_attempt(&self, attempt: u32) -> Self {
        Self { silence: self.silence.saturating_mul(attempt.min(3) + 1), ..*self }
    }

    pub const fn new(unreachable: Code, judge: fn(&Reply) -> Verdict) -> Self {
        Self {
            unreachable,
            untrusted: unreachable,
            judge,
            attempts: 4,
            silence: Duration::from_secs(3),
            limit: 1 << 20,
            redirects: false,
        }
    }
}

/// What HTTP itself says about a status. A service's `judge` ends with this.
pub fn by_status(reply: &Reply, refused: Code) -> Verdict {
    match reply.status.as_u16() {
        200..=299 | 304 => Verdict::Done,
        404 => Verdict::Absent,
        501 | 505 => Verdict::Final(refused),
        408 | 425 | 429 | 500..=599 => Verdict::Later,
        _ => Verdict::Final(refused),
    }
}

/// Why an attempt failed, and whether another could do better.
pub(super) struct Failure {
    pub problem: Problem,
    pub passing: bool,
    pub retry_after: Option<Duration>,
}

impl Failure {
    pub fn passing(code: Code, message: impl Into<String>) -> Self {
        Self { problem: Problem::new(code, message), passing: true, retry_after: None }
    }

    pub fn lasting(code: Code, message: impl Into<String>) -> Self {
        Self { passing: false, ..Self::passing(code, message) }
    }

    /// For a reply that is neither done nor absent.
    pub fn from_reply(service: &Service, request: &Request, reply: &Reply, verdict: Verdict) -> Self {
        let said = reply.describe();
        match (verdict, reply.clock_skew().filter(|_| bears_the_time(request))) {
            _ if reply.status == StatusCode::PROXY_AUTHENTICATION_REQUIRED => Self::lasting(Code::ProxyFailed, said),
            (_, Some(skew)) => Self::lasting(Code::ClockSkew, format!("{skew}: {said}")),
            (Verdict::Final(code), None) => Self::lasting(code, said),
            _ => Self { retry_after: reply.retry_after(), ..Self::passing(service.unreachable, said) },
        }
    }
}

/// Whether this machine's clock went into the request, through a signature. A login or a token does not depend on it.
fn bears_the_time(request: &Request) -> bool {
    let proof = request.headers().get("authorization").map(|value| value.as_bytes());
    let form = request.body().and_then(reqwest::Body::as_bytes).unwrap_or_default();
    proof.is_some_and(|proof| !proof.starts_with(b"Basic ") && !proof.starts_with(b"Bearer "))
        || form.starts_with(b"grant_type=urn")
}

/// Sends a request until it has an answer. `None` is the service's word that the thing is absent.
/// A problem's message starts with the URL, less its login and query.
pub async fn send(service: &Service, request: RequestBuilder) -> Result<Option<Reply>> {
    let (reply, verdict) = exchange(service, request).await?;
    Ok((verdict == Verdict::Done).then_some(reply))
}

/// Like `send`, for what must exist.
pub async fn require(service: &Service, request: RequestBuilder) -> Result<Reply> {
    match exchange(service, request).await? {
        (reply, Verdict::Done) => Ok(reply),
        (reply, _) => Err(Problem::new(service.unreachable, reply.describe()).at(shown(&reply.url))),
    }
}

/// Within a quarter either way.
pub fn jittered(mean: Duration) -> Duration {
    mean.mul_f64(0.75 + fastrand::f64() / 2.0)
}

/// The jittered pause after a failed attempt, counted from 0.
pub fn pause(attempt: u32) -> Duration {
    FIRST_PAUSE.saturating_mul(3u32.saturating_pow(attempt)).min(LONGEST_PAUSE).mul_f64(0.5 + fastrand::f64())
}

async fn exchange(service: &Service, request: RequestBuilder) -> Result<(Reply, Verdict)> {
    let (client, request) = request.build_split();
    let request = request.map_err(|error| Problem::new(service.unreachable, cause(&error)))?;
    let place = shown(request.url());
    held(&place)?;
    let mut attempt = 0;
    loop {
        let failure = match once(&service.on_attempt(attempt), &client, &request, attempt).await {
            Ok(answer) => return Ok(answer),
            Err(failure) => failure,
        };
        let problem = failure.problem.at(&place);
        let asked = failure.retry_after.unwrap_or_default();
        if !failure.passing || attempt + 1 >= service.attempts || asked > PATIENCE {
            hold(place, asked, &problem);
            return Err(problem);
        }
        tracing::debug!(problem = %problem.code, "trying again: {problem}");
        tokio::time::sleep(asked + pause(attempt)).await;
        attempt += 1;
    }
}

async fn once(
    service: &Service,
    client: &Client,
    request: &Request,
    attempt: u32,
) -> Result<(Reply, Verdict), Failure> {
    let reply = read(service, open(service, client, request, attempt).await?).await?;
    match (service.judge)(&reply) {
        verdict @ (Verdict::Done | Verdict::Absent) if reply.status != StatusCode::PROXY_AUTHENTICATION_REQUIRED => {
            Ok((reply, verdict))
        }
        verdict => Err(Failure::from_reply(service, request, &reply, verdict)),
    }
}

/// URLs whose `Retry-After` outlasted the call that got it, with the time at which each may be asked again.
static HELD: Mutex<BTreeMap<String, (Instant, Problem)>> = Mutex::new(BTreeMap::new());

pub(super) fn hold(place: String, asked: Duration, problem: &Problem) {
    let wait = asked.min(LONGEST_HOLD);
    if !wait.is_zero() {
        let problem = Problem::new(problem.code, format!("{problem} (Retry-After: {} s)", asked.as_secs()));
        HELD.held().insert(place, (Instant::now() + wait, problem));
    }
}

pub(super) fn held(place: &str) -> Result<()> {
    let mut held = HELD.held();
    held.retain(|_, (until, _)| *until > Instant::now());
    held.get(place).map_or(Ok(()), |(_, problem)| Err(problem.clone()))
}
