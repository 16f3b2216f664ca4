//! Which replica leads. Each measures time on its own clock alone, so their clocks need not agree.
//!
//! A leader acts for two thirds of the Lease's duration from when it sent its last renewal. Another takes over only
//! when it has seen no renewal for the whole duration.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::fetch::retry::jittered;
use crate::fetch::variable;
use crate::fleet::client::{self, OrApiProblem};
use crate::fleet::objects::NAMESPACE;
use crate::problem::{Code, Problem, Result};

const NAME: &str = "nodeupd-controller";
const RELEASE_WITHIN: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Election {
    api: Api<Lease>,
    me: String,
    seconds: u16,
}

/// The Lease as this replica last wrote it, and until when that lets it act.
pub struct Term {
    lease: Lease,
    until: Instant,
}

/// The Lease as a candidate last saw it, and when it is free unless it changes.
struct Sighting {
    spec: Option<LeaseSpec>,
    free_at: Instant,
}

impl Election {
    pub fn new(client: Client, seconds: u16) -> Self {
        let name = variable("POD_NAME").or_else(|| nix::unistd::gethostname().ok()?.into_string().ok());
        let me = format!("{}_{:08x}", name.unwrap_or_default(), fastrand::u32(..));
        Self { api: Api::namespaced(client, NAMESPACE), me, seconds }
    }

    pub fn name(&self) -> &str {
        &self.me
    }

    pub async fn win(&self) -> Term {
        let (mut sighting, mut logged) = (Sighting { spec: None, free_at: Instant::now() }, None);
        loop {
            match timeout(self.duration(), self.stand(&mut sighting)).await.unwrap_or_else(|_| Err(silence())) {
                Ok(Some(term)) => return term,
                Ok(None) => logged = None,
                Err(problem) if logged.as_ref() != Some(&problem) => client::log(logged.insert(problem)),
                Err(_) => {}
            }
            sleep(self.pause()).await;
        }
    }

    /// Polls `work` only while the term lasts. `None` if the Lease is lost first.
    pub async fn during<T>(&self, term: Term, work: impl Future<Output = T>) -> Option<T> {
        let (extend, until) = watch::channel(term.until);
        // A task of its own, so that busy work does not delay it.
        let mut renewals = JoinSet::new();
        renewals.spawn(self.clone().keep(term, extend));
        let mut work = pin!(work);
        // The clock is read each time, since a process that was frozen sees its timers late.
        let guarded = poll_fn(|cx| match Instant::now() < *until.borrow() {
            true => work.as_mut().poll(cx).map(Some),
            false => Poll::Ready(None),
        });
        tokio::select! {
            biased;
            _ = renewals.join_next() => None,
            done = guarded => done,
        }
    }

    /// Lets another replica take over at once, if this one holds the Lease. Its work must have stopped.
    pub async fn release(&self) {
        let release = async {
            while let Some(mut lease) = self.read().await?.filter(|lease| self.holds(lease)) {
                lease.spec.get_or_insert_default().holder_identity = None;
                self.write(&lease).await?;
            }
            Ok(())
        };
        if let Err(problem) = timeout(RELEASE_WITHIN, release).await.unwrap_or_else(|_| Err(silence())) {
            client::log(&problem);
        }
    }

    async fn stand(&self, sighting: &mut Sighting) -> Result<Option<Term>> {
        let lease = self.read().await?;
        let spec = lease.as_ref().and_then(|lease| lease.spec.clone());
        if spec != sighting.spec {
            // A Lease that was deleted may still have a holder, who has yet to notice.
            let held = spec.as_ref().or(sighting.spec.as_ref());
            let by_other = |spec: &&LeaseSpec| spec.holder_identity.iter().any(|it| !it.is_empty() && *it != self.me);
            let seconds = held.filter(by_other).map(|spec| spec.lease_duration_seconds.unwrap_or(self.seconds.into()));
            let wait = Duration::from_secs(seconds.unwrap_or(0).unsigned_abs().into());
            *sighting = Sighting { spec, free_at: Instant::now() + wait };
        }
        if Instant::now() < sighting.free_at {
            return Ok(None);
        }
        let mut lease = lease.unwrap_or_default();
        lease.metadata.name = Some(NAME.to_owned());
        let spec = lease.spec.get_or_insert_default();
        spec.holder_identity = Some(self.me.clone());
        spec.acquire_time = Some(MicroTime(Timestamp::now()));
        spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        self.stamp(lease).await
    }

    /// Ends when the Lease is lost.
    async fn keep(self, mut term: Term, extend: watch::Sender<Instant>) {
        loop {
            let attempt = async {
                sleep(self.pause()).await;
                // One silent connection must not use up the term.
                timeout(self.duration() / 3, self.renew(&term.lease)).await.unwrap_or_else(|_| Err(silence()))
            };
            match timeout_at(term.until, attempt).await {
                Ok(Ok(Some(renewed))) => {
                    extend.send_replace(renewed.until);
                    term = renewed;
                }
                Ok(Err(problem)) => client::log(&problem),
                Ok(Ok(None)) | Err(_) => return,
            }
        }
    }

    /// `None` if the Lease is no longer this replica's.
    async fn renew(&self, lease: &Lease) -> Result<Option<Term>> {
        let mut held = Some(lease.clone());
        while let Some(lease) = held {
            if let Some(term) = self.stamp(lease).await? {
                return Ok(Some(term));
            }
            held = self.read().await?.filter(|lease| self.holds(lease));
        }
        Ok(None)
    }

    async fn stamp(&self, mut lease: Lease) -> Result<Option<Term>> {
        let until = Instant::now() + self.duration() * 2 / 3;
        let spec = lease.spec.get_or_insert_default();
        spec.renew_time = Some(MicroTime(Timestamp::now()));
        spec.lease_duration_seconds = Some(self.seconds.into());
        Ok(self.write(&lease).await?.map(|lease| Term { lease, until }))
    }

    async fn read(&self) -> Result<Option<Lease>> {
        self.api.get_opt(NAME).await.or_api(place())
    }

    /// `None` if someone else has written it since it was read.
    async fn write(&self, lease: &Lease) -> Result<Option<Lease>> {
        let written = match lease.metadata.resource_version {
            Some(_) => self.api.replace(NAME, &PostParams::default(), lease).await,
            None => self.api.create(&PostParams::default(), lease).await,
        };
        match written {
            Err(error) if client::status_code(&error) == Some(409) => Ok(None),
            written => written.map(Some).or_api(place()),
        }
    }

    fn holds(&self, lease: &Lease) -> bool {
        lease.spec.as_ref().is_some_and(|spec| spec.holder_identity.as_ref() == Some(&self.me))
    }

    fn duration(&self) -> Duration {
        Duration::from_secs(self.seconds.into())
    }

    fn pause(&self) -> Duration {
        jittered(self.duration() / 7)
    }
}

fn place() -> String {
    format!("the Lease {NAMESPACE}/{NAME}")
}

fn silence() -> Problem {
    Problem::new(Code::ApiServerUnreachable, "no reply in time").at(place())
}
