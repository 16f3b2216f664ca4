//! Takes the node's turn: fetches the assigned revision, keeps it where the passes read it, and says how that went.

use std::time::Duration;

use futures_util::future::OptionFuture;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use tokio::sync::watch::{Receiver, Sender};
use tokio::time::{Instant, sleep_until};

use super::kept::{Kept, Verified};
use super::watch::Seen;
use super::{Part, verdict};
use crate::daemon::cause::Request;
use crate::daemon::handle::Handle;
use crate::daemon::schedule::{self, Urgency};
use crate::fleet::objects::{Answer, Assignment, NAMESPACE, Revision, Step};
use crate::problem::{Code, Problem, Result};
use crate::report::status::{Finding, Status};
use crate::state;

pub const FINDINGS: &str = "rollouts";
/// The right to read a revision may reach an API server a little after the assignment.
const GRACE: Duration = Duration::from_secs(10);

struct Follower<'a> {
    handle: &'a Handle,
    part: &'a Sender<Part>,
    kept: Kept,
    on_disk: Kept,
    /// While fetching or saving fails: since when, and when to try again.
    setback: Option<(Instant, Instant)>,
}

pub async fn run(handle: &Handle, mut seen: Receiver<Option<Seen>>, part: &Sender<Part>) {
    // The pass has set a damaged file aside, and reports one that is too new.
    let Ok(kept) = state::load::<Kept>(&Kept::path()) else { return drop(part.send_replace(Part::Out)) };
    let kept = kept.unwrap_or_default();
    let mut follower = Follower { handle, part, on_disk: kept.clone(), kept, setback: None };
    let mut statuses = handle.board.subscribe();
    loop {
        statuses.mark_unchanged();
        let (status, now) = (handle.board.status(), seen.borrow_and_update().clone());
        // A transaction is seen to its end before the next assignment is looked at.
        let is_settled = super::is_settled(&status);
        if is_settled && follower.step(&status, now).await {
            continue;
        }
        let retry = follower.setback.filter(|_| is_settled).map(|(_, at)| sleep_until(at));
        tokio::select! {
            _ = statuses.changed() => {}
            _ = seen.changed() => {}
            Some(()) = OptionFuture::from(retry) => {}
        }
    }
}

impl Follower<'_> {
    /// Whether there is more to do at once.
    async fn step(&mut self, status: &Status, seen: Option<Seen>) -> bool {
        if self.on_disk != Kept::default() && !Kept::path().exists() {
            // The state has turned out to be another instance's.
            (self.kept, self.on_disk) = Default::default();
        }
        if !self.needs_pass() {
            verdict::judge(&mut self.kept, status);
        }
        let assignment = seen.as_ref().and_then(|seen| seen.assignment.as_ref());
        let is_news = seen.is_some() && self.hear(assignment);
        if self.setback.is_none_or(|(_, at)| at <= Instant::now()) {
            let needs_pass = self.needs_pass();
            match self.save() {
                Ok(()) if needs_pass => {
                    self.setback = None;
                    self.report(status);
                    return self.handle.ask(Request::default()).await.is_some();
                }
                // It may run that revision already.
                Ok(()) if is_news => return true,
                Ok(()) => {
                    if let Some(assignment) = assignment.filter(|assignment| self.lacks(assignment)) {
                        self.report(status);
                        self.take(assignment).await;
                        return true;
                    }
                    self.setback = None;
                }
                Err(problem) => self.put_off(&problem),
            }
        }
        self.report(status);
        false
    }

    /// Whether the passes have yet to hear of a change.
    fn needs_pass(&self) -> bool {
        self.kept.wanted_id() != self.on_disk.wanted_id() || self.kept.may_disrupt && !self.on_disk.may_disrupt
    }

    fn save(&mut self) -> Result<()> {
        if self.kept != self.on_disk {
            state::save(&Kept::path(), &self.kept)?;
            self.on_disk.clone_from(&self.kept);
        }
        Ok(())
    }

    /// Whether the assignment is a new one.
    fn hear(&mut self, assignment: Option<&Assignment>) -> bool {
        let kept = &mut self.kept;
        let Some(assignment) = assignment else {
            (kept.next, kept.may_disrupt) = (None, false);
            kept.answer.take_if(|answer| matches!(answer.step, Step::Working | Step::NeedsDrain));
            self.handle.board.set_findings(FINDINGS, Vec::new());
            return false;
        };
        let is_new = !kept.answer.as_ref().is_some_and(|answer| answer.is_for(assignment));
        if is_new {
            tracing::info!("the fleet assigns revision {}", assignment.revision.short());
            let Assignment { revision, assigned, .. } = *assignment;
            kept.answer = Some(Answer { revision, assigned, step: Step::Working, reasons: Vec::new(), problem: None });
            // Even if it is the same one: a pass without it ends the ban on a config that was rolled back.
            (kept.next, self.setback) = (None, None);
            self.handle.board.set_findings(FINDINGS, Vec::new());
        }
        let is_done = kept.answer.as_ref().is_some_and(|answer| answer.step == Step::Applied);
        kept.may_disrupt = assignment.may_disrupt && !is_done && kept.wanted_id() == Some(assignment.revision);
        if let Some(answer) = kept.answer.as_mut().filter(|answer| kept.may_disrupt && answer.step == Step::NeedsDrain)
        {
            (answer.step, answer.reasons) = (Step::Working, Vec::new());
        }
        is_new
    }

    fn lacks(&self, assignment: &Assignment) -> bool {
        let is_working = self.kept.answer.as_ref().is_some_and(|answer| answer.step == Step::Working);
        is_working && self.kept.wanted_id() != Some(assignment.revision)
    }

    async fn take(&mut self, assignment: &Assignment) {
        let (fetched, Some(answer)) = (fetch(self.handle, assignment).await, &mut self.kept.answer) else { return };
        match fetched {
            Ok(revision) => {
                (self.kept.next, answer.problem) = (Some(Verified { id: assignment.revision, revision }), None);
            }
            Err(problem) if problem.code == Code::RevisionInvalid => {
                tracing::warn!(problem = %problem.code, "{problem}");
                (answer.step, answer.problem) = (Step::Failed, Some((&problem).into()));
                self.handle.board.set_findings(FINDINGS, vec![Finding::warning(problem)]);
            }
            Err(problem) => self.put_off(&problem),
        }
    }

    fn put_off(&mut self, problem: &Problem) {
        let since = self.setback.map_or_else(Instant::now, |(since, _)| since);
        let is_brief = since.elapsed() < GRACE;
        let delay = schedule::retry(if is_brief { Urgency::High } else { Urgency::Medium }, since.elapsed());
        self.setback = Some((since, Instant::now() + delay));
        if let Some(answer) = self.kept.answer.as_mut().filter(|answer| !is_brief && answer.step == Step::Working) {
            answer.problem = Some(problem.into());
        }
    }

    fn report(&self, status: &Status) {
        let only_reports = self.handle.settings.borrow().daemon.report_only;
        let now = Part::In(Box::new(verdict::report(&self.kept, status, only_reports)), Box::new(status.clone()));
        self.part.send_if_modified(|before| std::mem::replace(before, now.clone()) != now);
    }
}

async fn fetch(handle: &Handle, assignment: &Assignment) -> Result<Revision> {
    let Assignment { group, revision, .. } = assignment;
    let secrets = Api::<Secret>::namespaced(super::kubelet(handle)?.connect().await?, NAMESPACE);
    let place = format!("read revision {}", revision.short());
    // A Secret is stored before it is assigned, so waiting for a missing one would only hold up a revert.
    let secret = super::ask(&place, secrets.get_opt(&group.secret_name(*revision))).await?;
    Revision::open(secret.as_ref(), group, *revision)
}
