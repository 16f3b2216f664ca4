//! Records the boot as it happens.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use serde::Serialize;

use super::{Boot, PATH, Span, Stage, monotonic};
use crate::guarded::Guarded;
use crate::progress::Event;
use crate::report::public;
use crate::report::status::{PhaseState, PhaseStatus, State, Status, unix_now};
use crate::state::Record;
use crate::state::phases::Phase;

/// A node may fail for days. The first attempts and the last are kept.
const MOST_SPANS: usize = 24;

/// Cheap to clone. The default records nothing.
#[derive(Clone, Default)]
pub struct Timeline(Arc<Mutex<Option<Recorder>>>);

struct Recorder {
    boot: Boot,
    /// Where each resource that is being worked on is in the current stage.
    open: HashMap<String, usize>,
    passes: u64,
    is_saved: bool,
}

impl Timeline {
    /// Goes on from where an earlier process of this boot stopped.
    pub fn resume() -> Self {
        let earlier = Boot::read().ok().filter(|boot| !boot.spans.is_empty());
        let mut boot = earlier.unwrap_or_else(|| Boot { origin: monotonic(), ..Boot::default() });
        if let Some(cut_short) = boot.spans.last_mut() {
            cut_short.close(cut_short.last_sign());
        }
        Self(Arc::new(Mutex::new(Some(Recorder { boot, open: HashMap::new(), passes: 0, is_saved: true }))))
    }

    fn with(&self, edit: impl FnOnce(&mut Option<Recorder>)) {
        edit(&mut self.0.held());
    }

    fn record(&self, edit: &mut dyn FnMut(&mut Recorder, f64)) {
        self.with(|recorder| {
            if let Some(recorder) = recorder.as_mut().filter(|recorder| recorder.boot.stage == Stage::Booting) {
                recorder.is_saved = false;
                edit(recorder, recorder.boot.now());
            }
        });
    }

    pub fn phase(&self, phase: &PhaseStatus) {
        let begins = phase.state == PhaseState::Running;
        self.with(|recorder| {
            let is_woken = |it: &&mut Recorder| it.boot.stage == Stage::Warm && begins && phase.name == Phase::Apply;
            if let Some(recorder) = recorder.as_mut().filter(is_woken) {
                recorder.boot = Boot { origin: monotonic(), ..Boot::default() };
            }
        });
        let name = phase.name.to_string();
        self.record(&mut |recorder, now| {
            if let Some(last) = recorder.boot.spans.last_mut().filter(|last| last.is_open()) {
                last.failed = phase.state == PhaseState::Failed && last.name == name;
                last.close(now);
            }
            if begins {
                recorder.begin(name.clone(), now);
            }
        });
    }

    /// Ends the stage before it. Outside a phase, it stands in the place of one.
    pub fn stage(&self, name: &str) {
        let is_phase = |span: &&mut Span| span.is_open() && Phase::ALL.iter().any(|it| it.to_string() == span.name);
        self.record(&mut |recorder, now| {
            recorder.open.clear();
            match recorder.boot.spans.last_mut().filter(is_phase) {
                Some(phase) => follow(&mut phase.parts, name.to_owned(), now),
                None => recorder.begin(name.to_owned(), now),
            }
        });
    }

    pub fn waiting_for(&self, what: &str) {
        self.stage(&format!("waiting for {what}"));
    }

    /// All that the resource had to wait for has ended, and `after` was the last of it.
    pub fn released(&self, resource: &str, after: Option<&str>) {
        self.record(&mut |recorder, now| {
            if let Some(span) = recorder.resource(resource, now) {
                span.after = after.map(str::to_owned);
            }
        });
    }

    /// Names what the resource has spent its time on since it began, or since its last lap.
    pub fn lap(&self, resource: &str, name: &str) {
        self.record(&mut |recorder, now| {
            if let Some(span) = recorder.resource(resource, now) {
                let start = span.parts.last().map_or(span.start, Span::last_sign);
                span.parts.push(Span { name: name.to_owned(), start, end: Some(now), ..Span::default() });
            }
        });
    }

    pub fn ended(&self, resource: &str, ok: bool) {
        self.record(&mut |recorder, now| {
            let position = recorder.open.remove(resource);
            if let Some(span) = position.and_then(|position| recorder.current_stage()?.parts.get_mut(position)) {
                span.failed = !ok;
                span.close(now);
            }
        });
    }

    pub fn track(&self, event: &Event) {
        match event {
            Event::Started { resource, .. } => self.record(&mut |recorder, now| _ = recorder.resource(resource, now)),
            Event::Blocked { resource, reason } => self.record(&mut |recorder, now| {
                if let Some(span) = recorder.resource(resource, now) {
                    span.note = Some(reason.clone());
                }
            }),
            Event::Finished { resource, ok } => self.ended(resource, *ok),
            Event::Transferred { .. } => {}
        }
    }

    /// Takes note of the end of a pass and of the Node, and writes the file if anything is new.
    pub fn save(&self, status: &Status) {
        self.record(&mut |recorder, now| {
            if std::mem::replace(&mut recorder.passes, status.passes) != status.passes {
                recorder.end_pass(status, now);
            }
        });
        self.with(|slot| {
            let Some(recorder) = slot else { return };
            recorder.note_node(status);
            if !std::mem::replace(&mut recorder.is_saved, true) {
                write(&recorder.boot);
            }
            slot.take_if(|recorder| recorder.boot.stage == Stage::Up && recorder.boot.ready.is_some());
        });
    }
}

impl Recorder {
    fn begin(&mut self, name: String, now: f64) {
        self.open.clear();
        let spans = &mut self.boot.spans;
        follow(spans, name, now);
        if spans.len() > MOST_SPANS {
            let end = spans.remove(MOST_SPANS / 2 + 1).end;
            if let Some(middle) = spans.get_mut(MOST_SPANS / 2) {
                *middle = Span { name: "further attempts".to_owned(), start: middle.start, end, ..Span::default() };
            }
        }
    }

    fn current_stage(&mut self) -> Option<&mut Span> {
        self.boot.spans.last_mut()?.parts.last_mut().filter(|stage| stage.is_open())
    }

    /// It begins now, unless it has begun.
    fn resource(&mut self, name: &str, now: f64) -> Option<&mut Span> {
        let next = self.current_stage()?.parts.len();
        let position = *self.open.entry(name.to_owned()).or_insert(next);
        let parts = &mut self.current_stage()?.parts;
        if position == next {
            parts.push(Span { name: name.to_owned(), start: now, ..Span::default() });
        }
        parts.get_mut(position)
    }

    fn end_pass(&mut self, status: &Status, now: f64) {
        if let Some(last) = self.boot.spans.last_mut().filter(|last| last.is_open()) {
            last.failed = status.state == State::Failed;
            last.close(now);
        }
        match (status.state, &status.waiting_for) {
            (State::Ready | State::Degraded, _) => self.boot.stage = Stage::Up,
            (State::Warm, _) => self.boot.stage = Stage::Warm,
            (_, Some(what)) => self.begin(format!("waiting for {what}"), now),
            (_, None) => {}
        }
    }

    fn note_node(&mut self, status: &Status) {
        let Some(node) = &status.node else { return };
        let origin = unix_now() - self.boot.now();
        let Boot { kubelet_started, registered, ready, .. } = &mut self.boot;
        let times = [node.kubelet_started_at, node.registered_at, node.ready_at];
        for (known, seen) in [kubelet_started, registered, ready].into_iter().zip(times) {
            if let (None, Some(seen)) = (*known, seen) {
                (*known, self.is_saved) = (Some((seen - origin).max(0.0)), false);
            }
        }
    }
}

fn follow(spans: &mut Vec<Span>, name: String, now: f64) {
    if let Some(last) = spans.last_mut() {
        last.close(now);
    }
    spans.push(Span { name, start: now, ..Span::default() });
}

/// A failure shows when the status is written, which goes to the same folder.
fn write(boot: &Boot) {
    #[derive(Serialize)]
    struct Versioned<'a> {
        version: u32,
        #[serde(flatten)]
        boot: &'a Boot,
    }
    if let Ok(bytes) = serde_json::to_vec(&Versioned { version: Boot::VERSION, boot }) {
        public::write(Path::new(PATH), &bytes).ok();
    }
}
