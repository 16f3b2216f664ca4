//! Waits for a reason to run a pass.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::signal::unix::Signal;
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

use super::control::{Job, Request};
use super::pass::{Cause, Inputs, Report};
use super::schedule::{self, LIFECYCLE_IN_SERVICE, LIFECYCLE_WHILE_WARM};
use super::watch::Watcher;
use crate::cloud::aws::{Aws, LifecycleState};

/// Editors and scripts often change several files in a row.
const SETTLE: Duration = Duration::from_millis(50);

pub struct Waker {
    hangup: Signal,
    jobs: mpsc::Receiver<Job>,
    watcher: Option<Watcher>,
    aws: Arc<Aws>,
    /// A file may have changed, since the pass began, before it was watched or while others were settling.
    missed: bool,
    /// The clients that are waiting for the next report.
    askers: Vec<oneshot::Sender<Report>>,
}

impl Waker {
    pub fn new(hangup: Signal, jobs: mpsc::Receiver<Job>, aws: Arc<Aws>) -> Self {
        let watcher = Watcher::new().inspect_err(|error| tracing::warn!("local files are only polled: {error}")).ok();
        let mut waker = Self { hangup, jobs, watcher, aws, missed: false, askers: Vec::new() };
        waker.watch(&Inputs::default());
        waker
    }

    fn watch(&mut self, inputs: &Inputs) {
        self.missed |= self.watcher.as_mut().is_some_and(|watcher| watcher.watch(inputs.files.iter().cloned()));
    }

    /// The pass will read every file afresh.
    pub fn pass_begins(&mut self) {
        self.missed = false;
        self.watcher.iter_mut().for_each(Watcher::drain);
    }

    pub fn answer(&mut self, report: &Report) {
        for asker in self.askers.drain(..) {
            asker.send(report.clone()).ok();
        }
    }

    /// Between passes.
    pub async fn wait(&mut self, inputs: &Inputs, timers: impl IntoIterator<Item = (Duration, Cause)>) -> Cause {
        self.watch(inputs);
        if self.missed {
            return Cause::Changed;
        }
        let timer = timers.into_iter().min_by_key(|(delay, _)| *delay).map(async |(delay, cause)| {
            sleep(delay).await;
            cause
        });
        tokio::select! {
            cause = self.news(inputs) => cause,
            Some(cause) = OptionFuture::from(timer) => cause,
        }
    }

    /// Word from an operator, or a change of input. Safe to cancel: none of it is lost.
    pub async fn news(&mut self, inputs: &Inputs) -> Cause {
        self.watch(inputs);
        let file_changed = async {
            match &mut self.watcher {
                Some(watcher) => watcher.changed().await,
                None => pending().await,
            }
        };
        let lifecycle_changed = inputs.lifecycle.as_ref().map(|known| lifecycle_change(&self.aws, known));
        tokio::select! {
            Some(Job { request, done }) = self.jobs.recv() => {
                self.askers.push(done);
                request.cause()
            }
            _ = self.hangup.recv() => Request::default().cause(),
            () = file_changed => {
                self.missed = true;
                sleep(SETTLE).await;
                Cause::Changed
            }
            Some(()) = OptionFuture::from(lifecycle_changed) => Cause::Lifecycle,
        }
    }
}

async fn lifecycle_change(aws: &Aws, known: &Option<LifecycleState>) {
    let warm = known.as_ref().is_some_and(LifecycleState::is_warm);
    loop {
        sleep(schedule::jittered(if warm { LIFECYCLE_WHILE_WARM } else { LIFECYCLE_IN_SERVICE })).await;
        if aws.lifecycle_state().await.is_ok_and(|state| state != *known) {
            return;
        }
    }
}
