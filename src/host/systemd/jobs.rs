//! Starts and stops units, and waits for systemd's signal that the job has ended.

use std::fmt;
use std::num::NonZeroUsize;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use zbus::MessageStream;
use zbus::wire::OwnedObjectPath;

use super::Systemd;
use super::bus::{MANAGER, MANAGER_PATH, is_one_of, problem};
use crate::plan::UnitName;
use crate::problem::{Code, Problem, Result};

/// A job may be queued behind a user's hook, which may pull an image.
const JOB_LIMIT: Duration = Duration::from_mins(15);
const FIRST_LOOK: Duration = Duration::from_secs(1);
const RAREST_LOOK: Duration = Duration::from_secs(16);
/// systemd asks the bus for a rule for each job, and loses its connection if it is refused one beyond 512.
static AWAITED_JOBS: Semaphore = Semaphore::const_new(128);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Job {
    Start,
    Restart,
    Stop,
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Start => "start",
            Self::Restart => "restart",
            Self::Stop => "stop",
        })
    }
}

impl Systemd {
    /// Returns as soon as the job is queued.
    pub async fn queue(&self, job: Job, unit: &UnitName) -> Result<()> {
        self.submit(job, unit).await.map(drop)
    }

    async fn submit(&self, job: Job, unit: &UnitName) -> Result<OwnedObjectPath> {
        let method = match job {
            Job::Start => "StartUnit",
            Job::Restart => "RestartUnit",
            Job::Stop => "StopUnit",
        };
        let reply = self.bus.manager(method, &(unit.as_str(), "replace")).await;
        reply.map_err(|error| problem(&error, format_args!("{job} {unit}")))
    }

    /// Returns once the job has ended. Calls `held_up` if it has to wait its turn for more than a second.
    pub async fn run(&self, job: Job, unit: &UnitName, held_up: impl Fn() + Send + Sync) -> Result<()> {
        let _turn = AWAITED_JOBS.acquire().await;
        let work = async {
            if let Some(result) = self.watch(job, unit, &held_up).await? {
                return Ok(result);
            }
            // Asking again joins the job, or finds it done, without a second restart.
            let again = if job == Job::Stop { job } else { Job::Start };
            let lost = || Problem::new(Code::SystemdUnreachable, "the system bus keeps closing").at(unit);
            self.watch(again, unit, &held_up).await?.ok_or_else(lost)
        };
        let result = timeout(JOB_LIMIT, work).await;
        let cause = match result.unwrap_or_else(|_| Ok("unfinished".to_owned()))?.as_str() {
            "done" | "skipped" => return Ok(()),
            "unfinished" => format!("the job did not end within {} s", JOB_LIMIT.as_secs()),
            "dependency" => "a unit that it requires failed".to_owned(),
            "failed" => self.failure(unit).await.unwrap_or_else(|| "the job failed".to_owned()),
            other => format!("the job ended with result {other}"),
        };
        Err(Problem::new(Code::UnitFailed, cause).at(format_args!("{job} {unit}")))
    }

    /// The job's result, or `None` if its signal was lost, with our connection to the bus or with systemd's.
    async fn watch(&self, job: Job, unit: &UnitName, held_up: &(impl Fn() + Sync)) -> Result<Option<String>> {
        // Before the job exists, since it may end before the reply that names it is read.
        let mut signals = self.ended_jobs().await.map_err(|error| problem(&error, format_args!("{job} {unit}")))?;
        let path = self.submit(job, unit).await?;
        let ended = async {
            while let Some(Ok(signal)) = signals.next().await {
                match signal.body().deserialize::<(u32, OwnedObjectPath, String, String)>() {
                    Ok((_, ended, _, result)) if ended == path => return Some(result),
                    _ => {}
                }
            }
            None
        };
        Ok(tokio::select! {
            biased;
            result = ended => result,
            () = self.until_gone(&path, held_up) => None,
        })
    }

    async fn ended_jobs(&self) -> zbus::Result<MessageStream> {
        self.bus.subscribe().await?;
        let rule = format!("type='signal',path='{MANAGER_PATH}',interface='{MANAGER}',member='JobRemoved'");
        // A full queue would stall the connection, and a boot ends hundreds of jobs at once.
        MessageStream::for_match_rule(rule.as_str(), &self.bus.connection().await?, NonZeroUsize::new(2048)).await
    }

    /// Returns once systemd no longer has the job. Any look may be the first to find it held up: a restart waits its
    /// turn again after it has stopped the unit.
    async fn until_gone(&self, job: &OwnedObjectPath, held_up: &(impl Fn() + Sync)) {
        let (mut pause, mut has_told) = (FIRST_LOOK, false);
        loop {
            sleep(pause).await;
            match self.bus.property::<String>(job.as_str(), "Job", "State").await {
                Ok(state) if state == "waiting" && !has_told => {
                    held_up();
                    has_told = true;
                }
                // A signal that was sent is read first.
                Err(error) if is_one_of(&error, &["UnknownObject"]) => return sleep(FIRST_LOOK).await,
                _ => {}
            }
            pause = pause.saturating_mul(2).min(RAREST_LOOK);
        }
    }
}
