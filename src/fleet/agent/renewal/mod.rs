//! Renews a kops worker's certificates through Kubernetes, since kops-controller serves no Node that is Ready.
//!
//! It only obtains them. An apply installs them, and restarts what reads them.

mod request;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, SystemTime};

use tokio::time::{Instant, sleep_until};

use self::request::{Outcome, Role};
use crate::daemon::cause::Request;
use crate::daemon::handle::Handle;
use crate::daemon::schedule::jittered;
use crate::engine::Engine;
use crate::pki::{self, Credential};
use crate::plan::{Certificate, Issuer, Spec};
use crate::problem::{Code, Problem};
use crate::report::status::{Finding, State, Status};
use crate::state::paths;

/// Timers stand still while a machine hibernates, and know nothing of a clock that is set.
const LONGEST_SLEEP: Duration = Duration::from_hours(1);
/// How long a new certificate waits for the others, so that kubelet restarts once.
const GATHERING: Duration = Duration::from_secs(10);
/// A request that is pending for longer is reported.
const NOTICE: Duration = Duration::from_secs(20);

/// Of a certificate that is due.
struct Renewal {
    role: Role,
    wanted: Certificate,
    /// PEM.
    old: String,
    since: Instant,
    look_at: Instant,
    problem: Option<Problem>,
    issued: Option<(Instant, Credential)>,
}

#[derive(Default)]
struct Renewer {
    renewals: Vec<Renewal>,
    /// A signer whose certificates are due as soon as they are made is not asked again before then.
    quiet_until: BTreeMap<Role, Instant>,
}

pub async fn run(handle: &Handle) {
    let (mut statuses, mut renewer) = (handle.board.subscribe(), Renewer::default());
    loop {
        let is_time = |status: &Status| super::is_settled(status) && status.state != State::Warm;
        let Ok(passes) = statuses.wait_for(is_time).await.map(|status| status.passes) else { return };
        let wake_at = renewer.round(handle).await;
        let problems = renewer.renewals.iter().filter_map(|renewal| renewal.problem.clone());
        handle.board.set_findings("renewal", problems.map(Finding::warning).collect());
        tokio::select! {
            _ = async { statuses.wait_for(|status| status.passes > passes).await.is_ok() } => {}
            () = sleep_until(wake_at) => {}
        }
    }
}

impl Renewer {
    /// Gives the time of the next.
    async fn round(&mut self, handle: &Handle) -> Instant {
        let (is_news, next_due) = self.find_due(handle);
        if is_news {
            // kops-controller is asked first, and the warning of the expiry comes up.
            handle.ask_when_idle().await;
            return Instant::now();
        }
        if !handle.settings.borrow().fleet.renew_certificates {
            self.renewals.iter_mut().for_each(|renewal| renewal.problem = None);
            return next_due;
        }
        for renewal in self.renewals.iter_mut().filter(|it| it.issued.is_none() && it.look_at <= Instant::now()) {
            renewal.look(handle).await;
        }
        let waiting = self.renewals.iter().filter(|renewal| renewal.issued.is_none());
        let next = waiting.map(|renewal| renewal.look_at).fold(next_due, Instant::min);
        let first = self.renewals.iter().filter_map(|renewal| Some(renewal.issued.as_ref()?.0)).min();
        match first {
            Some(first) if next < first + GATHERING => next,
            Some(_) => {
                self.install(handle).await;
                Instant::now()
            }
            None => next,
        }
    }

    /// Whether one has become due, and when the next will.
    fn find_due(&mut self, handle: &Handle) -> (bool, Instant) {
        let (now, plan) = (Instant::now(), handle.plan.borrow().clone());
        let (mut earlier, mut is_news, mut next) = (std::mem::take(&mut self.renewals), false, LONGEST_SLEEP);
        for resource in plan.iter().flat_map(|plan| plan.resources()) {
            let Spec::Certificate(wanted @ Certificate { issuer: Issuer::Remote(_), .. }) = &resource.spec else {
                continue;
            };
            let Some(role) = Role::of(&wanted.name) else { continue };
            let Some(Credential { certificate: old, .. }) = Engine::credential(Path::new(paths::ENGINE), &wanted.name)
            else {
                continue;
            };
            if let Some(left) = pki::renewal_time(&old).and_then(time_until) {
                next = next.min(left);
            } else if let Some(known) = earlier.iter().position(|it| it.old == old && it.wanted == *wanted) {
                self.renewals.push(earlier.swap_remove(known));
            } else {
                let since = self.quiet_until.get(&role).map_or(now, |quiet| now.max(*quiet));
                let wanted = wanted.clone();
                self.renewals.push(Renewal { role, wanted, old, since, look_at: since, problem: None, issued: None });
                is_news = true;
            }
        }
        (is_news, now + next)
    }

    async fn install(&mut self, handle: &Handle) {
        for renewal in &mut self.renewals {
            let Some((_, credential)) = renewal.issued.take() else { continue };
            let life = pki::expiry(&credential.certificate).and_then(time_until).unwrap_or_default();
            match Engine::offer_credential(Path::new(paths::ENGINE), &renewal.wanted.name, credential) {
                Ok(()) => {
                    tracing::info!("Kubernetes has signed a new certificate for {}", renewal.wanted.name);
                    renewal.look_at = Instant::now() + (life / 2).clamp(GATHERING, LONGEST_SLEEP);
                    self.quiet_until.insert(renewal.role, renewal.look_at);
                }
                Err(problem) => renewal.fail(&problem.message),
            }
        }
        handle.ask(Request::default()).await;
    }
}

impl Renewal {
    async fn look(&mut self, handle: &Handle) {
        let outcome = request::advance(handle, self.role, &self.wanted, &self.old).await;
        let waited = self.since.elapsed();
        match outcome {
            Ok(Outcome::Issued(credential)) => (self.issued, self.problem) = (Some((Instant::now(), credential)), None),
            Ok(Outcome::Refused(cause)) => self.fail(&cause),
            Ok(Outcome::Pending(cause)) | Err(Problem { message: cause, .. }) if waited > NOTICE => self.fail(&cause),
            Ok(Outcome::Pending(_)) | Err(_) => {}
        }
        // Ever more slowly, but often enough for a certificate that has little time left.
        let left = pki::expiry(&self.old).and_then(time_until).unwrap_or(LONGEST_SLEEP);
        let slowest = (left / 10).clamp(Duration::from_secs(5), Duration::from_mins(10));
        self.look_at = Instant::now() + jittered((waited / 4).clamp(Duration::from_secs(1), slowest));
    }

    fn fail(&mut self, cause: &str) {
        let problem = Problem::new(Code::RenewalFailed, cause).at(format_args!("certificate {}", self.wanted.name));
        if self.problem.as_ref() != Some(&problem) {
            tracing::warn!(problem = %problem.code, "{problem}");
        }
        self.problem = Some(problem);
    }
}

/// `None` if it has passed.
fn time_until(time: SystemTime) -> Option<Duration> {
    time.duration_since(SystemTime::now()).ok()
}
