//! What this boot spent its time on. It has a file of its own, so that plain `status` need not read it.

mod chart;
pub mod svg;
pub mod text;
mod timeline;

use std::path::Path;

pub use chart::Chart;
use serde::{Deserialize, Serialize};
pub use timeline::Timeline;

use crate::problem::Result;
use crate::state::{self, Record};

const PATH: &str = "/run/nodeupd/boot.json";

/// Times are in seconds since `origin`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Boot {
    /// When nodeupd first started, or was woken in a warm pool, in seconds since the kernel started.
    origin: f64,
    /// The phases and the waits between them, one after the other.
    spans: Vec<Span>,
    kubelet_started: Option<f64>,
    registered: Option<f64>,
    ready: Option<f64>,
    stage: Stage,
}

impl Record for Boot {
    const VERSION: u32 = 1;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Stage {
    #[default]
    Booting,
    Warm,
    /// Later changes are no part of the boot.
    Up,
}

/// A phase has stages, which follow each other. A stage has resources, which run side by side. A resource may have laps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Span {
    name: String,
    start: f64,
    end: Option<f64>,
    failed: bool,
    /// What held it up, outside nodeupd.
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    /// The last to end of the resources that this one had to wait for.
    #[serde(skip_serializing_if = "Option::is_none")]
    after: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    parts: Vec<Span>,
}

impl Boot {
    /// Empty if nodeupd has not run in this boot.
    pub fn read() -> Result<Self> {
        Ok(state::load(Path::new(PATH))?.unwrap_or_default())
    }

    fn now(&self) -> f64 {
        ((monotonic() - self.origin) * 1e4).round() / 1e4
    }
}

fn monotonic() -> f64 {
    crate::host::systemd::monotonic_now().as_secs_f64()
}

impl Span {
    fn is_open(&self) -> bool {
        self.end.is_none()
    }

    /// With whatever inside it is still open.
    fn close(&mut self, at: f64) {
        if self.is_open() {
            self.end = Some(at);
            self.parts.iter_mut().for_each(|part| part.close(at));
        }
    }

    /// The last moment at which anything is known to have happened in it.
    fn last_sign(&self) -> f64 {
        self.end.unwrap_or_else(|| self.parts.iter().map(Self::last_sign).fold(self.start, f64::max))
    }
}
