//! What the tasks that run beside the passes may see and do.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot, watch};

use super::cause::Request;
use super::control::Job;
use super::pass::Report;
use crate::plan::Plan;
use crate::report::board::Board;
use crate::settings::Settings;

#[derive(Clone)]
pub struct Handle {
    pub board: Board,
    /// The last that were valid.
    pub settings: watch::Receiver<Settings>,
    /// The plan that the machine was last brought to, or is first being given.
    pub plan: watch::Receiver<Option<Arc<Plan>>>,
    pub(super) jobs: mpsc::Sender<Job>,
    pub(super) is_passing: watch::Receiver<bool>,
}

impl Handle {
    /// Has a pass run, as a command does. `None` if the daemon is stopping.
    pub async fn ask(&self, request: Request) -> Option<Report> {
        let (done, report) = oneshot::channel();
        self.jobs.send(Job { request, done }).await.ok()?;
        report.await.ok()
    }

    /// Has a pass look at everything, without cutting short one that runs: it may be doing the very thing.
    pub async fn ask_when_idle(&self) -> Option<Report> {
        self.is_passing.clone().wait_for(|is_passing| !is_passing).await.ok()?;
        self.ask(Request::default()).await
    }
}
