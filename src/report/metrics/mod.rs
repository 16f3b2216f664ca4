//! The status as Prometheus metrics: in a file for node-exporter, and on a loopback port.

mod server;
mod text;

use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
pub use server::serve;
pub use text::render;
use tokio::sync::watch;

use super::public;
use super::status::Status;
use crate::settings::Settings;

/// What this process has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Counts {
    pub applies: u64,
    pub failed_applies: u64,
    /// After a failure, or on an operator's order.
    pub rollbacks: u64,
    /// Of drift. They are not among the applies.
    pub repairs: u64,
    pub failed_repairs: u64,
}

impl Counts {
    pub fn note(&mut self, outcome: &crate::engine::Outcome, is_repair: bool) {
        *match (is_repair, outcome.errors.is_empty()) {
            (false, true) => &mut self.applies,
            (false, false) => &mut self.failed_applies,
            (true, true) => &mut self.repairs,
            (true, false) => &mut self.failed_repairs,
        } += 1;
        self.rollbacks += u64::from(outcome.rolled_back);
    }
}

pub async fn keep_file(mut statuses: watch::Receiver<Status>, mut settings: watch::Receiver<Settings>) {
    let (mut written, mut failed): (Option<(PathBuf, String)>, bool) = (None, false);
    loop {
        tokio::select! {
            Ok(()) = statuses.changed() => {}
            Ok(()) = settings.changed() => {}
            else => return,
        }
        let path = settings.borrow().report.metrics_file().map(PathBuf::from);
        let wanted = path.map(|path| (path, render(&statuses.borrow())));
        if wanted == written && !failed {
            continue;
        }
        let old = std::mem::replace(&mut written, wanted.clone()).map(|(path, _)| path);
        let update = move || {
            // node-exporter would go on serving what the old file says.
            if let Some(old) = old.filter(|old| wanted.as_ref().is_none_or(|(path, _)| path != old)) {
                fs::remove_file(old).ok();
            }
            let (path, text) = wanted?;
            public::write(&path, text.as_bytes()).err().map(|error| format!("{}: {error}", path.display()))
        };
        let error = tokio::task::spawn_blocking(update).await.ok().flatten();
        if let (false, Some(error)) = (std::mem::replace(&mut failed, error.is_some()), error) {
            tracing::warn!("cannot write the metrics to {error}");
        }
    }
}
