//! How long-running work tells the daemon or a terminal what it is doing.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::report::boot::Timeline;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Event {
    /// Work on a resource began. `action` completes "waiting for …", as in "the download of kubelet".
    Started {
        resource: String,
        action: String,
    },
    Transferred {
        resource: String,
        bytes: u64,
        total: Option<u64>,
    },
    Finished {
        resource: String,
        ok: bool,
    },
    /// The work cannot go on until something outside nodeupd moves, which may itself be waiting for nodeupd to start.
    Blocked {
        resource: String,
        reason: String,
    },
}

/// Cheap to clone, and to call from any thread. The default tells no one.
#[derive(Clone, Default)]
pub struct Progress {
    listener: Option<Arc<dyn Fn(Event) + Send + Sync>>,
    pub timeline: Timeline,
}

impl Progress {
    pub fn new(listener: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self { listener: Some(Arc::new(listener)), timeline: Timeline::default() }
    }

    #[must_use]
    pub fn recorded_in(self, timeline: Timeline) -> Self {
        Self { timeline, ..self }
    }

    pub fn tell(&self, event: Event) {
        self.timeline.track(&event);
        if let Some(listener) = &self.listener {
            listener(event);
        }
    }
}
