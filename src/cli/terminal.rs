//! Shows a pass as it runs: a line for each phase that ends and, on a terminal, live lines for the work under way.

use std::collections::HashMap;
use std::io::{self, Write};
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use crate::progress::Event;
use crate::report::board::Update;
use crate::report::status::{PhaseState, PhaseStatus};
use crate::report::style::{Style, printable};
use crate::report::text;

const SPINNER: &str = "{prefix}{spinner} {wide_msg}";
const TRANSFER: &str = "{prefix}{bar:20} {bytes:>10} of {total_bytes} {wide_msg}";

/// indicatif draws nothing where standard error is not a terminal.
#[derive(Default)]
pub struct Terminal {
    lines: MultiProgress,
    phase: Option<ProgressBar>,
    resources: HashMap<String, ProgressBar>,
}

impl Terminal {
    pub fn show(&mut self, update: Update) {
        match update {
            Update::Phase(phase) => self.show_phase(&phase),
            Update::Progress(Event::Started { resource, action } | Event::Blocked { resource, reason: action }) => {
                let line = self.spinner("  ", &action);
                self.resources.insert(resource, line).inspect(|old| self.remove(old));
            }
            Update::Progress(Event::Transferred { resource, bytes, total }) => {
                let (Some(line), Some(total)) = (self.resources.get(&resource), total) else { return };
                if line.length().is_none() {
                    line.set_style(style(TRANSFER));
                }
                line.set_length(total);
                line.set_position(bytes);
            }
            Update::Progress(Event::Finished { resource, .. }) => {
                self.resources.remove(&resource).inspect(|line| self.remove(line));
            }
        }
    }

    fn show_phase(&mut self, phase: &PhaseStatus) {
        self.clear();
        if phase.state == PhaseState::Running {
            self.phase = Some(self.spinner("", &phase.name.to_string()));
        } else {
            let row = text::phase_row(phase, None, Style::of(&io::stderr()));
            self.lines.suspend(|| writeln!(io::stderr(), "{row}").ok());
        }
    }

    fn spinner(&self, indent: &'static str, message: &str) -> ProgressBar {
        let line = self.lines.add(ProgressBar::no_length().with_style(style(SPINNER)).with_prefix(indent));
        line.set_message(printable(message));
        // Each ticker is a thread.
        if !self.lines.is_hidden() {
            line.enable_steady_tick(Duration::from_millis(100));
        }
        line
    }

    fn remove(&self, line: &ProgressBar) {
        line.finish_and_clear();
        self.lines.remove(line);
    }

    fn clear(&mut self) {
        for line in self.phase.take().into_iter().chain(std::mem::take(&mut self.resources).into_values()) {
            self.remove(&line);
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.clear();
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner())
}
