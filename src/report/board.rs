//! The live status of the process that is applying, and how others read it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use std::{fs, io};

use tokio::sync::{Notify, broadcast, watch};

use super::boot::Timeline;
use super::joining::Joining;
use super::journal::News;
use super::public;
use super::status::{Finding, PhaseStatus, State, Status};
use crate::guarded::Guarded;
use crate::problem::{Code, OrProblem, Result};
use crate::progress::{Event, Progress};
use crate::state::phases::{Phase, Phases};
use crate::state::{self, paths};

/// What a terminal that follows a pass is told.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Update {
    Phase(PhaseStatus),
    Progress(Event),
}

#[derive(Clone)]
pub struct Board(Arc<Shared>);

struct Shared {
    live: Mutex<Live>,
    timeline: Timeline,
    changed: Notify,
    updates: broadcast::Sender<Update>,
    published: watch::Sender<Status>,
    announce: Box<dyn Fn(Announcement<'_>) + Send + Sync>,
}

/// What the service manager should hear.
pub enum Announcement<'a> {
    Line(&'a str),
    /// Nothing more is gained by making others wait for this process to start.
    Started,
}

#[derive(Default)]
struct Live {
    /// As the passes have it.
    status: Status,
    /// The findings of each task beside the passes, and the state that an error among them gives a ready node.
    outside: BTreeMap<&'static str, (Vec<Finding>, State)>,
    /// Resources being worked on and what each waits for, oldest first.
    busy: Vec<(String, String)>,
    news: News,
}

impl Live {
    fn whole(&self) -> Status {
        let mut status = self.status.clone();
        for (findings, state) in self.outside.values() {
            if status.state.is_good() && findings.iter().any(Finding::is_error) {
                status.state = *state;
            }
            status.problems.extend(findings.iter().filter(|found| !self.status.problems.contains(found)).cloned());
        }
        status.problems.sort_by_key(|finding| finding.severity);
        if self.status.state == State::Ready && status.waiting_for.is_none() {
            let overdue = status.node.as_ref().filter(|node| node.code.is_some());
            status.waiting_for = overdue.and_then(Joining::awaited).map(str::to_owned);
        }
        status
    }
}

impl Board {
    pub fn new(is_daemon: bool, announce: impl Fn(Announcement<'_>) + Send + Sync + 'static) -> Self {
        let status = Status { daemon_running: is_daemon, pid: Some(std::process::id()), ..Status::default() };
        Self(Arc::new(Shared {
            live: Mutex::new(Live { status, ..Live::default() }),
            timeline: Timeline::resume(),
            changed: Notify::new(),
            updates: broadcast::channel(512).0,
            published: watch::Sender::default(),
            announce: Box::new(announce),
        }))
    }

    fn live(&self) -> MutexGuard<'_, Live> {
        self.0.live.held()
    }

    pub fn status(&self) -> Status {
        self.live().whole()
    }

    /// The state that the passes alone give the node.
    pub fn own_state(&self) -> State {
        self.live().status.state
    }

    /// For a task beside the passes: every status has these until it sets others. An error degrades a ready node.
    pub fn set_findings(&self, origin: &'static str, findings: Vec<Finding>) {
        self.set_findings_as(origin, findings, State::Degraded);
    }

    /// The same, where an error gives a ready node this state.
    pub fn set_findings_as(&self, origin: &'static str, findings: Vec<Finding>, state: State) {
        let earlier = self.live().outside.insert(origin, (findings.clone(), state));
        if earlier.map_or(!findings.is_empty(), |earlier| earlier != (findings, state)) {
            self.0.changed.notify_one();
        }
    }

    pub fn edit(&self, edit: impl FnOnce(&mut Status)) {
        edit(&mut self.live().status);
        self.0.changed.notify_one();
    }

    pub fn set_phase(&self, phase: PhaseStatus) {
        self.0.timeline.phase(&phase);
        self.live().busy.clear();
        self.edit(|status| {
            status.waiting_for = None;
            status.set_phase(phase.clone());
        });
        self.0.updates.send(Update::Phase(phase)).ok();
    }

    pub fn waiting_for(&self, what: impl Into<String>) {
        let what = what.into();
        self.0.timeline.waiting_for(&what);
        self.edit(|status| status.waiting_for = Some(what));
    }

    pub fn follow(&self) -> broadcast::Receiver<Update> {
        self.0.updates.subscribe()
    }

    /// The status, each time that it is published.
    pub fn subscribe(&self) -> watch::Receiver<Status> {
        self.0.published.subscribe()
    }

    pub fn progress(&self) -> Progress {
        let board = self.clone();
        Progress::new(move |event| {
            board.track(&event);
            board.0.updates.send(Update::Progress(event)).ok();
        })
        .recorded_in(self.0.timeline.clone())
    }

    fn track(&self, event: &Event) {
        let mut live = self.live();
        match event {
            Event::Transferred { .. } => return,
            Event::Started { resource, action } => live.busy.push((resource.clone(), action.clone())),
            Event::Blocked { resource, reason } => live.busy.insert(0, (resource.clone(), reason.clone())),
            Event::Finished { resource, .. } => live.busy.retain(|(busy, _)| busy != resource),
        }
        let others = live.busy.iter().filter(|(resource, _)| Some(resource) != live.busy.first().map(|first| &first.0));
        live.status.waiting_for = match (live.busy.first(), others.count()) {
            (None, _) => None,
            (Some((_, action)), 0) => Some(action.clone()),
            (Some((_, action)), others) => Some(format!("{action} and {others} more")),
        };
        drop(live);
        self.0.changed.notify_one();
        if matches!(event, Event::Blocked { .. }) {
            self.announce_started();
        }
    }

    /// The status goes out first, so that whatever was waiting for the start sees it.
    pub fn announce_started(&self) {
        self.publish();
        (self.0.announce)(Announcement::Started);
    }

    pub fn publish(&self) {
        // Locked throughout, so that an older status never replaces a newer.
        let mut live = self.live();
        let status = live.whole();
        self.0.timeline.save(&live.status);
        live.news.log(&status);
        if let Err(error) = write(&status) {
            tracing::warn!("cannot write {}: {error}", paths::STATUS);
        }
        (self.0.announce)(Announcement::Line(&status.line()));
        self.0.published.send_replace(status);
    }

    /// Publishes changes as they come, several at a time when they come fast.
    pub async fn keep_published(self) -> std::convert::Infallible {
        loop {
            self.0.changed.notified().await;
            self.publish();
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

/// Anyone may read the status: it holds no secret.
fn write(status: &Status) -> io::Result<()> {
    public::write(Path::new(paths::STATUS), &serde_json::to_vec(status)?)
}

/// The status as last published in this boot, or else what the persisted state tells.
pub fn read() -> Result<Status> {
    let mut status: Status = match fs::read(paths::STATUS) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(from_earlier_boot()),
        result => {
            let bytes = result.or_problem(Code::StateUnwritable, paths::STATUS)?;
            serde_json::from_slice(&bytes).or_problem(Code::StateDamaged, paths::STATUS)?
        }
    };
    if status.pid.is_some_and(is_alive) {
        status.phases.iter_mut().for_each(PhaseStatus::update_clock);
        return Ok(status);
    }
    status.daemon_running = false;
    status.pid = None;
    for phase in status.phases.iter_mut().filter(|phase| phase.started_at.is_some()) {
        *phase = PhaseStatus::pending(phase.name);
    }
    if status.state == State::Working {
        status.state = State::Waiting;
    }
    status.waiting_for = (!status.state.is_good()).then(|| NO_DAEMON.to_owned());
    Ok(status)
}

const NO_DAEMON: &str = "nodeupd.service to start";

fn is_alive(pid: u32) -> bool {
    let signal = |pid| nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), None);
    i32::try_from(pid).is_ok_and(|pid| pid > 0 && signal(pid) != Err(nix::errno::Errno::ESRCH))
}

/// Only root can read the state, so others see no more than that nothing has run.
fn from_earlier_boot() -> Status {
    let mut status = Status { waiting_for: Some(NO_DAEMON.to_owned()), ..Status::default() };
    let phases: Phases = state::load(Path::new(paths::PHASES)).ok().flatten().unwrap_or_default();
    for phase in Phase::ALL {
        if let Some(finished) = phases.finished.get(&phase) {
            status.set_phase(PhaseStatus::finished(phase, finished));
        }
    }
    status.config_hash = phases.applied_hash;
    status.last_change = phases.last_change;
    status
}
