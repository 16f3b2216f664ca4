//! The daemon: it runs a pass through the phases, and then waits for a reason to run another.

pub mod control;
mod lead;
pub mod pass;
mod phases;
pub mod preview;
mod remote;
pub mod schedule;
pub mod takeover;
pub mod watch;

use std::future::pending;
use std::time::{Duration, Instant};

use futures_util::future::OptionFuture;
use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

use self::control::{Job, Request};
use self::pass::{Cause, Next, Node, Report};
use self::watch::Watcher;
use crate::cloud::aws::{Aws, LifecycleState};
use crate::problem::{Code, OrProblem, Result};
use crate::report::board::{Announcement, Board};
use crate::state::lock::Lock;

/// Editors and scripts often change several files in a row.
const SETTLE: Duration = Duration::from_millis(50);

/// Returns on SIGTERM or SIGINT. The node keeps running.
pub async fn run() -> Result<()> {
    let listen = |kind| signal(kind).or_problem(Code::SystemdUnreachable, "signal handler");
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    let hangup = listen(SignalKind::hangup())?;
    // One task, so that the watchdog goes unfed if a pass ever blocks it.
    tokio::select! {
        result = serve(hangup) => result?,
        () = feed_watchdog() => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    notify(NotifyState::Stopping);
    tracing::info!("stopping; the node keeps running");
    Ok(())
}

/// Outside systemd there is no one to tell.
fn notify(state: NotifyState<'_>) {
    sd_notify::notify(&[state]).ok();
}

async fn feed_watchdog() {
    let Some(limit) = sd_notify::watchdog_enabled() else { return pending().await };
    loop {
        notify(NotifyState::Watchdog);
        sleep(limit / 3).await;
    }
}

async fn serve(hangup: Signal) -> Result<()> {
    let _lock = lock().await?;
    let board = Board::new(true, |announcement| match announcement {
        Announcement::Line(line) => notify(NotifyState::Status(line)),
        Announcement::Started => notify(NotifyState::Ready),
    });
    tokio::spawn(board.clone().keep_published());
    let watcher = Watcher::new().inspect_err(|error| tracing::warn!("local files are only polled: {error}")).ok();
    let mut waker = Waker { hangup, jobs: control::listen(board.clone())?, watcher };
    let mut node = Node::new(board.clone())?;
    node.lasting.extend(takeover::retire_nodeup().await.err());
    waker.watch(&Next::default());

    let (mut cause, mut asker) = (Cause::Start, None::<oneshot::Sender<Report>>);
    let mut failing_since = None;
    loop {
        if matches!(cause, Cause::Changed | Cause::Lifecycle | Cause::Operator { .. }) {
            failing_since = None;
        }
        waker.watcher.iter_mut().for_each(Watcher::drain);
        let (report, next) = node.pass(cause).await;
        board.announce_started();
        if let Some(asker) = asker {
            asker.send(report).ok();
        }
        failing_since = next.retry.map(|_| failing_since.unwrap_or_else(Instant::now));
        let retry = next.retry.zip(failing_since).map(|(urgency, since)| schedule::retry(urgency, since.elapsed()));
        (cause, asker) = waker.wait(&next, retry, node.aws()).await;
    }
}

/// A `nodeupd apply` that began before the daemon is waited for, without holding up the boot.
async fn lock() -> Result<Lock> {
    match Lock::take() {
        Err(problem) if problem.code == Code::Busy && control::Connection::open().await?.is_none() => {
            notify(NotifyState::Status("waiting for another nodeupd process"));
            notify(NotifyState::Ready);
            tokio::task::spawn_blocking(Lock::wait).await.or_problem(Code::Busy, "the lock")?
        }
        result => result,
    }
}

struct Waker {
    hangup: Signal,
    jobs: mpsc::Receiver<Job>,
    watcher: Option<Watcher>,
}

impl Waker {
    /// True if a file may have changed before it was watched.
    fn watch(&mut self, next: &Next) -> bool {
        self.watcher.as_mut().is_some_and(|watcher| watcher.watch(next.watch.iter().cloned()))
    }

    /// Every branch may be cancelled: signals, jobs and file events stay queued, and the rest start afresh.
    async fn wait(
        &mut self,
        next: &Next,
        retry: Option<Duration>,
        aws: &Aws,
    ) -> (Cause, Option<oneshot::Sender<Report>>) {
        let missed = self.watch(next);
        let file_changed = async {
            match &mut self.watcher {
                Some(_) if missed => {}
                Some(watcher) => watcher.changed().await,
                None => pending().await,
            }
        };
        let lifecycle_changed = next.lifecycle.as_ref().map(|known| lifecycle_change(aws, known));
        let cause = tokio::select! {
            Some(Job { request: Request::Apply { source }, done }) = self.jobs.recv() => {
                return (Cause::Operator { source }, Some(done));
            }
            _ = self.hangup.recv() => Cause::Operator { source: None },
            () = file_changed => {
                sleep(SETTLE).await;
                Cause::Changed
            }
            Some(()) = OptionFuture::from(retry.map(sleep)) => Cause::Retry,
            () = sleep(schedule::jittered(next.poll)) => Cause::Poll,
            Some(()) = OptionFuture::from(lifecycle_changed) => Cause::Lifecycle,
        };
        (cause, None)
    }
}

async fn lifecycle_change(aws: &Aws, known: &Option<LifecycleState>) {
    let warm = known.as_ref().is_some_and(LifecycleState::is_warm);
    loop {
        sleep(schedule::jittered(if warm { schedule::LIFECYCLE_WHILE_WARM } else { schedule::LIFECYCLE_IN_SERVICE }))
            .await;
        if aws.lifecycle_state().await.is_ok_and(|state| state != *known) {
            return;
        }
    }
}
