//! The node's side: it follows its assignment, reports on its Node, and renews its certificates.
//!
//! All of it uses kubelet's credential. Only a node that takes part in rollouts keeps a connection open.

mod follow;
pub mod kept;
mod publish;
mod renewal;
mod story;
mod verdict;
mod watch;

use std::future::pending;
use std::time::Duration;

use tokio::sync::watch::Sender;
use tokio::time::timeout;

use super::client::{Kubelet, OrApiProblem};
use super::objects::Report;
use crate::daemon::handle::Handle;
use crate::problem::{Code, Problem, Result};
use crate::report::status::{PhaseState, State, Status};
use crate::state::phases::Phase;

const PATIENCE: Duration = Duration::from_secs(30);

/// Whether the node takes part in rollouts, and if so what it has to say.
#[derive(Clone, Debug, Default, PartialEq)]
enum Part {
    #[default]
    NotKnownYet,
    Out,
    /// With the status that it was made from, so that the condition agrees with it.
    In(Box<Report>, Box<Status>),
}

pub async fn run(handle: Handle) {
    // Until then the settings are not read, and the state on disk may be another instance's.
    handle.board.subscribe().wait_for(|status| status.passes > 0).await.map(drop).ok();
    let (seen, part) = (Sender::default(), Sender::default());
    tokio::join!(
        take_part(&handle, &seen, &part),
        publish::run(&handle, seen.subscribe(), part.subscribe()),
        renewal::run(&handle),
    );
}

async fn take_part(handle: &Handle, seen: &Sender<Option<watch::Seen>>, part: &Sender<Part>) {
    let mut settings = handle.settings.clone();
    loop {
        let rollouts = settings.borrow().fleet.rollouts;
        let work = async {
            if rollouts {
                tokio::join!(watch::run(handle, seen), follow::run(handle, seen.subscribe(), part));
            }
            seen.send_replace(None);
            part.send_replace(Part::Out);
            handle.board.set_findings(follow::FINDINGS, Vec::new());
            pending().await
        };
        let switched = async { settings.wait_for(|now| now.fleet.rollouts != rollouts).await.is_ok() };
        let goes_on = tokio::select! {
            goes_on = switched => goes_on,
            never = work => never,
        };
        if !goes_on {
            return;
        }
    }
}

/// Whether the status tells how a pass ended, and no config is being fetched or applied.
fn is_settled(status: &Status) -> bool {
    let mut running = status.phases.iter().filter(|phase| phase.state == PhaseState::Running);
    status.state != State::Working && !running.any(|phase| matches!(phase.name, Phase::FetchConfig | Phase::Apply))
}

fn kubelet(handle: &Handle) -> Result<Kubelet> {
    let kubelet = handle.plan.borrow().as_deref().and_then(Kubelet::of);
    kubelet.ok_or_else(|| Problem::new(Code::CredentialsUnavailable, "kubelet has no kubeconfig"))
}

/// `place` says what is being done.
async fn ask<T>(place: &str, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    let silence = |_| Problem::new(Code::ApiServerUnreachable, "no answer came in time").at(place);
    timeout(PATIENCE, request).await.map_err(silence)?.or_api(place)
}
