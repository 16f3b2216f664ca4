//! The daemon: it runs a pass through the phases, and then waits for a reason to run another.

mod assigned;
pub mod cause;
pub mod choice;
mod companions;
mod conclusion;
pub mod control;
pub mod diagnose;
pub mod drift;
mod enact;
mod foreign;
pub mod handle;
mod inputs;
mod lead;
pub mod node;
pub mod pass;
mod phases;
pub mod prefetch;
pub mod preview;
mod remote;
mod resident;
mod revisions;
pub mod schedule;
mod setback;
pub mod takeover;
mod target;
mod upgrade;
mod upkeep;
mod waker;
pub mod watch;

use std::future::pending;
use std::time::{Duration, Instant};

use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::sleep;

use self::handle::Handle;
use self::node::Node;
use self::pass::Cause;
use self::waker::Waker;
use crate::problem::{Code, OrProblem, Result};
use crate::report::board::{Announcement, Board};
use crate::state::lock::Lock;

/// A pass that takes longer may be stuck on the very thing that new input corrects, so news then restarts it.
const UNINTERRUPTED: Duration = Duration::from_secs(10);
/// By then the status is published and the watches are set.
const REST_AFTER: Duration = Duration::from_millis(500);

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
    let mut node = Node::new(board.clone())?;
    let (jobs, queue) = mpsc::channel(8);
    control::listen(board.clone(), jobs.clone())?;
    let (settings, plan) = (node.shared_settings.subscribe(), node.shared_plan.subscribe());
    let (passing, is_passing) = tokio::sync::watch::channel(true);
    companions::start(&Handle { board: board.clone(), settings, plan, jobs, is_passing });
    let mut waker = Waker::new(hangup, queue, node.clients.aws.clone());
    node.lasting.extend(takeover::retire_nodeup().await.err());
    let inputs = node.inputs.subscribe();

    let (mut cause, mut failing_since) = (Cause::Start, None);
    loop {
        if matches!(cause, Cause::Changed | Cause::Lifecycle | Cause::Operator(_)) {
            failing_since = None;
        }
        waker.pass_begins();
        passing.send_replace(true);
        let interruption = async {
            sleep(UNINTERRUPTED).await;
            waker.news(&inputs).await
        };
        let (report, next) = tokio::select! {
            ended = node.pass(cause.clone()) => ended,
            news = interruption => {
                tracing::info!("starting the pass again, since its input may have changed");
                cause = cause.overtaken_by(news);
                continue;
            }
        };
        board.announce_started();
        waker.answer(&report);
        passing.send_replace(false);
        failing_since = next.retry.as_ref().map(|_| failing_since.unwrap_or_else(Instant::now));
        let retry = next.retry.zip(failing_since);
        let retry = retry.map(|((urgency, cause), since)| (schedule::retry(urgency, since.elapsed()), cause));
        let poll = (schedule::jittered(node.settings.daemon.poll_interval()), Cause::Poll);
        let due = next.change_due_in.map(|delay| (delay, Cause::Resume));
        let read = inputs.borrow().clone();
        let rest = async {
            sleep(REST_AFTER).await;
            resident::release();
            pending().await
        };
        cause = tokio::select! {
            cause = waker.wait(&read, retry.into_iter().chain(due).chain([poll])) => cause,
            never = rest => never,
        };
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
