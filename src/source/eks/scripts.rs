//! Waits for cloud-init to run the scripts in the user data, which may add drop-ins and must end before kubelet starts.
//!
//! kubelet's unit is not ordered after cloud-init instead: a script that restarts kubelet would then wait for itself.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::host::program::Program;
use crate::host::systemd::Systemd;
use crate::node::own;
use crate::problem::{Code, Result};

/// The stage of cloud-init that runs scripts, and the stage before it.
const FINAL: &str = "cloud-final.service";
const CONFIG: &str = "cloud-config.service";
const POLL: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(3);

/// Whether the scripts are running, or will run in this boot.
pub async fn are_pending() -> Result<bool> {
    has_job(&Systemd::default(), FINAL).await
}

/// The caller must have sent `READY=1`: a script may be starting nodeupd, and [`FINAL`] may come after it.
pub async fn wait() -> Result<()> {
    let systemd = Systemd::default();
    let mut moved_at = Instant::now();
    while has_job(&systemd, FINAL).await? {
        if !is_held_up_by_us(&systemd).await? {
            moved_at = Instant::now();
        } else if moved_at.elapsed() > PATIENCE {
            tracing::info!("starting {FINAL} out of turn, since the boot is waiting for this node");
            let start = ["start", "--no-block", "--job-mode=ignore-dependencies", FINAL];
            Program::new(Code::CommandFailed, "systemctl").args(start).run().await?;
            moved_at = Instant::now();
        }
        sleep(POLL).await;
    }
    Ok(())
}

/// On Debian and Ubuntu the scripts come after `multi-user.target`, which never comes while one of its units waits for
/// a working node.
async fn is_held_up_by_us(systemd: &Systemd) -> Result<bool> {
    Ok(has_job(systemd, own::WAIT_UNIT).await?
        && has_job(systemd, "multi-user.target").await?
        && !has_job(systemd, CONFIG).await?
        && systemd.state(&FINAL.into()).await?.active == "inactive")
}

async fn has_job(systemd: &Systemd, unit: &str) -> Result<bool> {
    Ok(systemd.state(&unit.into()).await?.will_start())
}
