//! After kubelet starts, watches until the Node is registered and Ready. From then on it holds and asks nothing.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::net::TcpStream;
use tokio::time::sleep;

use super::wait::Wait;
use crate::daemon::handle::Handle;
use crate::daemon::node::boot_id;
use crate::daemon::schedule::{self, Urgency};
use crate::diagnosis::causes::{self, Clues};
use crate::diagnosis::cluster::{self, Lookout};
use crate::host::systemd::monotonic_now;
use crate::node::KUBELET;
use crate::node::admission::{self, Joined};
use crate::plan::{Check, Plan, Probe};
use crate::problem::{Code, Link, Problem, Result};
use crate::report::board::{self, Board};
use crate::report::joining::Joining;
use crate::report::status::{Finding, PhaseState, Severity, State, unix_now};
use crate::state::phases::Phase;

const ORIGIN: &str = "joining";
const WHILE_KUBELET_STARTS: Duration = Duration::from_millis(250);

/// Call it before the first status is published, which replaces that of an earlier daemon in this boot.
pub fn start(handle: &Handle) {
    tokio::spawn(run(handle.clone(), board::read().ok().and_then(|status| status.node)));
}

async fn run(mut handle: Handle, mut node: Option<Joining>) {
    let board = handle.board.clone();
    loop {
        let mut plan = handle.plan.borrow_and_update().clone();
        board.set_findings(ORIGIN, Vec::new());
        let watch = Watch::of(&board, plan.as_deref(), &mut node);
        let watching = async {
            match watch {
                Some(watch) => watch.until_ready().await,
                None => board.edit(|status| status.node = None),
            }
            std::future::pending().await
        };
        // Each pass sends its plan, and most send the same.
        let is_new = |next: &Option<Arc<Plan>>| std::mem::replace(&mut plan, next.clone()) != *next;
        tokio::select! {
            () = watching => {}
            changed = handle.plan.wait_for(is_new) => if changed.is_err() { return },
        }
    }
}

struct Watch<'a> {
    board: &'a Board,
    check: Check,
    lookout: Lookout,
    node: &'a mut Joining,
    /// Since when the passes have had the node up.
    up_since: Option<Instant>,
    /// Since when the cluster has refused it.
    refused_since: Option<Instant>,
    is_failing: bool,
}

impl<'a> Watch<'a> {
    fn of(board: &'a Board, plan: Option<&Plan>, node: &'a mut Option<Joining>) -> Option<Self> {
        let check = plan?.checks().iter().find(|check| check.unit.as_str() == KUBELET)?.clone();
        let lookout = Lookout::of(plan?, boot_id().ok()?)?;
        node.take_if(|node| node.name != lookout.node_name);
        let node = node.get_or_insert_with(|| Joining { name: lookout.node_name.clone(), ..Joining::default() });
        Some(Self { board, check, lookout, node, up_since: None, refused_since: None, is_failing: false })
    }

    fn is_up(&self) -> bool {
        matches!(self.board.own_state(), State::Ready | State::Degraded)
    }

    async fn until_ready(mut self) {
        self.until_kubelet_starts().await;
        let (mut began, mut statuses) = (Instant::now(), self.board.subscribe());
        loop {
            if self.board.own_state() == State::Failed {
                self.defer_to_passes();
                statuses.changed().await.ok();
                began = Instant::now();
                continue;
            }
            self.up_since = self.up_since.or(self.is_up().then(Instant::now));
            if self.node.kubelet_started_at.is_none() {
                let age = self.lookout.kubelet().await.map(|process| monotonic_now().saturating_sub(process.started));
                self.node.kubelet_started_at = age.map(|age| unix_now() - age.as_secs_f64());
            }
            let thorough = self.up_since.is_some_and(|since| since.elapsed() >= admission::SETTLING);
            let seen = self.lookout.look(thorough).await;
            if let Err(problem @ Problem { code: Code::ConfigUnsupported, .. }) = &seen {
                tracing::info!("the Node is not watched: {problem}");
                (self.node.missing, self.node.code) = (Some(Link::Authentication), Some(problem.code));
                return self.show();
            }
            self.note(&seen).await;
            if seen.is_ok() {
                break;
            }
            sleep(schedule::retry(Urgency::High, began.elapsed())).await;
        }
        while !self.is_up() && statuses.changed().await.is_ok() {}
        self.record();
    }

    /// Its health port shows that without a word to systemd, which is busy.
    async fn until_kubelet_starts(&self) {
        let address = match &self.check.probe {
            Some(Probe::Http { url }) => url.socket_addrs(|| None).unwrap_or_default(),
            _ => Vec::new(),
        };
        let mut statuses = self.board.subscribe();
        while !self.is_up() && TcpStream::connect(address.as_slice()).await.is_err() {
            if self.board.status().phase(Phase::Apply).is_some_and(|phase| phase.state == PhaseState::Running) {
                sleep(WHILE_KUBELET_STARTS).await;
            } else {
                statuses.changed().await.ok();
            }
        }
    }

    /// A pass that fails says why itself, and asks the cluster where that helps.
    fn defer_to_passes(&mut self) {
        (self.up_since, self.is_failing) = (None, false);
        self.board.set_findings(ORIGIN, Vec::new());
        self.node.code = self.board.status().problems.iter().find(|it| it.is_error()).map(|error| error.code);
        self.node.missing = Some(self.node.code.and_then(Link::of).unwrap_or(Link::Kubelet));
        self.show();
    }

    async fn note(&mut self, seen: &Result<()>) {
        if cluster::is_registered(seen) {
            self.node.registered_at.get_or_insert_with(unix_now);
            self.is_failing = false;
            self.record();
        }
        let (findings, state) = match seen {
            Ok(()) => {
                self.node.ready_at.get_or_insert_with(unix_now);
                (Vec::new(), State::Degraded)
            }
            Err(problem) => self.findings(problem).await,
        };
        self.node.code = findings.first().map(|finding| finding.code);
        let code = self.node.code.or(seen.as_ref().err().map(|problem| problem.code));
        self.node.missing = code.map(|code| Link::of(code).unwrap_or(Link::Authentication));
        self.board.set_findings_as(ORIGIN, findings, state);
        self.show();
    }

    async fn findings(&mut self, problem: &Problem) -> (Vec<Finding>, State) {
        let is_refused = admission::is_refusal(problem.code);
        self.refused_since = is_refused.then(|| self.refused_since.unwrap_or_else(Instant::now));
        let joined = self.joined();
        let wait = Wait {
            was_joined: self.node.registered_at.is_some() || joined.as_ref().is_some_and(Joined::is_recorded),
            is_own_server: joined
                .is_some_and(|it| matches!(it.server.host_str(), Some("127.0.0.1" | "localhost" | "[::1]"))),
            lasted: self.up_since.map(|up| self.refused_since.map_or(up, |refused| refused.max(up)).elapsed()),
        };
        let state = if wait.was_joined { State::Degraded } else { State::Failed };
        // One fault in place of another is no recovery.
        let severity = if self.is_failing { Some(Severity::Error) } else { wait.severity(problem.code) };
        let Some(severity) = severity else { return (Vec::new(), state) };
        self.is_failing = severity == Severity::Error;
        let cause = causes::find(problem, None, Clues::default()).await;
        let findings = cause.into_iter().chain([problem.clone()]).map(|it| Finding { severity, ..Finding::error(it) });
        (findings.collect(), state)
    }

    fn joined(&self) -> Option<Joined> {
        Some(Joined { server: self.lookout.server()?, node_name: self.node.name.clone() })
    }

    /// Only once the node is up, since a kubelet may register and then keep exiting.
    fn record(&self) {
        if let Some(Err(problem)) = self.is_up().then(|| self.joined()).flatten().map(|joined| joined.record()) {
            tracing::debug!("{problem}");
        }
    }

    fn show(&self) {
        if self.board.status().node.as_ref() != Some(self.node) {
            self.board.edit(|status| status.node = Some(self.node.clone()));
        }
    }
}
