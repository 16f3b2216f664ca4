//! Whether containerd and kubelet run, and answer.

use crate::engine::health::{STEADY, journal};
use crate::fetch::http::Http;
use crate::host::probe;
use crate::host::program::with_tail;
use crate::host::systemd::{Systemd, monotonic_now};
use crate::plan::Check;
use crate::problem::{Code, Problem, Result};

/// Fails with `Unhealthy` as an apply's check does, or with `NotApplied`. Any other code means that it could not tell.
pub async fn look(systemd: &Systemd, http: &Http, Check { unit, probe }: &Check) -> Result<String> {
    let mut state = systemd.state(unit).await?;
    if !state.exists || !state.is_active() && !state.is_failed() && systemd.last_start(&state).await?.is_none() {
        return Err(Problem::new(Code::NotApplied, format!("{unit} is not running, and no failure of it is known")));
    }
    let first = systemd.process(&state).await?;
    // One that keeps exiting is up some of the time.
    if first.pid != 0 {
        tokio::time::sleep(STEADY.saturating_sub(monotonic_now().saturating_sub(first.started))).await;
        state = systemd.state(unit).await?;
    }
    let process = systemd.process(&state).await?;
    let ending = process.ending().or(first.ending()).map(|ending| format!(" ({ending})")).unwrap_or_default();
    let answer = async { if let Some(probe) = probe { probe::ask(probe, http).await } else { Ok(()) } };
    let cause = if state.sub.starts_with("auto-restart") || process.started != first.started {
        format!("keeps exiting{ending}")
    } else if state.active != "active" {
        format!("is {}{ending}", state.active)
    } else if let Err(error) = answer.await {
        format!("runs, but is not well: {error:#}")
    } else {
        return Ok("running".to_owned());
    };
    Err(Problem::new(Code::Unhealthy, with_tail(format!("{unit} {cause}"), &journal(unit).await)))
}
