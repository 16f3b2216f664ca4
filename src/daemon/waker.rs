//! Waits for a reason to run a pass.

use std::future::pending;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::signal::unix::Signal;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until};

use super::control::{Job, Request};
use super::drift::Sentry;
use super::inputs::Inputs;
use super::pass::{Cause, Report};
use super::schedule::{self, LIFECYCLE_IN_SERVICE, LIFECYCLE_WHILE_WARM};
use super::watch::Watcher;
use crate::cloud::aws::{Aws, LifecycleState};

/// Editors and scripts often change several files in a row.
const SETTLE: Duration = Duration::from_millis(50);

pub struct Waker {
    news: News,
    sentry: Sentry,
    /// A timer that drift came before. It stands, or steady drift would keep the poll from ever coming.
    overtaken: Option<(Instant, Cause)>,
}

/// The reasons that may also cut a pass short.
struct News {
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
        let mut news = News { hangup, jobs, watcher, aws, missed: false, askers: Vec::new() };
        news.watch(&Inputs::default());
        Self { news, sentry: Sentry::new(), overtaken: None }
    }

    /// The pass will read every file afresh.
    pub fn pass_begins(&mut self) {
        self.news.missed = false;
        self.news.watcher.iter_mut().for_each(Watcher::drain);
    }

    pub fn answer(&mut self, report: &Report) {
        for asker in self.news.askers.drain(..) {
            asker.send(report.clone()).ok();
        }
    }

    /// Between passes.
    pub async fn wait(&mut self, inputs: &Inputs, timers: impl IntoIterator<Item = (Duration, Cause)>) -> Cause {
        let timers = timers.into_iter().map(|(delay, cause)| (Instant::now() + delay, cause));
        let timer = timers.chain(self.overtaken.take()).min_by_key(|(time, _)| *time);
        self.news.watch(inputs);
        if self.news.missed {
            return Cause::Changed;
        }
        let due = timer.clone().map(async |(time, cause)| {
            sleep_until(time).await;
            cause
        });
        let drift = inputs.managed.as_ref().map(|managed| self.sentry.alarm(managed));
        tokio::select! {
            cause = self.news.next(inputs, &|_| false) => cause,
            Some(cause) = OptionFuture::from(due) => cause,
            Some(()) = OptionFuture::from(drift) => {
                self.overtaken = timer;
                Cause::Drift
            }
        }
    }

    /// During a pass: word from an operator, or a change of input. Safe to cancel: none of it is lost.
    pub async fn news(&mut self, inputs: &watch::Receiver<Inputs>) -> Cause {
        let so_far = inputs.borrow().clone();
        self.news.watch(&so_far);
        // A pass that was restarted for its own writes would never end. The next one reads them.
        self.news.next(&so_far, &|path| inputs.borrow().is_own_write(path)).await
    }
}

impl News {
    fn watch(&mut self, inputs: &Inputs) {
        self.missed |= self.watcher.as_mut().is_some_and(|watcher| watcher.watch(inputs.files.iter().cloned()));
    }

    async fn next(&mut self, inputs: &Inputs, can_wait: &dyn Fn(&Path) -> bool) -> Cause {
        let file_changed = async {
            let Some(watcher) = &mut self.watcher else { return pending().await };
            while watcher.changed().await.is_some_and(|path| can_wait(&path)) {
                self.missed = true;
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
